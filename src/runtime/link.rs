//! The controller's connection to one supervisor.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::watch,
    time::Instant,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    channel::{self, Call, Caller, Grant, Hello, Millis},
    model::{Reason, Result, Term},
};

/// What the reconciler needs of a supervisor. Clones share the connection.
pub trait Link: Clone + Send + Sync + 'static {
    /// Whether the sandbox had done any work when the connection was made.
    fn was_used(&self) -> bool;

    /// Lets commands run for the term. It never waits: a grant that is lost only ends them sooner.
    fn grant(&self, term: Term);

    /// Stops every process for good, and says whether that was confirmed.
    fn revoke(&self) -> impl Future<Output = bool> + Send;

    /// Revokes a sandbox unless it has done work, which may have come through another replica.
    /// False only if it has.
    fn withdraw(&self) -> impl Future<Output = bool> + Send {
        async { true }
    }

    /// Says that the pooled sandbox is now this replica's run's.
    fn take_over(&self) {}

    fn is_closed(&self) -> bool;

    /// Cancel safe.
    fn closed(&self) -> impl Future<Output = ()> + Send;
}

#[derive(Clone)]
pub struct Channel(Arc<Shared>);

struct Shared {
    caller: Caller,
    clock: Arc<Mutex<Reading>>,
    terms: watch::Sender<Option<Term>>,
    was_used: bool,
    closed: CancellationToken,
    _close_with_last_clone: DropGuard,
}

impl Channel {
    /// Greets the supervisor at the other end of `io`, and asks it to identify `mounts`.
    pub async fn open<Io>(io: Io, mounts: Vec<String>) -> Result<(Self, Hello)>
    where
        Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let silent = || Reason::SandboxFailed.error("the sandbox's supervisor did not answer");
        let (caller, connection) = channel::connect(io).await.map_err(|_| silent())?;
        let closed = CancellationToken::new();
        let (guard, on_end) = (closed.clone().drop_guard(), closed.clone().drop_guard());
        tokio::spawn(closed.clone().run_until_cancelled_owned(async move {
            let _on_end = on_end;
            connection.await;
        }));

        let hello = caller.ask::<Hello>(&Call::Hello { mounts }).await;
        let hello = hello.ok().and_then(Result::ok).ok_or_else(silent)?;
        if hello.version != channel::VERSION {
            return Err(Reason::SandboxUnverified.error("the sandbox's supervisor speaks another protocol"));
        }
        if hello.revoked {
            return Err(Reason::SandboxUnverified.error("it was revoked"));
        }
        let clock = Arc::new(Mutex::new(Reading::just_received(hello.clock)));
        let (terms, latest) = watch::channel(None);
        tokio::spawn(closed.clone().run_until_cancelled_owned(send_grants(
            caller.clone(),
            clock.clone(),
            latest,
        )));
        let shared =
            Shared { caller, clock, terms, was_used: hello.used, closed, _close_with_last_clone: guard };
        Ok((Self(Arc::new(shared)), hello))
    }

    /// While it is shared, the sandbox waits in a pool from which another replica may have claimed
    /// it. So this link revokes nothing, and its grants give way to any other.
    pub fn share(&self, is_shared: bool) {
        self.0.terms.send_replace(None);
        self.0.clock.lock().is_shared = is_shared;
    }

    fn is_shared(&self) -> bool {
        self.0.clock.lock().is_shared
    }

    pub fn caller(&self) -> &Caller {
        &self.0.caller
    }

    /// The term on the supervisor's clock, for a call that carries its own grant.
    pub fn translate(&self, term: Term) -> Grant {
        let clock = *self.0.clock.lock();
        if clock.cuts(term) {
            self.grant(term);
        }
        clock.translate(term)
    }

    /// Cuts every grant to `longest`. For a longer term, `extend` is asked for a new limit until it
    /// gives one, and the term is then granted again.
    pub fn limit_grants<F>(&self, longest: Duration, extend: impl Fn(Duration) -> F + Send + 'static)
    where
        F: Future<Output = Option<Duration>> + Send,
    {
        let (clock, terms) = (self.0.clock.clone(), self.0.terms.clone());
        clock.lock().longest = longest;
        let mut latest = terms.subscribe();
        tokio::spawn(self.0.closed.clone().run_until_cancelled_owned(async move {
            let is_cut = |term: &Option<Term>| term.is_some_and(|term| clock.lock().cuts(term));
            while let Ok(Some(term)) = latest.wait_for(is_cut).await.map(|term| *term) {
                match extend(term.until - term.as_of).await {
                    Some(longest) => terms.send_modify(|_| clock.lock().longest = longest),
                    None => tokio::time::sleep(Duration::from_secs(1)).await,
                }
            }
        }));
    }
}

