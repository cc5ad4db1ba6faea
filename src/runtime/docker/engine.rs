//! Calls to the engine: a negotiated version, a deadline on each, and errors that are safe to show.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use bollard::{API_DEFAULT_VERSION, Docker, errors::Error as Failure};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::model::{Error, Reason, Result};

/// For reads.
pub const QUICK: Duration = Duration::from_secs(5);
/// For listings, and for the engine's account of itself: Podman asks the package manager for it.
pub const SLOW_READ: Duration = Duration::from_secs(10);
/// For changes.
pub const PATIENT: Duration = Duration::from_secs(60);

const GONE: &str = "does not exist in database: no such container";

pub struct Engine {
    socket: PathBuf,
    peer: Mutex<Option<Peer>>,
}

#[derive(Clone)]
struct Peer {
    client: Docker,
    dialect: Dialect,
}

/// Podman takes a few options in other words.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Docker,
    Podman,
}

impl Engine {
    /// The engine need not be up yet.
    pub fn at(socket: &Path) -> Self {
        Self { socket: socket.into(), peer: Mutex::default() }
    }

    pub async fn client(&self) -> Result<Docker> {
        Ok(self.peer().await?.client)
    }

    pub(super) async fn dialect(&self) -> Result<Dialect> {
        Ok(self.peer().await?.dialect)
    }

    async fn peer(&self) -> Result<Peer> {
        let known = self.peer.lock().clone();
        match known {
            Some(peer) => Ok(peer),
            None => self.negotiate().await,
        }
    }

    /// Waits until the engine answers, as it may have come back in another version.
    pub(super) async fn renegotiated(&self) -> Docker {
        loop {
            match self.negotiate().await {
                Ok(peer) => return peer.client,
                Err(_) => sleep(Duration::from_millis(500)).await,
            }
        }
    }

    async fn negotiate(&self) -> Result<Peer> {
        let negotiated = async {
            let socket = self.socket.to_string_lossy();
            let client = Docker::connect_with_unix(&socket, PATIENT.as_secs(), API_DEFAULT_VERSION)?;
            let client = client.negotiate_version().await?;
            let mut parts = client.version().await?.components.into_iter().flatten();
            let is_podman = parts.any(|part| part.name.starts_with("Podman"));
            Ok(Peer { client, dialect: if is_podman { Dialect::Podman } else { Dialect::Docker } })
        };
        let peer =
            within(SLOW_READ, negotiated).await.map_err(|failure| explain("give its version", failure))?;
        Ok(self.peer.lock().insert(peer).clone())
    }

    pub(super) async fn call<T, Reply: Future<Output = Result<T, Failure>>>(
        &self,
        step: &str,
        patience: Duration,
        request: impl FnOnce(Docker) -> Reply,
    ) -> Result<T> {
        within(patience, request(self.client().await?)).await.map_err(|failure| explain(step, failure))
    }

    /// As [`Engine::call`], about something that may not exist.
    pub(super) async fn find<T, Reply: Future<Output = Result<T, Failure>>>(
        &self,
        step: &str,
        patience: Duration,
        request: impl FnOnce(Docker) -> Reply,
    ) -> Result<Option<T>> {
        let found = |docker| async {
            match request(docker).await {
                Err(Failure::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
                // Podman's answer when the container goes while it looks.
                Err(Failure::DockerResponseServerError { message, .. }) if message.ends_with(GONE) => {
                    Ok(None)
                }
                reply => reply.map(Some),
            }
        };
        self.call(step, patience, found).await
    }
}

async fn within<T>(
    patience: Duration,
    reply: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    timeout(patience, reply).await.unwrap_or(Err(Failure::RequestTimeoutError))
}

fn explain(step: &str, failure: Failure) -> Error {
    let unreachable =
        |cause: &str| Reason::DaemonUnreachable.error(format!("the engine did not {step}: {cause}"));
    match failure {
        Failure::DockerResponseServerError { message, .. } => {
            Reason::SandboxFailed.error(format!("the engine could not {step}: {}", without_paths(&message)))
        }
        Failure::SocketNotFoundError(_) => unreachable("its socket does not exist"),
        failure => {
            let causes =
                std::iter::successors(Some(&failure as &dyn std::error::Error), |error| error.source());
            unreachable(&without_paths(&causes.last().map(ToString::to_string).unwrap_or_default()))
        }
    }
}

/// Engines quote host paths in their messages. A path may hold spaces, so all goes from its first
/// slash to the next quote or colon.
pub(super) fn without_paths(message: &str) -> String {
    let parts = message.split_inclusive(['"', '\'', ':']).map(|part| match part.split_once('/') {
        Some((before, path)) => {
            format!("{before}<path>{}", path.rmatches(['"', '\'', ':']).next().unwrap_or(""))
        }
        None => part.into(),
    });
    parts.collect::<String>().chars().filter(|c| !c.is_control()).take(400).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engines_message_keeps_its_cause_and_loses_its_paths() {
        let message = r#"error mounting "/srv/my data/a" to rootfs: stat /srv/b: no such file"#;
        assert_eq!(without_paths(message), r#"error mounting "<path>" to rootfs: stat <path>: no such file"#);
    }
}
