//! Admitted jobs.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::{FromRequestParts, State},
    http::{Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};

use super::{
    App, Route, Services,
    extract::{Json, Path, Query},
};
use crate::{
    jobs::{self, Jobs},
    model::{
        Error, JobId, List, Problem, ProposalId, Result, RunId,
        job::{
            AdmissionReply, AdmissionRequest, ApprovalRequest, Artifact, IDEMPOTENCY_KEY, Identity, Job,
            JobRequest, JobStatus, Logs, Page, Permissions, ProposalRequest, ProposalStatus, Readiness,
            ReadinessRequest, Role, WaitQuery,
        },
    },
    store::{IdempotencyKey, Keyed},
};

const BYTES: &str = "application/octet-stream";

pub fn routes() -> Vec<Route> {
    vec![
        Route::new(
            Method::GET,
            "/v1/whoami",
            whoami,
            "Say which token this is, and whether jobs are enabled",
        )
        .reply::<Identity>()
        .approver_too(),
        Route::new(Method::POST, "/v1/jobs/readiness", readiness, "Say whether a job could start now")
            .body::<ReadinessRequest>()
            .reply::<Readiness>()
            .approver_too(),
        Route::new(Method::POST, "/v1/jobs/proposals", propose, "Propose a job")
            .body::<ProposalRequest>()
            .reply::<ProposalStatus>(),
        Route::new(Method::GET, "/v1/jobs/proposals", proposals, "List proposals, newest first")
            .query::<Page>()
            .reply::<List<ProposalStatus>>()
            .approver_too(),
        Route::new(Method::GET, "/v1/jobs/proposals/{proposal_id}", proposal, "Read a proposal")
            .reply::<ProposalStatus>()
            .approver_too(),
        Route::new(Method::POST, "/v1/jobs/approvals", decide, "Approve or deny a proposal")
            .body::<ApprovalRequest>()
            .reply::<ProposalStatus>()
            .approver_only(),
        Route::new(
            Method::PUT,
            "/v1/runs/{run}/permissions",
            permit,
            "Set a run's permission mode or budget",
        )
        .body::<Permissions>()
        .reply::<Permissions>()
        .approver_only(),
        Route::new(Method::POST, "/v1/jobs/admissions", admit, "Ask for a proposal's admission")
            .keyed()
            .body::<AdmissionRequest>()
            .reply::<AdmissionReply>(),
        Route::new(Method::POST, "/v1/jobs/starts", start, "Start an admitted job")
            .keyed()
            .query::<WaitQuery>()
            .body::<JobRequest>()
            .reply::<JobStatus>(),
        Route::new(Method::POST, "/v1/jobs/cancellations", cancel, "Cancel a job")
            .keyed()
            .query::<WaitQuery>()
            .body::<JobRequest>()
            .reply::<JobStatus>(),
        Route::new(Method::GET, "/v1/jobs", list, "List jobs, newest first")
            .query::<Page>()
            .reply::<List<JobStatus>>()
            .approver_too(),
        Route::new(Method::GET, "/v1/jobs/{admission_id}", status, "Read a job, or wait for its receipt")
            .query::<WaitQuery>()
            .reply::<JobStatus>()
            .approver_too(),
        Route::new(Method::GET, "/v1/jobs/{admission_id}/logs", logs, "Read a job's logs")
            .reply::<Logs>()
            .approver_too(),
        Route::new(Method::GET, "/v1/jobs/{admission_id}/artifacts", artifacts, "List a job's artifacts")
            .reply::<List<Artifact>>()
            .approver_too(),
        Route::new(
            Method::GET,
            "/v1/jobs/{admission_id}/artifacts/{*path}",
            artifact,
            "Download an artifact",
        )
        .reply_as(BYTES)
        .approver_too(),
    ]
}

/// The service, or the refusal of a server that has jobs turned off.
struct Enabled(Arc<Jobs>);

impl FromRequestParts<Arc<Services>> for Enabled {
    type Rejection = Error;

    async fn from_request_parts(_: &mut Parts, app: &Arc<Services>) -> Result<Self> {
        app.jobs.clone().map(Self).ok_or_else(jobs::disabled)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let given = parts.headers.get(IDEMPOTENCY_KEY).and_then(|key| str::from_utf8(key.as_bytes()).ok());
        Self::new(given.unwrap_or_default())
    }
}

async fn whoami(State(app): App, Extension(role): Extension<Role>) -> Json<Identity> {
    Json(Identity { role, jobs_enabled: app.jobs.is_some() })
}

