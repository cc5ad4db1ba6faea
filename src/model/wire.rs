//! The smaller bodies of the HTTP API, shared by the server and its clients.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ClassName, Holder, Owner, Problem, Result, Row, Run, RunId, TERMINAL, ThreadId, Uid, Workdir,
    exec::require,
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LeaseRequest {
    pub uid: Uid,
    pub owner: Owner,
    /// By default 120.
    #[schemars(range(min = 1, max = 3600))]
    pub ttl_seconds: Option<u32>,
    /// A directory of the user's workspace to mount. It is created if it is missing.
    pub workdir: Option<Workdir>,
    pub class: Option<ClassName>,
    /// Runs of one thread wait for each other's cleanup.
    pub thread_id: Option<ThreadId>,
}

impl LeaseRequest {
    pub fn holder(&self) -> Holder {
        Holder { uid: self.uid.clone(), owner: self.owner.clone() }
    }

    pub fn ttl(&self) -> Result<Duration> {
        let seconds = self.ttl_seconds.unwrap_or(120);
        require((1..=3600).contains(&seconds), "ttl_seconds must be from 1 to 3600")?;
        Ok(Duration::from_secs(seconds.into()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReleaseQuery {
    pub uid: Uid,
    pub owner: Owner,
    /// `completed` (the default), `failed`, `cancelled` or `interrupted` end the run for good.
    /// After `pending` or `yielded` its lease can be taken again.
    pub status: Option<String>,
}

impl ReleaseQuery {
    pub fn holder(&self) -> Holder {
        Holder { uid: self.uid.clone(), owner: self.owner.clone() }
    }

    pub fn status(&self) -> Result<&str> {
        let status = self.status.as_deref().filter(|status| !status.is_empty()).unwrap_or("completed");
        require(
            TERMINAL.contains(&status) || ["pending", "yielded"].contains(&status),
            "status must be completed, failed, cancelled, interrupted, pending or yielded",
        )?;
        Ok(status)
    }
}

/// A run's row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lease {
    pub run_id: RunId,
    #[serde(flatten)]
    pub row: Row,
}

impl From<Run> for Lease {
    fn from(run: Run) -> Self {
        Self { run_id: run.id, row: run.row }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}List")]
pub struct List<T> {
    pub items: Vec<T>,
}

/// Asks for a run's sandbox without running anything in it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StartRequest {
    #[serde(flatten)]
    pub holder: Holder,
    pub workdir: Option<Workdir>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Started {
    /// Send it with each command, and a retry can never run one twice.
    pub sandbox_id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cancelled {
    /// True once the command was stopped and no process of it is left.
    pub cancelled: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeleteQuery {
    pub uid: Uid,
    /// Delete the sandbox only if it is this owner's.
    pub owner: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    pub deleted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<NotDeleted>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NotDeleted {
    NotFound,
    OwnerMismatch,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ContainerList {
    pub containers: Vec<ContainerItem>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ContainerItem {
    pub id: String,
    pub state: String,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Stats {
    pub active_containers: usize,
    pub total_containers: usize,
}

/// Whether a command in the class `default` could run now. If not, the first problem found.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    pub ok: bool,
    pub docker_version: Option<String>,
    /// What containers are created from: the image's ID.
    pub image: Option<String>,
    /// The image as it was configured.
    pub image_reference: String,
    /// Whether a configured digest decides the image.
    pub image_pinned: bool,
    pub network: String,
    pub max_containers: usize,
    #[serde(flatten)]
    pub problem: Option<Problem>,
}

/// One finding of `leasebox doctor`.
#[derive(Clone, Debug)]
pub struct Check {
    pub name: String,
    /// What was found, or why it will not do.
    pub outcome: Result<String>,
}
