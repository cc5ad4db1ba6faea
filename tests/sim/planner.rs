//! Properties of the pure planner, from any state.

use std::time::Duration;

use leasebox::{
    model::{Binding, Chore, Container, Death, Holder, Key, Phase, Removal, Term, Workdir},
    reconcile::plan::{Action, Contact, Now, Observed, Plan, Want, Wanted, plan},
};
use proptest::{option, prelude::*, sample::select, test_runner::RngSeed};
use tokio::time::Instant;

use crate::runs_contract::{UID, id};

const UNIX_SECONDS: i64 = 1_800_000_000;
const LIFETIME: u32 = 7200;

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

#[derive(Clone, Debug)]
struct State {
    wanted: Wanted,
    chore: Option<Chore>,
    container: Option<Container>,
    is_current: bool,
    contact: Contact,
    condemned: Option<Removal>,
    is_unused: bool,
    now: Now,
}

fn container(binding: Option<Binding>, phase: Phase) -> Container {
    let (state, labels) = Default::default();
    Container { id: "c".into(), key: Key::Run(id("r")), phase, binding, state, labels }
}

fn binding(owner: &str, workdir: Option<Workdir>, created_at: i64) -> Binding {
    let (uid_directory, owner, class) = (UID.into(), owner.into(), Default::default());
    Binding { uid_directory, owner, workdir, class, created_at, lifetime_seconds: LIFETIME, restarts: 0 }
}

fn states() -> impl Strategy<Value = State> {
    let now = Now { instant: Instant::now(), unix_seconds: UNIX_SECONDS };
    let owners = || select(vec!["ann", "ann", "ann", "bob"]);
    let workdirs = || option::of(select(vec!["a", "b"]).prop_map(|it| it.parse::<Workdir>().unwrap()));
    let terms = || {
        let term =
            move |millis| Term { as_of: now.instant, until: now.instant + Duration::from_millis(millis) };
        select(vec![1, 60_000, 60_010, 90_000]).prop_map(term)
    };
    let want = (owners(), terms(), workdirs(), any::<bool>()).prop_map(|(owner, term, workdir, create)| {
        let holder = Holder { uid: UID.parse().unwrap(), owner: owner.parse().unwrap() };
        (Wanted::Sandbox(Want { holder, term, workdir, create }), None)
    });
    let chores = option::of(select(vec![Chore::RecordLapse, Chore::ConfirmCleanup]));
    let desires = prop_oneof![
        1 => Just((Wanted::Unknown, None)),
        1 => chores.prop_map(|chore| (Wanted::Nothing(Removal::LeaseExpired), chore)),
        3 => want,
    ];
    let births = prop_oneof![
        6 => UNIX_SECONDS - i64::from(LIFETIME) - 2..=UNIX_SECONDS,
        1 => UNIX_SECONDS - i64::from(LIFETIME) - 2..UNIX_SECONDS - i64::from(LIFETIME) + 2,
        1 => any::<i64>(),
    ];
    let bindings =
        (owners(), workdirs(), births).prop_map(|(owner, workdir, born)| binding(owner, workdir, born));
    let phases =
        select(vec![Phase::Running, Phase::Running, Phase::Starting(None), Phase::Dead(Death::default())]);
    let containers =
        (option::weighted(0.9, bindings), phases).prop_map(|(binding, phase)| container(binding, phase));
    let contacts = prop_oneof![
        select(vec![Contact::None, Contact::Pending]),
        option::of(terms()).prop_map(|granted| Contact::Linked { granted }),
    ];
    let condemned = option::weighted(0.1, Just(Removal::Deleted));
    (desires, option::weighted(0.8, containers), contacts, condemned, any::<(bool, bool)>()).prop_map(
        move |((wanted, chore), container, contact, condemned, (is_current, is_unused))| State {
            wanted,
            chore,
            container,
            is_current,
            contact,
            condemned,
            is_unused,
            now,
        },
    )
}

