//! Whether a job could start now: the checks of `doctor`, on the class that the job would have.

use std::time::Duration;

use super::Jobs;
use crate::model::{
    Class, Error, Problem, Reason, Result, Timestamp,
    job::{Manifest, Readiness, ReadinessRequest, ReadinessStatus},
};

const VALIDITY: Duration = Duration::from_secs(30);

/// A probe that found nothing wrong.
pub struct Ready {
    pub readiness: Readiness,
    pub image_reference: String,
}

impl Jobs {
    pub async fn readiness(&self, ReadinessRequest { manifest, class }: ReadinessRequest) -> Readiness {
        let probe = async {
            let class = self.config.classes.get(&class.unwrap_or_default())?;
            manifest.as_ref().map(Manifest::check).transpose()?;
            self.probe(&class, manifest.as_ref()).await
        };
        probe.await.map_or_else(not_ready, |ready| ready.readiness)
    }

    /// Fresh each time, and read-only.
    pub(super) async fn probe(&self, class: &Class, manifest: Option<&Manifest>) -> Result<Ready> {
        let readiness = report(ReadinessStatus::Ready, Problem::none("a job could start now"));
        let class = manifest.map_or_else(|| Ok(class.clone()), |manifest| class.for_job(manifest))?;
        let found = self.config.runtime.job_readiness(&class).await;
        found.checks.into_iter().try_for_each(|check| check.outcome.map(drop)).map_err(in_stable_terms)?;
        Ok(Ready { readiness, image_reference: found.image_reference.unwrap_or_default() })
    }
}

impl Ready {
    pub fn is_valid_at(&self, now: Timestamp) -> bool {
        now < self.readiness.expires_at
    }
}

pub fn disabled() -> Error {
    Reason::FeatureDisabled.error("jobs are not enabled on this server")
}

pub fn not_ready(error: Error) -> Readiness {
    let is_off = error.reason == Reason::FeatureDisabled;
    let status = if is_off { ReadinessStatus::Disabled } else { ReadinessStatus::Unavailable };
    report(status, in_stable_terms(error).into())
}

fn in_stable_terms(error: Error) -> Error {
    let reason = match error.reason {
        Reason::TooLarge | Reason::ClassUnknown => Reason::InvalidRequest,
        // A target is outside the class's list.
        Reason::PolicyDenied => Reason::ManagedEgressUnavailable,
        // The engine answered a read with an error.
        Reason::SandboxFailed => Reason::DaemonUnreachable,
        reason => reason,
    };
    Error { reason, ..error }
}

fn report(status: ReadinessStatus, why: Problem) -> Readiness {
    let checked_at = Timestamp::now();
    let protocol_version = "sandbox.readiness.v1".into();
    Readiness { protocol_version, status, why, checked_at, expires_at: checked_at + VALIDITY }
}
