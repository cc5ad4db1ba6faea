//! Desired state: leasebox's own `agent_runs`, or an application's.

mod attached;
mod ledger;
mod own;
mod pool;
mod postgres;
mod record;
mod stores;
mod table;

use async_trait::async_trait;
pub use attached::Attached;
use futures::stream::BoxStream;
pub use ledger::{IdempotencyKey, Keyed, Ledger, OpenJob, Standing};
pub use own::{Location, Own};
pub use stores::Stores;

use crate::model::{Chore, JobId, Result, Run, RunId, job::Job};

/// The runs that have a sandbox, for a store that has to poll.
pub type Watched = Box<dyn Fn() -> Vec<RunId> + Send + Sync>;

/// A hint to look again. Losing one only delays the loop until its next relist.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Run(RunId),
    /// Hints may have been lost.
    Missed,
}

/// What the reconciler needs of a store. A failed read is an error, never an absent row.
#[async_trait]
pub trait Runs: Send + Sync {
    /// A fresh read of one run.
    async fn get(&self, id: &RunId) -> Result<Option<Run>>;

    /// The runs that need attention even without a container: those with a live lease or a
    /// chore. An attached table has none, as only a command creates its sandboxes.
    async fn open(&self) -> Result<Vec<Run>>;

    /// Does the chore if it is still due. Recording a lapse sets `runtime_cleanup_pending`.
    async fn complete(&self, id: &RunId, chore: Chore) -> Result<()>;

    /// Hints about rows that others change. The stream never ends; it reconnects by itself.
    fn changes(&self, watched: Watched) -> BoxStream<'static, Change>;
}

/// What the reconciler needs of the ledger.
#[async_trait]
pub trait Orders: Send + Sync {
    /// A fresh read of a job, if it was started and has no ending.
    async fn under_way(&self, id: &JobId) -> Result<Option<Job>>;
}
