//! The level-triggered loop that makes containers agree with runs.
//!
//! Each key that needs attention has one worker, so keys converge in parallel and the steps of
//! one never overlap. Only a worker creates or removes a container; everything else, from an
//! engine's event to a command, just wakes it. Nothing here is lost with the process: a relist
//! rebuilds it all.

mod jobs;
mod pause;
pub mod places;
pub mod plan;
mod pools;
mod report;
mod slot;
mod worker;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OnceCell, oneshot},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

pub use self::slot::{Need, Session};
use self::{
    places::Places,
    slot::{Answer, Inbox, Slot, View},
    worker::Worker,
};
use crate::{
    model::{Classes, Death, Key, Reason, Removal, Result, Sandbox, Timestamp},
    runtime::{self, Channel, Link, Runtime},
    store::{self, Orders, Runs},
    telemetry::METRICS,
};

/// This alone is enough to converge, should every hint be lost.
pub const RELIST_INTERVAL: Duration = Duration::from_secs(30);
const RELIST_RETRY: Duration = Duration::from_secs(1);

pub struct Config {
    pub classes: Classes,
    pub max_containers: usize,
    /// Runs come from another application's table, and only a command creates a sandbox.
    pub attached: bool,
    pub wall_clock: Box<dyn Fn() -> Timestamp + Send + Sync>,
}

pub struct Reconciler<L = Channel> {
    config: Config,
    runs: Arc<dyn Runs>,
    orders: OnceLock<Arc<dyn Orders>>,
    runtime: Arc<dyn Runtime<L>>,
    slots: Mutex<BTreeMap<Key, Arc<Slot<L>>>>,
    places: Mutex<Places>,
    /// Set once the containers that were there before this process have their places.
    counted: OnceCell<()>,
    /// Held while a pool's sandbox is created. One at a time leaves the engine free for runs.
    refilling: tokio::sync::Mutex<()>,
    /// Another replica leads; see [`Reconciler::lead`].
    stands_by: AtomicBool,
    stopped: CancellationToken,
}

impl<L: Link> Reconciler<L> {
    pub fn new(config: Config, runs: Arc<dyn Runs>, runtime: Arc<dyn Runtime<L>>) -> Arc<Self> {
        let places = Mutex::new(Places::new(config.max_containers));
        let (orders, slots, counted, refilling, stands_by, stopped) = Default::default();
        Arc::new(Self {
            config,
            runs,
            orders,
            runtime,
            slots,
            places,
            counted,
            refilling,
            stands_by,
            stopped,
        })
    }

    /// Follows hints and relists. Dropping the future stops every worker where it stands, which is
    /// as safe as a crash.
    pub async fn run(self: Arc<Self>) -> Infallible {
        let _stop_workers = self.stopped.clone().drop_guard();
        let missed = Notify::new();
        let watcher = self.clone();
        let watched = move || watcher.slots.lock().keys().filter_map(Key::run).cloned().collect();
        let rows = self.runs.changes(Box::new(watched)).for_each(async |change| match change {
            store::Change::Run(id) => self.wake(&Key::Run(id)),
            store::Change::Missed => missed.notify_one(),
        });
        let containers = self.runtime.changes().for_each(async |change| match change {
            runtime::Change::Container(key) => self.tell(&key, |inbox| inbox.is_stale = true),
            runtime::Change::Missed => missed.notify_one(),
        });
        let relists = async {
            loop {
                let pause = match self.relist().await {
                    Ok(()) => RELIST_INTERVAL,
                    Err(error) => {
                        METRICS.reconcile_failed(&error);
                        tracing::warn!(reason = error.reason.code(), %error, "cannot relist");
                        RELIST_RETRY
                    }
                };
                let _ = timeout(pause, missed.notified()).await;
                // Bounds the rate, however often hints are lost.
                sleep(Duration::from_millis(50)).await;
            }
        };
        futures::join!(rows, containers, relists).2
    }

    /// Containers first: a run that is read later is at least as new as any container listed.
    async fn relist(self: &Arc<Self>) -> Result<()> {
        let listed = self.list_containers().await;
        self.wake_pools();
        self.runs.open().await?.into_iter().for_each(|run| self.wake(&Key::Run(run.id)));
        listed
    }

    async fn list_containers(self: &Arc<Self>) -> Result<()> {
        let containers = self.runtime.list().await?;
        let mut listed: BTreeMap<_, _> = self.slots.lock().keys().map(|key| (key.clone(), None)).collect();
        for container in containers {
            self.places.lock().occupy(&container.key);
            listed.insert(container.key.clone(), Some(container));
        }
        let _ = self.counted.set(());
        for (key, container) in listed {
            self.tell(&key, |inbox| inbox.listed = Some(container));
        }
        Ok(())
    }

    /// Removes every container of the scope. For after [`Reconciler::run`] was dropped.
    pub async fn remove_all(&self) -> Result<()> {
        while let left @ [_, ..] = self.runtime.list().await?.as_slice() {
            futures::future::try_join_all(left.iter().map(|container| self.runtime.remove(container)))
                .await?;
        }
        Ok(())
    }

