//! Shows that a sandbox is cut off. Many clusters ignore NetworkPolicy, and others apply it late.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::OnceCell,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    channel::Call,
    model::{Reason, Result},
    runtime::Channel,
};

/// The chart lets sandboxes in here, so that only their own policy can stop them.
const PORT: u16 = 8091;
/// How long a policy may lag behind a new Pod.
const LAG: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);

/// A listener of the controller's that no sandbox without a network may reach. It says nothing.
pub struct Witness {
    address: SocketAddr,
    /// Opened at first use, so that `doctor` can run beside the server.
    accepting: OnceCell<AbortOnDropHandle<()>>,
}

impl Witness {
    pub fn at(ip: IpAddr) -> Self {
        Self { address: (ip, PORT).into(), accepting: OnceCell::new() }
    }

    /// For a sandbox that has run no command, whose supervisor can therefore be believed.
    pub async fn confirm_isolation(&self, channel: &Channel) -> Result<()> {
        let untested = || Reason::SandboxFailed.error("the sandbox's isolation could not be tested");
        self.accepting.get_or_try_init(|| self.listen()).await.map_err(|_| untested())?;
        let (probe, began) = (Call::Probe(self.address), Instant::now());
        loop {
            match tokio::join!(channel.caller().ask(&probe), self.is_up()) {
                (Ok(Ok(false)), true) => return Ok(()),
                (Ok(Ok(true)), _) if began.elapsed() < LAG => sleep(PAUSE).await,
                (Ok(Ok(true)), _) => {
                    return Err(Reason::NetworkIsolationUnenforced.error(
                        "the sandbox reached a listener that its NetworkPolicy forbids: use a network plugin \
                         that enforces policies, such as Calico or Cilium, or set sandbox.network: Bridge",
                    ));
                }
                _ => return Err(untested()),
            }
        }
    }

    async fn listen(&self) -> io::Result<AbortOnDropHandle<()>> {
        let listener = TcpListener::bind(self.address).await?;
        Ok(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                if listener.accept().await.is_err() {
                    sleep(PAUSE).await;
                }
            }
        })))
    }

    async fn is_up(&self) -> bool {
        matches!(timeout(Duration::from_secs(1), TcpStream::connect(self.address)).await, Ok(Ok(_)))
    }
}
