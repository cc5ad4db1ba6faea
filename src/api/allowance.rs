//! Bounds the memory that large requests and replies hold at once. Small ones need no allowance.
//!
//! Input and output have separate pools, so that uploads cannot keep results from coming back.

use tokio::sync::{Semaphore, SemaphorePermit};

pub static INPUT: Allowance = Allowance::of_mib(640);
pub static OUTPUT: Allowance = Allowance::of_mib(640);

pub type Held = SemaphorePermit<'static>;

/// Counts in KiB.
pub struct Allowance(Semaphore);

impl Allowance {
    const fn of_mib(mib: usize) -> Self {
        Self(Semaphore::const_new(mib << 10))
    }

    /// Waits its turn.
    pub async fn take(&'static self, bytes: u64) -> Held {
        self.0.acquire_many(bytes.div_ceil(1024) as u32).await.expect("an allowance is never closed")
    }
}