impl State {
    fn plan(&self) -> Plan {
        let Self { is_current, contact, condemned, is_unused, .. } = *self;
        let observed = Observed {
            container: self.container.as_ref(),
            is_current,
            contact,
            condemned,
            is_unused,
            is_claimed: false,
        };
        plan(&self.wanted, self.chore, observed, self.now)
    }

    fn want(&self) -> Option<&Want> {
        if let Wanted::Sandbox(want) = &self.wanted { Some(want) } else { None }
    }

    fn binding(&self) -> Option<&Binding> {
        self.container.as_ref()?.binding.as_ref()
    }

    /// The action succeeds.
    fn apply(&mut self, action: Action) {
        match action {
            Action::Complete(chore) => {
                self.chore = (chore == Chore::RecordLapse).then_some(Chore::ConfirmCleanup)
            }
            Action::Revoke(reason) => (self.contact, self.condemned) = (Contact::Revoked, Some(reason)),
            Action::Remove(_) => self.container = None,
            Action::Create => {
                let want = self.want().expect("only what is wanted is created");
                let binding = binding(&want.holder.owner, want.workdir.clone(), UNIX_SECONDS);
                self.container = Some(container(Some(binding), Phase::Running));
                (self.contact, self.condemned, self.is_unused) = (Contact::None, None, true);
            }
            Action::HandOver => unreachable!("nothing is claimed"),
            Action::Connect => self.contact = Contact::Linked { granted: None },
            Action::Grant(term) => self.contact = Contact::Linked { granted: Some(term) },
        }
    }
}

proptest! {
    #![proptest_config(seeded(4_000))]

    #[test]
    fn five_steps_reach_agreement_and_planning_again_yields_nothing(mut state in states()) {
        state.is_current = true;
        for _ in 0..5 {
            state.plan().action.into_iter().for_each(|action| state.apply(action));
        }
        prop_assert_eq!((state.plan().action, state.chore), (None, None));
        match (&state.wanted, state.binding()) {
            (Wanted::Nothing(_), _) => prop_assert_eq!(&state.container, &None),
            (Wanted::Sandbox(want), Some(binding)) => prop_assert_eq!(&*binding.owner, &*want.holder.owner),
            (Wanted::Sandbox(want), None) => prop_assert!(!want.create && state.container.is_none()),
            (Wanted::Unknown, _) => {}
        }
    }

    #[test]
    fn a_failed_read_removes_creates_and_grants_nothing(mut state in states()) {
        (state.wanted, state.chore, state.condemned) = (Wanted::Unknown, None, None);
        if state.container.is_none() || state.binding().is_some() {
            prop_assert!(matches!(state.plan().action, None | Some(Action::Connect)));
        }
    }

    #[test]
    fn only_a_current_look_that_finds_nothing_allows_a_start_or_a_confirmation(state in states()) {
        if matches!(state.plan().action, Some(Action::Create | Action::Complete(Chore::ConfirmCleanup))) {
            prop_assert!(state.is_current && state.container.is_none());
        }
    }

    #[test]
    fn a_grant_is_the_holders_own_term(state in states()) {
        if let Some(Action::Grant(term)) = state.plan().action {
            let (want, binding) = state.want().zip(state.binding()).unwrap();
            prop_assert_eq!((term, &*binding.owner), (want.term, &*want.holder.owner));
        }
    }

    #[test]
    fn a_holders_working_sandbox_stays_for_its_whole_lifetime(mut state in states(), age in 0..=LIFETIME) {
        let Some(want) = state.want() else { return Ok(()) };
        let binding = binding(&want.holder.owner, None, UNIX_SECONDS - i64::from(age));
        (state.container, state.condemned) = (Some(container(Some(binding), Phase::Running)), None);
        state.is_unused = false;
        prop_assert!(matches!(state.plan().action, None | Some(Action::Connect | Action::Grant(_))));
    }

    #[test]
    fn the_next_look_is_ahead_and_no_later_than_the_leases_end(state in states()) {
        let look_again = state.plan().look_again;
        prop_assert!(look_again.is_none_or(|then| then > state.now.instant));
        if let Some(want) = state.want() {
            prop_assert!(look_again.is_some_and(|then| then <= want.term.until));
        }
    }
}
