//! Observed state, in terms that hold for every runtime.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use super::{Class, ClassName, Error, Holder, JobId, Reason, RunId, Workdir};

/// What a sandbox is for. A key has one container at most, because it decides the name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Run(RunId),
    /// An admitted job of a run.
    Job(RunId, JobId),
    /// A place in a class's warm pool.
    Pool(ClassName, u16),
    /// A container in the scope, by id, whose name and labels give it no purpose.
    Stray(String),
}

impl Key {
    pub fn is_pool(&self) -> bool {
        matches!(self, Self::Pool(..))
    }

    /// The run whose lease decides the key's fate.
    pub fn run(&self) -> Option<&RunId> {
        match self {
            Self::Run(id) | Self::Job(id, _) => Some(id),
            Self::Pool(..) | Self::Stray(_) => None,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(id) => id.fmt(f),
            Self::Job(run, job) => write!(f, "job/{run}/{job}"),
            Self::Pool(class, place) => write!(f, "pool/{class}/{place}"),
            Self::Stray(id) => write!(f, "stray/{id}"),
        }
    }
}

/// A container or Pod in this controller's scope.
#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    /// Never reused, unlike the name.
    pub id: String,
    pub key: Key,
    pub phase: Phase,
    /// `None` if labels that leasebox always writes are missing.
    pub binding: Option<Binding>,
    /// The runtime's own word for its state, and its labels, as the listing routes show them.
    pub state: String,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    /// Created and not yet running, with what holds it up if the runtime says.
    Starting(Option<Error>),
    Running,
    /// It will never run a command again.
    Dead(Death),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Death {
    pub cause: String,
    pub out_of_memory: bool,
    /// Set if the cause has a reason of its own, such as an eviction.
    pub reason: Option<Reason>,
}

/// Whom a container was made for, as its labels say.
#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub uid_directory: String,
    pub owner: String,
    pub workdir: Option<Workdir>,
    pub class: ClassName,
    /// Unix seconds.
    pub created_at: i64,
    pub lifetime_seconds: u32,
    /// How many sandboxes of this holder came before it.
    pub restarts: u32,
}

impl Binding {
    pub fn mismatch(&self, holder: &Holder) -> Option<Removal> {
        if self.uid_directory != holder.uid.directory() {
            Some(Removal::UidMismatch)
        } else {
            (self.owner != *holder.owner).then_some(Removal::OwnerChanged)
        }
    }
}

/// All that a runtime needs to make a sandbox.
#[derive(Clone, Debug, PartialEq)]
pub struct Blueprint {
    pub key: Key,
    pub binding: Binding,
    pub class: Arc<Class>,
    /// For a job: the directories of the user's workspace that it sees, read only, and where. It
    /// gets an `/output` too, and no skills.
    pub job_mounts: Option<Vec<(Workdir, String)>>,
    /// How long its first grant will be.
    pub lease: Duration,
}

/// Why a container is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    RunMissing,
    RunTerminal,
    UidMismatch,
    OwnerChanged,
    LeaseExpired,
    NotRunning,
    MissingLabels,
    MaxLifetime,
    /// It exited, or never came up.
    Died,
    /// Somebody asked.
    Deleted,
    /// It was never used, and its place is needed.
    Evicted,
    /// It was never used, and the first command names another workdir.
    WorkdirChanged,
    /// It waited in a pool whose class has changed or shrunk, or a claim on it failed.
    PoolChanged,
    /// Its job has an ending, or was never started.
    JobEnded,
    /// Processes of a command could not be shown to be gone.
    KillUnconfirmed,
}

impl Removal {
    pub fn code(self) -> &'static str {
        match self {
            Self::RunMissing => "run_missing",
            Self::RunTerminal => "run_terminal",
            Self::UidMismatch => "uid_mismatch",
            Self::OwnerChanged => "owner_changed",
            Self::LeaseExpired => "lease_expired",
            Self::NotRunning => "not_running",
            Self::MissingLabels => "missing_labels",
            Self::MaxLifetime => "max_lifetime",
            Self::Died => "died",
            Self::Deleted => "deleted",
            Self::Evicted => "evicted",
            Self::WorkdirChanged => "workdir_changed",
            Self::PoolChanged => "pool_changed",
            Self::JobEnded => "job_ended",
            Self::KillUnconfirmed => "kill_unconfirmed",
        }
    }
}
