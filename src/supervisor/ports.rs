//! Connects a call to a listener on the sandbox's loopback.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use tokio::{net::TcpStream, sync::Semaphore, time::timeout};

use super::fence::Fence;
use crate::channel::{Broken, PortFault, PortReply, Reader, Refusal, Writer, splice};

/// Each takes one of the channel's streams.
static PLACES: Semaphore = Semaphore::const_new(64);
/// Only a listener whose queue is full takes any time.
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);

pub async fn serve(fence: &Fence, port: u16, mut writer: Writer, reader: Reader) -> Result<(), Broken> {
    if !fence.is_open() {
        return writer.last(&PortReply::Err(Refusal::LeaseEnded)).await;
    }
    let Ok(_place) = PLACES.try_acquire() else {
        return writer.last(&PortReply::Ok(Err(PortFault::Busy))).await;
    };
    let loopback: [SocketAddr; 2] = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    let Ok(Ok(connection)) = timeout(CONNECT_PATIENCE, TcpStream::connect(&loopback[..])).await else {
        return writer.last(&PortReply::Ok(Err(PortFault::Closed))).await;
    };
    writer.message(&PortReply::Ok(Ok(()))).await?;
    carry(fence, connection, writer, reader).await;
    Ok(())
}

/// Joins a connection to a call for as long as the lease lasts.
pub async fn carry(fence: &Fence, mut connection: TcpStream, mut writer: Writer, mut reader: Reader) {
    let _ = connection.set_nodelay(true);
    // Whichever ends first, both the connection and the call are dropped.
    let ended_cleanly = tokio::select! {
        biased;
        () = fence.closed() => false,
        outcome = splice(&mut connection, &mut writer, &mut reader) => outcome.is_ok(),
    };
    if !ended_cleanly {
        // A reset, so that the peer does not take what it has for the whole.
        let _ = rustix::net::sockopt::set_socket_linger(&connection, Some(Duration::ZERO));
    }
}
