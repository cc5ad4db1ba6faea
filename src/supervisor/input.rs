//! A command's standard input, which survives the loss of the call that was sending it.

use std::cell::Cell;

use serde::de::IgnoredAny;
use tokio::{io::AsyncWriteExt, net::unix::pipe, sync::Mutex};

use super::stdio;
use crate::channel::{Frame, Reader};

const CTRL_D: u8 = 4;

pub struct Input {
    pipe: Mutex<Option<pipe::Sender>>,
    is_terminal: bool,
    delivered: Cell<u64>,
}

impl Input {
    pub fn new(pipe: Option<pipe::Sender>, is_terminal: bool) -> Self {
        Self { pipe: Mutex::new(pipe), is_terminal, delivered: Cell::new(0) }
    }

    pub fn delivered(&self) -> u64 {
        self.delivered.get()
    }

    /// Passes on whatever the command does not have yet, of input that starts at `offset`. Only a
    /// clean end closes the pipe: a command must never take half of its input for the whole.
    /// Cancel safe.
    pub async fn feed(&self, reader: &mut Reader, mut offset: u64) {
        loop {
            match reader.next::<IgnoredAny>().await {
                Ok(Some(Frame::Data(_, bytes))) => {
                    offset += bytes.len() as u64;
                    self.deliver(&bytes, offset).await;
                }
                // A terminal has no end but the one that a person would type.
                Ok(None) if self.is_terminal => return self.deliver(&[CTRL_D], offset + 1).await,
                Ok(None) => return self.close().await,
                Ok(Some(Frame::Message(_))) | Err(_) => return,
            }
        }
    }

    pub async fn close(&self) {
        *self.pipe.lock().await = None;
    }

    /// `bytes` are those of the input that come just before the offset `end`.
    async fn deliver(&self, bytes: &[u8], end: u64) {
        let open = &mut *self.pipe.lock().await;
        let filled = stdio::SMALL_PIPE as u64;
        while let Some(pipe) = open.as_mut().filter(|_| self.delivered() < end) {
            if self.delivered() <= filled && end > filled {
                stdio::enlarge(&*pipe);
            }
            let missing = (end - self.delivered()) as usize;
            match pipe.write(&bytes[bytes.len() - missing..]).await {
                Ok(written) => self.delivered.update(|delivered| delivered + written as u64),
                // The command wants no more.
                Err(_) => *open = None,
            }
        }
    }
}
