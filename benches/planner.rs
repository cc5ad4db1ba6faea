//! The planner and its count of places over simulated runs: each is leased, renewed and released,
//! and every step succeeds at once. There are places for half of them, so the others wait their turn.
//! Prints microseconds a run, among few and among many.

use std::{hint::black_box, time::Duration};

use leasebox::{
    model::{Binding, Container, Holder, Key, Phase, Removal, Term},
    reconcile::{
        places::{Answer, Places},
        plan::{Action, Contact, Now, Observed, Want, Wanted, plan},
    },
};
use tokio::time::Instant;

const FEW: usize = 1_000;
const MANY: usize = 100_000;
/// Create, connect and grant; grant again; revoke and remove.
const STEPS: usize = 6;

struct Run {
    key: Key,
    container: Option<Container>,
    contact: Contact,
}

impl Run {
    /// Takes steps until there is none, and says how many it took.
    fn converge(&mut self, wanted: &Wanted, places: &mut Places, now: Now) -> usize {
        let mut steps = 0;
        while let Some(action) = plan(black_box(wanted), None, self.observed(), now).action {
            match (action, wanted) {
                (Action::Create, _) if places.request(&self.key, false) != Answer::Granted => break,
                (Action::Create, Wanted::Sandbox(want)) => {
                    self.container = Some(container(&self.key, &want.holder))
                }
                (Action::Connect, _) => self.contact = Contact::Linked { granted: None },
                (Action::Grant(term), _) => self.contact = Contact::Linked { granted: Some(term) },
                (Action::Revoke(_), _) => self.contact = Contact::Revoked,
                (Action::Remove(_), _) => {
                    self.container = None;
                    places.vacate(&self.key);
                }
                _ => unreachable!("{action:?}"),
            }
            steps += 1;
        }
        steps
    }

    fn observed(&self) -> Observed<'_> {
        Observed {
            container: self.container.as_ref(),
            is_current: true,
            contact: self.contact,
            condemned: None,
            is_unused: true,
            is_claimed: false,
        }
    }
}

fn container(key: &Key, holder: &Holder) -> Container {
    let (workdir, class, created_at, restarts) = Default::default();
    let (uid_directory, owner) = (holder.uid.directory(), holder.owner.to_string());
    let binding =
        Binding { uid_directory, owner, workdir, class, created_at, lifetime_seconds: 60, restarts };
    let (state, labels) = Default::default();
    Container {
        id: key.to_string(),
        key: key.clone(),
        phase: Phase::Running,
        binding: Some(binding),
        state,
        labels,
    }
}

fn micros_a_run(count: usize) -> f64 {
    let now = Now { instant: Instant::now(), unix_seconds: 0 };
    let lease = |seconds| {
        let holder = Holder { uid: "ada".parse().unwrap(), owner: "worker".parse().unwrap() };
        let term = Term { as_of: now.instant, until: now.instant + Duration::from_secs(seconds) };
        Wanted::Sandbox(Want { holder, term, workdir: None, create: true })
    };
    let key = |_| Key::Run(format!("{:x}", fastrand::u64(..)).parse().unwrap());
    let runs = (0..count).map(key).map(|key| Run { key, container: None, contact: Contact::None });
    let (mut runs, mut places) = (runs.collect::<Vec<_>>(), Places::new(count / 2));

    let (began, mut steps) = (Instant::now(), 0);
    while !runs.is_empty() {
        for wanted in [lease(30), lease(60)] {
            steps += runs.iter_mut().map(|run| run.converge(&wanted, &mut places, now)).sum::<usize>();
        }
        for mut run in runs.extract_if(.., |run| run.container.is_some()) {
            steps += run.converge(&Wanted::Nothing(Removal::RunTerminal), &mut places, now);
        }
    }
    assert_eq!(steps, count * STEPS);
    began.elapsed().as_secs_f64() * 1e6 / count as f64
}

fn main() {
    fastrand::seed(0);
    let rounds: Vec<_> = (0..5).map(|_| [FEW, MANY].map(micros_a_run)).collect();
    let [few, many] = [0, 1].map(|size| {
        let mut times: Vec<_> = rounds.iter().map(|round| round[size]).collect();
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    });
    println!("{few} {many}");
}
