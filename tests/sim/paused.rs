//! One thread, and a clock that moves only when every task waits.

use std::{cell::Cell, panic, sync::Once};

use tokio::{runtime::Builder, task::LocalSet};

thread_local!(static PANICKED: Cell<bool> = const { Cell::new(false) });

/// Also says whether any task panicked, which would otherwise reach nobody.
pub fn paused<T>(work: impl Future<Output = T>) -> (T, bool) {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANICKED.set(true);
            report(panic);
        }));
    });
    PANICKED.set(false);
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    (LocalSet::new().block_on(&runtime, work), PANICKED.get())
}
