//! Commands that have not reached their sandbox yet, so that a cancel can still find them.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;

use crate::model::{CommandId, Holder, RunId};

const MAX_CANCELLED: usize = 1024;

type Name = (CommandId, RunId, Holder);

#[derive(Default)]
pub struct Waiting(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// How many requests wait with each command.
    requests: HashMap<Name, usize>,
    /// These outlast their requests, which may be dropped and sent again.
    cancelled: VecDeque<Name>,
}

/// Leaves when it is dropped.
pub struct Place<'a>(&'a Waiting, Option<Name>);

impl Waiting {
    pub fn enter(&self, run: &RunId, id: &CommandId, holder: &Holder) -> Place<'_> {
        let name = (id.clone(), run.clone(), holder.clone());
        *self.0.lock().requests.entry(name.clone()).or_default() += 1;
        Place(self, Some(name))
    }

    /// Says whether a request for the command was waiting. If so, neither it nor a retry runs it.
    pub fn cancel(&self, run: &RunId, id: &CommandId, holder: &Holder) -> bool {
        let (name, mut table) = ((id.clone(), run.clone(), holder.clone()), self.0.lock());
        let was_waiting = table.requests.contains_key(&name);
        if was_waiting && !table.cancelled.contains(&name) {
            table.cancelled.push_front(name);
            table.cancelled.truncate(MAX_CANCELLED);
        }
        was_waiting
    }
}

impl Place<'_> {
    /// Leaves, and says whether the command was cancelled before that.
    pub fn leave(&mut self) -> bool {
        let (Some(name), mut table) = (self.1.take(), self.0.0.lock()) else { return false };
        let was_cancelled = table.cancelled.contains(&name);
        if let Some(others @ 1..) = table.requests.remove(&name).map(|count| count - 1) {
            table.requests.insert(name, others);
        }
        was_cancelled
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}
