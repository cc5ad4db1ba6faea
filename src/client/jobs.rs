//! The routes for admitted jobs. A request with a key is sent again until it has an answer.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, Method};
use http_body_util::BodyExt;
use serde::{Serialize, de::DeserializeOwned};

use super::{Client, Error, Result, patiently};
use crate::model::{
    JobId, List, ProposalId, RunId,
    job::{
        AdmissionReply, AdmissionRequest, ApprovalRequest, IDEMPOTENCY_KEY, Identity, JobRequest, JobStatus,
        Logs, Page, Permissions, ProposalRequest, ProposalStatus, Readiness, ReadinessRequest, WaitQuery,
    },
};

impl Client {
    pub async fn identity(&self) -> Result<Identity> {
        self.call(Method::GET, "/v1/whoami").send().await
    }

    pub async fn job_readiness(&self, request: &ReadinessRequest) -> Result<Readiness> {
        self.call(Method::POST, "/v1/jobs/readiness").body(request).send().await
    }

    pub async fn propose(&self, request: &ProposalRequest) -> Result<ProposalStatus> {
        self.call(Method::POST, "/v1/jobs/proposals").body(request).send().await
    }

    pub async fn proposal(&self, id: &ProposalId) -> Result<ProposalStatus> {
        self.call(Method::GET, format!("/v1/jobs/proposals/{id}")).send().await
    }

    pub async fn proposals(&self) -> Result<Vec<ProposalStatus>> {
        self.latest("/v1/jobs/proposals").await
    }

    pub async fn decide(&self, request: &ApprovalRequest) -> Result<ProposalStatus> {
        self.call(Method::POST, "/v1/jobs/approvals").body(request).send().await
    }

    pub async fn permit(&self, run: &RunId, change: &Permissions) -> Result<Permissions> {
        self.call(Method::PUT, format!("/v1/runs/{run}/permissions")).body(change).send().await
    }

    pub async fn admit(&self, key: &str, proposal_id: ProposalId) -> Result<AdmissionReply> {
        self.keyed("/v1/jobs/admissions", key, &AdmissionRequest { proposal_id }).await
    }

    pub async fn start_job(&self, key: &str, admission_id: JobId) -> Result<JobStatus> {
        self.keyed("/v1/jobs/starts", key, &JobRequest { admission_id }).await
    }

    pub async fn cancel_job(&self, key: &str, admission_id: JobId) -> Result<JobStatus> {
        self.keyed("/v1/jobs/cancellations", key, &JobRequest { admission_id }).await
    }

    /// The job once it has its receipt, or after `seconds`.
    pub async fn job(&self, id: &JobId, seconds: u32) -> Result<JobStatus> {
        let call = self.call(Method::GET, format!("/v1/jobs/{id}")).query(&WaitQuery { wait: Some(seconds) });
        call.allowing(Duration::from_secs(seconds.into())).send().await
    }

    pub async fn jobs(&self) -> Result<Vec<JobStatus>> {
        self.latest("/v1/jobs").await
    }

    pub async fn job_logs(&self, id: &JobId) -> Result<Logs> {
        self.call(Method::GET, format!("/v1/jobs/{id}/logs")).send().await
    }

    pub async fn artifact(&self, id: &JobId, path: &str) -> Result<Bytes> {
        let escaped: String = path.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let reply = self.call(Method::GET, format!("/v1/jobs/{id}/artifacts/{escaped}")).open().await?;
        Ok(reply.into_body().collect().await.map_err(Error::Dropped)?.to_bytes())
    }

    async fn latest<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        let page = Page { limit: Some(200), ..Page::default() };
        self.call(Method::GET, path).query(&page).send().await.map(|List { items }| items)
    }

    async fn keyed<T: DeserializeOwned>(&self, path: &str, key: &str, body: &impl Serialize) -> Result<T> {
        let call =
            self.call(Method::POST, path).header(HeaderName::from_static(IDEMPOTENCY_KEY), key).body(body);
        patiently(|| call.send()).await
    }
}
