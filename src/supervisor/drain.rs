//! Moves what a command writes to its output, up to the budget, and drops the rest.

use std::cell::Cell;

use bytes::{Bytes, BytesMut};
use tokio::{io::AsyncReadExt, net::unix::pipe};

use super::{Supervisor, command::Command, stdio};
use crate::channel::{Exec, Pipe};

/// The most that a command can make a pipe hold.
const MAX_LEFT: usize = 1 << 20;

/// One of a command's pipes, or its terminal.
pub struct Source {
    name: Pipe,
    pipe: pipe::Receiver,
}

impl Source {
    pub fn new(name: Pipe, pipe: pipe::Receiver) -> Self {
        Self { name, pipe }
    }
}

/// Shared by a command's sources, as its budget is.
pub struct Drain<'a> {
    supervisor: &'a Supervisor,
    command: &'a Command,
    budget: Cell<u64>,
    /// Of stdout, and of stderr.
    pipe_budgets: [Cell<u64>; 2],
    pub truncated: Cell<bool>,
}

impl<'a> Drain<'a> {
    pub fn new(supervisor: &'a Supervisor, command: &'a Command, exec: &Exec) -> Self {
        let budget = |limit: Option<u64>| Cell::new(limit.unwrap_or(u64::MAX));
        let (budget, pipe_budgets) = (budget(exec.output_budget), [exec.pipe_budget; 2].map(budget));
        Self { supervisor, command, budget, pipe_budgets, truncated: false.into() }
    }

    /// Cancel safe.
    pub async fn until_closed(&self, source: Option<&mut Source>) {
        let Some(Source { name, pipe }) = source else { return };
        let (mut buffer, mut read_size) = (BytesMut::new(), stdio::SMALL_PIPE);
        loop {
            self.command.output.room().await;
            buffer.reserve(read_size);
            let Ok(read @ 1..) = pipe.read_buf(&mut buffer).await else { return };
            if read >= stdio::SMALL_PIPE && read_size < stdio::LARGE_PIPE {
                stdio::enlarge(&*pipe);
                read_size = stdio::LARGE_PIPE;
            }
            // Only a full buffer is handed over, as what is kept must not pin spare capacity.
            match self.spend(*name, read) {
                full if full == buffer.capacity() => self.pass_on(*name, buffer.split().freeze()),
                kept => self.pass_on(*name, Bytes::copy_from_slice(&buffer[..kept])),
            }
            buffer.clear();
        }
    }

    /// Takes what a source holds, without waiting for its end: another command may have opened it.
    pub fn what_is_left(&self, Source { name, pipe }: &Source) {
        let (mut buffer, mut taken) = ([0; 4096], 0);
        while taken < MAX_LEFT
            && let Ok(read @ 1..) = rustix::io::read(pipe, &mut buffer)
        {
            taken += read;
            self.pass_on(*name, Bytes::copy_from_slice(&buffer[..self.spend(*name, read)]));
        }
    }

    /// How many of the bytes just read are within the budget.
    fn spend(&self, name: Pipe, read: usize) -> usize {
        let own = &self.pipe_budgets[usize::from(name == Pipe::Stderr)];
        let kept = self.budget.get().min(own.get()).min(read as u64);
        own.update(|budget| budget - kept);
        self.budget.update(|budget| budget - kept);
        self.truncated.update(|truncated| truncated || kept < read as u64);
        kept as usize
    }

    fn pass_on(&self, name: Pipe, bytes: Bytes) {
        if !bytes.is_empty() {
            self.command.output.push(name, bytes);
            self.supervisor.commands.make_room(self.command);
        }
    }
}
