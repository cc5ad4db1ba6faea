//! What the ledger holds. Each record is written once and never changes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Budget, Manifest, PermissionMode, Readiness};
use crate::model::{
    Class, ClassName, Classes, EndedBy, Error, Holder, JobId, Key, Problem, ProposalId, Reason, Result,
    RunId, Timestamp, Workdir,
};

/// Exactly what will run, if it is approved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Proposal {
    pub proposal_id: ProposalId,
    pub run_id: RunId,
    #[serde(flatten)]
    pub holder: Holder,
    pub workdir: Option<Workdir>,
    pub class: ClassName,
    pub image: String,
    pub manifest: Manifest,
    pub manifest_digest: String,
    #[schemars(with = "String")]
    pub proposed_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Approve,
    Deny,
}

/// The terms under which a job was admitted. If any differs later, so does its authority.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Authority {
    /// Changes with the class's image, limits, network and policy.
    pub class_revision: String,
    /// Counts changes to the run's permissions, so that changing them back restores nothing.
    pub permissions_revision: i64,
    pub permission_mode: PermissionMode,
    pub budget: Budget,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Admission {
    pub manifest_digest: String,
    /// What the container is created from: on Docker, the image's ID.
    pub image_reference: String,
    #[serde(flatten)]
    pub authority: Authority,
    /// The manifest's, narrowed to what the budget had left.
    pub timeout_seconds: u32,
    pub readiness: Readiness,
    /// Of the random epoch of the process that admitted it.
    pub epoch_digest: String,
}

/// The answer to one request for admission, as it is replayed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub proposal_id: ProposalId,
    pub outcome: Result<(JobId, Admission), Problem>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// Held against the run's budget until the receipt says what was used.
    pub timeout_seconds: u32,
    pub readiness: Readiness,
    /// The process that runs the job, and the site that has its container.
    pub epoch_digest: String,
    pub site: String,
}

/// How a job ended. It is stored before the container goes, and becomes the receipt once it is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Conclusion {
    pub outcome: Outcome,
    /// 128 + N after signal N. Absent if the job never ran, or its end was not seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_by: Option<EndedBy>,
    /// What the run's budget was charged.
    pub duration_ms: u64,
    /// Why no artifact was committed, which for any outcome but `succeeded` is also why the job ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_withheld: Option<Problem>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub conclusion: Conclusion,
    pub artifacts: Vec<Artifact>,
    pub stdout_truncated: bool,
    pub stderr_truncated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    TimedOut,
    Cancelled,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Artifact {
    /// Relative to /output.
    pub path: String,
    pub size: u64,
    pub sha256: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Admitted,
    StartRefused,
    Started,
    Launched,
    CancelRequested,
    Ended,
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobEvent {
    pub step: Step,
    #[schemars(with = "String")]
    pub at: Timestamp,
}

/// All that the ledger has on one admitted job.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub proposal: Proposal,
    pub admission: Admission,
    pub start: Option<Result<Start, Problem>>,
    /// The container that it was launched in.
    pub sandbox_id: Option<String>,
    /// The receipt to be, while the container may still exist.
    pub ending: Option<Receipt>,
    pub receipt: Option<Receipt>,
    pub events: Vec<JobEvent>,
}

impl Proposal {
    /// Each directory of the user's workspace that the job sees, and where.
    pub fn mounts(&self) -> Result<Vec<(Workdir, String)>> {
        let workdir = || {
            self.workdir
                .as_ref()
                .ok_or_else(|| Reason::InvalidRequest.error("a mount needs a run with a workdir"))
        };
        self.manifest.mounts.iter().map(|it| Ok((it.source_in(workdir()?)?, it.target.clone()))).collect()
    }
}

impl Job {
    pub fn key(&self) -> Key {
        Key::Job(self.proposal.run_id.clone(), self.id.clone())
    }

    /// The class of its sandbox, unless the run's has changed since the admission.
    pub fn class(&self, classes: &Classes) -> Result<Class> {
        let class = classes.get(&self.proposal.class)?;
        if class.revision() != self.admission.authority.class_revision {
            return Err(Reason::AuthorityChanged.error("the class has changed"));
        }
        class.for_job(&self.proposal.manifest)
    }

    pub fn started(&self) -> Option<&Start> {
        self.start.as_ref()?.as_ref().ok()
    }

    pub fn time_of(&self, step: Step) -> Option<Timestamp> {
        self.events.iter().find(|event| event.step == step).map(|event| event.at)
    }

    pub fn is_cancelled(&self) -> bool {
        self.time_of(Step::CancelRequested).is_some()
    }
}

impl Receipt {
    /// Of a job that has committed nothing and, so far as is known, never ran.
    pub fn empty(outcome: Outcome) -> Self {
        let (exit_code, ended_by, duration_ms, output_withheld) = Default::default();
        let conclusion = Conclusion { outcome, exit_code, ended_by, duration_ms, output_withheld };
        Self { conclusion, artifacts: Vec::new(), stdout_truncated: false, stderr_truncated: false }
    }

    pub fn withholding(mut self, why: Error) -> Self {
        self.conclusion.output_withheld = Some(why.into());
        Self { artifacts: Vec::new(), ..self }
    }

    pub fn cancelled(mut self) -> Self {
        self.conclusion.outcome = Outcome::Cancelled;
        self.withholding(cancelled())
    }
}

pub fn cancelled() -> Error {
    Reason::JobCancelled.error("the job was cancelled")
}
