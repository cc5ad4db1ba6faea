//! Carries out the planner's actions.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{
    super::{
        places::Answer,
        plan::{Action, Want, Wanted},
        pools,
        slot::{Session, Usage, command_lost},
    },
    Desire, Step, Subject, Tie, Worker,
};
use crate::{
    model::{Binding, Blueprint, Chore, Container, Death, Error, Key, Phase, Reason, Removal, Result},
    runtime::Link,
    telemetry::METRICS,
};

/// After this the engine's removal does the stopping.
pub(super) const REVOKE_PATIENCE: Duration = Duration::from_millis(200);
/// A supervisor that is silent for this long can serve no replica's commands.
const WITHDRAW_PATIENCE: Duration = Duration::from_secs(5);
/// A sandbox that lived this long was not in a crash loop.
const STABLE: Duration = Duration::from_secs(10);

impl<L: Link> Worker<L> {
    /// An error is an outage. A sandbox's own failure is not one: it backs off by itself.
    pub(super) async fn take_step(&mut self, action: Action, desire: &Desire) -> Result<Step> {
        let wanted = desire.wanted(&self.asks);
        match (action, &mut self.subject) {
            (Action::Complete(chore), _) => {
                if let Some(run) = desire.run() {
                    if chore == Chore::ConfirmCleanup {
                        self.shared.settle_jobs(&self.key).await?;
                    }
                    self.shared.runs.complete(&run.id, chore).await?;
                }
            }
            (Action::Create, _) => {
                if let Wanted::Sandbox(want) = wanted {
                    return self.create(want, desire).await;
                }
            }
            (Action::Revoke(reason), _) => self.revoke(reason, &wanted).await,
            (Action::Remove(reason), _) => self.remove(reason, &wanted).await?,
            (Action::HandOver, _) => self.hand_over().await,
            (Action::Connect, Some(subject)) => {
                let (runtime, container) = (self.shared.runtime.clone(), subject.container.clone());
                subject.tie = Tie::Connecting(Box::pin(async move { runtime.connect(&container).await }));
            }
            (Action::Grant(term), Some(Subject { tie: Tie::Linked { session, granted }, .. })) => {
                session.link.grant(term);
                *granted = Some(term);
                // Nothing else has changed, so there is no call to read again.
                return Ok(Step::Deferred);
            }
            (Action::Connect | Action::Grant(_), _) => {}
        }
        Ok(Step::Taken)
    }

    async fn create(&mut self, Want { holder, workdir, term, .. }: Want, desire: &Desire) -> Result<Step> {
        if matches!(self.key, Key::Job(..)) && self.next_restart.is_some() {
            self.refuse_commands(&command_lost());
            return Ok(Step::Taken);
        }
        let for_command = !self.asks.sandboxes.is_empty();
        if self.restart.until().is_some() {
            // A command is worth a try of its own, unless the sandbox is in a crash loop.
            let crashing = |error: &Error| error.reason == Reason::SandboxFailed && self.restart.failures > 2;
            let crash = self.failure.clone().filter(crashing);
            if crash.is_some() || !for_command {
                crash.inspect(|error| self.refuse_commands(error));
                self.vacate();
                return Ok(Step::Deferred);
            }
        }
        let (class, job_mounts) = match desire.order() {
            Ok(order) => (order.class.clone(), order.job_mounts.clone()),
            Err(error) => {
                self.start_failed(error);
                return Ok(Step::Taken);
            }
        };

        let is_pooled = self.key.is_pool();
        let restarts = self.next_restart.as_ref().filter(|(owner, _)| *owner == *holder.owner);
        let binding = Binding {
            uid_directory: holder.uid.directory(),
            owner: holder.owner.to_string(),
            workdir,
            class: class.name.clone(),
            created_at: (self.shared.config.wall_clock)().as_second(),
            lifetime_seconds: if is_pooled { pools::MAX_WAIT_SECONDS } else { class.max_lifetime_seconds },
            restarts: restarts.map_or(0, |(_, count)| *count),
        };
        let (blueprint, began) = (
            Blueprint { key: self.key.clone(), binding, class, job_mounts, lease: term.until - term.as_of },
            Instant::now(),
        );
        if let Some(claim) = self.shared.claim(&blueprint) {
            self.take_over(claim.await.ok(), began);
            return Ok(Step::Taken);
        }
        let shared = self.shared.clone();
        // News ends the wait, as a run may have been promised the place. Both are cancel safe.
        let _turn = tokio::select! {
            biased;
            turn = OptionFuture::from(is_pooled.then(|| shared.refilling.lock())) => turn,
            () = self.slot.wake.notified() => return Ok(Step::Taken),
        };
        if !self.find_place(for_command).await? {
            return Ok(Step::Deferred);
        }
        match shared.runtime.create(&blueprint).await {
            Ok(container) => {
                tracing::info!(sandbox_id = container.id, "created the sandbox");
                self.note("Created", format!("Created {:.12}", container.id));
                self.subject = Some(Subject { starting_since: Some(began), ..Subject::new(container) });
            }
            Err(error) => {
                // It may exist all the same.
                self.is_current = false;
                self.start_failed(error);
            }
        }
        Ok(Step::Taken)
    }

