//! Takes, renews and releases leases in leasebox's own store, and tells the loop.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::join_all};
use tokio::time::timeout;

use crate::{
    model::{Classes, Key, Lease, LeaseRequest, Reason, ReleaseQuery, Result, Run, RunId},
    reconcile::Reconciler,
    store::{Own, Runs},
    workspace::Workspace,
};

/// How long a request waits for the loop. Past it, the loop goes on alone.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_LISTED: usize = 10_000;

pub struct Leases {
    /// `None` when attached.
    pub own: Option<Own>,
    pub runs: Arc<dyn Runs>,
    pub reconciler: Arc<Reconciler>,
    pub classes: Classes,
    pub workspace: Workspace,
}

impl Leases {
    pub async fn take(&self, id: &RunId, request: &LeaseRequest) -> Result<Lease> {
        self.own()?;
        request.ttl()?;
        // Only a new run is held to these: a renewal must not fail for what has changed since.
        let is_new = (request.class.is_some() || request.workdir.is_some()) && self.is_new(id).await?;
        let (user, workdir) = (request.uid.directory(), request.workdir.as_ref().filter(|_| is_new));
        request.class.as_ref().filter(|_| is_new).map(|class| self.classes.get(class)).transpose()?;
        workdir.map(|workdir| self.workspace.vet(&user, workdir)).transpose()?;

        let take = || {
            let (id, request) = (id.clone(), request.clone());
            self.write(Key::Run(id.clone()), |own| async move { own.take(&id, &request).await })
        };
        let run = match take().await {
            // Cleanup takes a moment, which is better spent here than in the caller's retry loop.
            Err(error) if error.reason == Reason::CleanupPending => {
                let blockers: Vec<_> =
                    self.own()?.blockers(id, request).await?.into_iter().map(Key::Run).collect();
                let _ =
                    timeout(PATIENCE, join_all(blockers.iter().map(|key| self.reconciler.settle(key)))).await;
                take().await
            }
            taken => taken,
        }?;
        workdir.map(|workdir| self.workspace.workdir(&user, workdir)).transpose()?;
        Ok(run.into())
    }

    /// Ends the run, and returns once its processes are stopped. Its container goes just after.
    pub async fn release(&self, id: &RunId, query: &ReleaseQuery) -> Result<Lease> {
        let (key, id, holder, status) =
            (Key::Run(id.clone()), id.clone(), query.holder(), query.status()?.to_owned());
        let run =
            self.write(key.clone(), |own| async move { own.release(&id, &holder, &status).await }).await?;
        let _ = timeout(PATIENCE, self.reconciler.fence(&key)).await;
        Ok(run.into())
    }

    /// Writes and then wakes the loop, in a task of its own: a commit goes through even if its
    /// caller hangs up, or its answer is lost.
    async fn write<Write>(&self, key: Key, write: impl FnOnce(Own) -> Write) -> Result<Run>
    where
        Write: Future<Output = Result<Run>> + Send + 'static,
    {
        let (written, reconciler) = (write(self.own()?.clone()), self.reconciler.clone());
        let task = tokio::spawn(written.inspect(move |_| reconciler.wake(&key)));
        task.await.unwrap_or_else(|_| Err(Reason::Internal.error("the write was interrupted")))
    }

    pub async fn get(&self, id: &RunId) -> Result<Lease> {
        self.runs
            .get(id)
            .await?
            .map(Lease::from)
            .ok_or_else(|| Reason::NotFound.error(format!("there is no run {id}")))
    }

    /// The open runs and the latest to end. Attached, those that have a sandbox.
    pub async fn list(&self) -> Result<Vec<Lease>> {
        let mut runs = Vec::new();
        match &self.own {
            Some(own) => runs = own.recent(MAX_LISTED).await?,
            None => {
                for sandbox in self.reconciler.reports().await {
                    runs.extend(self.runs.get(&sandbox.spec.run_id).await?);
                }
            }
        }
        Ok(runs.into_iter().map(Lease::from).collect())
    }

    async fn is_new(&self, id: &RunId) -> Result<bool> {
        Ok(self.runs.get(id).await?.is_none_or(|run| run.lease().is_err()))
    }

    fn own(&self) -> Result<&Own> {
        self.own
            .as_ref()
            .ok_or_else(|| Reason::Attached.error("leasebox only reads the attached table of runs"))
    }
}
