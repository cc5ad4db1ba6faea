//! Moves a pipe's bytes to a command's output, up to the budget, and drops the rest.

use std::io::{self, PipeReader};

use bytes::{Bytes, BytesMut};
use tokio::{io::AsyncReadExt, net::unix::pipe};

use super::{Supervisor, command::Command};
use crate::channel::Pipe;

/// A pipe starts at the kernel's size, and grows to the second for a command that fills it.
const SMALL_READ: usize = 64 << 10;
const LARGE_READ: usize = 256 << 10;

pub struct Drain {
    pipe: pipe::Receiver,
    buffer: BytesMut,
    read_size: usize,
    budget: u64,
    pub truncated: bool,
}

impl Drain {
    pub fn new(pipe: PipeReader, budget: u64) -> io::Result<Self> {
        let pipe = pipe::Receiver::from_owned_fd(pipe.into())?;
        Ok(Self { pipe, buffer: BytesMut::new(), read_size: SMALL_READ, budget, truncated: false })
    }

    /// Cancel safe.
    pub async fn until_closed(&mut self, supervisor: &Supervisor, command: &Command) {
        loop {
            command.output.room().await;
            self.buffer.reserve(self.read_size);
            let Ok(read @ 1..) = self.pipe.read_buf(&mut self.buffer).await else { return };
            if read >= SMALL_READ && self.read_size < LARGE_READ {
                let _ = rustix::pipe::fcntl_setpipe_size(&self.pipe, LARGE_READ);
                self.read_size = LARGE_READ;
            }
            self.pass_on(supervisor, command);
        }
    }

    /// Takes what the pipe holds, without waiting for its end: another command may have opened it.
    pub fn what_is_left(&mut self, supervisor: &Supervisor, command: &Command) {
        let left = rustix::io::ioctl_fionread(&self.pipe).unwrap_or_default();
        if left > 0 {
            self.buffer.resize(left as usize, 0);
            let read = rustix::io::read(&self.pipe, &mut self.buffer[..]).unwrap_or_default();
            self.buffer.truncate(read);
            self.pass_on(supervisor, command);
        }
    }

    fn pass_on(&mut self, supervisor: &Supervisor, command: &Command) {
        let kept = self.buffer.len().min(self.budget as usize);
        self.truncated |= kept < self.buffer.len();
        self.budget -= kept as u64;
        if kept > 0 {
            // Only a full buffer is handed over, as what is kept must not pin spare capacity.
            let full = kept == self.buffer.capacity();
            let bytes = if full {
                self.buffer.split().freeze()
            } else {
                Bytes::copy_from_slice(&self.buffer[..kept])
            };
            command.output.push(Pipe::Main, bytes);
            supervisor.commands.make_room(command);
        }
        self.buffer.clear();
    }
}