/// Whatever is wrong, the request included, is an answer and not an error.
async fn readiness(jobs: Result<Enabled>, request: Result<Json<ReadinessRequest>>) -> Json<Readiness> {
    Json(match (jobs, request) {
        (Ok(Enabled(jobs)), Ok(Json(request))) => jobs.readiness(request).await,
        (Err(error), _) | (_, Err(error)) => jobs::not_ready(error),
    })
}

async fn propose(
    Enabled(jobs): Enabled,
    Json(request): Json<ProposalRequest>,
) -> Result<Json<ProposalStatus>> {
    jobs.propose(request).await.map(Json)
}

async fn proposals(Enabled(jobs): Enabled, Query(page): Query<Page>) -> Result<Json<List<ProposalStatus>>> {
    Ok(Json(List { items: jobs.ledger().proposals(&page).await? }))
}

async fn proposal(Enabled(jobs): Enabled, Path(id): Path<ProposalId>) -> Result<Json<ProposalStatus>> {
    jobs.ledger().proposal(&id).await.map(Json)
}

async fn decide(
    Enabled(jobs): Enabled,
    Json(request): Json<ApprovalRequest>,
) -> Result<Json<ProposalStatus>> {
    jobs.ledger().decide(&request.proposal_id, request.decision).await.map(Json)
}

async fn permit(
    Enabled(jobs): Enabled,
    Path(run): Path<RunId>,
    Json(change): Json<Permissions>,
) -> Result<Json<Permissions>> {
    jobs.ledger().permit(&run, change).await.map(Json)
}

async fn admit(
    Enabled(jobs): Enabled,
    key: IdempotencyKey,
    Json(request): Json<AdmissionRequest>,
) -> Result<Json<AdmissionReply>> {
    jobs.admit(&key, &request.proposal_id).await.map(Json)
}

async fn start(
    Enabled(jobs): Enabled,
    key: IdempotencyKey,
    Query(wait): Query<WaitQuery>,
    Json(request): Json<JobRequest>,
) -> Result<Response> {
    let patience = wait.patience()?;
    let refusal = match jobs.start(key, request.admission_id).await? {
        Ok(Keyed { value: Job { start: Some(Err(refusal)), .. }, .. }) => refusal,
        Ok(started) => return Ok(keyed_status(&jobs, started, patience).await?.into_response()),
        Err(refusal) => Problem::from(refusal),
    };
    Ok((StatusCode::CONFLICT, Json(refusal)).into_response())
}

async fn cancel(
    Enabled(jobs): Enabled,
    key: IdempotencyKey,
    Query(wait): Query<WaitQuery>,
    Json(request): Json<JobRequest>,
) -> Result<Json<JobStatus>> {
    let patience = wait.patience()?;
    keyed_status(&jobs, jobs.cancel(&key, &request.admission_id).await?, patience).await
}

async fn keyed_status(jobs: &Jobs, job: Keyed<Job>, patience: Duration) -> Result<Json<JobStatus>> {
    let latest = if patience.is_zero() { job.value } else { jobs.wait(&job.value.id, patience).await? };
    Ok(Json(JobStatus { replayed: Some(job.replayed), ..latest.into() }))
}

async fn list(Enabled(jobs): Enabled, Query(page): Query<Page>) -> Result<Json<List<JobStatus>>> {
    Ok(Json(List { items: jobs.ledger().jobs(&page).await?.into_iter().map(Into::into).collect() }))
}

async fn status(
    Enabled(jobs): Enabled,
    Path(id): Path<JobId>,
    Query(wait): Query<WaitQuery>,
) -> Result<Json<JobStatus>> {
    Ok(Json(jobs.wait(&id, wait.patience()?).await?.into()))
}

async fn logs(Enabled(jobs): Enabled, Path(id): Path<JobId>) -> Result<Json<Logs>> {
    jobs.logs(&id).await.map(Json)
}

async fn artifacts(Enabled(jobs): Enabled, Path(id): Path<JobId>) -> Result<Json<List<Artifact>>> {
    Ok(Json(List { items: JobStatus::from(jobs.ledger().job(&id).await?).artifacts }))
}

async fn artifact(Enabled(jobs): Enabled, Path((id, path)): Path<(JobId, String)>) -> Result<Response> {
    // A job wrote these bytes, so no browser may take them for a page.
    let headers = [
        (header::CONTENT_TYPE, BYTES),
        (header::CONTENT_DISPOSITION, "attachment"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, jobs.artifact(&id, &path).await?).into_response())
}
