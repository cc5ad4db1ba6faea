//! The fake `Runtime`: containers with unique names, some of them somebody else's.

use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use leasebox::{
    model::{Binding, Blueprint, Container, Death, Key, Phase, Reason, Result},
    runtime::{Change, Runtime},
};
use tokio::time::{Instant, sleep};

use crate::{
    process::{Peer, Process},
    supervisor::{self, Supervisor, Wire},
    weather::Bug,
    world::{Hints, World},
};

const CONNECT_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Engine {
    pub sandboxes: Vec<Sandbox>,
    pub away_until: Option<Instant>,
    pub hints: Hints<Change>,
    issued: u32,
}

pub struct Sandbox {
    pub container: Container,
    pub origin: Origin,
    pub supervisor: Supervisor,
    /// A controller has had cause to remove it.
    pub is_forfeit: bool,
    /// The key under which it first ran a command.
    pub served: Option<Key>,
    pub claim: Claim,
    has_name: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// Created while its controller waited.
    Awaited,
    /// In the scope, with no controller expecting it.
    Unexpected,
    Foreign,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    None,
    /// No controller has heard that it succeeded, so any may give the sandbox up.
    Unanswered,
    Answered,
}

impl Sandbox {
    pub fn is_running(&self) -> bool {
        self.container.phase == Phase::Running
    }

    pub fn is_pooled(&self) -> bool {
        self.container.key.is_pool()
    }
}

impl Engine {
    pub fn find(&mut self, id: &str) -> Option<&mut Sandbox> {
        self.sandboxes.iter_mut().find(|sandbox| sandbox.container.id == id)
    }

    /// Whatever has the key's name, in the scope or not.
    pub fn named(&self, key: &Key) -> Option<&Sandbox> {
        self.sandboxes.iter().find(|sandbox| sandbox.has_name && sandbox.container.key == *key)
    }

    pub fn in_scope(&self) -> impl Iterator<Item = &Sandbox> {
        self.sandboxes.iter().filter(|sandbox| sandbox.has_name && sandbox.origin != Origin::Foreign)
    }

    /// How many containers would not give way to a run as a pool's do.
    pub fn of_runs(&self) -> usize {
        self.in_scope().filter(|sandbox| !sandbox.is_pooled()).count()
    }
}

impl World {
    /// With no key, the container is a stray.
    pub fn launch(
        &mut self,
        key: Option<Key>,
        binding: Option<Binding>,
        origin: Origin,
    ) -> Result<Container> {
        self.engine.issued += 1;
        let id = format!("c{}", self.engine.issued);
        let key = key.unwrap_or_else(|| Key::Stray(id.clone()));
        match self.engine.named(&key).map(|other| other.origin) {
            Some(Origin::Foreign) => return Err(Reason::NameConflict.error("the name is another's")),
            Some(_) => return Err(Reason::SandboxFailed.error("the name is taken")),
            None => self.log(format_args!("{id} of {key} starts, {origin:?}")),
        }
        let (state, labels) = ("running".into(), Default::default());
        let container = Container { id, key, phase: Phase::Running, binding, state, labels };
        self.engine.sandboxes.push(Sandbox {
            container: container.clone(),
            origin,
            supervisor: Supervisor::new(),
            is_forfeit: false,
            served: None,
            claim: Claim::None,
            has_name: true,
        });
        self.announce_container(&container.key);
        Ok(container)
    }

    pub fn kill(&mut self, id: &str) {
        let Some(sandbox) = self.engine.find(id).filter(|sandbox| sandbox.is_running()) else { return };
        (sandbox.container.phase, sandbox.container.state) = (Phase::Dead(Death::default()), "exited".into());
        sandbox.supervisor.hang_up();
        let key = sandbox.container.key.clone();
        self.log(format_args!("{id} exits"));
        self.announce_container(&key);
    }

    pub fn destroy(&mut self, id: &str) {
        let gone = self.engine.sandboxes.extract_if(.., |sandbox| sandbox.container.id == id).next();
        if let Some(gone) = gone {
            gone.supervisor.hang_up();
            self.log(format_args!("{id} is gone"));
            self.announce_container(&gone.container.key);
        }
    }

    fn remove(&mut self, container: &Container) {
        let namesake = self.engine.named(&container.key).filter(|_| self.has(Bug::DeletesByName));
        let id = namesake.map_or(container, |it| &it.container).id.clone();
        self.check_removal(&id);
        if self.has(Bug::RemovalOnlyFreesName) {
            self.engine.find(&id).into_iter().for_each(|sandbox| sandbox.has_name = false);
        } else {
            self.destroy(&id);
        }
    }

    /// As on Docker, a claim is recorded first, and from then on the container fits no key.
    fn record_claim(&mut self, id: &str) -> Result<()> {
        let sandbox = self.engine.find(id).filter(|sandbox| sandbox.claim == Claim::None);
        let sandbox = sandbox.ok_or_else(|| Reason::SandboxFailed.error("it is gone, or was claimed"))?;
        (sandbox.claim, sandbox.container.binding) = (Claim::Unanswered, None);
        Ok(())
    }

