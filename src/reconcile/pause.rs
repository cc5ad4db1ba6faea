//! Backoff.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

use crate::model::Key;

/// A pause that doubles with each failure in a row.
pub struct Pause {
    builder: ExponentialBuilder,
    delays: ExponentialBackoff,
    until: Option<Instant>,
    pub failures: u32,
}

impl Pause {
    /// Jitter adds up to as much again. The key seeds it, so keys spread out and a run replays.
    pub fn new(key: &Key, longest: Duration) -> Self {
        let builder = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(longest)
            .without_max_times()
            .with_jitter()
            .with_jitter_seed(BuildHasherDefault::<DefaultHasher>::new().hash_one(key));
        Self { builder, delays: builder.build(), until: None, failures: 0 }
    }

    pub fn fail(&mut self) {
        self.failures += 1;
        self.until = self.delays.next().map(|delay| Instant::now() + delay);
    }

    pub fn reset(&mut self) {
        (self.delays, self.until, self.failures) = (self.builder.build(), None, 0);
    }

    /// The end of the pause, while it lasts.
    pub fn until(&self) -> Option<Instant> {
        self.until.filter(|until| *until > Instant::now())
    }
}
