//! A command over a WebSocket.

use futures::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use http::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::client::generate_key, protocol::Role},
};

use super::{Call, Cause, Error, Result, stream::progress};
use crate::model::{ExecRequest, Frame, Input, Position, Progress};

type Connection = WebSocketStream<TokioIo<Upgraded>>;

/// The command has started.
pub struct Socket {
    pub position: Position,
    pub input: SocketInput,
    pub output: SocketOutput,
}

pub struct SocketInput(SplitSink<Connection, Message>);
pub struct SocketOutput(SplitStream<Connection>);

impl Socket {
    pub(super) async fn open(call: Call<'_>, request: &ExecRequest) -> Result<Self> {
        let call = call.header(CONNECTION, "upgrade").header(UPGRADE, "websocket");
        let call = call.header(SEC_WEBSOCKET_VERSION, "13").header(SEC_WEBSOCKET_KEY, &generate_key());
        let response = call.open().await?;
        let foreign = Error::Foreign(response.status());
        let Ok(upgraded) = hyper::upgrade::on(response).await else { return Err(foreign) };
        let connection = Connection::from_raw_socket(TokioIo::new(upgraded), Role::Client, None).await;
        let (mut sink, source) = connection.split();
        let request = serde_json::to_string(request).expect("a request's keys are text");
        sink.send(Message::text(request)).await.map_err(dropped)?;
        let mut output = SocketOutput(source);
        let Progress::At(position) = output.next().await? else { return Err(foreign) };
        Ok(Self { position, input: SocketInput(sink), output })
    }
}

impl SocketInput {
    /// Waits for as long as the command does not read.
    pub async fn send(&mut self, input: Input) -> Result<()> {
        self.0.send(Message::Binary(Frame::from(input).to_bytes())).await.map_err(dropped)
    }
}

impl SocketOutput {
    pub async fn next(&mut self) -> Result<Progress> {
        loop {
            match self.0.next().await.transpose().map_err(dropped)? {
                Some(Message::Ping(_) | Message::Pong(_)) => {}
                Some(Message::Close(_)) | None => return Err(dropped("the WebSocket was closed")),
                Some(message) => return progress(Frame::from_bytes(message.into_data())),
            }
        }
    }
}

fn dropped(cause: impl Into<Cause>) -> Error {
    Error::Dropped(cause.into())
}