    fn rename(&mut self, id: &str, key: Key, binding: Binding, is_awaited: bool) -> Result<Container> {
        let is_free = self.engine.named(&key).is_none();
        let sandbox = self.engine.find(id).filter(|_| is_free);
        let sandbox =
            sandbox.ok_or_else(|| Reason::SandboxFailed.error("it is gone, or the name is taken"))?;
        (sandbox.container.key, sandbox.container.binding) = (key.clone(), Some(binding));
        if !is_awaited {
            sandbox.origin = Origin::Unexpected;
        }
        let container = sandbox.container.clone();
        self.log(format_args!("{id} is now of {key}"));
        self.announce_container(&key);
        Ok(container)
    }

    fn announce_container(&mut self, key: &Key) {
        if !self.chance(|it| it.lost_hint) {
            self.engine.hints.send(Change::Container(key.clone()));
        }
    }
}

#[async_trait]
impl Runtime<Wire> for Process {
    async fn list(&self) -> Result<Vec<Container>> {
        let list = self.call(Peer::Engine, |world| {
            let last = &mut self.memory.lock().last_list;
            if last.is_none() || !world.chance(|it| it.stale_list) {
                *last = Some(world.engine.in_scope().map(|it| it.container.clone()).collect());
            }
            Ok(last.clone().unwrap_or_default())
        });
        match (list.await, self.world.lock().bug) {
            (Err(_), Some(Bug::FailedListIsEmpty)) | (_, Some(Bug::ListIsAlwaysEmpty)) => Ok(Vec::new()),
            (list, _) => list,
        }
    }

    async fn observe(&self, key: &Key) -> Result<Option<Container>> {
        let look = self.call(Peer::Engine, |world| {
            let is_seen = |it: &&Sandbox| it.origin != Origin::Foreign || world.has(Bug::LookIgnoresScope);
            Ok(world.engine.named(key).filter(is_seen).map(|it| it.container.clone()))
        });
        match (look.await, self.world.lock().bug) {
            (Err(_), Some(Bug::FailedLookIsNoContainer)) => Ok(None),
            (look, _) => look,
        }
    }

    async fn create(&self, blueprint: &Blueprint) -> Result<Container> {
        let (Blueprint { key, binding, .. }, shared) = (blueprint.clone(), self.world.clone());
        self.world.lock().act(format_args!("create for {key} of {}", binding.owner));
        let create = self.change(move |world, is_awaited| {
            let origin = if is_awaited { Origin::Awaited } else { Origin::Unexpected };
            let container = world.launch(Some(key), Some(binding), origin)?;
            world.check_capacity();
            tokio::spawn(supervisor::exit_when_abandoned(shared, container.id.clone()));
            if world.chance(|it| it.failed_start) {
                world.kill(&container.id);
            }
            Ok(container)
        });
        let container = create.await?;
        self.memory.lock().unverified.insert(container.id.clone());
        Ok(container)
    }

    async fn connect(&self, container: &Container) -> Result<Wire> {
        self.world.lock().act(format_args!("connect to {}", container.id));
        let is_own_start = self.memory.lock().unverified.remove(&container.id);
        let greet = self.call(Peer::Supervisor, |world| {
            let sandbox = world.engine.find(&container.id).filter(|sandbox| sandbox.is_running());
            sandbox.map(|it| it.supervisor.greet(self, &container.id, is_own_start)).transpose()
        });
        if let Some(wire) = greet.await? {
            return Ok(wire);
        }
        sleep(CONNECT_PATIENCE).await;
        Err(Reason::SandboxFailed.error("the supervisor did not connect"))
    }

    fn can_claim(&self, blueprint: &Blueprint) -> bool {
        blueprint.binding.workdir.is_none()
    }

    async fn claim(&self, pooled: &Container, blueprint: &Blueprint) -> Result<Container> {
        let (Blueprint { key, binding, .. }, id) = (blueprint.clone(), pooled.id.clone());
        self.world.lock().act(format_args!("claim {id} for {key} of {}", binding.owner));
        if self.world.lock().has(Bug::ClaimLeavesItInThePool) {
            return Ok(Container { key, binding: Some(binding), ..pooled.clone() });
        }
        self.world.lock().record_claim(&id)?;
        let claimed =
            self.change(move |world, is_awaited| world.rename(&id, key, binding, is_awaited)).await?;
        self.world.lock().engine.find(&claimed.id).into_iter().for_each(|it| it.claim = Claim::Answered);
        Ok(claimed)
    }

    async fn remove(&self, container: &Container) -> Result<()> {
        self.world.lock().act(format_args!("remove {}", container.id));
        // It is judged now, as the engine may take its time.
        self.world.lock().check_removal(&container.id);
        let container = container.clone();
        let remove = self.change(move |world, _| {
            world.remove(&container);
            Ok(())
        });
        remove.await
    }

    fn changes(&self) -> BoxStream<'static, Change> {
        self.world.lock().engine.hints.subscribe()
    }
}
