//! The one way into a sandbox: a fresh read of the lease, and then the reconciler's session.

use std::{sync::Arc, time::Duration};

use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::{
    channel::{Call, Grant, Refusal},
    model::{Death, Error, Holder, JobId, Key, Reason, Removal, Result, Run, RunId, Term, run_missing},
    reconcile::{Need, Reconciler, Session},
    runtime::{Channel, Link},
    store::Runs,
};

const START_PATIENCE: Duration = Duration::from_secs(120);
/// Longer than a supervisor takes to give up on a kill.
pub(super) const ANSWER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Gate {
    pub runs: Arc<dyn Runs>,
    pub reconciler: Arc<Reconciler>,
}

/// A holder's way to a sandbox, and the meaning of whatever goes wrong on it.
pub struct Access {
    pub session: Arc<Session<Channel>>,
    gate: Gate,
    key: Key,
    holder: Holder,
    term: Option<Term>,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Work,
    Read,
    Job,
}

impl Gate {
    /// Admits new work, waiting for the sandbox if need be.
    pub async fn enter(&self, id: &RunId, need: Need) -> Result<Access> {
        self.admit(id, Key::Run(id.clone()), need, Purpose::Work).await
    }

    /// For a call that can neither run nor write anything, which every class allows.
    pub async fn enter_to_read(&self, id: &RunId, need: Need) -> Result<Access> {
        self.admit(id, Key::Run(id.clone()), need, Purpose::Read).await
    }

    /// The sandbox of a job that was started. A need with no `sandbox_id` has it made, once.
    pub async fn enter_job(&self, id: &RunId, job: &JobId, need: Need) -> Result<Access> {
        self.admit(id, Key::Job(id.clone(), job.clone()), need, Purpose::Job).await
    }

    #[tracing::instrument(skip_all)]
    async fn admit(&self, id: &RunId, key: Key, need: Need, purpose: Purpose) -> Result<Access> {
        let mut term = self.check(id, &need, purpose).await?;
        let session = match self.reconciler.ready_sandbox(&key, &need) {
            Some(session) => session,
            None => {
                let late = |_| Reason::SandboxFailed.error("the sandbox was not ready within 120 s");
                let session = timeout(START_PATIENCE, self.reconciler.sandbox(&key, need.clone())).await;
                let session = session.map_err(late)??;
                // The wait has made the read old.
                term = self.check(id, &need, purpose).await?;
                session
            }
        };
        Ok(Access { session, gate: self.clone(), key, holder: need.holder, term: Some(term) })
    }

    /// The sandbox that is there now, for stopping work: the holder is checked, the lease is not.
    pub async fn of_holder(&self, key: &Key, holder: &Holder) -> Result<Option<Access>> {
        let session =
            self.reconciler.session(key).filter(|session| session.binding.mismatch(holder).is_none());
        if let (None, Some(id)) = (&session, key.run()) {
            self.runs.get(id).await?.map_or(Ok(()), |run| run.names(holder))?;
        }
        Ok(session.map(|session| Access {
            session,
            gate: self.clone(),
            key: key.clone(),
            holder: holder.clone(),
            term: None,
        }))
    }

    async fn read(&self, id: &RunId) -> Result<Run> {
        self.runs.get(id).await?.ok_or_else(|| run_missing(id))
    }

    async fn check(&self, id: &RunId, need: &Need, purpose: Purpose) -> Result<Term> {
        let run = self.read(id).await?;
        // A job that was started goes on in a run that is being cancelled, as a command does.
        let term =
            if purpose == Purpose::Job { run.held_by(&need.holder) } else { run.may_execute(&need.holder) }?;
        if purpose == Purpose::Work && !self.reconciler.allows_exec(&run) {
            return Err(Reason::PolicyDenied.error("the run's class runs admitted jobs only"));
        }
        match (run.row.workdir.as_deref(), need.workdir.as_deref()) {
            (Some(own), Some(named)) if !own.is_empty() && own != named => {
                Err(Reason::WorkdirMismatch.error("the run has another workdir"))
            }
            _ => Ok(term),
        }
    }
}

impl Access {
    /// The lease as it was just read. Without a read, a grant that changes nothing.
    pub fn grant(&self) -> Grant {
        self.term.map_or(Grant { as_of: 0, until: 0 }, |term| self.session.link.translate(term))
    }

