//! The judgements: whether a job is admitted, may start, and may commit its output. No I/O.

use std::sync::Arc;

use super::readiness::Ready;
use crate::{
    model::{
        Class, Classes, Error, Reason, Result, Run, Timestamp,
        job::{Admission, Authority, Job, Proposal, ProposalState, Start},
        run_missing,
    },
    store::Standing,
};

/// The class of a run that the proposal's holder may start work in.
pub fn class_for_work(run: Option<&Run>, proposal: &Proposal, classes: &Classes) -> Result<Arc<Class>> {
    let run = run.ok_or_else(|| run_missing(&proposal.run_id))?;
    run.may_execute(&proposal.holder)?;
    class_as_proposed(run, proposal, classes)
}

/// The class of a run that is still what the approver was shown.
pub fn class_as_proposed(run: &Run, proposal: &Proposal, classes: &Classes) -> Result<Arc<Class>> {
    let class = classes.get(&run.class()?)?;
    let workdir = run.row.workdir.as_deref().filter(|workdir| !workdir.is_empty());
    unchanged("the run's workdir", workdir.is_none() || workdir == proposal.workdir.as_deref())?;
    unchanged("the run's class", class.name == proposal.class)?;
    unchanged("the image", class.image == proposal.image)?;
    Ok(class)
}

pub fn admit(
    proposal: &Proposal,
    state: ProposalState,
    (class, ready): &(Arc<Class>, Ready),
    standing: &Standing,
    epoch_digest: &str,
) -> Result<Admission> {
    let lacking = match state {
        ProposalState::Approved => None,
        ProposalState::Pending => Some("nobody has approved this proposal"),
        ProposalState::Denied => Some("the approver denied this proposal"),
        ProposalState::Admitted => Some("this proposal's approval has already admitted a job"),
    };
    lacking.map_or(Ok(()), |why| Err(Reason::ApprovalRequired.error(why)))?;
    unchanged("readiness", ready.is_valid_at(Timestamp::now()))?;
    let authority = authority(class, standing);
    if standing.calls >= authority.budget.calls.into() {
        return Err(Reason::BudgetExhausted.error("the run has had as many jobs as its budget allows"));
    }
    Ok(Admission {
        manifest_digest: proposal.manifest_digest.clone(),
        image_reference: ready.image_reference.clone(),
        timeout_seconds: narrowed(proposal.manifest.timeout_seconds, &authority, standing)?,
        authority,
        readiness: ready.readiness.clone(),
        epoch_digest: epoch_digest.into(),
    })
}

pub fn start(
    job: &Job,
    (class, ready): &(Arc<Class>, Ready),
    standing: &Standing,
    epoch_digest: &str,
    site: &str,
) -> Result<Start> {
    let Job { proposal, admission, .. } = job;
    stands(job, class, standing)?;
    unchanged("the manifest", proposal.manifest.digest() == admission.manifest_digest)?;
    unchanged("the image", ready.image_reference == admission.image_reference)?;
    unchanged("readiness", ready.is_valid_at(Timestamp::now()))?;
    Ok(Start {
        timeout_seconds: narrowed(admission.timeout_seconds, &admission.authority, standing)?,
        readiness: ready.readiness.clone(),
        epoch_digest: epoch_digest.into(),
        site: site.into(),
    })
}

/// Whether the class and the run's permissions are those that the job was admitted under.
pub fn stands(job: &Job, class: &Class, standing: &Standing) -> Result<()> {
    let (then, now) = (&job.admission.authority, authority(class, standing));
    unchanged("the class", then.class_revision == now.class_revision)?;
    unchanged("the run's permission mode or budget", *then == now)
}

/// Whatever is wrong now was right at admission.
pub fn lapsed(cause: Error) -> Error {
    Reason::AuthorityChanged.error(cause.detail)
}

fn authority(class: &Class, standing: &Standing) -> Authority {
    let policy = class.jobs.for_run(standing.permissions);
    Authority {
        class_revision: class.revision(),
        permissions_revision: standing.permissions_revision,
        permission_mode: policy.permission_mode,
        budget: policy.budget,
    }
}

fn narrowed(timeout_seconds: u32, authority: &Authority, standing: &Standing) -> Result<u32> {
    let used = u32::try_from(standing.millis.div_ceil(1000)).unwrap_or(u32::MAX);
    match authority.budget.seconds.saturating_sub(used) {
        0 => Err(Reason::BudgetExhausted.error("the run's seconds are used, or held by jobs under way")),
        left => Ok(timeout_seconds.min(left)),
    }
}

fn unchanged(what: &str, holds: bool) -> Result<()> {
    holds.then_some(()).ok_or_else(|| Reason::AuthorityChanged.error(format!("{what} has changed")))
}
