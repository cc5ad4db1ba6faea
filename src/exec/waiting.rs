//! Commands that have not reached their sandbox yet, so that a cancel can still find them.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::model::{CommandId, Holder, RunId};

#[derive(Default)]
pub struct Waiting(Mutex<Table>);

#[derive(Default)]
struct Table {
    entries: HashMap<u64, Entry>,
    issued: u64,
}

struct Entry {
    command: (RunId, CommandId, Holder),
    cancelled: bool,
}

/// Leaves when it is dropped.
pub struct Place<'a>(&'a Waiting, u64);

impl Waiting {
    pub fn enter(&self, run: &RunId, id: &CommandId, holder: &Holder) -> Place<'_> {
        let table = &mut *self.0.lock();
        table.issued += 1;
        let command = (run.clone(), id.clone(), holder.clone());
        table.entries.insert(table.issued, Entry { command, cancelled: false });
        Place(self, table.issued)
    }

    /// Says whether a request for the command was waiting. If so, it will not run it.
    pub fn cancel(&self, run: &RunId, id: &CommandId, holder: &Holder) -> bool {
        let command = (run.clone(), id.clone(), holder.clone());
        let mut table = self.0.lock();
        let entries = table.entries.values_mut().filter(|entry| entry.command == command);
        entries.map(|entry| entry.cancelled = true).count() > 0
    }
}

impl Place<'_> {
    /// Leaves, and says whether the command was cancelled while it waited.
    pub fn leave_cancelled(self) -> bool {
        self.0.0.lock().entries.remove(&self.1).is_some_and(|entry| entry.cancelled)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.0.lock().entries.remove(&self.1);
    }
}
