//! A command's output, between its pipes and those who follow it.
//!
//! Bytes are numbered from 0 over both pipes. Who may hold the command back, and what stays once
//! it was read, depends on the [`Delivery`]:
//!
//! | | Waits for | Keeps |
//! |---|---|---|
//! | Whole | the slowest follower, unless all is kept | all, while there is room |
//! | Stream | the furthest follower, even one who has left | a tail, to resume from |
//! | Detached | nobody | a tail, which is the log |

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::{Rc, Weak},
};

use bytes::Bytes;
use tokio::sync::Notify;

use crate::channel::{Delivery, Exit, Pipe, Refusal, Reply};

/// A tail that is the whole output.
pub const ALL: u64 = u64::MAX;
/// How far a command may be ahead of those it waits for.
const WINDOW: u64 = 1 << 20;
/// Chunks are merged up to this size, so that tiny writes cost no more memory than large ones.
const MERGED: usize = 4096;
/// Tiny writes that alternate between the pipes cannot be merged.
const MAX_CHUNKS: usize = 32 << 10;

pub struct Output {
    state: RefCell<State>,
    changed: Notify,
}

struct State {
    delivery: Delivery,
    chunks: VecDeque<Chunk>,
    end: u64,
    /// How much stays that nobody is waiting for.
    tail: u64,
    cursors: Vec<Weak<Cell<u64>>>,
    furthest: u64,
    begun: bool,
    outcome: Option<Reply<Exit>>,
}

struct Chunk {
    offset: u64,
    pipe: Pipe,
    bytes: Bytes,
}

impl Chunk {
    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

impl State {
    fn start(&self) -> u64 {
        self.chunks.front().map_or(self.end, |chunk| chunk.offset)
    }

    /// The offset from which somebody is still owed the output.
    fn owed(&self) -> u64 {
        let cursors = self.cursors.iter().filter_map(Weak::upgrade).map(|cursor| cursor.get());
        match self.delivery {
            Delivery::Whole => cursors.fold(self.end, u64::min),
            Delivery::Stream => self.furthest,
            Delivery::Detached => self.end,
        }
    }

    /// What becomes of a follower whose next bytes are gone, and where it then stands.
    fn lost(&self) -> (Next, u64) {
        let is_log = self.delivery == Delivery::Detached;
        (if is_log { Next::Gap } else { Next::End(Err(Refusal::ResultExpired)) }, self.start())
    }

    fn is_crowded(&self) -> bool {
        self.tail != ALL && self.chunks.len() > MAX_CHUNKS
    }

    fn trim(&mut self) {
        self.cursors.retain(|cursor| cursor.strong_count() > 0);
        let owed = self.owed();
        loop {
            let passed = if self.is_crowded() { owed } else { owed.saturating_sub(self.tail) };
            if self.chunks.pop_front_if(|chunk| chunk.end() <= passed).is_none() {
                return;
            }
        }
    }
}

impl Output {
    pub fn new(delivery: Delivery, tail: u64) -> Rc<Self> {
        let (chunks, end, cursors, furthest, begun, outcome) = Default::default();
        let state = State { delivery, chunks, end, tail, cursors, furthest, begun, outcome };
        Rc::new(Self { state: RefCell::new(state), changed: Notify::new() })
    }

    pub fn begin(&self) {
        self.change(|state| state.begun = true);
    }

    pub fn push(&self, pipe: Pipe, bytes: Bytes) {
        self.change(|state| {
            let offset = state.end;
            state.end += bytes.len() as u64;
            match state.chunks.back_mut() {
                Some(last) if last.pipe == pipe && last.bytes.len() + bytes.len() <= MERGED => {
                    last.bytes = [&last.bytes[..], &bytes].concat().into();
                }
                _ => state.chunks.push_back(Chunk { offset, pipe, bytes }),
            }
        });
    }

    pub fn finish(&self, outcome: Reply<Exit>) {
        self.change(|state| state.outcome = Some(outcome));
    }

    /// Gives up the replay. Those whom the command waits for still get everything.
    pub fn stop_keeping(&self) {
        self.change(|state| state.tail = 0);
    }

    pub fn keeps_all(&self) -> bool {
        self.state.borrow().tail == ALL
    }

    /// The bytes held for a replay, a resumption or a log.
    pub fn kept(&self) -> u64 {
        let state = self.state.borrow();
        state.end.min(state.tail)
    }

    pub fn end(&self) -> u64 {
        self.state.borrow().end
    }

    pub fn outcome(&self) -> Option<Reply<Exit>> {
        self.state.borrow().outcome
    }

    /// Waits until more may be pushed. Cancel safe, as is all waiting here.
    pub async fn room(&self) {
        let has_room = |state: &State| state.end - state.owed() < WINDOW && !state.is_crowded();
        self.until(|state| (state.tail == ALL || has_room(state)).then_some(())).await;
    }

    /// Waits until the command has started, or is known never to.
    pub async fn begun(&self) -> Reply<()> {
        self.until(|state| if state.begun { Some(Ok(())) } else { state.outcome.map(|it| it.map(drop)) })
            .await
    }

    pub async fn ended(&self) -> Reply<Exit> {
        self.until(|state| state.outcome).await
    }

    /// Follows from `offset`. Only a log may have lost those bytes.
    pub fn follow(self: &Rc<Self>, offset: u64) -> Reply<Follower> {
        let mut state = self.state.borrow_mut();
        if offset > state.end {
            return Err(Refusal::BadOffset);
        }
        if offset < state.start() && state.delivery != Delivery::Detached {
            return Err(Refusal::ResultExpired);
        }
        let cursor = Rc::new(Cell::new(offset.max(state.start())));
        state.cursors.push(Rc::downgrade(&cursor));
        Ok(Follower { output: self.clone(), cursor })
    }

    fn change(&self, edit: impl FnOnce(&mut State)) {
        let mut state = self.state.borrow_mut();
        edit(&mut state);
        state.trim();
        self.changed.notify_waiters();
    }

    async fn until<T>(&self, found: impl Fn(&State) -> Option<T>) -> T {
        loop {
            if let Some(found) = found(&self.state.borrow()) {
                return found;
            }
            self.changed.notified().await;
        }
    }
}

pub struct Follower {
    output: Rc<Output>,
    cursor: Rc<Cell<u64>>,
}

pub enum Next {
    Bytes(Pipe, Bytes),
    /// The follower was too slow for the log, and has moved up to what is left of it.
    Gap,
    End(Reply<Exit>),
}

impl Follower {
    pub fn offset(&self) -> u64 {
        self.cursor.get()
    }

    pub async fn next(&mut self) -> Next {
        let at = self.offset();
        let step = |state: &State| {
            let Some(chunk) = state.chunks.get(state.chunks.partition_point(|chunk| chunk.end() <= at))
            else {
                let ending = || state.outcome.map(|outcome| (Next::End(outcome), at));
                return if at < state.end { Some(state.lost()) } else { ending() };
            };
            Some(match at.checked_sub(chunk.offset) {
                Some(read) => (Next::Bytes(chunk.pipe, chunk.bytes.slice(read as usize..)), chunk.end()),
                None => state.lost(),
            })
        };
        let (next, reached) = self.output.until(step).await;
        self.output.change(|state| {
            self.cursor.set(reached);
            state.furthest = state.furthest.max(reached);
        });
        next
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.output.change(|_| self.cursor.set(u64::MAX));
    }
}