    /// The pool's half of a claim.
    async fn hand_over(&mut self) {
        let (Some(subject), Some((blueprint, _))) = (&mut self.subject, self.asks.claims.last()) else {
            return;
        };
        let Some(link) = subject.session().map(|session| session.link.clone()) else { return };
        // Its place may have been promised since the plan was made.
        if !self.shared.places.lock().mark_used(&self.key) {
            return;
        }
        match self.shared.runtime.claim(&subject.container, blueprint).await {
            Ok(claimed) => {
                let next = self.shared.places.lock().hand_over(&self.key, &claimed.key);
                next.inspect(|next| self.shared.wake(next));
                self.subject = None;
                // The refill waits a moment, which lets the run's first command go first.
                self.restart.reset();
                self.restart.fail();
                if let Some((_, answer)) = self.asks.claims.pop() {
                    let _ = answer.send((claimed, link));
                }
            }
            // It may take effect all the same, so the container can serve neither key.
            Err(error) => {
                METRICS.reconcile_failed(&error);
                tracing::warn!(reason = error.reason.code(), %error, "a claim on a pooled sandbox failed");
                subject.condemned = Some(Removal::PoolChanged);
            }
        }
    }

    /// The run's half of a claim.
    fn take_over(&mut self, claimed: Option<(Container, L)>, began: Instant) {
        let Some((container, link)) = claimed else {
            self.is_current = false;
            return;
        };
        tracing::info!(sandbox_id = container.id, "claimed a pooled sandbox");
        self.note("Claimed", format!("Took {:.12} from the pool", container.id));
        self.subject = Some(Subject { starting_since: Some(began), ..Subject::new(container) });
        link.take_over();
        self.connected(Ok(link));
    }

    async fn find_place(&mut self, for_command: bool) -> Result<bool> {
        if !self.shared.counted.initialized() {
            self.shared.list_containers().await?;
        }
        let answer = self.shared.places.lock().request(&self.key, for_command);
        match answer {
            Answer::Granted => {
                self.failure.take_if(|error| error.reason == Reason::AtCapacity);
                return Ok(true);
            }
            Answer::After(other) => self.shared.wake(&other),
            Answer::Full => {
                let error = self.shared.at_capacity();
                self.refuse_commands(&error);
                self.failure = Some(error);
            }
        }
        Ok(false)
    }

    pub(super) fn connected(&mut self, outcome: Result<L>) {
        let Some(subject) = &mut self.subject else { return };
        let linked = outcome.and_then(|link| {
            let binding = subject.container.binding.clone();
            Ok((link, binding.ok_or_else(|| Reason::SandboxUnverified.error("its labels are missing"))?))
        });
        match linked {
            Ok((link, binding)) => {
                // One that was in use may have been handed a command that has yet to reach it.
                let usage = if link.was_used() || subject.ready_since.is_some() {
                    Usage::Used
                } else {
                    Usage::Unused
                };
                if usage == Usage::Unused && self.asks.sandboxes.is_empty() {
                    self.shared.places.lock().mark_unused(&self.key);
                } else {
                    self.shared.places.lock().mark_used(&self.key);
                }
                let session = Session {
                    sandbox_id: subject.container.id.clone(),
                    binding,
                    link,
                    usage: Mutex::new(usage),
                };
                subject.tie = Tie::Linked { session: Arc::new(session), granted: None };
                subject.ready_since.get_or_insert_with(Instant::now);
                self.failure = None;
                match subject.starting_since.take() {
                    Some(began) => {
                        METRICS.started(began.elapsed());
                        self.note("Started", "The sandbox is verified and ready".into());
                    }
                    None => self.note("Reconnected", "Connected to the running sandbox".into()),
                }
            }
            // Another replica may be reaching the Pod that this one cannot.
            Err(error)
                if !matches!(error.reason, Reason::ClusterUnreachable | Reason::PodUnreachable)
                    && subject.starting_since.take().is_some() =>
            {
                (subject.tie, subject.condemned) = (Tie::Revoked, Some(Removal::Died));
                self.start_failed(error);
            }
            Err(error) if error.reason == Reason::SandboxUnverified => {
                (subject.tie, subject.condemned) = (Tie::Revoked, Some(Removal::Died));
                self.journal.warn(self.shared.config.wall_clock.as_ref(), &error);
            }
            // It may hold somebody's work, so it stays for as long as its lease does.
            Err(error) => {
                subject.tie = Tie::Failed(error.clone());
                self.refuse_commands(&error);
                self.note_outage(&error);
            }
        }
    }

