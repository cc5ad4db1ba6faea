//! PID 1's side of its keepers: starting them, lending them out, and reaping.

use std::{
    cell::RefCell,
    collections::HashSet,
    io::{self, IoSlice},
    mem::MaybeUninit,
    os::fd::{BorrowedFd, OwnedFd},
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use rustix::{
    net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg},
    process::{Pid, Signal, WaitOptions, kill_process, wait},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest, Lines},
    net::UnixStream,
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use super::{
    keeper::{ARGUMENT, MAX_DESCRIPTORS, Order, Report},
    tree,
};
use crate::channel::Reply;

/// Each takes one of the sandbox's process slots.
const MAX_IDLE: usize = 4;

pub struct Keepers {
    binary: PathBuf,
    /// Whatever is not below one of these belongs to no command.
    trusted: RefCell<HashSet<Pid>>,
    idle: RefCell<Vec<Keeper>>,
}

pub struct Keeper {
    pid: Pid,
    socket: Lines<BufReader<UnixStream>>,
}

impl Keepers {
    pub fn new() -> io::Result<Self> {
        let keepers =
            Self { binary: std::env::current_exe()?, trusted: <_>::default(), idle: <_>::default() };
        keepers.give_back(keepers.spawn()?);
        Ok(keepers)
    }

    /// Reaps keepers and orphans for good, and wakes what a command has stopped.
    pub async fn reap(&self) -> io::Result<()> {
        let mut changes = signal(SignalKind::child())?;
        loop {
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                if status.stopped() {
                    let _ = kill_process(pid, Signal::CONT);
                } else {
                    self.trusted.borrow_mut().remove(&pid);
                    self.idle.borrow_mut().retain(|keeper| keeper.pid != pid);
                }
            }
            changes.recv().await;
        }
    }

    pub fn lend(&self) -> io::Result<Keeper> {
        let idle = self.idle.borrow_mut().pop();
        idle.map_or_else(|| self.spawn(), Ok)
    }

    /// Takes back a keeper with no child. One that is not needed exits when its socket closes.
    pub fn give_back(&self, keeper: Keeper) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() < MAX_IDLE && self.trusted.borrow().contains(&keeper.pid) {
            idle.push(keeper);
        }
    }

    /// Ends all that is left below `keeper`: TERM, then after `grace` KILL, until it is confirmed.
    pub async fn clear(&self, mut keeper: Keeper, grace: Duration) -> Reply<()> {
        let pid = keeper.pid;
        // What misses its TERM gets the KILL.
        tree::terminate(&tree::below(pid, |_| false).unwrap_or_default());
        match timeout(grace, keeper.emptied()).await {
            Ok(true) => {
                self.give_back(keeper);
                Ok(())
            }
            _ => self.discard(keeper).await,
        }
    }

    /// Kills a keeper and all that is or was below it.
    pub async fn discard(&self, keeper: Keeper) -> Reply<()> {
        self.trusted.borrow_mut().remove(&keeper.pid);
        tree::sweep(|pid| self.trusted.borrow().contains(&pid)).await
    }

    fn spawn(&self) -> io::Result<Keeper> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let socket = BufReader::with_capacity(128, UnixStream::from_std(ours)?).lines();
        let mut command = Command::new(&self.binary);
        command.arg(ARGUMENT).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let pid = Pid::from_child(&command.spawn()?);
        self.trusted.borrow_mut().insert(pid);
        Ok(Keeper { pid, socket })
    }
}

impl Keeper {
    pub async fn order(&mut self, order: &Order, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let json = serde_json::to_vec(order)?;
        let message = [&json.len().to_ne_bytes(), json.as_slice()].concat();
        let socket = self.socket.get_mut().get_mut();
        let send = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
            let mut attached = SendAncillaryBuffer::new(&mut space);
            attached.push(SendAncillaryMessage::ScmRights(descriptors));
            Ok(sendmsg(&*socket, &[IoSlice::new(&message)], &mut attached, SendFlags::NOSIGNAL)?)
        };
        let sent = socket.async_io(Interest::WRITABLE, send).await?;
        socket.write_all(&message[sent..]).await
    }

    /// The next report, or `None` if the keeper was killed. Cancel safe.
    pub async fn report(&mut self) -> Option<Report> {
        serde_json::from_str(&self.socket.next_line().await.ok()??).ok()
    }

    /// Waits until the keeper has no child, and says whether it lived to tell.
    async fn emptied(&mut self) -> bool {
        loop {
            match self.report().await {
                Some(Report::Started { .. } | Report::Exited { left_others: true, .. }) => {}
                last => return last.is_some(),
            }
        }
    }
}
