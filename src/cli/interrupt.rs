//! Ctrl-C and TERM, for verbs that have something to undo before they exit.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Interrupts {
    interrupt: Signal,
    terminate: Signal,
    first: Option<SignalKind>,
}

impl Interrupts {
    /// From here on, neither signal ends the process by itself.
    pub fn catch() -> io::Result<Self> {
        let (interrupt, terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        Ok(Self { interrupt, terminate, first: None })
    }

    /// The result of `work`, or `None` if a signal comes first, which drops it.
    pub async fn or<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        // `recv` is cancel safe: a signal that loses the race is kept for the next call.
        let signal = tokio::select! {
            biased;
            _ = self.interrupt.recv() => SignalKind::interrupt(),
            _ = self.terminate.recv() => SignalKind::terminate(),
            done = work => return Some(done),
        };
        self.first.get_or_insert(signal);
        None
    }

    /// What a shell would report had the first signal killed the process.
    pub fn exit_code(&self) -> Option<u8> {
        self.first.map(|signal| 128 + signal.as_raw_value() as u8)
    }
}
