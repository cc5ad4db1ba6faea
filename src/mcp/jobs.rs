//! The tool that proposes jobs. Approving, starting and cancelling are left to others.

use rmcp::{
    handler::server::wrapper::{Json, Parameters},
    tool, tool_router,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Failure, Result, Tools};
use crate::{
    client::patiently,
    model::{
        Holder, ProposalId,
        job::{AdmissionReply, Manifest, ProposalRequest, ProposalState, ProposalStatus},
        random_hex,
    },
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Propose {
    /// The job to propose.
    manifest: Option<Manifest>,
    /// In place of a manifest: an earlier proposal, whose admission is asked for again.
    proposal_id: Option<ProposalId>,
}

#[derive(Serialize, JsonSchema)]
struct Proposed {
    proposal_id: ProposalId,
    /// `pending` until a person has decided. `denied` and `admitted` are final.
    state: ProposalState,
    #[serde(flatten)]
    admission: AdmissionReply,
}

#[tool_router(router = jobs, vis = "pub(super)")]
impl Tools {
    /// Propose a command to run once, in a container of its own, and ask for its admission.
    /// A person must approve it, so the first answer is `approval_required`: tell them the
    /// `proposal_id`, and call again with only that once they have decided.
    /// This runs nothing, and cannot approve, start or cancel a job.
    #[tool(annotations(destructive_hint = false))]
    async fn sandbox_docker_run_propose(
        &self,
        Parameters(Propose { manifest, proposal_id }): Parameters<Propose>,
    ) -> Result<Json<Proposed>> {
        let status = match (manifest, proposal_id) {
            (Some(manifest), None) => self.propose(manifest).await?,
            (None, Some(id)) => self.own_proposal(&id).await?,
            _ => return Err(Failure::new("give either a manifest or a proposal_id.")),
        };
        let proposal_id = status.proposal.proposal_id;
        // A key that was denied stays denied, so each call has its own.
        let asked = self.lease.client.admit(&random_hex::<16>(), proposal_id.clone()).await;
        let mut admission =
            asked.map_err(|error| Failure::new(format!("{error}. Ask again for {proposal_id}.")))?;
        // A model that missed the first answer still learns which job its proposal became.
        admission.admission_id = admission.admission_id.or(status.admission_id);
        let state = if admission.allowed { ProposalState::Admitted } else { status.state };
        Ok(Json(Proposed { proposal_id, state, admission }))
    }

    async fn propose(&self, manifest: Manifest) -> Result<ProposalStatus> {
        let (run_id, Holder { uid, owner }) = (self.lease.run.clone(), self.lease.holder());
        let request = ProposalRequest { run_id, uid, owner, manifest, workdir: None };
        Ok(self.lease.client.propose(&request).await?)
    }

    /// The runner token could use up any run's approval. The model may use only its own.
    async fn own_proposal(&self, id: &ProposalId) -> Result<ProposalStatus> {
        let status = patiently(|| self.lease.client.proposal(id)).await?;
        let is_own =
            status.proposal.run_id == self.lease.run && status.proposal.holder == self.lease.holder();
        is_own.then_some(status).ok_or_else(|| Failure::new("the proposal was not made in this session."))
    }
}
