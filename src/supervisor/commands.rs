//! The commands of this sandbox by id: what makes each run at most once.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet, VecDeque},
    hash::{BuildHasher, RandomState},
    rc::Rc,
    sync::Arc,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::spawn_local,
};

use super::{Supervisor, attachment::Attachment, command::Command, output};
use crate::channel::{Bounds, Control, Delivery, EndedBy, Exec, Exit, Refusal, Reply, Status};

const MAX_RESULTS: usize = 1024;
const MAX_EXPIRED_IDS: usize = 900_000;
/// Streams, logs and joining calls that may be open beside one for each command that may run.
const SPARE_SEATS: usize = 32;
/// More than the buffers between here and a client hold, which a dropped connection loses.
const STREAM_TAIL: u64 = 16 << 20;
const LOG_TAIL: u64 = 4 << 20;

pub struct Commands {
    bounds: Bounds,
    table: RefCell<Table>,
    seats: Arc<Semaphore>,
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
    fn find(&self, id: &str) -> Reply<Option<&Rc<Command>>> {
        match self.running.get(id).or_else(|| self.results.get(id)) {
            None if self.expired.contains(&self.hasher.hash_one(id)) => Err(Refusal::ResultExpired),
            known => Ok(known),
        }
    }

    fn expire_oldest(&mut self) -> bool {
        let Some((id, command)) = self.oldest_first.pop_front().and_then(|id| self.results.remove_entry(&id))
        else {
            return false;
        };
        self.result_bytes -= command.output.kept();
        command.output.stop_keeping();
        self.expired.insert(self.hasher.hash_one(id));
        true
    }
}

impl Commands {
    pub fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            table: RefCell::default(),
            seats: Semaphore::new(bounds.max_commands + SPARE_SEATS).into(),
        }
    }

    pub fn start_or_join(supervisor: &Rc<Supervisor>, exec: Exec) -> Reply<Attachment> {
        if !supervisor.fence.is_open() {
            return Err(Refusal::LeaseEnded);
        }
        let commands = &supervisor.commands;
        let Exec { delivery, offset, stdin, .. } = exec;
        let mut table = commands.table.borrow_mut();
        // Seats keep the channel's streams from running out, which would hold up grants and cancels.
        let lingers = delivery == Delivery::Stream || table.running.contains_key(&exec.id);
        let seat = lingers.then(|| commands.seat()).transpose()?;
        let attach = |command: &Rc<Command>| {
            let (follower, until) =
                (command.output.follow(offset)?, (delivery == Delivery::Detached).then_some(0));
            Ok(Attachment { command: command.clone(), follower, stdin, until, _seat: seat })
        };
        if let Some(known) = table.find(&exec.id)? {
            if exec.fingerprint.is_none() || known.fingerprint != exec.fingerprint {
                return Err(Refusal::IdInUse);
            }
            if exec.cancelled {
                known.cancel();
            }
            return attach(known);
        }
        if offset > 0 {
            return Err(Refusal::UnknownCommand);
        }
        if exec.fingerprint.is_some() && table.expired.len() >= MAX_EXPIRED_IDS {
            return Err(Refusal::TooManyIds);
        }
        if table.running.len() >= commands.bounds.max_commands {
            return Err(Refusal::TooManyCommands);
        }

        let (id, tail) = (exec.id.clone(), commands.tail(&exec));
        let (command, execution) = Command::prepare(exec, tail).map_err(|_| Refusal::Exhausted)?;
        let attachment = attach(&command);
        table.running.insert(id.clone(), command.clone());
        let supervisor = supervisor.clone();
        spawn_local(async move {
            let outcome = execution.run(&supervisor, &command).await;
            supervisor.commands.finish(id, &command, outcome);
            command.close().await;
        });
        attachment
    }

    pub fn logs(&self, id: &str, offset: u64, follow: bool) -> Reply<Attachment> {
        let table = self.table.borrow();
        let command = table.find(id)?.filter(|command| command.delivery == Delivery::Detached);
        let command = command.ok_or(Refusal::UnknownCommand)?.clone();
        let until = (!follow && command.output.outcome().is_none()).then(|| command.output.end());
        let follower = command.output.follow(offset)?;
        Ok(Attachment { command, follower, stdin: None, until, _seat: Some(self.seat()?) })
    }

    /// Oldest first.
    pub fn detached(&self, only: Option<&str>) -> Vec<Status> {
        let table = self.table.borrow();
        let all = table.running.iter().chain(&table.results);
        let mut chosen: Vec<_> = all.filter(|(id, _)| only.is_none_or(|only| only == *id)).collect();
        chosen.sort_by_key(|(_, command)| command.created);
        chosen.into_iter().filter_map(|(id, command)| command.status(id)).collect()
    }

    pub async fn control(&self, id: &str, control: Control) {
        let Some(command) = self.table.borrow().running.get(id).cloned() else { return };
        if command.output.begun().await.is_ok() {
            command.control(control);
        }
    }

    pub async fn cancel(&self, id: &str) -> Reply<bool> {
        let Some(command) = self.table.borrow().running.get(id).cloned() else {
            return Ok(false);
        };
        command.cancel();
        match command.output.ended().await {
            Err(Refusal::KillUnconfirmed) => Err(Refusal::KillUnconfirmed),
            outcome => Ok(outcome.is_ok_and(|exit| exit.ended_by == EndedBy::Cancel)),
        }
    }

    /// Holds kept output within its bound after `grown` has written: old results go first, and
    /// then its own replay. One that can never fit costs the others nothing more.
    pub fn make_room(&self, grown: &Command) {
        let own @ 1.. = grown.output.kept() else { return };
        let mut table = self.table.borrow_mut();
        let running: u64 = table.running.values().map(|command| command.output.kept()).sum();
        if grown.output.keeps_all() && (running > self.bounds.kept_bytes || own > self.bounds.kept_bytes / 2)
        {
            return grown.output.stop_keeping();
        }
        while running + table.result_bytes > self.bounds.kept_bytes && table.expire_oldest() {}
    }

    /// Tails get an equal share of the bound at most, so that none ever has to be given up.
    fn tail(&self, exec: &Exec) -> u64 {
        let share = self.bounds.kept_bytes / self.bounds.max_commands.max(1) as u64;
        match exec.delivery {
            _ if exec.fingerprint.is_none() => 0,
            Delivery::Whole => output::ALL,
            Delivery::Stream => STREAM_TAIL.min(share),
            Delivery::Detached => LOG_TAIL.min(share),
        }
    }

    fn seat(&self) -> Reply<OwnedSemaphorePermit> {
        self.seats.clone().try_acquire_owned().map_err(|_| Refusal::TooManyReaders)
    }

    fn finish(&self, id: String, command: &Rc<Command>, outcome: Reply<Exit>) {
        let mut table = self.table.borrow_mut();
        table.running.remove(&id);
        command.output.finish(outcome);
        // One that never started leaves its id free for a retry.
        let never_started =
            matches!(outcome, Err(Refusal::BadDirectory | Refusal::ArgumentsTooLong | Refusal::Exhausted));
        if command.fingerprint.is_some() && !never_started {
            table.result_bytes += command.output.kept();
            table.results.insert(id.clone(), command.clone());
            table.oldest_first.push_back(id);
            while table.results.len() > MAX_RESULTS && table.expire_oldest() {}
        }
    }
}
