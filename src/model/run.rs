//! Desired state: a row of `agent_runs`, and what it entitles its holder to.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{ClassName, Error, Owner, Reason, Removal, Result, RunId, Timestamp, Uid};

pub const RUNNING: &str = "running";
pub const CANCEL_REQUESTED: &str = "cancel_requested";
pub const TERMINAL: [&str; 4] = ["completed", "failed", "cancelled", "interrupted"];

/// One read of a row. Workers may write rows themselves, so its text is unchecked.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub id: RunId,
    pub row: Row,
    /// Taken before the read began, so a deadline counted from it is never late.
    pub read_at: Instant,
    /// What the lease had left by the database's clock; `None` if it lapsed or there is none.
    pub remaining: Option<Duration>,
    /// What the store is waiting for the reconciler to do.
    pub chore: Option<Chore>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Row {
    pub uid: String,
    pub status: String,
    pub owner: Option<String>,
    #[schemars(with = "Option<String>")]
    pub lease_expires_at: Option<Timestamp>,
    pub runtime_cleanup_pending: bool,
    pub thread_id: Option<String>,
    pub workdir: Option<String>,
    pub class: Option<String>,
}

/// Book-keeping in leasebox's own table. An attached table never has any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    /// The lease lapsed. Writing that down settles the race with a renewal.
    RecordLapse,
    /// Clear `runtime_cleanup_pending`, once no container is left.
    ConfirmCleanup,
}

/// Who a request says it comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    pub uid: Uid,
    pub owner: Owner,
}

/// How long a lease is known to last, on the controller's monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    pub as_of: Instant,
    pub until: Instant,
}

impl Run {
    /// The holder and term for which this run keeps a sandbox, or why it keeps none.
    pub fn lease(&self) -> Result<(Holder, Term), Removal> {
        let status = self.row.status.as_str();
        if TERMINAL.contains(&status) {
            return Err(Removal::RunTerminal);
        }
        if ![RUNNING, CANCEL_REQUESTED].contains(&status) {
            return Err(Removal::NotRunning);
        }
        let uid = self.row.uid.parse().map_err(|_| Removal::UidMismatch)?;
        let owner = self.row.owner.as_deref().and_then(|owner| owner.parse().ok());
        let owner = owner.ok_or(Removal::OwnerChanged)?;
        // A table may hold any date; no sandbox outlives a year.
        let remaining = self.remaining.ok_or(Removal::LeaseExpired)?.min(Duration::from_hours(365 * 24));
        if self.chore == Some(Chore::ConfirmCleanup) {
            return Err(Removal::NotRunning);
        }
        Ok((Holder { uid, owner }, Term { as_of: self.read_at, until: self.read_at + remaining }))
    }

    pub fn class(&self) -> Result<ClassName> {
        self.row
            .class
            .as_deref()
            .filter(|name| !name.is_empty())
            .map_or_else(|| Ok(ClassName::default()), str::parse)
    }

    /// Whether the row names this uid and owner, whatever the state of its lease.
    pub fn names(&self, holder: &Holder) -> Result<()> {
        if self.row.uid != *holder.uid {
            return Err(Reason::UidMismatch.error("the run belongs to another uid"));
        }
        if self.row.owner.as_deref() != Some(&holder.owner) {
            return Err(Reason::OwnerChanged.error("this owner does not hold the run's lease"));
        }
        Ok(())
    }

    /// The term for which `holder` keeps the run's sandbox and the commands that run in it.
    pub fn held_by(&self, holder: &Holder) -> Result<Term> {
        let term = self.lease().map(|(_, term)| term);
        // A worker may clear its id when it ends a run: then the end is the better answer.
        if self.row.uid == *holder.uid && term == Err(Removal::RunTerminal) {
            return Err(Reason::RunTerminal.error("the run has ended"));
        }
        self.names(holder)?;
        term.map_err(|removal| match removal {
            Removal::LeaseExpired => Reason::LeaseExpired.error("the lease has expired"),
            _ if self.row.status == RUNNING => cleanup_pending(),
            _ => Reason::NotRunning.error("the run is not running"),
        })
    }

    /// The term for which `holder` may start new work.
    pub fn may_execute(&self, holder: &Holder) -> Result<Term> {
        let term = self.held_by(holder)?;
        if self.row.status != RUNNING {
            return Err(Reason::NotRunning.error("the run is being cancelled and takes no new commands"));
        }
        if self.row.runtime_cleanup_pending {
            return Err(cleanup_pending());
        }
        Ok(term)
    }
}

fn cleanup_pending() -> Error {
    Reason::CleanupPending.error("the run's sandbox is being cleaned up")
}

pub fn run_missing(id: &RunId) -> Error {
    Reason::RunMissing.error(format!("there is no run {id}"))
}
