//! A command's standard input, which survives the loss of the call that was sending it.

use serde::de::IgnoredAny;
use tokio::{io::AsyncWriteExt, net::unix::pipe, sync::Mutex};

use crate::channel::{Frame, Reader};

pub struct Input(Mutex<State>);

struct State {
    pipe: Option<pipe::Sender>,
    delivered: u64,
}

impl Input {
    pub fn new(pipe: Option<pipe::Sender>) -> Self {
        Self(Mutex::new(State { pipe, delivered: 0 }))
    }

    /// Passes on whatever the command does not have yet. Only a clean end closes the pipe: a
    /// command must never take half of its input for the whole. Cancel safe.
    pub async fn feed(&self, reader: &mut Reader) {
        let mut received = 0;
        loop {
            match reader.next::<IgnoredAny>().await {
                Ok(Some(Frame::Data(_, bytes))) => {
                    received += bytes.len() as u64;
                    self.deliver(&bytes, received).await;
                }
                Ok(None) => return self.close().await,
                Ok(Some(Frame::Message(_))) | Err(_) => return,
            }
        }
    }

    pub async fn close(&self) {
        self.0.lock().await.pipe = None;
    }

    /// `bytes` are those of the input that come just before the offset `end`.
    async fn deliver(&self, bytes: &[u8], end: u64) {
        let state = &mut *self.0.lock().await;
        while let Some(pipe) = state.pipe.as_mut().filter(|_| state.delivered < end) {
            let missing = (end - state.delivered) as usize;
            match pipe.write(&bytes[bytes.len() - missing..]).await {
                Ok(written) => state.delivered += written as u64,
                // The command wants no more.
                Err(_) => state.pipe = None,
            }
        }
    }
}
