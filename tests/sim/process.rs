//! One life of the controller, as the boundary that its every call crosses. Faults happen here.

use std::{collections::BTreeSet, future::pending, sync::Arc, time::Duration};

use leasebox::model::{Container, Error, Reason, Result};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::world::{Shared, World};

/// The longest after its call that a change may still take effect.
pub const LATEST_EFFECT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peer {
    Database,
    Engine,
    Supervisor,
}

impl Peer {
    fn failure(self) -> Error {
        let reason = match self {
            Self::Database => Reason::DatabaseUnavailable,
            Self::Engine => Reason::DaemonUnreachable,
            Self::Supervisor => Reason::SandboxFailed,
        };
        reason.error("a simulated fault")
    }
}

/// It is the controller's `Runs` and its `Runtime`. Clones share the life.
#[derive(Clone)]
pub struct Process {
    pub world: Shared,
    pub dead: CancellationToken,
    pub memory: Arc<Mutex<Memory>>,
}

/// What a runtime knows only until the process dies.
#[derive(Default)]
pub struct Memory {
    /// The containers that it started and has not yet connected to.
    pub unverified: BTreeSet<String>,
    pub last_list: Option<Vec<Container>>,
}

impl Process {
    pub fn new(world: &Shared) -> Self {
        Self { world: world.clone(), dead: CancellationToken::new(), memory: Arc::default() }
    }

    /// A call whose effect comes before its reply, or never.
    pub async fn call<T>(&self, peer: Peer, effect: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        self.step().await;
        self.travel().await;
        let outcome = self.arrive(peer, effect);
        self.reply(peer, outcome).await
    }

    /// A change that the engine goes on with, whatever becomes of its caller. The effect is told
    /// whether the caller still waits for it.
    pub async fn change<T: Send + 'static>(
        &self,
        effect: impl FnOnce(&mut World, bool) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.step().await;
        let lateness = {
            let mut world = self.world.lock();
            world.chance(|it| it.late_effect).then(|| world.up_to(LATEST_EFFECT))
        };
        let process = self.clone();
        let change = tokio::spawn(async move {
            match lateness {
                Some(lateness) => sleep(lateness).await,
                None => process.travel().await,
            }
            let is_awaited = lateness.is_none() && !process.dead.is_cancelled();
            process.arrive(Peer::Engine, |world| effect(world, is_awaited))
        });
        let outcome = if lateness.is_some() { Err(Peer::Engine.failure()) } else { change.await.unwrap() };
        self.reply(Peer::Engine, outcome).await
    }

    fn arrive<T>(&self, peer: Peer, effect: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        let mut world = self.world.lock();
        let away_until = match peer {
            Peer::Database => world.table.away_until,
            Peer::Engine => world.engine.away_until,
            Peer::Supervisor => None,
        };
        if away_until > Some(Instant::now()) || world.chance(|it| it.refusal) {
            world.log(format_args!("{peer:?} refuses"));
            return Err(peer.failure());
        }
        effect(&mut world)
    }

    async fn reply<T>(&self, peer: Peer, outcome: Result<T>) -> Result<T> {
        self.travel().await;
        self.step().await;
        let mut world = self.world.lock();
        if world.chance(|it| it.lost_reply) {
            world.log(format_args!("{peer:?}'s reply is lost"));
            return Err(peer.failure());
        }
        outcome
    }

    pub async fn travel(&self) {
        let delay = {
            let mut world = self.world.lock();
            let long = world.chance(|it| it.long_delay).then_some(Duration::from_secs(4));
            let brief = world.chance(|it| it.brief_delay).then_some(Duration::from_millis(150));
            long.or(brief).map(|longest| world.up_to(longest))
        };
        if let Some(delay) = delay {
            sleep(delay).await;
        }
    }

    /// A frozen process waits here, and a dead one never gets past.
    pub async fn step(&self) {
        while let Some(thaw) = self.thaw() {
            sleep_until(thaw).await;
        }
        if !self.survives_step() {
            pending().await
        }
    }

    fn thaw(&self) -> Option<Instant> {
        Some(self.world.lock().frozen_until).filter(|thaw| *thaw > Instant::now())
    }

    fn survives_step(&self) -> bool {
        let mut world = self.world.lock();
        if self.dead.is_cancelled() || !world.may_step() {
            return false;
        }
        world.steps += 1;
        let crashes = world.chance(|it| it.crash) || world.crash_at_step == Some(world.steps);
        if crashes {
            world.log(format_args!("the controller crashes"));
            self.dead.cancel();
        }
        !crashes
    }
}
