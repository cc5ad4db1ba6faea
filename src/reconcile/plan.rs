//! The planner: from what is wanted and what is observed, the next step for one key.
//!
//! It does no I/O and keeps no state. The loop takes the step, looks again, and asks again; once
//! the two sides agree, there is no step.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::{Binding, Chore, Container, Holder, Phase, Removal, Term, Workdir};

/// What the store says of a key.
#[derive(Clone, Debug, PartialEq)]
pub enum Wanted {
    /// The read failed, which says nothing.
    Unknown,
    Nothing(Removal),
    Sandbox(Want),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Want {
    pub holder: Holder,
    pub term: Term,
    /// The workdir that the run, or a waiting command, names.
    pub workdir: Option<Workdir>,
    /// Whether to create a sandbox if there is none. Otherwise one is only kept.
    pub create: bool,
}

/// What the runtime last said of a key, and how far the loop has got with its supervisor.
#[derive(Clone, Copy, Debug)]
pub struct Observed<'a> {
    pub container: Option<&'a Container>,
    /// False if it may have changed since, so that an absent container proves nothing.
    pub is_current: bool,
    pub contact: Contact,
    /// A reason, from outside the store, for which this container must go.
    pub condemned: Option<Removal>,
    /// Whether it is known never to have done any work.
    pub is_unused: bool,
    /// Whether a run waits for this pooled container.
    pub is_claimed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contact {
    None,
    /// Connecting, or pausing after a failure to.
    Pending,
    Linked {
        granted: Option<Term>,
    },
    /// Told to stop. It takes no grant again.
    Revoked,
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub unix_seconds: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Complete(Chore),
    /// Stop the processes at once; the engine takes longer, and may be away.
    Revoke(Removal),
    Remove(Removal),
    Create,
    Connect,
    Grant(Term),
    /// Give a pooled container to the run that claims it.
    HandOver,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    pub action: Option<Action>,
    /// When the passing of time alone may call for a step.
    pub look_again: Option<Instant>,
}

/// Two reads of one lease differ by their latency. Less than this is not worth a grant.
const SAME_DEADLINE: Duration = Duration::from_millis(20);

pub fn plan(wanted: &Wanted, chore: Option<Chore>, observed: Observed<'_>, now: Now) -> Plan {
    let want = match wanted {
        Wanted::Sandbox(want) => Some(want),
        Wanted::Unknown | Wanted::Nothing(_) => None,
    };
    let action = match (chore, observed.container) {
        // A renewal may be about to commit. Only the write can tell which came first.
        (Some(Chore::RecordLapse), _) => Some(Action::Complete(Chore::RecordLapse)),
        (_, Some(container)) => match doom(wanted, container, observed, now) {
            Some(reason) if matches!(observed.contact, Contact::Linked { .. }) => {
                Some(Action::Revoke(reason))
            }
            Some(reason) => Some(Action::Remove(reason)),
            None => tend(want, container, observed),
        },
        (_, None) if !observed.is_current => None,
        (Some(chore), None) => Some(Action::Complete(chore)),
        (None, None) => want.filter(|want| want.create).map(|_| Action::Create),
    };
    let binding = observed.container.and_then(|container| container.binding.as_ref());
    let end_of_life = binding.map(|binding| life_left(binding, now)).filter(|left| !left.is_zero());
    let deadlines = [want.map(|want| want.term.until), end_of_life.map(|left| now.instant + left)];
    Plan { action, look_again: deadlines.into_iter().flatten().min() }
}

/// Why the container must go, if it must.
fn doom(wanted: &Wanted, container: &Container, observed: Observed<'_>, now: Now) -> Option<Removal> {
    let Some(binding) = &container.binding else {
        return Some(Removal::MissingLabels);
    };
    let want = match wanted {
        Wanted::Unknown => return observed.condemned,
        Wanted::Nothing(reason) => return Some(*reason),
        Wanted::Sandbox(want) => want,
    };
    let wrong_workdir = want.workdir.is_some() && want.workdir != binding.workdir;
    let is_pooled = container.key.is_pool();
    let was_used = matches!(observed.contact, Contact::Linked { .. }) && !observed.is_unused;
    let mismatch = binding.mismatch(&want.holder);
    (is_pooled && (mismatch.is_some() || was_used))
        .then_some(Removal::PoolChanged)
        .or(mismatch)
        .or(observed.condemned)
        .or(life_left(binding, now).is_zero().then_some(Removal::MaxLifetime))
        .or(matches!(container.phase, Phase::Dead(_)).then_some(Removal::Died))
        .or((wrong_workdir && observed.is_unused).then_some(Removal::WorkdirChanged))
}

fn tend(want: Option<&Want>, container: &Container, observed: Observed<'_>) -> Option<Action> {
    match (observed.contact, want) {
        (Contact::Linked { granted: Some(_) }, Some(_)) if observed.is_claimed => Some(Action::HandOver),
        (Contact::None, _) if container.phase == Phase::Running => Some(Action::Connect),
        (Contact::Linked { granted }, Some(Want { term, .. })) => {
            let apart = |old: Term| term.until.max(old.until) - term.until.min(old.until);
            granted.is_none_or(|old| apart(old) > SAME_DEADLINE).then_some(Action::Grant(*term))
        }
        _ => None,
    }
}

fn life_left(binding: &Binding, now: Now) -> Duration {
    // Both times are whole seconds, so one more keeps a sandbox from ending early.
    let lifetime = i64::from(binding.lifetime_seconds) + 1;
    let age = now.unix_seconds.saturating_sub(binding.created_at);
    Duration::from_secs((lifetime - age.clamp(0, lifetime)) as u64)
}
