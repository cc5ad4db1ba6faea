//! What workers, operators and accidents do to the world.

use std::time::Duration;

use leasebox::{
    model::{CANCEL_REQUESTED, Key, RUNNING, RunId},
    runtime::Change,
};
use tokio::time::Instant;

use crate::{controller::Exec, engine::Origin, runs_contract::id, world::World};

pub const LONGEST_OUTAGE: Duration = Duration::from_secs(10);
const OWNERS: [&str; 2] = ["ann", "bob"];

#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// Most often by the lease's holder; otherwise by a worker that races it.
    Lease,
    Exec,
    End,
    RequestCancel,
    /// A worker that writes the table itself takes a live lease from another.
    Seize,
    DeleteRow,
    DeleteSandbox,
    KillContainer,
    RemoveContainer,
    CutChannel,
    Stray,
    /// A container that has a run's name and no labels, or is outside the scope.
    Namesake,
    /// Its pool gets another size, and maybe another kind of sandbox.
    EditClass,
    Crash,
    Freeze,
    DatabaseAway,
    EngineAway,
    EngineRestart,
    DatabaseClockStep,
    WallClockStep,
}

const WEIGHTS: &[(Event, u32)] = &[
    (Event::Lease, 20),
    (Event::Exec, 24),
    (Event::End, 4),
    (Event::RequestCancel, 1),
    (Event::Seize, 4),
    (Event::DeleteRow, 1),
    (Event::DeleteSandbox, 4),
    (Event::KillContainer, 2),
    (Event::RemoveContainer, 1),
    (Event::CutChannel, 2),
    (Event::Stray, 1),
    (Event::Namesake, 2),
    (Event::EditClass, 2),
    (Event::Crash, 2),
    (Event::Freeze, 2),
    (Event::DatabaseAway, 2),
    (Event::EngineAway, 2),
    (Event::EngineRestart, 1),
    (Event::DatabaseClockStep, 2),
    (Event::WallClockStep, 1),
];

/// The part of an event that falls to the controller.
#[derive(Debug)]
pub enum Request {
    Exec(Exec),
    Fence(RunId),
    Delete(Key, String),
    FollowClass,
    Die,
}

impl World {
    pub fn run_ids(&self) -> Vec<RunId> {
        (0..self.deployment.runs).map(|index| id(&format!("r{index}"))).collect()
    }

    pub fn draw_event(&mut self) -> Event {
        let mut left = self.rng.u32(..WEIGHTS.iter().map(|(_, weight)| weight).sum::<u32>());
        let drawn =
            WEIGHTS.iter().find(|(_, weight)| left.checked_sub(*weight).map(|rest| left = rest).is_none());
        drawn.unwrap().0
    }

    pub fn happen(&mut self, event: Event, run: RunId) -> Option<Request> {
        let (key, anybody) = (Key::Run(run.clone()), self.pick(OWNERS));
        let is_holder = self.rng.u8(..5) != 0;
        let holder = self.table.records.get(&run).map(|record| record.owner.clone());
        let owner = holder.clone().filter(|_| is_holder).unwrap_or(anybody.into());
        let container = self.engine.in_scope().map(|it| &it.container).find(|it| it.key == key);
        let container = container.map(|it| it.id.clone());
        let pooled = self.engine.in_scope().find(|it| it.is_pooled()).map(|it| it.container.id.clone());
        let victim = pooled.filter(|_| self.rng.bool()).or(container.clone());
        let (seconds, span) = (self.pick([1, 3, 10, 120, 120]), self.up_to(LONGEST_OUTAGE));
        self.log(format_args!("== {event:?}: {run}, {owner}, {seconds} s, {span:?}"));

        match event {
            Event::Lease => self.lease(&run, &owner, seconds),
            Event::Exec => {
                let workdir = self.pick([None, "a".parse().ok(), "b".parse().ok()]);
                let workdir = workdir.filter(|_| self.deployment.has_workdirs);
                let sandbox_id = self.pick([None, None, None, container, Some("c1".into())]);
                return Some(Request::Exec(Exec { run, owner, workdir, sandbox_id, length: span * 4 }));
            }
            Event::End => {
                let status = self.pick(["completed", "yielded"]);
                self.write(&run, status, &holder?, seconds);
                return (!self.deployment.attached).then_some(Request::Fence(run));
            }
            Event::RequestCancel => {
                let lessee = self.lessee(&run)?.to_owned();
                self.write(&run, CANCEL_REQUESTED, &lessee, seconds);
            }
            Event::Seize => self.write(&run, RUNNING, anybody, seconds),
            Event::DeleteRow => self.delete_row(&run),
            Event::DeleteSandbox => return Some(Request::Delete(key, container?)),
            Event::KillContainer => self.kill(&victim?),
            Event::RemoveContainer => self.destroy(&victim?),
            Event::CutChannel => self.engine.find(&victim?)?.supervisor.hang_up(),
            Event::Stray => drop(self.launch(None, None, Origin::Unexpected)),
            Event::Namesake => {
                let origin = self.pick([Origin::Unexpected, Origin::Foreign]);
                let _ = self.launch(Some(key), None, origin);
            }
            Event::EditClass => {
                self.deployment.pool = self.rng.u16(..=2);
                self.deployment.pids += self.rng.u32(..=1);
                return Some(Request::FollowClass);
            }
            Event::Crash => return Some(Request::Die),
            Event::Freeze => self.frozen_until = Instant::now() + span,
            Event::DatabaseAway => self.table.away_until = Some(Instant::now() + span),
            Event::EngineAway => self.engine.away_until = Some(Instant::now() + span),
            Event::EngineRestart => {
                let ids: Vec<_> = self.engine.in_scope().map(|it| it.container.id.clone()).collect();
                ids.iter().for_each(|id| self.kill(id));
                self.engine.away_until = Some(Instant::now() + span);
                self.engine.hints.send(Change::Missed);
            }
            Event::DatabaseClockStep => {
                self.table.skew_millis += self.pick([-5_000, -500, 500, 5_000, 200_000]);
                self.extend_horizons();
            }
            Event::WallClockStep => self.wall_skew_seconds = self.pick([-10_000, -5, 5, 10_000]),
        }
        None
    }

    pub fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.rng.choice(choices).unwrap()
    }
}