    /// Says whether this replica does the work that nobody waits for; at first it does. One that
    /// stands by still follows every lease, so grants and revocations never wait for an election.
    pub fn lead(self: &Arc<Self>, leads: bool) {
        self.stands_by.store(!leads, Relaxed);
        let keys: Vec<_> = self.slots.lock().keys().cloned().collect();
        keys.iter().for_each(|key| self.wake(key));
    }

    pub async fn can_read_runs(&self) -> bool {
        self.runs.get(&"any".parse().expect("a valid run id")).await.is_ok()
    }

    /// Has the key's run read again, for its jobs too.
    pub fn wake(self: &Arc<Self>, key: &Key) {
        self.tell(key, |_| {});
        self.jobs_of(key).iter().for_each(|job| self.tell(job, |_| {}));
    }

    /// The key's sandbox, once it is ready. From then on it counts as used.
    pub async fn sandbox(self: &Arc<Self>, key: &Key, need: Need) -> Result<Arc<Session<L>>> {
        match self.ready_sandbox(key, &need) {
            Some(session) => Ok(session),
            None => self.ask(key, |inbox, answer| inbox.asks.sandboxes.push((need, answer))).await,
        }
    }

    /// As [`Reconciler::sandbox`], if that would not have to wait.
    pub fn ready_sandbox(&self, key: &Key, need: &Need) -> Option<Arc<Session<L>>> {
        self.session(key).filter(|session| session.meets(need).is_ok() && session.take_up(key, &self.places))
    }

    /// The key's sandbox, whoever holds it, if it is ready now.
    pub fn session(&self, key: &Key) -> Option<Arc<Session<L>>> {
        self.view(key, |view| view.session.clone()).filter(|session| !session.link.is_closed())
    }

    /// Whether the key may have commands running that no session reaches.
    pub fn is_out_of_touch(&self, key: &Key) -> bool {
        self.view(key, |view| Some(view.is_out_of_touch)).unwrap_or(!self.counted.initialized())
    }

    /// How the container died, if it is the latest of its key to have.
    pub fn death(&self, key: &Key, container_id: &str) -> Option<Death> {
        self.view(key, |view| view.death.clone()).filter(|(id, _)| id == container_id).map(|(_, death)| death)
    }

    /// Removes one container, and returns once the runtime has confirmed it. After an error the
    /// loop keeps trying.
    pub async fn remove(self: &Arc<Self>, key: &Key, container_id: &str, reason: Removal) -> Result<()> {
        self.ask(key, |inbox, answer| inbox.asks.removals.push((container_id.into(), reason, answer))).await
    }

    /// Returns once the key has no processes that its run, as it now stands, does not allow.
    pub async fn fence(self: &Arc<Self>, key: &Key) -> Result<()> {
        let fence =
            |key: Key| async move { self.ask(&key, |inbox, answer| inbox.asks.fences.push(answer)).await };
        let fences = [key.clone()].into_iter().chain(self.jobs_of(key)).map(fence);
        futures::future::try_join_all(fences).await.map(drop)
    }

    /// Returns once the loop has no step left to take for the key.
    pub async fn settle(self: &Arc<Self>, key: &Key) -> Result<()> {
        self.ask(key, |inbox, answer| inbox.asks.rests.push(answer)).await
    }

    /// The report on one key, if it has a live run or a container.
    pub async fn report(&self, key: &Key) -> Option<Sandbox> {
        let mut view = self.slots.lock().get(key)?.view.subscribe();
        view.wait_for(Option::is_some).await.ok()?.as_ref()?.sandbox.clone()
    }

    pub async fn reports(&self) -> Vec<Sandbox> {
        let keys: Vec<_> = self.slots.lock().keys().cloned().collect();
        futures::stream::iter(keys).filter_map(|key| async move { self.report(&key).await }).collect().await
    }

    /// How many keys have news that their workers have not yet taken up.
    pub fn queue_depth(&self) -> usize {
        self.slots.lock().values().filter(|slot| slot.inbox.lock().has_news).count()
    }

    fn view<T>(&self, key: &Key, read: impl FnOnce(&View<L>) -> Option<T>) -> Option<T> {
        self.slots.lock().get(key)?.view.borrow().as_ref().and_then(read)
    }

    async fn ask<T>(self: &Arc<Self>, key: &Key, post: impl FnOnce(&mut Inbox<L>, Answer<T>)) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        self.tell(key, |inbox| post(inbox, answer));
        answered.await.unwrap_or_else(|_| Err(Reason::ChannelLost.error("the controller is stopping")))
    }

    /// Posts to the key's inbox, and starts its worker if it has none.
    fn tell(self: &Arc<Self>, key: &Key, post: impl FnOnce(&mut Inbox<L>)) {
        if self.stopped.is_cancelled() {
            return;
        }
        let mut slots = self.slots.lock();
        let slot = slots.entry(key.clone()).or_insert_with(|| {
            let slot = Arc::<Slot<L>>::default();
            let worker = Worker::new(self.clone(), key.clone(), slot.clone());
            tokio::spawn(self.stopped.clone().run_until_cancelled_owned(worker.run()));
            slot
        });
        let mut inbox = slot.inbox.lock();
        inbox.has_news = true;
        post(&mut inbox);
        slot.wake.notify_one();
    }
}
