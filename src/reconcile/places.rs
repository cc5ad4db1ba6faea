//! Capacity: who has one of the places for a container, and who gets the next.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Key;

#[derive(Clone, Debug, PartialEq)]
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

pub struct Places {
    capacity: usize,
    taken: BTreeMap<Key, Place>,
    waiting: BTreeSet<Key>,
}

impl Places {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, taken: BTreeMap::new(), waiting: BTreeSet::new() }
    }

    /// Asks for a place to create a container in. A run takes a pool's, and a waiting command also
    /// that of a sandbox that was started ahead.
    pub fn request(&mut self, key: &Key, for_command: bool) -> Answer {
        if self.is_leaving(key) {
            return Answer::After(key.clone());
        }
        // A container that was only found may have held a place past the capacity.
        self.taken.remove(key);
        if self.taken.len() < self.capacity {
            self.waiting.remove(key);
            self.taken.insert(key.clone(), if for_command { Place::Used } else { Place::Ahead });
            return Answer::Granted;
        }
        let promised = Place::Leaving { heir: Some(key.clone()) };
        // Pools sort after runs, so from the back they give way first.
        let may_yield = |other: &Key, place: &Place| match (key, other) {
            (Key::Pool(..), _) => false,
            (_, Key::Pool(..)) => true,
            _ => for_command || *place == promised,
        };
        let holder_of = |place: &Place| {
            self.taken
                .iter()
                .rfind(|(other, it)| *it == place && may_yield(other, it))
                .map(|(other, _)| other.clone())
        };
        let yielding =
            [&promised, &Place::Leaving { heir: None }, &Place::Ahead].into_iter().find_map(holder_of);
        match yielding {
            Some(other) => {
                self.taken.insert(other.clone(), promised);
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
        let next = self.taken.contains_key(run).then(|| self.vacate(pool)).flatten();
        self.taken.remove(pool);
        self.taken.insert(run.clone(), Place::Used);
        next
    }

    /// Counts a container that was found. Until its supervisor says otherwise, a run's was used.
    pub fn occupy(&mut self, key: &Key) {
        self.waiting.remove(key);
        let found = if matches!(key, Key::Pool(..)) { Place::Ahead } else { Place::Used };
        self.taken.entry(key.clone()).or_insert(found);
    }

    /// Gives up the key's place, if it has one, and names the key that should ask again.
    pub fn vacate(&mut self, key: &Key) -> Option<Key> {
        let heir = match self.taken.remove(key)? {
            Place::Leaving { heir } => heir.filter(|heir| !self.taken.contains_key(heir)),
            _ => None,
        };
        let (next, place) = match heir {
            _ if self.taken.len() >= self.capacity => return heir,
            Some(heir) => (heir, Place::Used),
            None => (self.waiting.pop_first()?, Place::Ahead),
        };
        self.waiting.remove(&next);
        self.taken.insert(next.clone(), place);
        Some(next)
    }

    /// Marks the place as used even if it was promised, and names the key that has to look elsewhere.
    pub fn keep(&mut self, key: &Key) -> Option<Key> {
        match self.taken.insert(key.clone(), Place::Used)? {
            Place::Leaving { heir } => heir,
            _ => None,
        }
    }

    /// Whether a command's request for a new place would succeed.
    pub fn has_room(&self) -> bool {
        let gives_way = |place: &Place| matches!(place, Place::Ahead | Place::Leaving { heir: None });
        self.taken.len() < self.capacity || self.taken.values().any(gives_way)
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
        let place = self.taken.get_mut(key).filter(|place| !matches!(place, Place::Leaving { .. }));
        place.map(|place| *place = to).is_some()
    }
}
