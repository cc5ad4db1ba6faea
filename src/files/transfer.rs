//! A file call under way, as seen by a controller that trusts nothing that the sandbox says.

use std::{future::pending, pin::pin, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::fault::explain;
use crate::{
    channel::{Begun, Call, FileReply, Frame, Pipe, Reader, Refusal, Writer},
    exec::Access,
    model::{Error, Reason, Result},
};

/// For any one step, such as removing a large tree from a slow disk.
const PATIENCE: Duration = Duration::from_secs(300);
/// A page of the longest names, with every byte escaped.
const MAX_RESULT: usize = 20 << 20;

/// Dropping it stops the call.
pub struct Transfer {
    pub length: Begun,
    access: Access,
    writer: Writer,
    reader: Reader,
    received: u64,
}

impl Transfer {
    pub(super) async fn begin(access: Access, call: &Call) -> Result<Self> {
        let Ok((writer, mut reader)) = access.session.link.caller().open(call).await else {
            return Err(broken(&access).await);
        };
        match timeout(PATIENCE, receive(&access, &mut reader)).await.map_err(|_| stalled())?? {
            Frame::Message(length) => Ok(Self { length, access, writer, reader, received: 0 }),
            Frame::Data(..) => Err(nonsense()),
        }
    }

    /// The next bytes, or `None` once the sandbox has vouched for the whole.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let frame = timeout(PATIENCE, receive(&self.access, &mut self.reader)).await;
        self.count(frame.map_err(|_| stalled())??)
    }

    pub fn into_stream(self) -> impl Stream<Item = Result<Bytes>> {
        futures::stream::try_unfold(self, async |mut this| Ok(this.next().await?.map(|bytes| (bytes, this))))
    }

    pub(super) async fn send<T: DeserializeOwned>(
        mut self,
        input: impl Stream<Item = Result<Bytes>>,
    ) -> Result<T> {
        let feed = async {
            let mut input = pin!(input);
            let mut is_open = true;
            // When the sandbox takes no more, its answer says why.
            while is_open && let Some(bytes) = input.next().await {
                let sent = timeout(PATIENCE, self.writer.data(Pipe::Main, bytes?)).await;
                is_open = sent.map_err(|_| stalled())?.is_ok();
            }
            if is_open {
                let _ = self.writer.end();
            }
            timeout(PATIENCE, pending()).await.map_err(|_| stalled())
        };
        // Either ends the input: the answer because it is no longer needed, an error by breaking it.
        let first = tokio::select! {
            biased;
            frame = receive(&self.access, &mut self.reader) => frame?,
            failed = feed => failed?,
        };
        let start = self.count(first)?.ok_or_else(nonsense)?;
        self.parse(start.into()).await
    }

    pub(super) async fn result<T: DeserializeOwned>(self) -> Result<T> {
        self.parse(Vec::new()).await
    }

    async fn parse<T: DeserializeOwned>(mut self, mut json: Vec<u8>) -> Result<T> {
        while let Some(bytes) = self.next().await? {
            json.extend_from_slice(&bytes);
            if json.len() > MAX_RESULT {
                return Err(nonsense());
            }
        }
        serde_json::from_slice(&json).map_err(|_| nonsense())
    }

    fn count(&mut self, frame: Frame<()>) -> Result<Option<Bytes>> {
        let bytes = if let Frame::Data(_, bytes) = frame { Some(bytes) } else { None };
        self.received += bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
        match self.length {
            Begun::Exactly(length)
                if self.received > length || (bytes.is_none() && self.received < length) =>
            {
                Err(nonsense())
            }
            _ => Ok(bytes),
        }
    }
}

async fn receive<T: DeserializeOwned>(access: &Access, reader: &mut Reader) -> Result<Frame<T>> {
    match reader.next::<FileReply<T>>().await {
        Ok(Some(Frame::Data(pipe, bytes))) => Ok(Frame::Data(pipe, bytes)),
        Ok(Some(Frame::Message(Ok(answer)))) => answer.map(Frame::Message).map_err(explain),
        Ok(Some(Frame::Message(Err(Refusal::Exhausted)))) => {
            Err(Reason::SandboxExhausted.error("the sandbox has no process or memory left for a file call"))
        }
        Ok(Some(Frame::Message(Err(refusal)))) => Err(access.refused(refusal).await),
        Ok(None) | Err(_) => Err(broken(access).await),
    }
}

async fn broken(access: &Access) -> Error {
    match access.broken().await {
        Error { reason: Reason::ChannelLost, .. } => {
            Reason::TransferBroken.error("the connection to the sandbox broke during the file call")
        }
        error => error,
    }
}

fn stalled() -> Error {
    Reason::TransferBroken.error("the sandbox's file system did not answer for 300 s")
}

fn nonsense() -> Error {
    Reason::TransferBroken.error("the sandbox's answer to a file call made no sense")
}
