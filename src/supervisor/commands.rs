//! The commands of this sandbox by id: what makes each run at most once.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet, VecDeque},
    hash::{BuildHasher, RandomState},
    rc::Rc,
};

use tokio::task::spawn_local;

use super::{
    Supervisor,
    command::{Attachment, Command},
};
use crate::channel::{Bounds, EndedBy, Exec, Exit, Refusal, Reply};

const MAX_RESULTS: usize = 1024;
const MAX_EXPIRED_IDS: usize = 900_000;

pub struct Commands {
    bounds: Bounds,
    table: RefCell<Table>,
}

#[derive(Default)]
struct Table {
    running: HashMap<String, Rc<Command>>,
    results: HashMap<String, Rc<Command>>,
    oldest_first: VecDeque<String>,
    result_bytes: u64,
    /// Hashes of the ids whose results are gone. A collision refuses a command; it repeats none.
    expired: HashSet<u64>,
    hasher: RandomState,
}

impl Table {
    fn expire_oldest(&mut self) -> bool {
        let Some((id, command)) = self.oldest_first.pop_front().and_then(|id| self.results.remove_entry(&id))
        else {
            return false;
        };
        self.result_bytes -= command.output.kept().unwrap_or_default();
        command.output.stop_keeping();
        self.expired.insert(self.hasher.hash_one(id));
        true
    }
}

impl Commands {
    pub fn new(bounds: Bounds) -> Self {
        Self { bounds, table: RefCell::default() }
    }

    pub fn start_or_join(supervisor: &Rc<Supervisor>, exec: Exec) -> Reply<Attachment> {
        if !supervisor.fence.is_open() {
            return Err(Refusal::LeaseEnded);
        }
        let mut table = supervisor.commands.table.borrow_mut();
        if let Some(known) = table.running.get(&exec.id).or_else(|| table.results.get(&exec.id)) {
            if exec.fingerprint.is_none() || known.fingerprint != exec.fingerprint {
                return Err(Refusal::IdInUse);
            }
            if exec.cancelled {
                known.cancel();
            }
            return known.attach();
        }
        if table.expired.contains(&table.hasher.hash_one(&exec.id)) {
            return Err(Refusal::ResultExpired);
        }
        if exec.fingerprint.is_some() && table.expired.len() >= MAX_EXPIRED_IDS {
            return Err(Refusal::TooManyIds);
        }
        if table.running.len() >= supervisor.commands.bounds.max_commands {
            return Err(Refusal::TooManyCommands);
        }

        let id = exec.id.clone();
        let (command, execution) = Command::prepare(exec).map_err(|_| Refusal::Exhausted)?;
        let attachment = command.attach();
        table.running.insert(id.clone(), command.clone());
        let supervisor = supervisor.clone();
        spawn_local(async move {
            let outcome = execution.run(&supervisor, &command).await;
            supervisor.commands.finish(id, &command, outcome);
            command.input.close().await;
        });
        attachment
    }

    pub async fn cancel(&self, id: &str) -> Reply<bool> {
        let Some(command) = self.table.borrow().running.get(id).cloned() else {
            return Ok(false);
        };
        command.cancel();
        match command.output.outcome().await {
            Err(Refusal::KillUnconfirmed) => Err(Refusal::KillUnconfirmed),
            outcome => Ok(outcome.is_ok_and(|exit| exit.ended_by == EndedBy::Cancel)),
        }
    }

    /// Holds kept output within its bound after `grown` has written: old results go first, and
    /// then its own replay. One that can never fit costs the others nothing more.
    pub fn make_room(&self, grown: &Command) {
        let Some(own) = grown.output.kept() else { return };
        let mut table = self.table.borrow_mut();
        let running: u64 = table.running.values().filter_map(|command| command.output.kept()).sum();
        if running > self.bounds.kept_bytes || own > self.bounds.kept_bytes / 2 {
            return grown.output.stop_keeping();
        }
        while running + table.result_bytes > self.bounds.kept_bytes && table.expire_oldest() {}
    }

    fn finish(&self, id: String, command: &Rc<Command>, outcome: Reply<Exit>) {
        let mut table = self.table.borrow_mut();
        table.running.remove(&id);
        command.output.finish(outcome);
        // One that never started leaves its id free for a retry.
        let never_started =
            matches!(outcome, Err(Refusal::BadDirectory | Refusal::ArgumentsTooLong | Refusal::Exhausted));
        if command.fingerprint.is_some() && !never_started {
            table.result_bytes += command.output.kept().unwrap_or_default();
            table.results.insert(id.clone(), command.clone());
            table.oldest_first.push_back(id);
            while table.results.len() > MAX_RESULTS && table.expire_oldest() {}
        }
    }
}
