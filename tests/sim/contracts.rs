//! The fakes keep the contracts that the real stores and runtimes keep.

use std::{sync::Arc, time::Duration};

use leasebox::{
    model::{Class, Key, RunId, Term},
    runtime::Runtime,
    store::Runs,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    engine::Origin,
    process::Process,
    runs_contract::{self, OWNER},
    runtime_contract,
    supervisor::Wire,
    weather::Weather,
    world::World,
};

fn calm(attached: bool) -> Process {
    let mut world = World::new(0);
    (world.weather, world.deployment.attached) = (Weather::default(), attached);
    Process::new(&Arc::new(Mutex::new(world)))
}

fn outage(broken: bool) -> Option<Instant> {
    broken.then(|| Instant::now() + Duration::from_hours(1))
}

impl runs_contract::Subject for Process {
    fn runs(&self) -> &dyn Runs {
        self
    }

    async fn write(&self, id: &RunId, status: &str, seconds: i32) {
        self.world.lock().write(id, status, OWNER, seconds.into());
    }

    async fn delete(&self, id: &RunId) {
        self.world.lock().delete_row(id);
    }

    async fn set_broken(&self, broken: bool) {
        self.world.lock().table.away_until = outage(broken);
    }
}

impl runtime_contract::Subject for Process {
    type Link = Wire;

    fn start(&self) -> Arc<dyn Runtime<Wire>> {
        Arc::new(Process::new(&self.world))
    }

    fn class(&self) -> Class {
        Class::default()
    }

    fn kill(&self, id: &str) {
        self.world.lock().kill(id);
    }

    fn plant_foreign(&self, key: &Key) -> String {
        self.world.lock().launch(Some(key.clone()), None, Origin::Foreign).unwrap().id
    }

    fn exists(&self, id: &str) -> bool {
        self.world.lock().engine.find(id).is_some()
    }

    fn set_broken(&self, broken: bool) {
        self.world.lock().engine.away_until = outage(broken);
    }

    async fn executes(&self, link: &Wire, term: Term) -> bool {
        link.exec(OWNER, term, Duration::ZERO).await.is_ok()
    }
}

#[tokio::test(start_paused = true)]
async fn the_fake_table_is_a_store_of_either_kind() {
    runs_contract::any_store(&calm(true)).await;
    runs_contract::any_store(&calm(false)).await;
    runs_contract::own_store(&calm(false)).await;
}

#[tokio::test(start_paused = true)]
async fn the_fake_engine_is_a_runtime() {
    runtime_contract::any_runtime(&calm(false)).await;
}
