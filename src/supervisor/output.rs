//! A command's output, between its pipe and those who follow it.
//!
//! All of it is kept for a replay while there is room. Otherwise it is a window that slides behind
//! the slowest follower, who then holds the command back.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::{Rc, Weak},
};

use bytes::Bytes;
use tokio::sync::Notify;

use crate::channel::{Exit, Frame, Pipe, Reply};

const WINDOW: u64 = 1 << 20;
/// Chunks are merged up to this size, so that tiny writes cost no more memory than large ones.
const MERGED: usize = 4096;

pub struct Output {
    state: RefCell<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    chunks: VecDeque<Chunk>,
    end: u64,
    keeps_all: bool,
    cursors: Vec<Weak<Cell<u64>>>,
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

    fn trim(&mut self) {
        self.cursors.retain(|cursor| cursor.strong_count() > 0);
        let slowest = self.cursors.iter().filter_map(Weak::upgrade).map(|cursor| cursor.get()).min();
        let passed = if self.keeps_all { 0 } else { slowest.unwrap_or(self.end) };
        while self.chunks.pop_front_if(|chunk| chunk.end() <= passed).is_some() {}
    }
}

impl Output {
    pub fn new(keeps_all: bool) -> Rc<Self> {
        Rc::new(Self { state: RefCell::new(State { keeps_all, ..State::default() }), changed: Notify::new() })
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

    /// Gives up the replay. Followers still get everything.
    pub fn stop_keeping(&self) {
        self.change(|state| state.keeps_all = false);
    }

    /// The bytes held for a replay, or `None` if there will be none.
    pub fn kept(&self) -> Option<u64> {
        let state = self.state.borrow();
        state.keeps_all.then_some(state.end)
    }

    /// Waits until more may be pushed. Cancel safe, as is all waiting here.
    pub async fn room(&self) {
        self.until(|state| (state.keeps_all || state.end - state.start() < WINDOW).then_some(())).await;
    }

    pub async fn outcome(&self) -> Reply<Exit> {
        self.until(|state| state.outcome).await
    }

    /// Follows from the first byte, if that is still here.
    pub fn follow(self: &Rc<Self>) -> Option<Follower> {
        let mut state = self.state.borrow_mut();
        (state.start() == 0).then(|| {
            let cursor = Rc::new(Cell::new(0));
            state.cursors.push(Rc::downgrade(&cursor));
            Follower { output: self.clone(), cursor }
        })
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

impl Follower {
    /// The next bytes, and after the last of them the outcome.
    pub async fn next(&mut self) -> Frame<Reply<Exit>> {
        let at = self.cursor.get();
        let next = |state: &State| match state
            .chunks
            .get(state.chunks.partition_point(|chunk| chunk.end() <= at))
        {
            Some(chunk) => Some(Frame::Data(chunk.pipe, chunk.bytes.slice((at - chunk.offset) as usize..))),
            None => state.outcome.map(Frame::Message),
        };
        let frame = self.output.until(next).await;
        if let Frame::Data(_, bytes) = &frame {
            self.output.change(|_| self.cursor.set(at + bytes.len() as u64));
        }
        frame
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.output.change(|_| self.cursor.set(u64::MAX));
    }
}
