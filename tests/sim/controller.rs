//! The real reconciler, restarted whenever it dies, and the requests that the API makes of it.

use std::{sync::Arc, time::Duration};

use leasebox::{
    model::{Classes, Holder, Key, Removal, Result, RunId, Workdir, run_missing},
    reconcile::{Config, Need, Reconciler},
    store::Runs,
};
use tokio::{
    sync::watch,
    task::spawn_local,
    time::{Instant, sleep},
};

use crate::{process::Process, runs_contract::UID, supervisor::Wire, world::Shared};

pub const LONGEST_DOWNTIME: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub struct Controller {
    pub process: Process,
    reconciler: Arc<Reconciler<Wire>>,
    classes: Classes,
}

#[derive(Clone, Debug)]
pub struct Exec {
    pub run: RunId,
    pub owner: String,
    pub workdir: Option<Workdir>,
    pub sandbox_id: Option<String>,
    pub length: Duration,
}

impl Controller {
    /// Gives the latest controller, dead or alive.
    pub fn keep_running(world: &Shared) -> watch::Receiver<Self> {
        let ((latest, controllers), world) = (watch::channel(Self::new(world)), world.clone());
        spawn_local(async move {
            loop {
                let Self { process, reconciler, .. } = latest.borrow().clone();
                process.dead.run_until_cancelled(reconciler.run()).await;
                let downtime = world.lock().up_to(LONGEST_DOWNTIME);
                sleep(downtime).await;
                world.lock().log(format_args!("a controller starts"));
                latest.send_replace(Self::new(&world));
            }
        });
        controllers
    }

    fn new(world: &Shared) -> Self {
        let (process, deployment) = (Process::new(world), world.lock().deployment.clone());
        let classes = Classes::new(deployment.class());
        let world = world.clone();
        let config = Config {
            classes: classes.clone(),
            max_containers: deployment.capacity,
            attached: deployment.attached,
            wall_clock: Box::new(move || world.lock().wall_clock()),
        };
        let reconciler = Reconciler::new(config, Arc::new(process.clone()), Arc::new(process.clone()));
        Self { process, reconciler, classes }
    }

    /// Takes the steps of `Gate::enter`, which knows only real channels.
    pub async fn exec(&self, Exec { run, owner, workdir, sandbox_id, length }: Exec) -> Result<()> {
        let holder = Holder { uid: UID.parse()?, owner: owner.parse()? };
        let (key, need) = (Key::Run(run.clone()), Need { holder: holder.clone(), workdir, sandbox_id });
        let check =
            async || self.process.get(&run).await?.ok_or_else(|| run_missing(&run))?.may_execute(&holder);
        let term = check().await?;
        let (session, term) = match self.reconciler.ready_sandbox(&key, &need) {
            Some(session) => (session, term),
            None => (self.reconciler.sandbox(&key, need).await?, check().await?),
        };
        session.link.exec(&owner, term, length).await
    }

    /// What the watch of classes does.
    pub fn follow_class(&self) {
        self.classes.insert(self.process.world.lock().deployment.class());
        self.reconciler.wake_pools();
    }

    /// What a release does after its write.
    pub async fn fence(&self, run: RunId, released: Instant) -> Result<()> {
        self.reconciler.fence(&Key::Run(run.clone())).await?;
        self.process.world.lock().check_fenced(&run, released);
        Ok(())
    }

    pub async fn delete(&self, key: Key, id: String) -> Result<()> {
        self.process.world.lock().engine.find(&id).into_iter().for_each(|it| it.is_forfeit = true);
        self.reconciler.remove(&key, &id, Removal::Deleted).await?;
        self.process.world.lock().check_deleted(&id);
        Ok(())
    }
}