    /// Makes a call that has neither input nor output.
    pub async fn ask<T: DeserializeOwned>(&self, call: &Call) -> Result<T> {
        match timeout(ANSWER_PATIENCE, self.session.link.caller().ask(call)).await {
            Ok(Ok(Ok(answer))) => Ok(answer),
            Ok(Ok(Err(refusal))) => Err(self.refused(refusal).await),
            Ok(Err(_)) => Err(self.broken().await),
            Err(_) => Err(self.refused(Refusal::KillUnconfirmed).await),
        }
    }

    pub async fn refused(&self, refusal: Refusal) -> Error {
        let (reason, detail) = match refusal {
            Refusal::LeaseEnded => return self.lease_ended().await,
            Refusal::KillUnconfirmed => return self.unconfirmed().await,
            Refusal::IdInUse => (Reason::CommandIdInUse, "the command_id was used for another request"),
            Refusal::ResultExpired => {
                (Reason::ResultExpired, "the command has run, and its result is no longer kept")
            }
            Refusal::TooManyCommands => {
                (Reason::TooManyCommands, "the run has as many commands running as it may")
            }
            Refusal::UnknownCommand => (Reason::NotFound, "the sandbox knows no such command"),
            Refusal::BadOffset => (Reason::InvalidRequest, "offset is past the end of the command's output"),
            Refusal::TooManyReaders => {
                (Reason::SandboxExhausted, "the sandbox has as many streams and logs open as it may")
            }
            Refusal::TooManyIds => (Reason::SandboxExhausted, "the sandbox can remember no more command ids"),
            Refusal::BadDirectory => (
                Reason::InvalidRequest,
                "cwd does not exist in the sandbox, or is no directory that its user can enter",
            ),
            Refusal::ArgumentsTooLong => (
                Reason::TooLarge,
                "Linux passes a program 128 KiB an argument and 2 MiB in all; use command or stdin",
            ),
            Refusal::Exhausted => {
                (Reason::SandboxExhausted, "the sandbox has no process or memory left to start the command")
            }
            Refusal::Unsupported => {
                (Reason::InvalidRequest, "the sandbox is of an earlier release; delete it to get a new one")
            }
        };
        reason.error(detail)
    }

    /// Finds out why the channel broke: the lease, the sandbox, or only the connection.
    pub async fn broken(&self) -> Error {
        // A call learns of a closed connection a moment before the link does.
        let _ = timeout(Duration::from_secs(1), self.session.link.closed()).await;
        let need = Need {
            holder: self.holder.clone(),
            workdir: None,
            sandbox_id: Some(self.session.sandbox_id.clone()),
        };
        match timeout(ANSWER_PATIENCE, self.gate.reconciler.sandbox(&self.key, need)).await {
            Ok(Err(error)) => error,
            _ => Reason::ChannelLost
                .error("the connection to the sandbox broke; the command may still be running"),
        }
    }

    /// How the sandbox died, if it has.
    pub fn death(&self) -> Option<Death> {
        self.gate.reconciler.death(&self.key, &self.session.sandbox_id)
    }

    async fn lease_ended(&self) -> Error {
        let run = match self.key.run() {
            Some(id) => self.gate.read(id).await,
            None => Err(Reason::RunMissing.error("the sandbox has no run")),
        };
        match run.and_then(|run| run.held_by(&self.holder)) {
            Err(error) if error.reason != Reason::DatabaseUnavailable => error,
            // The lease stands, so it is the sandbox that is going.
            Ok(_)
                if self
                    .gate
                    .reconciler
                    .session(&self.key)
                    .is_none_or(|now| !Arc::ptr_eq(&now, &self.session)) =>
            {
                Reason::CommandLost.error("the sandbox was removed while the command ran")
            }
            _ => Reason::LeaseExpired.error("the lease ran out before its renewal reached the sandbox"),
        }
    }

    async fn unconfirmed(&self) -> Error {
        let removal =
            self.gate.reconciler.remove(&self.key, &self.session.sandbox_id, Removal::KillUnconfirmed);
        let remedy = match removal.await {
            Ok(()) => "its sandbox was removed".into(),
            Err(error) => format!("its sandbox is being removed, which has not yet succeeded: {error}"),
        };
        Reason::KillUnconfirmed
            .error(format!("the command's processes were not confirmed stopped, so {remedy}"))
    }
}
