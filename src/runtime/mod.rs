//! Observed state: the containers of this controller's scope, and the way to their supervisors.

pub mod docker;
mod link;
pub mod pods;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::stream::BoxStream;

pub use self::link::{Channel, Link};
use crate::{
    channel::Bounds,
    model::{Blueprint, Check, Class, Container, Key, NetworkMode, Reason, Result},
    workspace::Workspace,
};

/// The static supervisor, which build.rs made from this same source.
pub const SUPERVISOR: &[u8] = include_bytes!(env!("LEASEBOX_SUPERVISOR"));

/// A hint to look again. Losing one only delays the loop until its next relist.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Container(Key),
    /// Hints may have been lost.
    Missed,
}

/// What the reconciler needs of a runtime. An error says nothing about what exists: a call that
/// failed may still take effect, even later.
#[async_trait]
pub trait Runtime<L = Channel>: Send + Sync {
    /// Every container in the scope. It may be out of date on arrival.
    async fn list(&self) -> Result<Vec<Container>>;

    /// The container that has the key's name now, if it is in the scope.
    async fn observe(&self, key: &Key) -> Result<Option<Container>>;

    /// Creates and starts a container. It fails if the key's name is taken.
    async fn create(&self, blueprint: &Blueprint) -> Result<Container>;

    /// Waits for the container's supervisor. No link is given to a container that was not seen,
    /// after its start, to be what was asked for; such a one fails with `SandboxUnverified`.
    async fn connect(&self, container: &Container) -> Result<L>;

    /// Whether a pooled container of the blueprint's class would do for it: nothing is to be mounted.
    fn can_claim(&self, blueprint: &Blueprint) -> bool;

    /// Turns a pooled container into the blueprint's, in one step that fails if the key has a
    /// container or if this one was ever claimed.
    async fn claim(&self, pooled: &Container, blueprint: &Blueprint) -> Result<Container>;

    /// Removes this very container, never a later one of its name, and returns once it is gone.
    async fn remove(&self, container: &Container) -> Result<()>;

    /// The stream never ends; it reconnects by itself.
    fn changes(&self) -> BoxStream<'static, Change>;
}

/// What people ask of a runtime, beside the loop. All of it is read-only.
#[async_trait]
pub trait Inspect: Runtime {
    /// A container by its id, or `OutOfScope`.
    async fn find(&self, id: &str) -> Result<Option<Container>>;

    /// Whether a sandbox of this class could start now.
    async fn readiness(&self, class: &Class) -> Readiness;

    /// The same for a job's class, with nothing taken from an earlier probe. Only a runtime that
    /// honours [`Blueprint::job_mounts`] and every limit of a manifest may find one ready.
    async fn job_readiness(&self, _class: &Class) -> Readiness {
        let unfit =
            Reason::PlatformUnsupported.error("jobs need SANDBOX_RUNTIME=docker, which can limit their pids");
        Readiness {
            checks: vec![Check { name: "platform".into(), outcome: Err(unfit) }],
            ..Readiness::default()
        }
    }

    /// Whether the class is usable at all. It may cost more than a health check should.
    async fn admits(&self, class: &Arc<Class>) -> Result<()> {
        self.readiness(class).await.checks.into_iter().try_for_each(|check| check.outcome.map(drop))
    }
}

#[derive(Debug, Default)]
pub struct Readiness {
    pub version: Option<String>,
    /// What a container of the class is created from.
    pub image_reference: Option<String>,
    pub checks: Vec<Check>,
}

/// What holds for every sandbox, on any runtime.
#[derive(Clone, Debug)]
pub struct Common {
    pub workspace: Workspace,
    pub max_execs: usize,
    /// How long a sandbox with no lease waits for a controller before it exits.
    pub grace: Duration,
}

impl Common {
    pub fn bounds(&self, Blueprint { key, binding, class, .. }: &Blueprint) -> Bounds {
        // A run that claims a pooled sandbox gets a whole lifetime, however long that has waited.
        let once_claimed = if key.is_pool() { class.max_lifetime_seconds } else { 0 };
        Bounds {
            // A little late, so that a controller that is there gets to give the reason.
            lifetime_ms: (u64::from(binding.lifetime_seconds) + u64::from(once_claimed) + 3) * 1000,
            grace_ms: self.grace.as_millis() as u64,
            max_commands: if matches!(key, Key::Job(..)) { 1 } else { self.max_execs },
            kept_bytes: (class.resources.memory.0 / 8).min(128 << 20),
            proxy: class.network.mode == NetworkMode::Allowlist,
        }
    }
}
