//! The fake `Link`, and the supervisor at its other end.

use std::time::Duration;

use leasebox::{
    model::{Reason, Result, Term},
    runtime::Link,
};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::{
    process::Process,
    weather::Bug,
    world::{Shared, World},
};

const GRACE: Duration = Duration::from_secs(300);

pub struct Supervisor {
    pub term: Option<Term>,
    pub is_revoked: bool,
    pub was_used: bool,
    commands: Vec<Command>,
    started: Instant,
    connection: Option<CancellationToken>,
}

pub struct Command {
    pub owner: String,
    ends: Instant,
}

impl Supervisor {
    pub fn new() -> Self {
        let (term, is_revoked, was_used, commands, connection) = Default::default();
        Self { term, is_revoked, was_used, commands, started: Instant::now(), connection }
    }

    pub fn deadline(&self) -> Instant {
        self.term.map_or(self.started, |term| term.until)
    }

    pub fn executing(&self) -> impl Iterator<Item = &Command> {
        self.commands.iter().filter(|command| Instant::now() < command.ends.min(self.deadline()))
    }

    pub fn is_connected(&self) -> bool {
        self.connection.as_ref().is_some_and(|closed| !closed.is_cancelled())
    }

    pub fn hang_up(&self) {
        self.connection.iter().for_each(CancellationToken::cancel);
    }

    pub fn greet(&mut self, process: &Process, id: &str, is_own_start: bool) -> Result<Wire> {
        if !is_own_start && (self.term.is_none() || self.is_revoked) {
            return Err(Reason::SandboxUnverified.error("its start was never verified, or it was revoked"));
        }
        self.hang_up();
        let closed = self.connection.insert(process.dead.child_token()).clone();
        Ok(Wire { process: process.clone(), id: id.into(), was_used: self.was_used, closed })
    }

    fn grant(&mut self, new: Term) {
        if self.deadline() <= Instant::now() {
            self.commands.clear();
        }
        if !self.is_revoked && self.term.is_none_or(|old| (new.as_of, new.until) > (old.as_of, old.until)) {
            self.term = Some(new);
        }
    }
}

pub async fn exit_when_abandoned(world: Shared, id: String) {
    let end = || world.lock().engine.find(&id).map(|sandbox| sandbox.supervisor.deadline() + GRACE);
    while let Some(end) = end().filter(|end| *end > Instant::now()) {
        sleep_until(end).await;
    }
    world.lock().kill(&id);
}

#[derive(Clone)]
pub struct Wire {
    process: Process,
    id: String,
    was_used: bool,
    closed: CancellationToken,
}

impl Wire {
    /// Starts a command, which carries its own grant.
    pub async fn exec(&self, owner: &str, term: Term, length: Duration) -> Result<()> {
        let start = self.send(|world| {
            world.check_grant(&self.id, term);
            let supervisor = &mut world.engine.find(&self.id)?.supervisor;
            supervisor.was_used = true;
            supervisor.grant(term);
            let now = Instant::now();
            if supervisor.deadline() <= now {
                return Some(Err(Reason::LeaseExpired.error("the grant has ended")));
            }
            supervisor.commands.push(Command { owner: owner.into(), ends: now + length });
            world.log(format_args!("{} runs a command of {owner}", self.id));
            world.check_command(&self.id, owner);
            Some(Ok(()))
        });
        start.await.unwrap_or_else(|| Err(Reason::ChannelLost.error("the connection broke")))
    }

    /// `None` if the connection ends first.
    async fn send<T>(&self, effect: impl FnOnce(&mut World) -> Option<T>) -> Option<T> {
        self.process.step().await;
        self.process.travel().await;
        if self.is_closed() { None } else { effect(&mut self.process.world.lock()) }
    }
}

impl Link for Wire {
    fn was_used(&self) -> bool {
        self.was_used
    }

    fn grant(&self, term: Term) {
        let mut world = self.process.world.lock();
        // A pool's grant is renewed with each relist, even when nothing has changed.
        if !world.engine.find(&self.id).is_some_and(|sandbox| sandbox.is_pooled()) {
            world.act(format_args!("grant {} {:?}", self.id, term.until - Instant::now()));
        }
        world.check_grant(&self.id, term);
        let wire = self.clone();
        tokio::spawn(async move {
            wire.send(|world| world.engine.find(&wire.id).map(|it| it.supervisor.grant(term))).await
        });
    }

    async fn revoke(&self) -> bool {
        self.process.world.lock().act(format_args!("revoke {}", self.id));
        self.process.world.lock().check_removal(&self.id);
        let revoke = self.send(|world| {
            if world.has(Bug::RemovalOnlyFreesName) {
                return None;
            }
            let (supervisor, now) = (&mut world.engine.find(&self.id)?.supervisor, Instant::now());
            (supervisor.term, supervisor.is_revoked) = (Some(Term { as_of: now, until: now }), true);
            Some(())
        });
        revoke.await.is_some()
    }

    fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    async fn closed(&self) {
        self.closed.cancelled().await;
    }
}
