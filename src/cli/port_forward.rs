//! `leasebox port-forward`: local ports that lead to listeners in a sandbox.

use std::{
    convert::Infallible,
    net::{IpAddr, Ipv4Addr},
    num::NonZeroU16,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, future::try_join_all, stream};
use tokio::{
    io::copy_bidirectional_with_sizes,
    net::{TcpListener, TcpStream},
    time::sleep,
};

use super::{
    connect,
    output::{note, print, visible},
    selection::one_run,
};
use crate::{
    client::Client,
    model::{Holder, RunId},
    settings::ClientArgs,
};

const BUFFER: usize = 64 << 10;
/// As many as a sandbox takes. Further ones wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 64;
const POLL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct PortForward {
    /// The run, or sandbox/RUN
    #[arg(value_parser = one_run)]
    run: RunId,
    /// 8000 is the same port on both sides, 9000:8000 another here, and :8000 any free one
    #[arg(required = true, value_name = "[LOCAL:]REMOTE", value_parser = ports)]
    ports: Vec<(u16, NonZeroU16)>,
    /// The address to listen on. Whoever can reach it reaches the sandbox, with no token
    #[arg(long, default_value = "localhost", value_parser = address)]
    address: IpAddr,
    #[command(flatten)]
    connection: ClientArgs,
}

struct Forwarder {
    client: Client,
    run: RunId,
    holder: Holder,
}

impl PortForward {
    pub async fn perform(self) -> Result<()> {
        let client = connect(&self.connection)?;
        let spec = client.sandbox(&self.run).await?.spec;
        let holder = Holder { uid: spec.uid.parse()?, owner: spec.owner.parse()? };
        let forwarder = Forwarder { client, run: self.run, holder };
        let mut serving = Vec::new();
        for (local, remote) in self.ports {
            let listener = TcpListener::bind((self.address, local)).await;
            let listener = listener.with_context(|| format!("cannot listen on port {local}"))?;
            print(format!("Forwarding from {} -> {remote}\n", listener.local_addr()?))?;
            serving.push(forwarder.serve(listener, remote.get()));
        }
        tokio::try_join!(try_join_all(serving), forwarder.outlast()).map(drop)
    }
}

impl Forwarder {
    async fn serve(&self, listener: TcpListener, port: u16) -> Result<()> {
        let accepted = stream::repeat(()).then(|()| listener.accept());
        let carry = async |accepted: std::io::Result<_>| match accepted {
            Ok((local, _)) => self.carry(local, port).await,
            // Out of descriptors, most likely.
            Err(_) => sleep(POLL).await,
        };
        accepted.for_each_concurrent(MAX_CONNECTIONS, carry).await;
        Ok(())
    }

    async fn carry(&self, mut local: TcpStream, port: u16) {
        let _ = local.set_nodelay(true);
        match self.client.connect_port(&self.run, &self.holder, port).await {
            Ok(mut remote) => {
                drop(copy_bidirectional_with_sizes(&mut local, &mut remote, BUFFER, BUFFER).await)
            }
            Err(error) => note(visible(&format!("error forwarding to port {port}: {error}"))),
        }
    }

    /// Fails once the lease has ended. A server that is away may come back.
    async fn outlast(&self) -> Result<Infallible> {
        loop {
            sleep(POLL).await;
            match self.client.sandbox(&self.run).await {
                Ok(sandbox) if sandbox.spec.owner == *self.holder.owner => {}
                Err(error) if !error.is_not_found() => {}
                _ => bail!("the lease of run {} has ended", self.run),
            }
        }
    }
}

fn ports(text: &str) -> Result<(u16, NonZeroU16)> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    let local = if local.is_empty() { Some(0) } else { local.parse().ok() };
    local.zip(remote.parse().ok()).context("a port is a number from 1 to 65535")
}

fn address(text: &str) -> Result<IpAddr> {
    Ok(if text.eq_ignore_ascii_case("localhost") { Ipv4Addr::LOCALHOST.into() } else { text.parse()? })
}
