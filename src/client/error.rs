//! Why a request has no answer.

use std::time::Duration;

use http::StatusCode;

use crate::model::{Problem, Reason};

pub type Result<T, E = Error> = std::result::Result<T, E>;
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request was not sent.
    #[error("cannot reach {server}: {}", root(.cause))]
    Unreachable { server: String, cause: Cause },
    /// The kubeconfig does not lead to one release, and its token.
    #[error("cannot find the release: {}", root(.0))]
    NoRelease(Cause),
    /// The request may have been served.
    #[error("the connection to the server was lost: {}", root(.0))]
    Dropped(Cause),
    #[error("the server did not answer within {} s", .0.as_secs())]
    Silent(Duration),
    #[error("{}", problem.detail)]
    Refused { status: StatusCode, problem: Problem },
    /// Something else answered: a proxy, or another service.
    #[error("the reply ({0}) is not one of leasebox's")]
    Foreign(StatusCode),
}

impl Error {
    /// `None` also for a reason that only a newer server knows.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Refused { problem, .. } => Reason::from_code(&problem.reason_code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self.reason(), Some(Reason::NotFound | Reason::RunMissing))
    }

    /// Whether the same request may yet succeed. After `kill_unconfirmed` its sandbox is gone.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Dropped(_) => true,
            Self::Silent(_) | Self::NoRelease(_) => false,
            Self::Refused { status, .. } => *status == 503 && self.reason() != Some(Reason::KillUnconfirmed),
            Self::Foreign(status) => (502..=504).contains(&status.as_u16()),
        }
    }

    pub fn remedy(&self) -> Option<&'static str> {
        match self {
            Self::Unreachable { .. } => {
                Some("Start `leasebox serve`, or set SANDBOX_RUNNER_URL to a server.")
            }
            Self::Dropped(_) | Self::Silent(_) => Some("Check the server and its log."),
            Self::NoRelease(_) => {
                Some("Check --context, --namespace and --release, and what you may read there.")
            }
            Self::Foreign(_) => Some("Check that SANDBOX_RUNNER_URL names a leasebox server."),
            Self::Refused { .. } => match self.reason()? {
                Reason::Unauthorized => {
                    Some("Set SANDBOX_RUNNER_TOKEN or SANDBOX_STATE_DIR as the server has it.")
                }
                reason => Some(reason.remedy()),
            },
        }
    }
}

/// The innermost cause: the layers around it only name hyper's steps.
fn root(cause: &Cause) -> &dyn std::error::Error {
    let outermost: &dyn std::error::Error = &**cause;
    std::iter::successors(Some(outermost), |error| error.source()).last().unwrap_or(outermost)
}
