//! The worker of one key: look, plan, take one step, and again, until there is none.

mod answers;
mod desire;
mod steps;

use std::{future::pending, mem::take, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::Instrument;

use self::desire::Desire;
use super::{
    Reconciler,
    pause::Pause,
    plan::{self, Action, Contact, Now, Observed, Plan, Wanted},
    report::Journal,
    slot::{Asks, Session, Slot, Usage},
};
use crate::{
    model::{Container, Death, Error, Key, Removal, Result, Term},
    runtime::Link,
    telemetry::METRICS,
};

/// How often a container that has not connected is looked at, in case its death went unannounced.
const CONNECT_POLL: Duration = Duration::from_secs(1);

pub struct Worker<L> {
    shared: Arc<Reconciler<L>>,
    key: Key,
    slot: Arc<Slot<L>>,
    asks: Asks<L>,
    /// The container as last seen, and all that is known about that very one.
    subject: Option<Subject<L>>,
    is_current: bool,
    /// After the store or the runtime failed.
    outage: Pause,
    /// After a sandbox failed.
    restart: Pause,
    /// Why the last start failed, until one succeeds.
    failure: Option<Error>,
    death: Option<(String, Death)>,
    /// The `restarts` of the next sandbox, and the owner that it counts for.
    next_restart: Option<(String, u32)>,
    journal: Journal,
}

struct Subject<L> {
    container: Container,
    tie: Tie<L>,
    condemned: Option<Removal>,
    /// When this worker created it, until it is ready.
    starting_since: Option<Instant>,
    ready_since: Option<Instant>,
}

enum Tie<L> {
    None,
    Connecting(BoxFuture<'static, Result<L>>),
    /// The last attempt failed, and the outage's pause comes first.
    Failed(Error),
    Linked {
        session: Arc<Session<L>>,
        granted: Option<Term>,
    },
    Revoked,
    /// Revoked, and the supervisor has confirmed that no process is left.
    Still,
}

impl<L> Subject<L> {
    fn new(container: Container) -> Self {
        Self { container, tie: Tie::None, condemned: None, starting_since: None, ready_since: None }
    }

    fn session(&self) -> Option<&Arc<Session<L>>> {
        match &self.tie {
            Tie::Linked { session, .. } => Some(session),
            _ => None,
        }
    }
}

/// How a step came out.
enum Step {
    Taken,
    /// It has to wait for something that will wake the worker.
    Deferred,
}

impl<L: Link> Worker<L> {
    pub fn new(shared: Arc<Reconciler<L>>, key: Key, slot: Arc<Slot<L>>) -> Self {
        Self {
            outage: Pause::new(&key, Duration::from_secs(1)),
            restart: Pause::new(&key, Duration::from_secs(15)),
            shared,
            key,
            slot,
            asks: Asks::default(),
            subject: None,
            is_current: false,
            failure: None,
            death: None,
            next_restart: None,
            journal: Journal::default(),
        }
    }

    pub async fn run(mut self) {
        let span = tracing::info_span!(parent: None, "reconcile", run_id = %self.key);
        let work = async {
            loop {
                let began = Instant::now();
                let (desire, look_again) = self.converge().await;
                METRICS.reconciled(began.elapsed());
                if self.is_idle(&desire) && self.retire() {
                    return;
                }
                self.rest(look_again).await;
            }
        };
        work.instrument(span).await;
    }

    /// Takes steps until none is left or one fails, and says when to look again.
    async fn converge(&mut self) -> (Desire, Option<Instant>) {
        loop {
            self.read_inbox();
            // The container first: a run that is read after it is at least as new.
            let observed = self.observe().await;
            let desire = Desire::read(&self.shared, &self.key).await;
            let trouble = desire.failed_read().or(observed.err());

            let Plan { action, look_again } = self.plan(&desire);
            self.free_place(action);
            self.publish(&desire, action, trouble.as_ref());
            self.answer(&desire, action);

            let step = match action.filter(|action| self.is_ours(*action)) {
                Some(action) => self.take_step(action, &desire).await,
                None => Ok(Step::Deferred),
            };
            let trouble = match step {
                Ok(Step::Taken) => continue,
                Ok(Step::Deferred) => trouble,
                Err(error) => Some(error),
            };
            match &trouble {
                Some(error) => self.note_outage(error),
                None if !matches!(self.tie(), Some(Tie::Failed(_) | Tie::Connecting(_))) => {
                    self.outage.reset()
                }
                None => {}
            }
            self.publish(&desire, action, trouble.as_ref());
            self.answer_at_rest(trouble);
            // The pause before the next attempt to connect may have ended during this look.
            let redial = matches!(self.tie(), Some(Tie::Failed(_))).then(Instant::now);
            let deadlines = [look_again, self.outage.until().or(redial), self.restart.until()];
            return (desire, deadlines.into_iter().flatten().min());
        }
    }

    /// Whether this replica takes the step, or leaves it to the leader.
    fn is_ours(&self, action: Action) -> bool {
        use Removal::{Deleted, Evicted, KillUnconfirmed, WorkdirChanged};
        let Asks { sandboxes, removals, claims, rests, .. } = &self.asks;
        let is_awaited = sandboxes.len() + removals.len() + claims.len() + rests.len() > 0;
        match action {
            // No other replica knows of these.
            Action::Remove(Deleted | Evicted | KillUnconfirmed | WorkdirChanged) => true,
            Action::Create | Action::Remove(_) | Action::Complete(_) => {
                is_awaited || !self.shared.stands_by.load(super::Relaxed)
            }
            _ => true,
        }
    }

    fn tie(&self) -> Option<&Tie<L>> {
        self.subject.as_ref().map(|subject| &subject.tie)
    }

    fn read_inbox(&mut self) {
        let inbox = take(&mut *self.slot.inbox.lock());
        let gist = |container: &Container| (container.id.clone(), container.state.clone());
        let known = self.subject.as_ref().map(|subject| gist(&subject.container));
        // A listing may be old, so it only ever prompts a fresh look.
        let listing_differs = inbox.listed.is_some_and(|listed| listed.as_ref().map(gist) != known);
        let is_known = |id: &String| known.as_ref().is_some_and(|(known, _)| known == id);
        let names_another = inbox.asks.removals.iter().any(|(id, ..)| !is_known(id))
            || inbox.asks.sandboxes.iter().any(|(need, _)| !need.sandbox_id.iter().all(is_known));
        self.is_current &= !(inbox.is_stale || listing_differs || names_another);
        self.asks.append(inbox.asks);

        if let Some(subject) = &mut self.subject {
            let lost = subject.session().is_some_and(|session| session.link.is_closed());
            if lost || (matches!(subject.tie, Tie::Failed(_)) && self.outage.until().is_none()) {
                (subject.tie, self.is_current) = (Tie::None, false);
            }
        }
    }

    async fn observe(&mut self) -> Result<()> {
        if self.is_current {
            return Ok(());
        }
        match (self.shared.runtime.observe(&self.key).await?, &mut self.subject) {
            (Some(container), Some(subject)) if subject.container.id == container.id => {
                subject.container = container
            }
            (container, _) => {
                if let Some(gone) = self.subject.take() {
                    // Another replica may have claimed a pooled one.
                    let reason = if self.key.is_pool() { Removal::PoolChanged } else { Removal::Died };
                    // A Pod that was forced out of the API server may still run.
                    if let Some(session) = gone.session().filter(|_| reason == Removal::Died) {
                        let _ = timeout(steps::REVOKE_PATIENCE, session.link.revoke()).await;
                    }
                    self.bury(&gone, gone.condemned.unwrap_or(reason));
                }
                self.subject = container.map(Subject::new);
            }
        }
        if self.subject.is_some() {
            self.shared.places.lock().occupy(&self.key);
        }
        self.is_current = true;
        Ok(())
    }

    fn plan(&mut self, desire: &Desire) -> Plan {
        let mut observed = Observed {
            container: None,
            is_current: self.is_current,
            contact: Contact::None,
            condemned: None,
            is_unused: false,
            is_claimed: !self.asks.claims.is_empty(),
        };
        let wanted = desire.wanted(&self.asks);
        if let Some(subject) = &mut self.subject {
            let asked = self.asks.removals.iter().find(|(id, ..)| *id == subject.container.id);
            let evicted = self.shared.places.lock().is_leaving(&self.key).then_some(Removal::Evicted);
            subject.condemned = subject.condemned.or(asked.map(|(_, reason, _)| *reason)).or(evicted);
            observed.condemned = subject.condemned;
            observed.is_unused =
                subject.session().is_some_and(|session| *session.usage.lock() != Usage::Used);
            observed.contact = match subject.tie {
                Tie::None => Contact::None,
                Tie::Connecting(_) | Tie::Failed(_) => Contact::Pending,
                Tie::Linked { granted, .. } => Contact::Linked { granted },
                Tie::Revoked | Tie::Still => Contact::Revoked,
            };
            observed.container = Some(&subject.container);
        }
        let now =
            Now { instant: Instant::now(), unix_seconds: (self.shared.config.wall_clock)().as_second() };
        plan::plan(&wanted, desire.chore(), observed, now)
    }

    /// A sandbox that is being replaced keeps its place, unless that is promised.
    fn free_place(&self, action: Option<Action>) {
        let leaving = self.shared.places.lock().is_leaving(&self.key);
        if self.subject.is_none() && self.is_current && (action != Some(Action::Create) || leaving) {
            self.vacate();
        }
    }

    fn vacate(&self) {
        let next = self.shared.places.lock().vacate(&self.key);
        next.inspect(|next| self.shared.wake(next));
    }

    fn note_outage(&mut self, error: &Error) {
        METRICS.reconcile_failed(error);
        if self.outage.failures == 0 {
            tracing::warn!(reason = error.reason.code(), %error, "cannot reconcile");
        }
        self.journal.warn(self.shared.config.wall_clock.as_ref(), error);
        self.outage.fail();
    }

    /// Whether nothing would be lost with this worker.
    fn is_idle(&self, desire: &Desire) -> bool {
        let follows_lease = match desire.wanted(&self.asks) {
            Wanted::Nothing(_) => desire.chore().is_some(),
            _ if matches!(self.key, Key::Job(..)) => false,
            _ => {
                matches!(desire, Desire::Pool(_)) || !self.shared.config.attached || self.restart.failures > 0
            }
        };
        self.subject.is_none() && self.is_current && self.asks.sandboxes.is_empty() && !follows_lease
    }

    fn retire(&self) -> bool {
        let mut slots = self.shared.slots.lock();
        let retires = !self.slot.inbox.lock().has_news;
        if retires {
            slots.remove(&self.key);
            self.shared.places.lock().stop_waiting(&self.key);
        }
        retires
    }

    /// Waits for news, a deadline, or a change in the tie to the supervisor.
    async fn rest(&mut self, look_again: Option<Instant>) {
        let connecting = matches!(self.tie(), Some(Tie::Connecting(_)));
        let deadline = look_again.into_iter().chain(connecting.then(|| Instant::now() + CONNECT_POLL)).min();
        let timer = async {
            match deadline {
                Some(deadline) => sleep_until(deadline).await,
                None => pending().await,
            }
        };
        let tie = async {
            match self.subject.as_mut().map(|subject| &mut subject.tie) {
                Some(Tie::Connecting(attempt)) => return Some(attempt.await),
                Some(Tie::Linked { session, .. }) => session.link.closed().await,
                _ => pending().await,
            }
            None
        };
        // All are cancel safe: an attempt to connect lives in the tie, not in this future.
        tokio::select! {
            biased;
            connected = tie => if let Some(connected) = connected { self.connected(connected) },
            () = self.slot.wake.notified() => {}
            () = timer => self.is_current &= !connecting,
        }
    }
}

impl<L> Drop for Worker<L> {
    /// A worker that is stopped, or panics, must not leave a slot that nobody serves.
    fn drop(&mut self) {
        let mut slots = self.shared.slots.lock();
        if slots.get(&self.key).is_some_and(|slot| Arc::ptr_eq(slot, &self.slot)) {
            slots.remove(&self.key);
        }
    }
}
