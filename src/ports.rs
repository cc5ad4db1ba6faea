//! Connections to listeners in sandboxes, for those who hold the lease.

use std::{num::NonZeroU16, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};

use crate::{
    channel::{Broken, Call, PortFault, PortReply, Reader, Writer, splice},
    exec::Access,
    model::{Reason, Result},
    runtime::Link,
};

/// Longer than a supervisor waits for a listener.
const PATIENCE: Duration = Duration::from_secs(10);

/// A connection that a listener in the sandbox has accepted.
pub struct Tunnel {
    access: Access,
    writer: Writer,
    reader: Reader,
}

impl Tunnel {
    pub async fn open(access: Access, port: NonZeroU16) -> Result<Self> {
        let opening = async {
            let call = Call::Connect { grant: access.grant(), port: port.get() };
            let (writer, mut reader) = access.session.link.caller().open(&call).await?;
            Ok((reader.message::<PortReply>().await?, writer, reader))
        };
        match timeout(PATIENCE, opening).await.unwrap_or(Err(Broken::Closed)) {
            Ok((Ok(Ok(())), writer, reader)) => Ok(Self { access, writer, reader }),
            Ok((Ok(Err(PortFault::Closed)), ..)) => Err(Reason::PortClosed
                .error(format!("nothing in the sandbox accepts connections on port {port}"))),
            Ok((Ok(Err(PortFault::Busy)), ..)) => {
                Err(Reason::TooManyTransfers.error("the sandbox has 64 forwarded connections open"))
            }
            Ok((Err(refusal), ..)) => Err(access.refused(refusal).await),
            Err(_) => Err(access.broken().await),
        }
    }

    /// Carries bytes both ways until both ends have finished, or the sandbox goes.
    pub async fn join(mut self, client: impl AsyncRead + AsyncWrite) {
        // Whichever ends first, both the client and the call are dropped.
        tokio::select! {
            _ = splice(client, &mut self.writer, &mut self.reader) => {}
            () = self.access.session.link.closed() => {}
        }
    }
}
