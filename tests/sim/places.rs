//! Properties of the table of places, over arbitrary calls in any order.

use std::collections::BTreeSet;

use leasebox::{
    model::Key,
    reconcile::places::{Answer, Places},
};
use proptest::prelude::*;

use crate::planner::seeded;

#[derive(Clone, Copy, Debug)]
enum Call {
    Request { for_command: bool },
    Occupy,
    Vacate,
    MarkUsed,
    MarkLeaving,
}

fn calls() -> impl Strategy<Value = Vec<(Key, Call)>> {
    let call = prop_oneof![
        5 => any::<bool>().prop_map(|for_command| Call::Request { for_command }),
        1 => Just(Call::Occupy),
        3 => Just(Call::Vacate),
        1 => Just(Call::MarkUsed),
        1 => Just(Call::MarkLeaving),
    ];
    prop::collection::vec(((0..5_u8).prop_map(|n| Key::Stray(n.to_string())), call), ..40)
}

/// What the keys' workers know from the answers alone.
#[derive(Default)]
struct Workers {
    /// May have a container.
    holders: BTreeSet<Key>,
    /// Have a sandbox that has done work, for a run that goes on.
    busy: BTreeSet<Key>,
    /// Asked, and sleep until they are named.
    refused: BTreeSet<Key>,
    promised: BTreeSet<Key>,
    /// Who has ever been promised whose place.
    promises: BTreeSet<(Key, Key)>,
}

impl Workers {
    fn call(&mut self, places: &mut Places, capacity: usize, key: Key, call: Call) {
        match call {
            Call::Request { for_command } => {
                // A worker asks only when its key has no container.
                self.forget(&key);
                match places.request(&key, for_command) {
                    Answer::Granted => {
                        self.holders.insert(key);
                        assert!(self.holders.len() <= capacity, "a place past the capacity");
                    }
                    Answer::After(other) if other == key => self.call(places, capacity, key, Call::Vacate),
                    Answer::After(other) => {
                        assert!(!self.busy.contains(&other), "{other} has to give way while in use");
                        let is_new = self.promises.insert((key.clone(), other));
                        assert!(for_command || !is_new, "somebody has to give way for no command");
                        self.promised.insert(key);
                    }
                    Answer::Full => drop(self.refused.insert(key)),
                }
            }
            Call::Occupy => {
                self.forget_waiting(&key);
                places.occupy(&key);
                self.holders.insert(key);
            }
            Call::Vacate => {
                self.holders.remove(&key);
                self.busy.remove(&key);
                places.vacate(&key).iter().for_each(|named| self.forget_waiting(named));
            }
            Call::MarkUsed => self.busy.extend(places.mark_used(&key).then_some(key)),
            Call::MarkLeaving => {
                places.mark_leaving(&key);
                self.busy.remove(&key);
            }
        }
    }

    fn forget(&mut self, key: &Key) {
        self.holders.remove(key);
        self.busy.remove(key);
        self.forget_waiting(key);
    }

    fn forget_waiting(&mut self, key: &Key) {
        self.refused.remove(key);
        self.promised.remove(key);
    }
}

proptest! {
    #![proptest_config(seeded(2_000))]

    #[test]
    fn no_place_is_past_the_capacity_none_in_use_is_taken_and_nobody_is_forgotten(
        capacity in 1..4_usize,
        calls in calls(),
    ) {
        let (mut places, mut workers) = (Places::new(capacity), Workers::default());
        for (key, call) in calls {
            workers.call(&mut places, capacity, key, call);
        }
        // Each round frees every place, so all who wait get a turn.
        for key in (0..5).cycle().take(30).map(|n: u8| Key::Stray(n.to_string())) {
            workers.call(&mut places, capacity, key, Call::Vacate);
        }
        prop_assert!(workers.refused.is_empty() && workers.promised.is_empty());
        for newcomer in 0..capacity {
            prop_assert_eq!(places.request(&Key::Stray(format!("new {newcomer}")), false), Answer::Granted);
        }
    }
}
