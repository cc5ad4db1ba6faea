//! Waiting for conditions.

use std::{
    panic::resume_unwind,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// Ample on a loaded machine, and shorter than the relist, which would hide a lost wake-up.
const PATIENCE: Duration = Duration::from_secs(25);
const POLL: Duration = Duration::from_millis(40);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_some(what, || holds().then_some(()));
}

#[track_caller]
pub fn eventually_some<T>(what: &str, find: impl FnMut() -> Option<T>) -> T {
    within(PATIENCE, what, find)
}

#[track_caller]
pub fn within<T>(patience: Duration, what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + patience;
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited {patience:?} until {what}");
        thread::sleep(POLL);
    }
}

/// Shows that something does not happen, which only watching for a while can.
#[track_caller]
pub fn throughout(seconds: f64, what: &str, mut holds: impl FnMut() -> bool) {
    let end = Instant::now() + Duration::from_secs_f64(seconds);
    while Instant::now() < end {
        assert!(holds(), "it did not stay true that {what}");
        thread::sleep(POLL * 2);
    }
}

/// Work that goes on beside the test. Unlike a scoped thread, it cannot hold up a test that fails.
pub struct Background<T>(JoinHandle<T>);

pub fn background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Background<T> {
    Background(thread::spawn(work))
}

impl<T> Background<T> {
    pub fn is_done(&self) -> bool {
        self.0.is_finished()
    }

    pub fn join(self) -> T {
        self.0.join().unwrap_or_else(|panic| resume_unwind(panic))
    }
}
