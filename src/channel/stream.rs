//! One call's stream: messages and raw bytes, each behind a kind and a length.

use std::future::poll_fn;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Serialize, de::DeserializeOwned};

use super::Broken;

const HEADER: usize = 5;
const MESSAGE: u8 = 0;
/// Up to this size a copy is cheaper than a second HTTP/2 frame.
const COPIED: usize = 4096;

/// Which of a command's pipes some bytes belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pipe {
    /// Stdin on the way in and stdout on the way out.
    Main = 1,
    Stderr = 2,
}

#[derive(Debug, PartialEq)]
pub enum Frame<M> {
    Message(M),
    /// Handed on as it arrives, so not in the pieces in which it was sent.
    Data(Pipe, Bytes),
}

/// The sending half. Dropping it before [`Writer::end`] tells the other end that it broke.
/// No method is cancel safe: after a dropped call, drop the writer.
pub struct Writer(pub(super) Sink);

pub(super) enum Sink {
    /// The reply's head waits for its first bytes, which spares the controller a wake-up.
    Unanswered(h2::server::SendResponse<Bytes>),
    Open(h2::SendStream<Bytes>),
}

impl Writer {
    pub async fn message(&mut self, message: &impl Serialize) -> Result<(), Broken> {
        self.send(encode(message), false).await
    }

    /// Sends a message and ends the stream with it.
    pub async fn last(&mut self, message: &impl Serialize) -> Result<(), Broken> {
        self.send(encode(message), true).await
    }

    /// Waits for as long as the other end has no room.
    pub async fn data(&mut self, pipe: Pipe, bytes: Bytes) -> Result<(), Broken> {
        let length = u32::try_from(bytes.len()).map_err(|_| Broken::Protocol("oversized data"))?;
        let mut head = BytesMut::with_capacity(HEADER + bytes.len().min(COPIED));
        head.put_u8(pipe as u8);
        head.put_u32(length);
        if bytes.len() <= COPIED {
            head.put(bytes);
            return self.send(head.freeze(), false).await;
        }
        self.send(head.freeze(), false).await?;
        self.send(bytes, false).await
    }

    pub fn end(&mut self) -> Result<(), Broken> {
        Ok(self.body()?.send_data(Bytes::new(), true)?)
    }

    /// Resolves when the other end gives the stream up. Cancel safe.
    pub async fn abandoned(&mut self) {
        let _ = match &mut self.0 {
            Sink::Unanswered(respond) => poll_fn(|cx| respond.poll_reset(cx)).await,
            Sink::Open(body) => poll_fn(|cx| body.poll_reset(cx)).await,
        };
    }

    fn body(&mut self) -> Result<&mut h2::SendStream<Bytes>, Broken> {
        if let Sink::Unanswered(respond) = &mut self.0 {
            self.0 = Sink::Open(respond.send_response(http::Response::new(()), false)?);
        }
        let Sink::Open(body) = &mut self.0 else { unreachable!("it was just opened") };
        Ok(body)
    }

    async fn send(&mut self, mut bytes: Bytes, last: bool) -> Result<(), Broken> {
        let body = self.body()?;
        while !bytes.is_empty() {
            body.reserve_capacity(bytes.len());
            while body.capacity() == 0 {
                poll_fn(|cx| body.poll_capacity(cx)).await.ok_or(Broken::Closed)??;
            }
            let piece = bytes.split_to(body.capacity().min(bytes.len()));
            body.send_data(piece, last && bytes.is_empty())?;
        }
        Ok(())
    }
}

pub(super) fn encode(message: &impl Serialize) -> Bytes {
    let mut frame = Vec::with_capacity(512);
    frame.extend([MESSAGE; HEADER]);
    serde_json::to_writer(&mut frame, message).expect("messages are plain data");
    // A saturated length is past every reader's limit.
    let length = u32::try_from(frame.len() - HEADER).unwrap_or(u32::MAX);
    frame[1..HEADER].copy_from_slice(&length.to_be_bytes());
    frame.into()
}

pub(super) enum Source {
    Awaited(h2::client::ResponseFuture),
    Open(h2::RecvStream),
}