    /// Marks the container as on its way out, which no later read undoes.
    fn condemn(&mut self, reason: Removal, wanted: &Wanted) -> Option<&mut Subject<L>> {
        if matches!(wanted, Wanted::Nothing(_)) {
            self.shared.places.lock().mark_leaving(&self.key);
        }
        let subject = self.subject.as_mut()?;
        subject.condemned = Some(reason);
        Some(subject)
    }

    async fn revoke(&mut self, reason: Removal, wanted: &Wanted) {
        let Some(session) = self.subject.as_ref().and_then(Subject::session).cloned() else { return };
        // A command may have taken it up since the plan was made.
        if reason == Removal::WorkdirChanged && !session.withdraw_unused() {
            return;
        }
        // Or one that came through another replica, which only the supervisor knows.
        let is_for_unused = matches!(reason, Removal::WorkdirChanged | Removal::Evicted);
        if is_for_unused && timeout(WITHDRAW_PATIENCE, session.link.withdraw()).await == Ok(false) {
            return self.spare(&session);
        }
        if let Some(subject) = self.condemn(reason, wanted) {
            let is_confirmed = timeout(REVOKE_PATIENCE, session.link.revoke()).await == Ok(true);
            subject.tie = if is_confirmed { Tie::Still } else { Tie::Revoked };
        }
        self.answer_fences();
    }

    /// Keeps a sandbox that was about to give way, and has turned out to be in use.
    fn spare(&mut self, session: &Session<L>) {
        *session.usage.lock() = Usage::Used;
        if let Some(subject) = &mut self.subject {
            subject.condemned.take_if(|reason| *reason == Removal::Evicted);
        }
        let heir = self.shared.places.lock().keep(&self.key);
        heir.inspect(|heir| self.shared.wake(heir));
    }

    async fn remove(&mut self, reason: Removal, wanted: &Wanted) -> Result<()> {
        let runtime = self.shared.runtime.clone();
        let Some(subject) = self.condemn(reason, wanted) else { return Ok(()) };
        if !matches!(subject.tie, Tie::Still) {
            subject.tie = Tie::Revoked;
        }
        let removed = runtime.remove(&subject.container).await;
        // Whatever the answer, another container may have the name by now.
        self.is_current = false;
        removed?;
        METRICS.removed(reason);
        if let Some(gone) = self.subject.take() {
            self.bury(&gone, reason);
        }
        Ok(())
    }

    /// Records that a container is gone, and backs off if it went by itself.
    pub(super) fn bury(&mut self, gone: &Subject<L>, reason: Removal) {
        let container = &gone.container;
        tracing::info!(sandbox_id = container.id, reason = reason.code(), "removed the sandbox");
        let replaced = !matches!(reason, Removal::Evicted | Removal::WorkdirChanged);
        let count = |it: &Binding| (it.owner.clone(), it.restarts.saturating_add(replaced.into()));
        self.next_restart = container.binding.as_ref().map(count);

        if reason == Removal::Died && (gone.ready_since.is_some() || gone.starting_since.is_some()) {
            let death = match &container.phase {
                Phase::Dead(death) => death.clone(),
                _ => Death { cause: "it was removed from outside".into(), ..Default::default() },
            };
            let own_reason = death.reason;
            let error = own_reason
                .unwrap_or(Reason::SandboxFailed)
                .error(format!("the sandbox died: {}", death.cause));
            self.death = Some((container.id.clone(), death));
            match gone.ready_since {
                None => self.start_failed(error),
                Some(since) => {
                    self.journal.warn(self.shared.config.wall_clock.as_ref(), &error);
                    if since.elapsed() < STABLE {
                        self.restart.fail()
                    } else {
                        self.restart.reset()
                    }
                    self.failure = Some(own_reason.unwrap_or(Reason::SandboxDied).error(error.detail));
                }
            }
        }
        self.note("Removed", format!("Removed {:.12}: {}", container.id, reason.code()));
    }

    fn start_failed(&mut self, error: Error) {
        tracing::warn!(reason = error.reason.code(), %error, "the sandbox did not start");
        METRICS.reconcile_failed(&error);
        self.journal.warn(self.shared.config.wall_clock.as_ref(), &error);
        self.restart.fail();
        self.refuse_commands(&error);
        self.failure = Some(error);
    }

    fn note(&mut self, reason: &str, message: String) {
        self.journal.note(self.shared.config.wall_clock.as_ref(), reason, message);
    }
}
