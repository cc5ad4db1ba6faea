//! Admitted jobs. This one service decides; the CLI, HTTP, the console and the model's tool only
//! project it.
//!
//! A job's container is the reconciler's, under a key of its own. What happens here is the judging
//! before it, and the ledger's steps around it.

mod admit;
mod authority;
mod drive;
mod execution;
mod log;
mod output;
mod readiness;

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::broadcast,
    time::{Instant, timeout},
};

use self::drive::Seats;
pub use self::readiness::{disabled, not_ready};
use crate::{
    exec::Gate,
    model::{
        Classes, JobId, Reason, Result, Timestamp,
        job::{Job, Logs, Step},
    },
    runtime::Inspect,
    store::Ledger,
    workspace::Workspace,
};

/// How soon a receipt that another replica wrote is noticed.
const POLL: Duration = Duration::from_millis(250);

pub struct Config {
    pub ledger: Ledger,
    pub gate: Gate,
    pub runtime: Arc<dyn Inspect>,
    pub classes: Classes,
    /// Where this controller's containers are.
    pub site: String,
    pub workspace: Workspace,
    /// How long logs and artifacts are kept.
    pub retention: Duration,
}

pub struct Jobs {
    config: Config,
    seats: Seats,
    receipts: broadcast::Sender<JobId>,
}

impl Jobs {
    pub fn new(config: Config) -> Arc<Self> {
        Arc::new(Self { config, seats: Seats::default(), receipts: broadcast::Sender::new(256) })
    }

    pub fn ledger(&self) -> &Ledger {
        &self.config.ledger
    }

    /// The job once it has a receipt or can get none, or as it stands after `patience`.
    pub async fn wait(&self, id: &JobId, patience: Duration) -> Result<Job> {
        let deadline = Instant::now() + patience;
        let mut receipts = self.receipts.subscribe();
        loop {
            let job = self.ledger().job(id).await?;
            let left = deadline - Instant::now();
            if job.receipt.is_some() || matches!(job.start, Some(Err(_))) || left.is_zero() {
                return Ok(job);
            }
            let announced = async { while receipts.recv().await.is_ok_and(|other| other != *id) {} };
            let _ = timeout(left.min(POLL), announced).await;
        }
    }

    pub async fn logs(&self, id: &JobId) -> Result<Logs> {
        let job = self.retained(id).await?;
        let Some(ending) = job.ending else {
            return Ok(Logs { complete: job.receipt.is_some(), ..Logs::default() });
        };
        let [stdout, stderr] = self.ledger().logs(id).await?.map(|log| String::from_utf8_lossy(&log).into());
        let (stdout_truncated, stderr_truncated) = (ending.stdout_truncated, ending.stderr_truncated);
        Ok(Logs { complete: true, stdout, stderr, stdout_truncated, stderr_truncated })
    }

    pub async fn artifact(&self, id: &JobId, path: &str) -> Result<Vec<u8>> {
        let job = self.retained(id).await?;
        let listed = job.receipt.iter().flat_map(|receipt| &receipt.artifacts).find(|it| it.path == path);
        let listed = listed.ok_or_else(|| Reason::NotFound.error("the job committed no such artifact"))?;
        self.ledger().artifact(id, listed).await
    }

    /// Deleting follows a moment later, so the age decides.
    async fn retained(&self, id: &JobId) -> Result<Job> {
        let job = self.ledger().job(id).await?;
        if job.time_of(Step::Ended).is_some_and(|ended| ended + self.config.retention < Timestamp::now()) {
            return Err(Reason::OutputExpired.error("the job's output is past its retention"));
        }
        Ok(job)
    }
}
