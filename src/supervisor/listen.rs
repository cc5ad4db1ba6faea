//! In a Pod, the controllers dial the supervisor.

use std::{fs, io, net::SocketAddr, rc::Rc, time::Duration};

use rustix::io::Errno;
use tokio::{
    net::{TcpListener, TcpStream},
    task::{JoinSet, spawn_local},
    time::{sleep, timeout},
};

use super::{Supervisor, sys};
use crate::channel::{
    Refusal, Reply,
    tls::{CREDENTIALS, Credentials, PORT},
};

/// Strangers can cost the sandbox no more memory than this many handshakes.
const MAX_HANDSHAKES: usize = 32;
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(5);
/// A probe is several attempts, so that one lost packet does not pass for a firewall.
const ATTEMPTS: u32 = 3;
const ATTEMPT_GAP: Duration = Duration::from_millis(50);
const ATTEMPT_PATIENCE: Duration = Duration::from_millis(200);

/// Takes what the Pod's init container left, and what the kubelet adds unasked, out of commands' sight.
pub fn take_credentials() -> io::Result<Credentials> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| name.starts_with("KUBERNETES_")) {
        sys::take_variable(&name);
    }
    let credentials = serde_json::from_slice(&fs::read(CREDENTIALS)?)?;
    fs::remove_file(CREDENTIALS).map(|()| credentials)
}

/// Returns only if it cannot listen.
pub async fn forever(supervisor: &Rc<Supervisor>, credentials: Credentials) -> io::Result<()> {
    let listener = match TcpListener::bind(("::", PORT)).await {
        Ok(both_families) => both_families,
        Err(_) => TcpListener::bind(("0.0.0.0", PORT)).await?,
    };
    let credentials = Rc::new(credentials);
    let mut handshakes = JoinSet::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        while handshakes.try_join_next().is_some() {}
        // No controller is in this Pod, and its commands must not crowd one out.
        let peer = peer.ip().to_canonical();
        let from_inside =
            peer.is_loopback() || stream.local_addr().is_ok_and(|own| own.ip().to_canonical() == peer);
        if from_inside || handshakes.len() >= MAX_HANDSHAKES {
            continue;
        }
        let (supervisor, credentials) = (supervisor.clone(), credentials.clone());
        handshakes.spawn_local(async move {
            if let Ok(Ok(connection)) = timeout(HANDSHAKE_PATIENCE, credentials.accept(stream)).await {
                spawn_local(async move { supervisor.serve(connection).await });
            }
        });
    }
}

/// Whether a connection to `address` gets through. Only what a firewall does counts as a no.
pub async fn reaches(address: SocketAddr) -> Reply<bool> {
    let mut attempts = JoinSet::new();
    for turn in 0..ATTEMPTS {
        attempts.spawn_local(async move {
            sleep(ATTEMPT_GAP * turn).await;
            timeout(ATTEMPT_PATIENCE, TcpStream::connect(address)).await
        });
    }
    let rejections = [Errno::CONNREFUSED, Errno::HOSTUNREACH, Errno::NETUNREACH, Errno::PERM, Errno::ACCESS];
    let is_rejection = |error| Errno::from_io_error(&error).is_some_and(|errno| rejections.contains(&errno));
    while let Some(attempt) = attempts.join_next().await {
        match attempt.map_err(|_| Refusal::Exhausted)?.map(|outcome| outcome.map_err(is_rejection)) {
            Ok(Ok(_)) => return Ok(true),
            Ok(Err(false)) => return Err(Refusal::Exhausted),
            Ok(Err(true)) | Err(_) => {}
        }
    }
    Ok(false)
}
