//! The fake `Runs`: a table, and what workers do to it.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use futures::stream::BoxStream;
use leasebox::{
    model::{CANCEL_REQUESTED, Chore, RUNNING, Result, Row, Run, RunId, Timestamp},
    store::{Change, Runs, Watched},
};
use tokio::time::Instant;

use crate::{
    process::{Peer, Process},
    runs_contract::UID,
    weather::Bug,
    world::{Hints, World},
};

#[derive(Default)]
pub struct Table {
    pub records: BTreeMap<RunId, Record>,
    /// How far the database's clock is off.
    pub skew_millis: i64,
    pub away_until: Option<Instant>,
    /// The latest that each owner's lease on each run has ever been due to end.
    pub horizons: BTreeMap<(RunId, String), Instant>,
    hints: Hints<Change>,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub status: String,
    pub owner: String,
    pub expires_millis: i64,
    pub cleanup_pending: bool,
    pub written: Instant,
    recorded_lapse: Option<i64>,
}

impl Record {
    pub fn is_active(&self) -> bool {
        [RUNNING, CANCEL_REQUESTED].contains(&self.status.as_str())
    }

    fn is_open(&self) -> bool {
        self.cleanup_pending || self.is_active() && self.recorded_lapse != Some(self.expires_millis)
    }
}

impl World {
    /// Writes a row as a worker may, with what the table's triggers add.
    pub fn write(&mut self, id: &RunId, status: &str, owner: &str, seconds: i64) {
        let old = self.table.records.get(id);
        let mut record = Record {
            status: status.into(),
            owner: owner.into(),
            expires_millis: self.database_millis() + seconds * 1000,
            cleanup_pending: old.is_some_and(|old| old.cleanup_pending),
            written: Instant::now(),
            recorded_lapse: old.and_then(|old| old.recorded_lapse),
        };
        let ends = old.is_some_and(Record::is_active) && !record.is_active();
        record.cleanup_pending |= ends && !self.deployment.attached;
        self.table.records.insert(id.clone(), record);
        self.announce_row(id);
    }

    pub fn delete_row(&mut self, id: &RunId) {
        self.table.records.remove(id);
        self.announce_row(id);
    }

    /// Who has the run's lease now, by the contract's words and not by the model's code.
    pub fn lessee(&self, id: &RunId) -> Option<&str> {
        let record = self.table.records.get(id)?;
        let is_live = record.expires_millis > self.database_millis() && record.is_open();
        (record.is_active() && is_live && !record.cleanup_pending).then_some(&record.owner)
    }

    /// Takes or renews a lease, unless the rules refuse it.
    pub fn lease(&mut self, id: &RunId, owner: &str, seconds: i64) {
        let is_allowed = match self.lessee(id) {
            Some(lessee) => lessee == owner,
            None => self.read(id, Instant::now()).is_none_or(|run| run.chore.is_none()),
        };
        if is_allowed {
            self.write(id, RUNNING, owner, seconds);
        }
    }

    pub fn extend_horizons(&mut self) {
        let now = self.database_millis();
        for (id, record) in self.table.records.iter().filter(|(_, record)| record.is_active()) {
            let end = Instant::now() + Duration::from_millis((record.expires_millis - now).max(0) as u64);
            let horizon = self.table.horizons.entry((id.clone(), record.owner.clone())).or_insert(end);
            *horizon = end.max(*horizon);
        }
    }

    pub fn read(&self, id: &RunId, read_at: Instant) -> Option<Run> {
        let record = self.table.records.get(id)?;
        let left = record.expires_millis - self.database_millis();
        let remaining = (left > 0 && record.is_open()).then(|| Duration::from_millis(left as u64));
        let chore = match remaining {
            _ if self.deployment.attached || !record.is_open() => None,
            _ if record.cleanup_pending => Some(Chore::ConfirmCleanup),
            None => Some(Chore::RecordLapse),
            Some(_) => None,
        };
        let row = Row {
            uid: UID.into(),
            status: record.status.clone(),
            owner: Some(record.owner.clone()),
            lease_expires_at: Timestamp::from_millisecond(record.expires_millis).ok(),
            runtime_cleanup_pending: record.cleanup_pending,
            ..Row::default()
        };
        Some(Run { id: id.clone(), row, read_at, remaining, chore })
    }

    fn complete(&mut self, id: &RunId, chore: Chore) {
        if self.read(id, Instant::now()).and_then(|run| run.chore) != Some(chore) {
            return;
        }
        let record = self.table.records.get_mut(id).unwrap();
        record.cleanup_pending = chore == Chore::RecordLapse;
        match chore {
            Chore::RecordLapse => record.recorded_lapse = Some(record.expires_millis),
            Chore::ConfirmCleanup => self.check_cleanup(id),
        }
        self.announce_row(id);
    }

    fn announce_row(&mut self, id: &RunId) {
        self.extend_horizons();
        if !self.chance(|it| it.lost_hint) {
            self.table.hints.send(Change::Run(id.clone()));
        }
    }
}

#[async_trait]
impl Runs for Process {
    async fn get(&self, id: &RunId) -> Result<Option<Run>> {
        let read_at = Instant::now();
        let read = self.call(Peer::Database, |world| {
            world.forfeit_the_unleased(id);
            Ok(world.read(id, read_at))
        });
        match (read.await, self.world.lock().bug) {
            (Err(_), Some(Bug::FailedReadIsEmptyTable)) => Ok(None),
            (Ok(Some(run)), Some(Bug::DeadlineCountsFromReply)) => {
                Ok(Some(Run { read_at: Instant::now(), ..run }))
            }
            (read, _) => read,
        }
    }

    async fn open(&self) -> Result<Vec<Run>> {
        if self.world.lock().deployment.attached {
            return Ok(Vec::new());
        }
        let read_at = Instant::now();
        let read = self.call(Peer::Database, |world| {
            let open = world.table.records.iter().filter(|(_, record)| record.is_open());
            Ok(open.filter_map(|(id, _)| world.read(id, read_at)).collect())
        });
        read.await
    }

    /// A write holds its row's lock until it commits, so it is never overtaken.
    async fn complete(&self, id: &RunId, chore: Chore) -> Result<()> {
        self.world.lock().act(format_args!("{chore:?} of {id}"));
        let write = self.call(Peer::Database, |world| {
            world.complete(id, chore);
            Ok(())
        });
        write.await
    }

    fn changes(&self, _: Watched) -> BoxStream<'static, Change> {
        self.world.lock().table.hints.subscribe()
    }
}
