//! The bodies of the routes for jobs.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Admission, Artifact, Conclusion, Decision, Job, JobEvent, Manifest, Proposal, Verdict};
use crate::model::{
    ClassName, JobId, Owner, Problem, ProposalId, Result, RunId, Timestamp, Uid, Workdir, exec::require,
};

pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// Both codes of a reply that has nothing to complain of.
pub const NONE: &str = "none";

/// Which of the two tokens a caller has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Runner,
    Approver,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub role: Role,
    pub jobs_enabled: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ReadinessRequest {
    /// Without one, the class's own limits are probed.
    pub manifest: Option<Manifest>,
    /// By default `default`.
    pub class: Option<ClassName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Readiness {
    /// `sandbox.readiness.v1`.
    pub protocol_version: String,
    pub status: ReadinessStatus,
    #[serde(flatten)]
    pub why: Problem,
    #[schemars(with = "String")]
    pub checked_at: Timestamp,
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReadinessStatus {
    Ready,
    Disabled,
    Unavailable,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProposalRequest {
    pub run_id: RunId,
    pub uid: Uid,
    pub owner: Owner,
    pub manifest: Manifest,
    /// By default the run's.
    pub workdir: Option<Workdir>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProposalStatus {
    #[serde(flatten)]
    pub proposal: Proposal,
    pub state: ProposalState,
    #[schemars(with = "Option<String>")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decided_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admission_id: Option<JobId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProposalState {
    Pending,
    Approved,
    Denied,
    /// Its approval is used up.
    Admitted,
}

/// Lists are newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Page {
    pub run_id: Option<RunId>,
    /// Only proposals that wait for a decision, or jobs that have no receipt.
    pub pending: Option<bool>,
    /// By default 100.
    #[schemars(range(min = 1, max = 200))]
    pub limit: Option<u32>,
    /// How many to skip.
    pub offset: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalRequest {
    pub proposal_id: ProposalId,
    pub decision: Decision,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AdmissionRequest {
    pub proposal_id: ProposalId,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AdmissionReply {
    pub allowed: bool,
    #[serde(flatten)]
    pub why: Problem,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admission_id: Option<JobId>,
    /// The manifest's, narrowed to what the budget has left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<u32>,
    pub replayed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobRequest {
    pub admission_id: JobId,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct WaitQuery {
    /// Reply once the job has its receipt, or after this many seconds.
    #[schemars(range(max = 3600))]
    pub wait: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobStatus {
    pub admission_id: JobId,
    pub state: JobState,
    /// Present exactly when `cleanup_complete` is true.
    #[serde(flatten)]
    pub conclusion: Option<Conclusion>,
    pub cleanup_complete: bool,
    pub artifacts: Vec<Artifact>,
    pub cancel_requested: bool,
    /// Why its start was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Problem>,
    /// What it has, or would have, to run.
    pub timeout_seconds: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox_id: Option<String>,
    pub proposal: Proposal,
    pub admission: Admission,
    /// Oldest first.
    pub events: Vec<JobEvent>,
    /// On a start or a cancellation: whether its key had been seen, so that it did nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replayed: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Admitted,
    /// Its start was refused for good.
    Refused,
    Starting,
    Running,
    CleaningUp,
    Finished,
}

/// Each stream's first 256 KiB and 4,096 lines, with U+FFFD for what is not UTF-8.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Logs {
    /// False, with both streams empty, until the job has ended.
    pub complete: bool,
    pub stdout: String,
    pub stderr: String,
    pub stdout_truncated: bool,
    pub stderr_truncated: bool,
}

impl WaitQuery {
    pub fn patience(self) -> Result<Duration> {
        let seconds = self.wait.unwrap_or(0);
        require(seconds <= 3600, "wait must be 3600 seconds at most")?;
        Ok(Duration::from_secs(seconds.into()))
    }
}

impl Problem {
    pub fn none(detail: &str) -> Self {
        Self { detail: detail.into(), reason_code: NONE.into(), remediation_code: NONE.into() }
    }
}

impl AdmissionReply {
    pub fn new(verdict: Verdict, replayed: bool) -> Self {
        let (why, admitted) = match verdict.outcome {
            Ok((id, admission)) => {
                (Problem::none("the job is admitted"), Some((id, admission.timeout_seconds)))
            }
            Err(denial) => (denial, None),
        };
        let (admission_id, timeout_seconds) = admitted.unzip();
        Self { allowed: admission_id.is_some(), why, admission_id, timeout_seconds, replayed }
    }
}

impl From<Job> for JobStatus {
    fn from(job: Job) -> Self {
        let state = match &job.start {
            _ if job.receipt.is_some() => JobState::Finished,
            _ if job.ending.is_some() => JobState::CleaningUp,
            _ if job.sandbox_id.is_some() => JobState::Running,
            Some(Ok(_)) => JobState::Starting,
            Some(Err(_)) => JobState::Refused,
            None => JobState::Admitted,
        };
        let cancel_requested = job.is_cancelled();
        let timeout_seconds = job.started().map_or(job.admission.timeout_seconds, |it| it.timeout_seconds);
        let (conclusion, artifacts) = job.receipt.map(|it| (it.conclusion, it.artifacts)).unzip();
        Self {
            admission_id: job.id,
            state,
            cleanup_complete: conclusion.is_some(),
            conclusion,
            artifacts: artifacts.unwrap_or_default(),
            cancel_requested,
            refusal: job.start.and_then(Result::err),
            timeout_seconds,
            sandbox_id: job.sandbox_id,
            proposal: job.proposal,
            admission: job.admission,
            events: job.events,
            replayed: None,
        }
    }
}
