//! What leasebox reports about a run's sandbox.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClassName, EgressStatus, NetworkMode, Resources, RunId, Workdir};

pub const READY: &str = "Ready";

/// The sandbox of one live run. It only reports: the run's lease decides whether it exists.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "leasebox.dev",
    version = "v1alpha1",
    kind = "Sandbox",
    plural = "sandboxes",
    shortname = "sbx"
)]
#[kube(namespaced, status = "SandboxStatus", derive = "PartialEq")]
#[kube(
    doc = "The sandbox of one live run. Deleting it removes the container, not the run.",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].reason"}"#,
    printcolumn = r#"{"name": "Class", "type": "string", "jsonPath": ".spec.class"}"#,
    printcolumn = r#"{"name": "Owner", "type": "string", "jsonPath": ".spec.owner"}"#,
    printcolumn = r#"{"name": "Lease", "type": "string", "jsonPath": ".status.lease"}"#,
    printcolumn = r#"{"name": "Restarts", "type": "integer", "jsonPath": ".status.restarts"}"#,
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".status.node"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Run", "type": "string", "jsonPath": ".spec.runId", "priority": 1}"#,
    printcolumn = r#"{"name": "Remedy", "type": "string", "jsonPath": ".status.remedy", "priority": 1}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SandboxSpec {
    /// The run's id in `agent_runs`.
    pub run_id: RunId,
    /// The user on whose behalf the run works.
    pub uid: String,
    /// The worker that holds the lease.
    pub owner: String,
    /// The SandboxClass that it is made from.
    pub class: ClassName,
    /// The directory of the user's workspace that is mounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<Workdir>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SandboxStatus {
    /// `Ready` says whether a command would run at once, and if not, why.
    pub conditions: Vec<Condition>,
    /// What to do about a sandbox that is stuck.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// The container's id or the Pod's UID. It changes when the sandbox is replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox_id: Option<String>,
    /// The generation that this status speaks of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The node of its Pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// `held`, or why the run keeps no sandbox, such as `lease_expired`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<String>,
    /// When the lease ends unless it is renewed. A cluster is not told, so that heartbeats write nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease_expires_at: Option<Time>,
    /// How often the sandbox was replaced.
    pub restarts: u32,
    /// The image of its class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The limits of its class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Resources>,
    /// The network mode of its class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<NetworkMode>,
    /// With an allowlist, what it may reach and has tried to. Only the HTTP API reports it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress: Option<EgressStatus>,
    /// The latest events, oldest first. A cluster gets them as Events.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// When it last happened.
    pub time: Time,
    #[serde(rename = "type")]
    pub kind: EventKind,
    pub reason: String,
    pub message: String,
    /// How many times in a row.
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EventKind {
    Normal,
    Warning,
}

impl Sandbox {
    pub fn ready(&self) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == READY)
    }
}
