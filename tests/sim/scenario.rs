//! One seed from start to end: a storm, quiet, commands, and the end of every run.

use std::{sync::Arc, time::Duration};

use leasebox::{
    model::{RUNNING, Reason},
    reconcile::RELIST_INTERVAL,
};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use crate::{
    controller::{Controller, Exec},
    engine::Origin,
    events::{Event, Request},
    invariants::{Breach, Invariant},
    paused::paused,
    process::LATEST_EFFECT,
    weather::Bug,
    world::{Shared, World},
};

const EVENTS: usize = 14;
/// One relist, and the steps that follow from it.
const ROUND: Duration = RELIST_INTERVAL.saturating_add(Duration::from_secs(1));
/// The longest pause between two starts of a sandbox, with its jitter.
const BACKOFF: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default)]
pub struct Scenario {
    pub seed: u64,
    pub bug: Option<Bug>,
    pub crash_at_step: Option<u32>,
    pub is_traced: bool,
}

pub struct Outcome {
    pub breach: Option<Breach>,
    pub storm_steps: u32,
    pub trace: Vec<String>,
}

impl Scenario {
    pub fn of(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    pub fn play(self) -> Outcome {
        let (mut outcome, panicked) = paused(self.stage());
        if panicked {
            outcome.breach = Some(Breach { invariant: Invariant::NoPanic, detail: "a task panicked".into() });
        }
        outcome
    }

    async fn stage(self) -> Outcome {
        let mut world = World::new(self.seed);
        (world.bug, world.crash_at_step) = (self.bug, self.crash_at_step);
        world.trace = self.is_traced.then(|| vec![format!("{:?}\n{:?}", world.deployment, world.weather)]);
        let world = Arc::new(Mutex::new(world));
        let mut stage =
            Stage { controllers: Controller::keep_running(&world), world, requests: JoinSet::new() };

        stage.storm().await;
        let storm_steps = stage.world.lock().steps;
        stage.quiet().await;
        stage.commands().await;
        stage.end().await;

        let mut world = stage.world.lock();
        Outcome { breach: world.breach.take(), storm_steps, trace: world.trace.take().unwrap_or_default() }
    }
}

struct Stage {
    world: Shared,
    controllers: watch::Receiver<Controller>,
    requests: JoinSet<()>,
}

impl Stage {
    async fn storm(&mut self) {
        let runs = self.world.lock().run_ids();
        for run in &runs {
            self.world.lock().happen(Event::Lease, run.clone());
        }
        for _ in 0..EVENTS {
            let (request, pause) = {
                let mut world = self.world.lock();
                let (event, run) = (world.draw_event(), world.rng.choice(&runs).unwrap().clone());
                let longest = world.pick([2, 200, 200, 3_000]);
                (world.happen(event, run), world.up_to(Duration::from_millis(longest)))
            };
            request.into_iter().for_each(|request| self.send(request));
            sleep(pause).await;
        }
    }

    fn send(&mut self, request: Request) {
        let (controller, sent) = (self.controllers.borrow().clone(), Instant::now());
        let dead = controller.process.dead.clone();
        let serve = async move {
            let outcome = match request {
                Request::Exec(exec) => controller.exec(exec).await,
                Request::Fence(run) => controller.fence(run, sent).await,
                Request::Delete(key, id) => controller.delete(key, id).await,
                Request::FollowClass => return controller.follow_class(),
                Request::Die => return controller.process.dead.cancel(),
            };
            controller
                .process
                .world
                .lock()
                .log(format_args!("answer: {:?}", outcome.map_err(|it| it.reason)));
        };
        self.requests.spawn(async move { dead.run_until_cancelled(serve).await.unwrap_or_default() });
    }

    /// Faults stop, and the leases that are left last. The two sides must meet and stay put.
    async fn quiet(&mut self) {
        {
            let mut world = self.world.lock();
            world.log(format_args!("== quiet"));
            (world.weather, world.crash_at_step) = (world.weather.calmed(), None);
            for run in world.run_ids() {
                // One that still waits for a cleanup counts too.
                let now = world.database_millis();
                let record = world.table.records.get(&run).cloned();
                if let Some(record) = record.filter(|it| it.is_active() && it.expires_millis > now) {
                    world.write(&run, RUNNING, &record.owner, 3600);
                }
            }
            let foreign = world.engine.sandboxes.iter().filter(|it| it.origin == Origin::Foreign);
            let foreign: Vec<_> = foreign.map(|it| it.container.id.clone()).collect();
            foreign.iter().for_each(|id| world.destroy(id));
        }
        sleep(LATEST_EFFECT + ROUND + BACKOFF).await;
        while self.requests.try_join_next().is_some() {}
        let actions = {
            let mut world = self.world.lock();
            world.require(self.requests.is_empty(), Invariant::Converges, format_args!("a request hangs"));
            world.check_converged();
            world.log(format_args!("== converged"));
            world.actions
        };
        sleep(ROUND).await;
        let mut world = self.world.lock();
        let more = world.actions - actions;
        world.require(more == 0, Invariant::StaysPut, format_args!("{more} more actions"));
    }

    /// Every holder can work at once, as far as there are places.
    async fn commands(&self) {
        let (controller, runs) = (self.controllers.borrow().clone(), self.world.lock().run_ids());
        for run in runs {
            let Some(owner) = self.world.lock().lessee(&run).map(str::to_owned) else { continue };
            let second = Duration::from_secs(1);
            let exec = Exec { run: run.clone(), owner, workdir: None, sandbox_id: None, length: second };
            let outcome = timeout(second, controller.exec(exec)).await.map(|it| it.map_err(|it| it.reason));
            let mut world = self.world.lock();
            let is_full = world.engine.of_runs() == world.deployment.capacity;
            let works = outcome == Ok(Ok(())) || (is_full && outcome == Ok(Err(Reason::AtCapacity)));
            world.require(works, Invariant::Converges, format_args!("a command of {run} gets {outcome:?}"));
        }
    }

    async fn end(&self) {
        let runs = self.world.lock().run_ids();
        for run in runs {
            self.world.lock().happen(Event::End, run);
        }
        sleep(ROUND).await;
        self.world.lock().check_converged();
    }
}