impl Link for Channel {
    fn was_used(&self) -> bool {
        self.0.was_used
    }

    fn grant(&self, term: Term) {
        self.0.terms.send_modify(|held| *held = held.filter(|held| held.as_of > term.as_of).or(Some(term)));
    }

    async fn revoke(&self) -> bool {
        self.is_shared() || matches!(self.caller().ask(&Call::Revoke).await, Ok(Ok(())))
    }

    async fn withdraw(&self) -> bool {
        self.is_shared() || !matches!(self.caller().ask(&Call::Withdraw).await, Ok(Ok(false)))
    }

    fn take_over(&self) {
        self.share(false);
    }

    fn is_closed(&self) -> bool {
        self.0.closed.is_cancelled()
    }

    async fn closed(&self) {
        self.0.closed.cancelled().await;
    }
}

/// Sends the latest term, one at a time, so that a stuck supervisor makes nothing pile up.
async fn send_grants(caller: Caller, clock: Arc<Mutex<Reading>>, mut terms: watch::Receiver<Option<Term>>) {
    while terms.changed().await.is_ok() {
        let Some(term) = *terms.borrow_and_update() else { continue };
        let grant = clock.lock().translate(term);
        if let Ok(Ok(theirs)) = caller.ask(&Call::Grant(grant)).await {
            let (reading, mut best) = (Reading::just_received(theirs), clock.lock());
            let gain = theirs.saturating_sub(best.at_least(reading.ours));
            if gain > 0 {
                *best = Reading { theirs, ours: reading.ours, ..*best };
            }
            // The old reading had been delayed on its way, which cut the grant short.
            if gain > 100 {
                terms.mark_changed();
            }
        }
    }
}

/// The supervisor's clock showed `theirs` at some time before `ours`. So every deadline that is
/// counted from a reading is early, never late, however long the controller was frozen, and where.
#[derive(Clone, Copy)]
struct Reading {
    theirs: Millis,
    ours: Instant,
    /// No grant is longer.
    longest: Duration,
    /// See [`Channel::share`].
    is_shared: bool,
}

impl Reading {
    /// Clocks of two machines part by less than one in this many.
    const DRIFT: u32 = 10_000;

    fn just_received(theirs: Millis) -> Self {
        Self { theirs, ours: Instant::now(), longest: Duration::MAX, is_shared: false }
    }

    /// The least that the supervisor's clock can show at `moment`.
    fn at_least(self, moment: Instant) -> Millis {
        let millis = |span: Duration| span.as_millis() as Millis;
        match moment.checked_duration_since(self.ours) {
            Some(ahead) => self.theirs.saturating_add(millis(ahead - ahead / Self::DRIFT)),
            None => self.theirs.saturating_sub(millis(self.ours - moment) + 1),
        }
    }

    fn cuts(self, term: Term) -> bool {
        term.until - term.as_of > self.longest
    }

    fn translate(self, term: Term) -> Grant {
        let until = if self.cuts(term) { term.as_of + self.longest } else { term.until };
        let as_of = if self.is_shared { 0 } else { self.at_least(term.as_of) };
        Grant { as_of, until: self.at_least(until) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_controller_that_freezes_after_its_read_cannot_extend_a_lease() {
        let before = Reading::just_received(5_000);
        let term = Term { as_of: Instant::now(), until: Instant::now() + Duration::from_secs(10) };
        tokio::time::advance(Duration::from_secs(60)).await;
        let after = Reading::just_received(65_000);

        for reading in [before, after] {
            assert!((14_990..=15_000).contains(&reading.translate(term).until));
        }
    }
}
