//! Jobs. Each is a key beside its run's, and ends with that run's lease. Its container is made
//! once, when the holder of its start asks, and is never replaced.

use std::sync::Arc;

use futures::future::try_join_all;

use super::Reconciler;
use crate::{
    model::{Error, JobId, Key, Reason, Result, Run},
    runtime::Link,
    store::Orders,
};

impl<L: Link> Reconciler<L> {
    /// Until this is called, no job is wanted.
    pub fn follow_jobs(&self, orders: Arc<dyn Orders>) {
        self.orders.get_or_init(|| orders);
    }

    /// Refuses if a new sandbox would find no place now. It reserves none.
    pub fn ensure_room(&self) -> Result<()> {
        self.places.lock().has_room().then_some(()).ok_or_else(|| self.at_capacity())
    }

    /// Whether the run may do work that nobody approved. A class that is gone may have said no, so
    /// where there are jobs to approve, it does.
    pub fn allows_exec(&self, run: &Run) -> bool {
        let classes = &self.config.classes;
        match run.class().and_then(|name| classes.get(&name)) {
            Ok(class) => class.jobs.allow_exec,
            Err(_) => self.orders.get().is_none() && classes.default_class().jobs.allow_exec,
        }
    }

    pub(super) fn at_capacity(&self) -> Error {
        Reason::AtCapacity
            .error(format!("all {} places for a sandbox are in use", self.config.max_containers))
    }

    /// The keys of a run's jobs that have a worker.
    pub(super) fn jobs_of(&self, key: &Key) -> Vec<Key> {
        let Key::Run(run) = key else { return Vec::new() };
        let slots = self.slots.lock();
        let from_first = slots.range(Key::Job(run.clone(), JobId::least())..).map(|(key, _)| key);
        from_first.take_while(|key| matches!(key, Key::Job(of, _) if of == run)).cloned().collect()
    }

    /// Returns once no job of a run that has ended has a container.
    pub(super) async fn settle_jobs(self: &Arc<Self>, key: &Key) -> Result<()> {
        if self.orders.get().is_some() && !self.counted.initialized() {
            self.list_containers().await?;
        }
        try_join_all(self.jobs_of(key).iter().map(|job| self.settle(job))).await.map(drop)
    }
}
