//! Capacity: who has one of the places for a container, and who gets the next.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Key;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    /// Started ahead and never used, so it can give way.
    Ahead,
    Used,
    /// Its container is on the way out, and the place may be promised.
    Leaving {
        heir: Option<Key>,
    },
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Granted,
    /// The place of this key is promised, once its container is gone.
    After(Key),
    Full,
}

/// The places that are taken, by their holder and by their kind, so that nothing needs a scan.
#[derive(Default)]
struct Taken {
    places: BTreeMap<Key, Place>,
    holders: BTreeMap<Place, BTreeSet<Key>>,
}

impl Taken {
    fn count(&self) -> usize {
        self.places.len()
    }

    fn get(&self, key: &Key) -> Option<&Place> {
        self.places.get(key)
    }

    fn holders(&self, place: &Place) -> impl DoubleEndedIterator<Item = &Key> {
        self.holders.get(place).into_iter().flatten()
    }

    fn insert(&mut self, key: &Key, place: Place) -> Option<Place> {
        let old = self.remove(key);
        self.holders.entry(place.clone()).or_default().insert(key.clone());
        self.places.insert(key.clone(), place);
        old
    }

    fn remove(&mut self, key: &Key) -> Option<Place> {
        let place = self.places.remove(key)?;
        if self.holders.get_mut(&place).is_some_and(|holders| holders.remove(key) && holders.is_empty()) {
            self.holders.remove(&place);
        }
        Some(place)
    }
}

pub struct Places {
    capacity: usize,
    taken: Taken,
    waiting: BTreeSet<Key>,
}

impl Places {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, taken: Taken::default(), waiting: BTreeSet::new() }
    }

    /// Asks for a place to create a container in. A run takes a pool's, and a waiting command also
    /// that of a sandbox that was started ahead.
    pub fn request(&mut self, key: &Key, for_command: bool) -> Answer {
        if self.is_leaving(key) {
            return Answer::After(key.clone());
        }
        // A container that was only found may have held a place past the capacity.
        self.taken.remove(key);
        if self.taken.count() < self.capacity {
            self.waiting.remove(key);
            self.taken.insert(key, if for_command { Place::Used } else { Place::Ahead });
            return Answer::Granted;
        }
        let promised = Place::Leaving { heir: Some(key.clone()) };
        let holder_of = |place: &Place| {
            let takes_any = for_command || *place == promised;
            // Pools sort after runs, so from the back they give way first.
            let candidates = self.taken.holders(place).rev();
            let mut candidates =
                candidates.take_while(|other| !key.is_pool() && (takes_any || other.run().is_none()));
            candidates.find(|other| takes_any || other.is_pool()).cloned()
        };
        let yielding =
            [&promised, &Place::Leaving { heir: None }, &Place::Ahead].into_iter().find_map(holder_of);
        match yielding {
            Some(other) => {
                self.taken.insert(&other, promised);
                Answer::After(other)
            }
            None => {
                self.waiting.insert(key.clone());
                Answer::Full
            }
        }
    }

    /// Moves a pooled sandbox's place to the run that claimed it, and names the key that gets the
    /// place that the run had.
    pub fn hand_over(&mut self, pool: &Key, run: &Key) -> Option<Key> {
        self.waiting.remove(run);
        let next = self.taken.get(run).is_some().then(|| self.vacate(pool)).flatten();
        self.taken.remove(pool);
        self.taken.insert(run, Place::Used);
        next
    }

    /// Counts a container that was found. Until its supervisor says otherwise, a run's was used.
    pub fn occupy(&mut self, key: &Key) {
        self.waiting.remove(key);
        if self.taken.get(key).is_none() {
            self.taken.insert(key, if key.is_pool() { Place::Ahead } else { Place::Used });
        }
    }

    /// Gives up the key's place, if it has one, and names the key that should ask again.
    pub fn vacate(&mut self, key: &Key) -> Option<Key> {
        let heir = match self.taken.remove(key)? {
            Place::Leaving { heir } => heir.filter(|heir| self.taken.get(heir).is_none()),
            _ => None,
        };
        let (next, place) = match heir {
            _ if self.taken.count() >= self.capacity => return heir,
            Some(heir) => (heir, Place::Used),
            None => (self.waiting.pop_first()?, Place::Ahead),
        };
        self.waiting.remove(&next);
        self.taken.insert(&next, place);
        Some(next)
    }

    /// Marks the place as used even if it was promised, and names the key that has to look elsewhere.
    pub fn keep(&mut self, key: &Key) -> Option<Key> {
        match self.taken.insert(key, Place::Used)? {
            Place::Leaving { heir } => heir,
            _ => None,
        }
    }

    /// Whether a command's request for a new place would succeed.
    pub fn has_room(&self) -> bool {
        let is_held = |place: &Place| self.taken.holders(place).next().is_some();
        self.taken.count() < self.capacity
            || [Place::Ahead, Place::Leaving { heir: None }].iter().any(is_held)
    }

    pub fn stop_waiting(&mut self, key: &Key) {
        self.waiting.remove(key);
    }

    /// Keeps the sandbox from giving way from now on. False if it is too late.
    pub fn mark_used(&mut self, key: &Key) -> bool {
        self.shift(key, Place::Used)
    }

    pub fn mark_unused(&mut self, key: &Key) {
        self.shift(key, Place::Ahead);
    }

    pub fn mark_leaving(&mut self, key: &Key) {
        self.shift(key, Place::Leaving { heir: None });
    }

    pub fn is_leaving(&self, key: &Key) -> bool {
        matches!(self.taken.get(key), Some(Place::Leaving { .. }))
    }

    fn shift(&mut self, key: &Key, to: Place) -> bool {
        matches!(self.taken.get(key), Some(Place::Ahead | Place::Used))
            && self.taken.insert(key, to).is_some()
    }
}
