//! What must hold, judged from the world as it is and not from what the controller believes.

use std::{fmt, time::Duration};

use leasebox::model::{Key, RunId, Term};
use tokio::time::Instant;

use crate::{
    engine::{Claim, Origin, Sandbox},
    world::World,
};

/// Several times what the stormiest seed takes.
const MAX_STEPS: u32 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Invariant {
    OneOwnerAtATime,
    OneRunForEachSandbox,
    NoGrantPastTheLease,
    NothingTakenFromALiveRun,
    NothingOutsideTheScope,
    WithinCapacity,
    CleanupOnlyAfterRemoval,
    AnswersAreTrue,
    Converges,
    StaysPut,
    NoPanic,
}

#[derive(Clone, Debug)]
pub struct Breach {
    pub invariant: Invariant,
    pub detail: String,
}

impl World {
    pub fn require(&mut self, holds: bool, invariant: Invariant, detail: fmt::Arguments<'_>) {
        if !holds {
            self.log(format_args!("!! {invariant:?}: {detail}"));
            self.breach.get_or_insert_with(|| Breach { invariant, detail: detail.to_string() });
        }
    }

    /// A loop that spins would keep a paused clock from ever moving.
    pub fn may_step(&mut self) -> bool {
        self.require(self.steps < MAX_STEPS, Invariant::Converges, format_args!("the controller spins"));
        self.steps < MAX_STEPS
    }

    /// A read is about to show that these sandboxes have no lease.
    pub fn forfeit_the_unleased(&mut self, run: &RunId) {
        let lessee = self.lessee(run).map(str::to_owned);
        for sandbox in self.engine.sandboxes.iter_mut().filter(|it| it.container.key.run() == Some(run)) {
            sandbox.is_forfeit |= owner(sandbox) != lessee.as_deref();
        }
    }

    pub fn forfeit_the_aged(&mut self, unix_seconds: i64) {
        for Sandbox { container, is_forfeit, .. } in &mut self.engine.sandboxes {
            let binding = container.binding.as_ref();
            *is_forfeit |=
                binding.is_some_and(|it| unix_seconds - it.created_at > it.lifetime_seconds.into());
        }
    }

    /// The controller is about to stop or remove this container.
    pub fn check_removal(&mut self, id: &str) {
        let deployment = &self.deployment;
        // Its place may be needed, or another workdir.
        let unused_may_yield = deployment.capacity < 32 || deployment.has_workdirs;
        let Some(sandbox) = self.engine.find(id) else { return };
        let was_verified = sandbox.supervisor.term.is_some();
        sandbox.is_forfeit |= sandbox.is_pooled() || sandbox.claim == Claim::Unanswered;
        sandbox.is_forfeit |=
            !sandbox.is_running() || !was_verified || (unused_may_yield && !sandbox.supervisor.was_used);
        let (is_ours, is_forfeit) = (sandbox.origin != Origin::Foreign, sandbox.is_forfeit);
        self.require(is_ours, Invariant::NothingOutsideTheScope, format_args!("{id} is removed"));
        self.require(is_forfeit, Invariant::NothingTakenFromALiveRun, format_args!("{id} is removed"));
    }

    pub fn check_grant(&mut self, id: &str, term: Term) {
        let Some(sandbox) = self.engine.find(id).filter(|sandbox| !sandbox.is_pooled()) else { return };
        let holder = sandbox.container.key.run().cloned().zip(owner(sandbox).map(str::to_owned));
        let horizon = holder.and_then(|holder| self.table.horizons.get(&holder).copied());
        self.require(Some(term.until) <= horizon, Invariant::NoGrantPastTheLease, format_args!("in {id}"));
    }

    /// A command of `sender` has just begun in this container.
    pub fn check_command(&mut self, id: &str, sender: &str) {
        let Some(sandbox) = self.engine.find(id) else { return };
        let (key, is_own) = (sandbox.container.key.clone(), owner(sandbox) == Some(sender));
        let is_first = *sandbox.served.get_or_insert_with(|| key.clone()) == key && !sandbox.is_pooled();
        self.require(is_first, Invariant::OneRunForEachSandbox, format_args!("{key} in {id}"));
        let is_alone =
            self.running(&key).flat_map(|it| it.supervisor.executing()).all(|it| it.owner == sender);
        self.require(is_own && is_alone, Invariant::OneOwnerAtATime, format_args!("{sender} in {id}"));
    }

