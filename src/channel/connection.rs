//! The two ends of a connection, and the bounds on what each accepts.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{
    Broken, Call, Reader, Reply, Writer,
    stream::{Sink, Source, encode},
};

/// What one stream may have in flight.
const STREAM_WINDOW: u32 = 1 << 20;
/// More than a supervisor's limits on commands, readers, transfers and connections add up to.
const MAX_STREAMS: u32 = 1024;
/// Room for every stream at once, so that stalled ones cannot hold up the others.
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * MAX_STREAMS;
const MAX_FRAME: u32 = 256 << 10;
/// The largest command and environment, with every byte escaped.
const MAX_CALL: usize = 40 << 20;
const MAX_REPLY: usize = 1 << 20;

/// The controller's end. Clones share the connection.
#[derive(Clone)]
pub struct Caller(h2::client::SendRequest<Bytes>);

/// Starts the controller's end. The future drives the connection and resolves when it ends.
pub async fn connect<Io>(io: Io) -> Result<(Caller, impl Future<Output = ()>), Broken>
where
    Io: AsyncRead + AsyncWrite + Unpin,
{
    let (sender, connection) = h2::client::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME)
        .max_header_list_size(1024)
        .enable_push(false)
        .handshake(io)
        .await?;
    Ok((Caller(sender), async { drop(connection.await) }))
}

impl Caller {
    /// Makes a call and leaves its stream open for input.
    pub async fn open(&self, call: &Call) -> Result<(Writer, Reader), Broken> {
        self.stream(call, false).await
    }

    /// Makes a call that has no input.
    pub async fn send(&self, call: &Call) -> Result<Reader, Broken> {
        Ok(self.stream(call, true).await?.1)
    }

    /// Makes a call that has neither input nor output.
    pub async fn ask<T: DeserializeOwned>(&self, call: &Call) -> Result<Reply<T>, Broken> {
        self.send(call).await?.message().await
    }

    async fn stream(&self, call: &Call, is_last: bool) -> Result<(Writer, Reader), Broken> {
        let mut request = http::Request::new(());
        *request.method_mut() = http::Method::POST;
        let (response, mut body) = self.0.clone().ready().await?.send_request(request, false)?;
        // Queued without waiting for room, so that it leaves in one write with the head.
        body.send_data(encode(call), is_last)?;
        Ok((Writer(Sink::Open(body)), Reader::new(Source::Awaited(response), MAX_REPLY)))
    }
}

/// Serves the supervisor's end until the connection closes. `on_call` must not block: it gets
/// each stream with the [`Call`] still unread.
pub async fn accept<Io>(io: Io, mut on_call: impl FnMut(Writer, Reader)) -> Result<(), Broken>
where
    Io: AsyncRead + AsyncWrite + Unpin,
{
    let mut connection = h2::server::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME)
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .handshake::<_, Bytes>(io)
        .await?;
    while let Some((request, respond)) = connection.accept().await.transpose()? {
        on_call(Writer(Sink::Unanswered(respond)), Reader::new(Source::Open(request.into_body()), MAX_CALL));
    }
    Ok(())
}
