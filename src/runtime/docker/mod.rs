//! Sandboxes as containers of Docker, or of Podman through its Docker-compatible socket.

mod config;
mod engine;
mod host_paths;
mod mounted;
mod observed;
mod readiness;
mod rendezvous;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use bollard::{
    models::{ContainerCreateBody, ContainerInspectResponse},
    query_parameters::{
        CreateContainerOptions, EventsOptions, ListContainersOptions, RemoveContainerOptions,
        RenameContainerOptions,
    },
};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use tokio::{
    net::UnixListener,
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use self::{
    config::Bind,
    engine::{PATIENT, QUICK, SLOW_READ},
    readiness::Pins,
    rendezvous::{Rendezvous, Ticket},
};
pub use self::{engine::Engine, host_paths::HostPaths};
use super::{Change, Channel, Common, Inspect, Readiness, Runtime};
use crate::model::{Blueprint, Class, Container, Key, Naming, Phase, Reason, Result, SKILLS, workdir_mount};

/// More at once only makes each slower, until calls time out.
const CONCURRENT_CHANGES: usize = 16;
/// Longer than a controller that stops waits for its requests.
const SUCCESSION_PATIENCE: Duration = Duration::from_secs(3);
const CONNECT_PATIENCE: Duration = Duration::from_secs(30);

pub struct Docker {
    engine: Arc<Engine>,
    naming: Naming,
    common: Common,
    host: HostPaths,
    rendezvous: Rendezvous,
    pins: Pins,
    changing: Semaphore,
    unverified: Mutex<HashMap<Ticket, Unverified>>,
}

/// What a container that this process started must turn out to be.
struct Unverified {
    listener: UnixListener,
    config: ContainerCreateBody,
    mounts: mounted::Expected,
}

impl Docker {
    pub fn new(engine: Engine, prefix: &str, host: HostPaths, common: Common) -> Self {
        Self {
            engine: Arc::new(engine),
            naming: Naming::of_data_root(prefix, &host.data_root),
            rendezvous: Rendezvous::new(&common.workspace.data_root, &host.data_root),
            common,
            host,
            pins: Pins::default(),
            changing: Semaphore::new(CONCURRENT_CHANGES),
            unverified: Mutex::default(),
        }
    }

    pub fn naming(&self) -> &Naming {
        &self.naming
    }

    /// Makes this process the scope's one controller, for as long as the result is held. `None`
    /// if another is, and is not just about to stop.
    pub async fn take_scope(&self) -> Result<Option<std::fs::File>> {
        let began = Instant::now();
        loop {
            match self.rendezvous.lock()? {
                None if began.elapsed() < SUCCESSION_PATIENCE => sleep(Duration::from_millis(50)).await,
                lock => return Ok(lock),
            }
        }
    }

    /// Names the place where this scope's containers are. For the holder of the scope.
    pub fn site(&self) -> Result<String> {
        self.rendezvous.site()
    }

    fn scope_filter(&self) -> HashMap<String, Vec<String>> {
        let labels = self.naming.scope_labels().map(|(name, value)| format!("{name}={value}"));
        [("label".into(), labels.into())].into()
    }

    async fn inspect(&self, name: &str) -> Result<Option<ContainerInspectResponse>> {
        self.engine
            .find("inspect a container", QUICK, async |docker| docker.inspect_container(name, None).await)
            .await
    }

    fn ticket(&self, container: &Container) -> Option<Ticket> {
        Ticket::from_label(container.labels.get(&self.naming.label(Ticket::LABEL))?)
    }

    fn ticket_of(&self, container: &Container) -> Result<Ticket> {
        self.ticket(container).ok_or_else(|| Reason::SandboxUnverified.error("it has no channel"))
    }

    /// Lays the labels of its claim over those of a container that was made for a pool. One that
    /// was claimed and never renamed then fits no key, and is removed.
    fn with_claim(&self, mut container: Container) -> Container {
        let was_pooled =
            container.labels.get(&self.naming.label("run_id")).is_some_and(|id| id.starts_with("pool/"));
        if let Some(claim) =
            self.ticket(&container).filter(|_| was_pooled).and_then(|it| self.rendezvous.claim(&it))
        {
            container.labels.extend(claim);
            container.binding = self.naming.binding(&container.key, &container.labels);
        }
        container
    }

    /// The user's directories that the sandbox sees, each checked just now.
    fn binds(&self, Blueprint { binding, job_mounts, .. }: &Blueprint) -> Result<Vec<Bind>> {
        let (workspace, user) = (&self.common.workspace, &binding.uid_directory);
        if let Some(mounts) = job_mounts {
            let bind = |(source, target): &(_, String)| {
                let checked = workspace.mount_source(user, source)?;
                Ok(Bind::read_only(&workspace.data_root, &self.host.data_root, checked, target.clone()))
            };
            return mounts.iter().map(bind).collect();
        }
        let mut binds = Vec::new();
        if let Some(workdir) = &binding.workdir {
            let checked = workspace.workdir(user, workdir)?;
            binds.push(Bind::writable(
                &workspace.data_root,
                &self.host.data_root,
                checked,
                workdir_mount(workdir),
            ));
        }
        if let Some(checked) = workspace.skills(user)? {
            binds.push(Bind::read_only(&workspace.skill_root, &self.host.skill_root, checked, SKILLS.into()));
        }
        Ok(binds)
    }

    async fn launch(&self, name: &str, config: ContainerCreateBody) -> Result<String> {
        let _turn = self.changing.acquire().await;
        let options = CreateContainerOptions { name: Some(name.into()), ..Default::default() };
        let create = async |docker: bollard::Docker| docker.create_container(Some(options), config).await;
        let id = match self.engine.call("create the container", PATIENT, create).await {
            Ok(created) => created.id,
            // Engines disagree on how to say that a name is taken, so look.
            Err(error) => {
                return Err(
                    match self.inspect(name).await?.map(|found| observed::inspected(&self.naming, found)) {
                        Some(None) => Reason::NameConflict
                            .error("a container outside this scope has the sandbox's name"),
                        _ => error,
                    },
                );
            }
        };
        self.engine
            .call("start the container", PATIENT, async |docker| docker.start_container(&id, None).await)
            .await?;
        Ok(id)
    }

    async fn verify(&self, id: &str, ticket: &Ticket, expected: Unverified) -> Result<Channel> {
        let targets = expected.mounts.targets();
        let greet = async { Channel::open(ticket.admit(&expected.listener).await, targets).await };
        let ((channel, hello), found) = tokio::try_join!(greet, self.inspect(id))?;
        config::verify(&expected.config, &found.unwrap_or_default(), self.engine.dialect().await?)?;
        expected.mounts.confirm(&hello.mounts)?;
        Ok(channel)
    }

    async fn reconnect(&self, ticket: &Ticket) -> Result<Channel> {
        let listener = self.rendezvous.listen(ticket)?;
        let (channel, hello) = Channel::open(ticket.admit(&listener).await, Vec::new()).await?;
        // Only a grant shows that a controller saw this very start of the container through.
        hello
            .granted
            .then_some(channel)
            .ok_or_else(|| Reason::SandboxUnverified.error("its start was never verified"))
    }
}

#[async_trait]
impl Runtime for Docker {
    async fn list(&self) -> Result<Vec<Container>> {
        let options =
            ListContainersOptions { all: true, filters: Some(self.scope_filter()), ..Default::default() };
        let list = async |docker: bollard::Docker| docker.list_containers(Some(options)).await;
        let listed = self.engine.call("list containers", SLOW_READ, list).await?;
        let containers: Vec<_> = listed
            .into_iter()
            .filter_map(|it| observed::listed(&self.naming, it))
            .map(|it| self.with_claim(it))
            .collect();
        for stale in self.rendezvous.stale(&containers.iter().filter_map(|it| self.ticket(it)).collect()) {
            self.unverified.lock().remove(&stale);
            self.rendezvous.remove(&stale);
        }
        Ok(containers)
    }

    async fn observe(&self, key: &Key) -> Result<Option<Container>> {
        let found = self.inspect(&self.naming.name(key)).await?;
        Ok(found
            .and_then(|found| observed::inspected(&self.naming, found))
            .filter(|found| found.key == *key)
            .map(|it| self.with_claim(it)))
    }

    #[tracing::instrument(skip_all)]
    async fn create(&self, blueprint: &Blueprint) -> Result<Container> {
        let image = self.pins.image_for(&self.engine, &blueprint.class).await?;
        let dialect = self.engine.dialect().await?;
        let binds = self.binds(blueprint)?;
        let (ticket, secret) = Ticket::issue();
        let mut labels = self.naming.labels(blueprint);
        labels.insert(self.naming.label(Ticket::LABEL), ticket.to_string());
        let directory = self.rendezvous.host_directory(&ticket);
        let config = config::Recipe {
            dialect,
            image,
            labels: &labels,
            secret: &secret,
            directory: &directory,
            binds: &binds,
        }
        .config(blueprint, &self.common);
        config::check_paths(&config, dialect)?;

        let started = async {
            let listener = self.rendezvous.create(&ticket)?;
            let may_be_gvisor = blueprint.class.runtime_class_name.is_some();
            let mounts = mounted::Expected::new(binds, self.rendezvous.identify(&ticket)?, may_be_gvisor)?;
            let id = self.launch(&self.naming.name(&blueprint.key), config.clone()).await?;
            Ok((id, Unverified { listener, config, mounts }))
        };
        let (id, unverified) = started.await.inspect_err(|_| self.rendezvous.remove(&ticket))?;
        self.unverified.lock().insert(ticket, unverified);
        let (key, binding) = (blueprint.key.clone(), Some(blueprint.binding.clone()));
        Ok(Container { id, key, phase: Phase::Running, binding, state: "running".into(), labels })
    }

    #[tracing::instrument(skip_all)]
    async fn connect(&self, container: &Container) -> Result<Channel> {
        let ticket = self.ticket_of(container)?;
        let unverified = self.unverified.lock().remove(&ticket);
        let connected = async {
            match unverified {
                Some(expected) => self.verify(&container.id, &ticket, expected).await,
                None => self.reconnect(&ticket).await,
            }
        };
        let silent = |_| {
            Reason::SandboxFailed
                .error("the sandbox's supervisor did not connect within 30 s (gVisor needs --host-uds=open)")
        };
        timeout(CONNECT_PATIENCE, connected).await.map_err(silent)?
    }

    fn can_claim(&self, Blueprint { binding, .. }: &Blueprint) -> bool {
        binding.workdir.is_none() && matches!(self.common.workspace.skills(&binding.uid_directory), Ok(None))
    }

    /// Labels cannot change, so the new ones go beside the channel, and the rename commits them.
    #[tracing::instrument(skip_all)]
    async fn claim(&self, pooled: &Container, blueprint: &Blueprint) -> Result<Container> {
        let claimed = self.naming.labels(blueprint);
        self.rendezvous.record_claim(&self.ticket_of(pooled)?, &claimed)?;
        let options = RenameContainerOptions { name: self.naming.name(&blueprint.key) };
        let rename = async |docker: bollard::Docker| docker.rename_container(&pooled.id, options).await;
        self.engine.call("rename the container", QUICK, rename).await?;
        let labels = pooled.labels.clone().into_iter().chain(claimed).collect();
        let (key, binding) = (blueprint.key.clone(), Some(blueprint.binding.clone()));
        Ok(Container { key, binding, labels, ..pooled.clone() })
    }

    #[tracing::instrument(skip_all)]
    async fn remove(&self, container: &Container) -> Result<()> {
        let _turn = self.changing.acquire().await;
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let remove =
            async |docker: bollard::Docker| docker.remove_container(&container.id, Some(options)).await;
        if let Err(error) = self.engine.find("remove the container", PATIENT, remove).await {
            // Somebody else's removal may be under way.
            let gone = async {
                while self.inspect(&container.id).await?.is_some() {
                    sleep(Duration::from_millis(20)).await;
                }
                Ok(())
            };
            timeout(Duration::from_secs(2), gone).await.unwrap_or(Err(error))?;
        }
        if let Some(ticket) = self.ticket(container) {
            self.unverified.lock().remove(&ticket);
            self.rendezvous.remove(&ticket);
        }
        Ok(())
    }

    fn changes(&self) -> BoxStream<'static, Change> {
        let (engine, naming, mut filters) = (self.engine.clone(), self.naming.clone(), self.scope_filter());
        filters.insert("type".into(), vec!["container".into()]);
        let options = EventsOptions { filters: Some(filters), ..Default::default() };
        let subscriptions = stream::repeat(()).then(move |()| {
            let (engine, options) = (engine.clone(), options.clone());
            async move { engine.renegotiated().await.events(Some(options)) }
        });
        let changes = subscriptions.flat_map(move |events| {
            let naming = naming.clone();
            let events = events.take_while(|event| std::future::ready(event.is_ok()));
            let hints = events
                .filter_map(move |it| std::future::ready(it.ok().and_then(|it| observed::hint(&naming, it))));
            let pause =
                stream::once(sleep(Duration::from_millis(250))).filter_map(|()| std::future::ready(None));
            stream::iter([Change::Missed]).chain(hints).chain(pause)
        });
        changes.boxed()
    }
}

#[async_trait]
impl Inspect for Docker {
    async fn find(&self, id: &str) -> Result<Option<Container>> {
        let foreign = || Reason::OutOfScope.error("the container is outside this controller's scope");
        self.inspect(id)
            .await?
            .map(|found| observed::inspected(&self.naming, found).ok_or_else(foreign))
            .transpose()
    }

    async fn job_readiness(&self, class: &Class) -> Readiness {
        self.pins.forget_facts();
        self.readiness(class).await
    }

    async fn readiness(&self, class: &Class) -> Readiness {
        let mut readiness = self.pins.probe(&self.engine, class).await;
        readiness.checks.push(self.rendezvous.check());
        readiness
    }
}
