//! The lease as the supervisor knows it: a deadline that holds with no controller in sight.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::{sync::watch, time::timeout};

use crate::channel::{Bounds, Grant, Millis};

pub fn clock() -> Millis {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000
}

pub struct Fence {
    bounds: Bounds,
    started: Millis,
    grant: watch::Sender<Option<Grant>>,
}

impl Fence {
    pub fn new(bounds: Bounds) -> Self {
        Self { bounds, started: clock(), grant: watch::Sender::new(None) }
    }

    pub fn grant(&self, new: Grant) {
        self.grant.send_if_modified(|held| {
            let old = *held;
            // Of two reads in one millisecond the longer stands: the next grant corrects it.
            if old.is_none_or(|old| (new.as_of, new.until) > (old.as_of, old.until)) {
                *held = Some(new);
            }
            // Waiters see a later deadline when they wake for the earlier one.
            old.is_none_or(|old| new.until < old.until)
        });
    }

    /// Ends the lease with a grant that no other can supersede.
    pub fn revoke(&self) {
        self.grant.send_replace(Some(Grant { as_of: Millis::MAX, until: clock() }));
    }

    pub fn was_granted(&self) -> bool {
        self.grant.borrow().is_some()
    }

    pub fn was_revoked(&self) -> bool {
        self.grant.borrow().is_some_and(|grant| grant.as_of == Millis::MAX)
    }

    pub fn is_open(&self) -> bool {
        clock() < self.deadline()
    }

    /// Resolves when nothing may run any more. Cancel safe.
    pub async fn closed(&self) {
        self.reach(Duration::from_millis(500), || self.deadline()).await;
    }

    /// Resolves when the sandbox should exit by itself.
    pub async fn abandoned(&self) {
        let Bounds { lifetime_ms, grace_ms, .. } = self.bounds;
        let end = || self.deadline().saturating_add(grace_ms).min(self.started + lifetime_ms);
        self.reach(Duration::from_secs(30), end).await;
    }

    fn deadline(&self) -> Millis {
        self.grant.borrow().map_or(self.started, |grant| grant.until)
    }

    /// Timers stand still while the machine is suspended, so the clock is read every `stride`.
    async fn reach(&self, stride: Duration, moment: impl Fn() -> Millis) {
        let mut grants = self.grant.subscribe();
        while let left @ 1.. = moment().saturating_sub(clock()) {
            let _ = timeout(stride.min(Duration::from_millis(left)), grants.changed()).await;
        }
    }
}
