//! What the rest of the controller shares with the worker of one key.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use super::places::Places;
use crate::model::{
    Binding, Blueprint, Container, Death, Error, Holder, Key, Reason, Removal, Result, Sandbox, Workdir,
};

/// A verified sandbox, and the link to its supervisor.
pub struct Session<L> {
    pub sandbox_id: String,
    pub binding: Binding,
    pub link: L,
    pub(super) usage: Mutex<Usage>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Usage {
    Unused,
    Used,
    /// Nobody may take it up any more.
    Withdrawn,
}

impl<L> Session<L> {
    /// Whether this is the sandbox that a command needs.
    pub(super) fn meets(&self, need: &Need) -> Result<()> {
        if need.sandbox_id.as_ref().is_some_and(|id| *id != self.sandbox_id) {
            return Err(command_lost());
        }
        if self.binding.mismatch(&need.holder).is_some() {
            return Err(Reason::OwnerChanged.error("the run's sandbox belongs to another holder"));
        }
        if need.workdir.is_some() && need.workdir != self.binding.workdir {
            return Err(Reason::WorkdirMismatch.error("the run's sandbox is in use with another workdir"));
        }
        Ok(())
    }

    /// Marks the sandbox as used, unless it is already giving way.
    pub(super) fn take_up(&self, key: &Key, places: &Mutex<Places>) -> bool {
        let mut usage = self.usage.lock();
        if *usage == Usage::Unused && places.lock().mark_used(key) {
            *usage = Usage::Used;
        }
        *usage == Usage::Used
    }

    /// Keeps everybody else from an unused sandbox. False if it is too late.
    pub(super) fn withdraw_unused(&self) -> bool {
        let mut usage = self.usage.lock();
        let was_unused = *usage == Usage::Unused;
        if was_unused {
            *usage = Usage::Withdrawn;
        }
        was_unused
    }
}

pub(super) fn command_lost() -> Error {
    Reason::CommandLost.error("the sandbox is gone, and with it its commands and its home")
}

/// What a command needs of its sandbox.
#[derive(Clone, Debug)]
pub struct Need {
    pub holder: Holder,
    pub workdir: Option<Workdir>,
    /// This sandbox or none: no other is created for it.
    pub sandbox_id: Option<String>,
}

pub type Answer<T> = oneshot::Sender<Result<T>>;

/// Requests that wait for a worker. Each is answered from reads that began after it came.
pub struct Asks<L> {
    pub sandboxes: Vec<(Need, Answer<Arc<Session<L>>>)>,
    /// By container id. Answered once it is gone.
    pub removals: Vec<(String, Removal, Answer<()>)>,
    /// For a pool's sandbox. Answered by the claimed one, or dropped once it is clear that there is none.
    pub claims: Vec<(Blueprint, oneshot::Sender<(Container, L)>)>,
    /// Answered once nothing runs that should not.
    pub fences: Vec<Answer<()>>,
    /// Answered once no step is left.
    pub rests: Vec<Answer<()>>,
}

impl<L> Default for Asks<L> {
    fn default() -> Self {
        Self {
            sandboxes: Vec::new(),
            removals: Vec::new(),
            claims: Vec::new(),
            fences: Vec::new(),
            rests: Vec::new(),
        }
    }
}

impl<L> Asks<L> {
    pub fn append(&mut self, mut more: Self) {
        self.sandboxes.append(&mut more.sandboxes);
        self.removals.append(&mut more.removals);
        self.claims.append(&mut more.claims);
        self.fences.append(&mut more.fences);
        self.rests.append(&mut more.rests);
        self.sandboxes.retain(|(_, answer)| !answer.is_closed());
    }
}

pub struct Inbox<L> {
    pub has_news: bool,
    /// The runtime hinted at a change.
    pub is_stale: bool,
    /// What the latest relist showed.
    pub listed: Option<Option<Container>>,
    pub asks: Asks<L>,
}

impl<L> Default for Inbox<L> {
    fn default() -> Self {
        Self { has_news: false, is_stale: false, listed: None, asks: Asks::default() }
    }
}

/// What a worker shows.
pub struct View<L> {
    pub session: Option<Arc<Session<L>>>,
    pub sandbox: Option<Sandbox>,
    /// There is no session, and yet a container from before may be running commands.
    pub is_out_of_touch: bool,
    /// The latest container to die, by id.
    pub death: Option<(String, Death)>,
}

pub struct Slot<L> {
    pub inbox: Mutex<Inbox<L>>,
    pub wake: Notify,
    /// `None` until the worker has had its first look.
    pub view: watch::Sender<Option<View<L>>>,
}

impl<L> Default for Slot<L> {
    fn default() -> Self {
        Self { inbox: Mutex::default(), wake: Notify::new(), view: watch::Sender::new(None) }
    }
}
