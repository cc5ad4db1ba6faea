//! The requests: propose, admit, start and cancel. Each gathers fresh facts, and has the ledger
//! record what `authority` makes of them.

use std::sync::Arc;

use super::{Jobs, authority};
use crate::{
    model::{
        Error, Holder, JobId, ProposalId, Reason, Result, Timestamp,
        job::{AdmissionReply, Job, Proposal, ProposalRequest, ProposalStatus},
        run_missing,
    },
    store::{IdempotencyKey, Keyed},
};

impl Jobs {
    pub async fn propose(&self, request: ProposalRequest) -> Result<ProposalStatus> {
        let ProposalRequest { run_id, uid, owner, manifest, workdir } = request;
        manifest.check()?;
        let holder = Holder { uid, owner };
        let run = self.config.gate.runs.get(&run_id).await?.ok_or_else(|| run_missing(&run_id))?;
        run.may_execute(&holder)?;
        let class = self.config.classes.get(&run.class()?)?;
        let own = run.row.workdir.as_deref().filter(|own| !own.is_empty()).map(str::parse).transpose()?;
        if own.is_some() && workdir.is_some() && own != workdir {
            return Err(Reason::WorkdirMismatch.error("the run has another workdir"));
        }
        let proposal = Proposal {
            proposal_id: ProposalId::random(),
            run_id,
            holder,
            workdir: own.or(workdir),
            class: class.name.clone(),
            image: class.image.clone(),
            manifest_digest: manifest.digest(),
            manifest,
            proposed_at: Timestamp::now(),
        };
        // They are checked again when they are mounted. This spares an approver a job that cannot run.
        for (source, _) in proposal.mounts()? {
            self.config.workspace.mount_source(&proposal.holder.uid.directory(), &source)?;
        }
        self.ledger().propose(&proposal).await
    }

    pub async fn admit(&self, key: &IdempotencyKey, id: &ProposalId) -> Result<AdmissionReply> {
        let ledger = self.ledger();
        if let Some(verdict) = ledger.verdict(key, id).await? {
            return Ok(AdmissionReply::new(verdict, true));
        }
        let proposal = &ledger.proposal(id).await?.proposal;
        let run = self.config.gate.runs.get(&proposal.run_id).await?;
        let facts = async {
            let class = authority::class_for_work(run.as_ref(), proposal, &self.config.classes);
            let class = class.map_err(|error| match error.reason {
                Reason::AuthorityChanged => error,
                _ => Reason::PermissionDenied.error(error.detail),
            })?;
            class.permits(&proposal.manifest)?;
            let ready = self.probe(&class, Some(&proposal.manifest)).await?;
            Ok::<_, Error>((class, ready))
        };
        let (facts, attended) = tokio::join!(facts, ledger.attend());
        attended?;
        let judge = |state, standing: &_| {
            let facts = facts.as_ref().map_err(Error::clone)?;
            Ok(authority::admit(proposal, state, facts, standing, ledger.epoch_digest())?)
        };
        let Keyed { value, replayed } = ledger.admit(key, proposal, &judge).await?;
        Ok(AdmissionReply::new(value, replayed))
    }

    /// The inner error is a refusal that says nothing of the job's authority, such as an engine that
    /// is away. It is not recorded, and leaves the job to be started later. One that does is the
    /// job's `start`.
    pub async fn start(self: &Arc<Self>, key: IdempotencyKey, id: JobId) -> Result<Result<Keyed<Job>>> {
        let this = self.clone();
        // A task of its own, so that a caller who hangs up cannot part the record from the launch.
        let started = tokio::spawn(async move { this.judge_start(&key, &id).await }).await;
        started.map_err(|_| Reason::Internal.error("the start was cut short"))?
    }

    pub async fn cancel(&self, key: &IdempotencyKey, id: &JobId) -> Result<Keyed<Job>> {
        let stored = self.ledger().cancel(key, id).await?;
        self.seats.cancel(id);
        let _ = self.receipts.send(id.clone());
        Ok(stored)
    }

    async fn judge_start(self: &Arc<Self>, key: &IdempotencyKey, id: &JobId) -> Result<Result<Keyed<Job>>> {
        let ledger = self.ledger();
        let job = match ledger.startable(key, id).await? {
            Keyed { value, replayed: false } => value,
            replay => return Ok(Ok(replay)),
        };
        let proposal = &job.proposal;
        let run = self.config.gate.runs.get(&proposal.run_id).await?;
        let class = if ledger.is_alive(&job.admission.epoch_digest).await? {
            authority::class_for_work(run.as_ref(), proposal, &self.config.classes).map_err(authority::lapsed)
        } else {
            Err(Reason::AuthorityChanged.error("the controller that admitted the job is gone"))
        };
        let facts = match class {
            Ok(class) => match self.probe(&class, Some(&proposal.manifest)).await {
                Ok(ready) => self.config.gate.reconciler.ensure_room().map(|()| Ok((class, ready)))?,
                Err(not_ready) => return Ok(Err(not_ready)),
            },
            Err(lapsed) => Err(lapsed),
        };
        let judge = |standing: &_| {
            let facts = facts.as_ref().map_err(Error::clone)?;
            authority::start(&job, facts, standing, ledger.epoch_digest(), &self.config.site)
        };
        ledger.attend().await?;
        // Taken first, or recovery could find the start with nobody behind it.
        let seat = self.seats.take(id);
        let recorded = ledger.start(key, id, &judge).await?;
        if !recorded.replayed && recorded.value.started().is_some() {
            self.launch(recorded.value.clone(), seat);
        }
        Ok(Ok(recorded))
    }
}