/// The receiving half. It holds one message at most, and every method is cancel safe.
pub struct Reader {
    source: Source,
    message_limit: usize,
    unread: Bytes,
    /// The part of a header or message that has arrived.
    partial: Vec<u8>,
    expecting: Expecting,
}

#[derive(Clone, Copy)]
enum Expecting {
    Header,
    Message(usize),
    Data(Pipe, usize),
}

impl Reader {
    pub(super) fn new(source: Source, message_limit: usize) -> Self {
        let (unread, partial) = Default::default();
        Self { source, message_limit, unread, partial, expecting: Expecting::Header }
    }

    /// The next frame, or `None` at a clean end.
    pub async fn next<M: DeserializeOwned>(&mut self) -> Result<Option<Frame<M>>, Broken> {
        loop {
            if let Some(frame) = self.decode()? {
                return Ok(Some(frame));
            }
            match (self.receive().await?, self.expecting) {
                (Some(bytes), _) => self.unread = bytes,
                (None, Expecting::Header) if self.partial.is_empty() => return Ok(None),
                (None, _) => return Err(Broken::Closed),
            }
        }
    }

    /// The next frame, which must be a message.
    pub async fn message<M: DeserializeOwned>(&mut self) -> Result<M, Broken> {
        match self.next().await? {
            Some(Frame::Message(message)) => Ok(message),
            Some(Frame::Data(..)) => Err(Broken::Protocol("data in place of a message")),
            None => Err(Broken::Closed),
        }
    }

    async fn receive(&mut self) -> Result<Option<Bytes>, Broken> {
        loop {
            match &mut self.source {
                Source::Awaited(response) => self.source = Source::Open(response.await?.into_body()),
                Source::Open(body) => {
                    let Some(bytes) = body.data().await.transpose()? else {
                        // A reset "without error" also ends the data, but is no clean end.
                        return if body.is_end_stream() { Ok(None) } else { Err(Broken::Closed) };
                    };
                    body.flow_control().release_capacity(bytes.len())?;
                    return Ok(Some(bytes));
                }
            }
        }
    }

    fn decode<M: DeserializeOwned>(&mut self) -> Result<Option<Frame<M>>, Broken> {
        loop {
            match self.expecting {
                Expecting::Header => {
                    if !self.gather(HEADER) {
                        return Ok(None);
                    }
                    let mut header = self.partial.as_slice();
                    let (kind, length) = (header.get_u8(), header.get_u32() as usize);
                    self.partial.clear();
                    self.expecting = match kind {
                        MESSAGE if length <= self.message_limit => Expecting::Message(length),
                        MESSAGE => return Err(Broken::Protocol("an oversized message")),
                        1 => Expecting::Data(Pipe::Main, length),
                        2 => Expecting::Data(Pipe::Stderr, length),
                        _ => return Err(Broken::Protocol("an unknown kind of frame")),
                    };
                }
                Expecting::Message(length) => {
                    if !self.gather(length) {
                        return Ok(None);
                    }
                    self.expecting = Expecting::Header;
                    // The parser's own error would quote the other end.
                    return serde_json::from_slice(&std::mem::take(&mut self.partial))
                        .map(|message| Some(Frame::Message(message)))
                        .map_err(|_| Broken::Protocol("an unknown message"));
                }
                Expecting::Data(_, 0) => self.expecting = Expecting::Header,
                Expecting::Data(..) if self.unread.is_empty() => return Ok(None),
                Expecting::Data(pipe, left) => {
                    let bytes = self.unread.split_to(left.min(self.unread.len()));
                    self.expecting = Expecting::Data(pipe, left - bytes.len());
                    return Ok(Some(Frame::Data(pipe, bytes)));
                }
            }
        }
    }

    /// Moves what has arrived into `partial`, and says whether that now has `length` bytes.
    fn gather(&mut self, length: usize) -> bool {
        let available = self.unread.len().min(length - self.partial.len());
        self.partial.extend_from_slice(&self.unread.split_to(available));
        self.partial.len() == length
    }
}
