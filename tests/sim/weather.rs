//! What a seed decides before it starts. Each turns on only some kinds of fault, so that the
//! common ones do not hide the rare.

use fastrand::Rng;
use leasebox::model::{Class, PoolSpec, Start};

/// A mistake planted in a fake, to show that the invariants can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    DeletesByName,
    FailedReadIsEmptyTable,
    FailedLookIsNoContainer,
    FailedListIsEmpty,
    DeadlineCountsFromReply,
    /// As a forced delete of a Pod on a node that is out of reach.
    RemovalOnlyFreesName,
    ListIsAlwaysEmpty,
    LookIgnoresScope,
    ClaimLeavesItInThePool,
}

#[derive(Clone, Debug)]
pub struct Deployment {
    pub attached: bool,
    pub starts_on_lease: bool,
    pub runs: usize,
    pub capacity: usize,
    /// Whether some commands name a workdir.
    pub has_workdirs: bool,
    pub pool: u16,
    /// Stands for whatever an edit may change in the class.
    pub pids: u32,
}

impl Deployment {
    pub fn draw(rng: &mut Rng) -> Self {
        let runs = rng.usize(1..=3);
        Self {
            attached: rng.u8(..3) == 0,
            starts_on_lease: rng.u8(..5) != 0,
            runs,
            capacity: if rng.bool() { rng.usize(1..=runs) } else { 32 },
            has_workdirs: rng.u8(..4) == 0,
            pool: if rng.u8(..3) == 0 { rng.u16(1..=2) } else { 0 },
            pids: 100,
        }
    }

    pub fn class(&self) -> Class {
        let start = if self.starts_on_lease { Start::OnLease } else { Start::OnFirstCommand };
        let mut class = Class { start, pool: PoolSpec { size: self.pool }, ..Class::default() };
        class.resources.pids = self.pids;
        class
    }
}

/// Chances in a hundred, for each call or hint.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub brief_delay: u8,
    pub long_delay: u8,
    pub refusal: u8,
    /// The call takes effect, and fails.
    pub lost_reply: u8,
    /// The call fails, and takes effect long after.
    pub late_effect: u8,
    pub stale_list: u8,
    pub lost_hint: u8,
    pub failed_start: u8,
    /// For each of the controller's steps, of which there are many.
    pub crash: u8,
}

impl Weather {
    pub fn draw(rng: &mut Rng) -> Self {
        let mut sometimes = |most: u8| if rng.bool() { rng.u8(1..=most) } else { 0 };
        Self {
            brief_delay: sometimes(60),
            long_delay: sometimes(10),
            refusal: sometimes(15),
            lost_reply: sometimes(15),
            late_effect: sometimes(40),
            stale_list: sometimes(60),
            lost_hint: sometimes(150).min(100),
            failed_start: sometimes(30),
            crash: sometimes(2) / 2,
        }
    }

    /// No faults. Where every hint is lost it stays so: the relist alone must be enough.
    pub fn calmed(self) -> Self {
        Self { lost_hint: if self.lost_hint == 100 { 100 } else { 0 }, ..Self::default() }
    }
}
