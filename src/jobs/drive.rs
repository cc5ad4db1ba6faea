//! Takes a started job to its receipt: the ending is stored, the container goes, and the receipt is
//! written. Each step may be repeated, so a failure or a crash leaves the rest to the next sweep.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    Jobs, authority,
    execution::{Entitlement, Execution},
};
use crate::{
    model::{Error, JobId, Removal, Result, job::Job, run_missing},
    store::OpenJob,
};

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
/// Jobs whose output one sweep may delete.
const EXPIRIES: usize = 16;

/// Shows that this process is seeing to a job, and tells of its cancellation.
pub type Seat = Arc<CancellationToken>;

#[derive(Default)]
pub struct Seats(Mutex<HashMap<JobId, Weak<CancellationToken>>>);

impl Seats {
    /// Requests that race for one start share a seat.
    pub fn take(&self, id: &JobId) -> Seat {
        let mut seats = self.0.lock();
        seats.retain(|_, seat| seat.strong_count() > 0);
        let seat = seats.get(id).and_then(Weak::upgrade).unwrap_or_default();
        seats.insert(id.clone(), Arc::downgrade(&seat));
        seat
    }

    pub fn cancel(&self, id: &JobId) {
        self.get(id).inspect(|seat| seat.cancel());
    }

    fn get(&self, id: &JobId) -> Option<Seat> {
        self.0.lock().get(id)?.upgrade()
    }
}

impl Jobs {
    /// Recovers jobs that nobody is seeing to, passes on other replicas' cancellations, and
    /// deletes output that is past its retention.
    pub async fn run(self: Arc<Self>) -> Infallible {
        let mut was_failing = false;
        loop {
            let swept = self.sweep().await;
            if let (Err(error), false) = (&swept, was_failing) {
                tracing::warn!(reason = error.reason.code(), %error, "cannot read the ledger");
            }
            was_failing = swept.is_err();
            sleep(SWEEP_INTERVAL).await;
        }
    }

    /// For the request that recorded the job's start. Nothing else ever runs its command.
    pub(super) fn launch(self: &Arc<Self>, job: Job, seat: Seat) {
        self.spawn(job, seat, Entitlement::Launch);
    }

    async fn sweep(self: &Arc<Self>) -> Result<()> {
        let ledger = self.ledger();
        ledger.attend().await?;
        for OpenJob { id, start, is_cancelled } in ledger.open_jobs().await? {
            // Only the site that has a job's container can know that it is gone.
            let is_ours = self.seats.get(&id).is_none() && start.site == self.config.site;
            if is_ours
                && (start.epoch_digest == ledger.epoch_digest()
                    || !ledger.is_alive(&start.epoch_digest).await?)
            {
                let seat = self.seats.take(&id);
                self.spawn(ledger.job(&id).await?, seat, Entitlement::Recover);
            }
            if is_cancelled {
                self.seats.cancel(&id);
            }
        }
        for _ in 0..EXPIRIES {
            if !ledger.expire(self.config.retention).await? {
                break;
            }
        }
        Ok(())
    }

    fn spawn(self: &Arc<Self>, job: Job, seat: Seat, entitlement: Entitlement) {
        let span = tracing::info_span!(parent: None, "job", run_id = %job.proposal.run_id, job = %job.id);
        let this = self.clone();
        let drive = async move {
            if let Err(error) = this.drive(&job, &seat, entitlement).await {
                tracing::warn!(reason = error.reason.code(), %error, "cannot finish the job yet");
            }
        };
        tokio::spawn(drive.instrument(span));
    }

    async fn drive(&self, job: &Job, seat: &Seat, entitlement: Entitlement) -> Result<()> {
        let (ledger, gate, key) = (self.ledger(), &self.config.gate, job.key());
        if job.ending.is_none() {
            let (ending, [stdout, stderr]) =
                Execution::new(gate, ledger, job, seat).see_out(entitlement).await?;
            ledger.end(&job.id, &ending, [stdout.bytes(), stderr.bytes()]).await?;
        }
        // With an ending the job wants no container, and one that is still being made is waited for.
        gate.reconciler.settle(&key).await?;
        while let Some(container) = self.config.runtime.observe(&key).await? {
            gate.reconciler.remove(&key, &container.id, Removal::JobEnded).await?;
        }

        let proposal = &job.proposal;
        let run = gate.runs.get(&proposal.run_id).await?.ok_or_else(|| run_missing(&proposal.run_id));
        let class = run.and_then(|run| {
            run.held_by(&proposal.holder)?;
            authority::class_as_proposed(&run, proposal, &self.config.classes)
        });
        let class = class.map_err(authority::lapsed);
        let judge = |standing: &_| authority::stands(job, class.as_ref().map_err(Error::clone)?, standing);
        ledger.finish(&job.id, &judge).await?;
        tracing::info!("the job has its receipt");
        let _ = self.receipts.send(job.id.clone());
        Ok(())
    }
}
