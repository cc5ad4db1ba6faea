//! Takes, renews and releases leases in leasebox's own store, and tells the loop.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::timeout;

use crate::{
    model::{Classes, Key, Lease, LeaseRequest, Reason, ReleaseQuery, Result, RunId},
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
        let own = self.own()?;
        request.ttl()?;
        // Only a new run is held to these: a renewal must not fail for what has changed since.
        if (request.class.is_some() || request.workdir.is_some()) && self.is_new(id).await? {
            request.class.as_ref().map(|class| self.classes.get(class)).transpose()?;
            request
                .workdir
                .as_ref()
                .map(|it| self.workspace.workdir(&request.uid.directory(), it))
                .transpose()?;
        }
        let run = match own.take(id, request).await {
            // Cleanup takes a moment, which is better spent here than in the caller's retry loop.
            Err(error) if error.reason == Reason::CleanupPending => {
                let blockers: Vec<_> = own.blockers(id, request).await?.into_iter().map(Key::Run).collect();
                let _ =
                    timeout(PATIENCE, join_all(blockers.iter().map(|key| self.reconciler.settle(key)))).await;
                own.take(id, request).await
            }
            taken => taken,
        }?;
        self.reconciler.wake(&Key::Run(id.clone()));
        Ok(run.into())
    }

    /// Ends the run, and returns once its processes are stopped. Its container goes just after.
    pub async fn release(&self, id: &RunId, query: &ReleaseQuery) -> Result<Lease> {
        let run = self.own()?.release(id, &query.holder(), query.status()?).await?;
        let _ = timeout(PATIENCE, self.reconciler.fence(&Key::Run(id.clone()))).await;
        Ok(run.into())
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