    /// A container that nobody awaited, under its name, cannot be planned for. Convergence counts those too.
    pub fn check_capacity(&mut self) {
        let is_known = |it: &&Sandbox| it.is_pooled() || it.claim != Claim::Unanswered;
        let count = self.engine.in_scope().filter(is_known).filter(|it| it.origin == Origin::Awaited).count();
        let fits = count <= self.deployment.capacity;
        self.require(fits, Invariant::WithinCapacity, format_args!("{count} containers"));
    }

    pub fn check_cleanup(&mut self, run: &RunId) {
        let is_left = |it: &Sandbox| it.origin == Origin::Awaited && it.container.key.run() == Some(run);
        let is_clean = !self.engine.sandboxes.iter().any(is_left);
        self.require(is_clean, Invariant::CleanupOnlyAfterRemoval, format_args!("{run} has a container"));
    }

    /// A run that was released has been reported stopped.
    pub fn check_fenced(&mut self, run: &RunId, released: Instant) {
        let key = Key::Run(run.clone());
        let is_still = self.running(&key).flat_map(|it| it.supervisor.executing()).next().is_none();
        // A worker that writes the table itself may have brought the run back.
        let was_rewritten = self.table.records.get(run).is_none_or(|record| record.written > released);
        let holds = is_still || was_rewritten;
        self.require(holds, Invariant::AnswersAreTrue, format_args!("{run} executes after its fence"));
    }

    pub fn check_deleted(&mut self, id: &str) {
        let is_gone = self.engine.find(id).is_none();
        self.require(is_gone, Invariant::AnswersAreTrue, format_args!("{id} is there after its deletion"));
    }

    /// Each container serves a lease to its end, each lease that can have one has, the pool has the
    /// places that remain, and no chore is left.
    pub fn check_converged(&mut self) {
        let faults: Vec<_> = self.engine.in_scope().filter_map(|it| self.fault_of(it)).collect();
        self.require(faults.is_empty(), Invariant::Converges, format_args!("{faults:?}"));

        let (runs, deployment) = (self.run_ids(), self.deployment.clone());
        let leases = runs.iter().filter(|run| self.lessee(run).is_some()).count();
        let (count, most) = (self.engine.of_runs(), leases.min(deployment.capacity));
        let least = if deployment.starts_on_lease && !deployment.attached { most } else { 0 };
        let fits = (least..=most).contains(&count);
        self.require(fits, Invariant::Converges, format_args!("{count} containers for {leases} leases"));
        let pooled = self.engine.in_scope().count() - count;
        let is_full = pooled == deployment.capacity.saturating_sub(count).min(deployment.pool.into());
        self.require(is_full, Invariant::Converges, format_args!("{pooled} in the pool, beside {count}"));

        for run in runs {
            let chore = self.read(&run, Instant::now()).and_then(|run| run.chore);
            self.require(chore.is_none(), Invariant::Converges, format_args!("{run} awaits {chore:?}"));
        }
    }

    fn fault_of(&self, sandbox: &Sandbox) -> Option<String> {
        let run = sandbox.container.key.run();
        let remaining = run.and_then(|run| self.read(run, Instant::now())?.remaining).unwrap_or_default();
        let fault = if !sandbox.is_running() || !sandbox.supervisor.is_connected() {
            "is out of reach"
        } else if sandbox.is_pooled() {
            let is_current = owner(sandbox) == Some(&self.deployment.class().revision());
            (sandbox.supervisor.was_used || !is_current).then_some("is not fit to be claimed")?
        } else if run.and_then(|run| self.lessee(run)).is_none_or(|it| Some(it) != owner(sandbox)) {
            "has no lease"
        } else if (sandbox.supervisor.deadline() - Instant::now()).abs_diff(remaining)
            > Duration::from_millis(20)
        {
            "has a deadline that is not its lease's"
        } else {
            return None;
        };
        Some(format!("{} {fault}", sandbox.container.id))
    }

    fn running(&self, key: &Key) -> impl Iterator<Item = &Sandbox> {
        self.engine.sandboxes.iter().filter(move |it| it.container.key == *key && it.is_running())
    }
}

fn owner(sandbox: &Sandbox) -> Option<&str> {
    sandbox.container.binding.as_ref().map(|binding| &*binding.owner)
}
