//! Warm pools. Each place in one is a key with a worker like any other, which hands its sandbox
//! to the first run that claims it and then makes another.

use std::{sync::Arc, time::Duration};

use tokio::{sync::oneshot, time::Instant};

use super::{Reconciler, plan::Want};
use crate::{
    model::{Blueprint, Class, ClassName, Container, Holder, Key, Term, Uid},
    runtime::Link,
};

/// A pooled sandbox that nobody has claimed by then is replaced.
pub const MAX_WAIT_SECONDS: u32 = 3600;
/// Renewed with each relist, so a pool does not outlast its controller for long.
const TERM: Duration = Duration::from_secs(60);

/// The class's revision stands in for an owner, so a change to the class replaces the pool.
pub fn holder(class: &Class) -> Holder {
    Holder { uid: Uid::nobody(), owner: class.revision().parse().expect("a valid owner") }
}

pub fn want(class: &Class) -> Want {
    let now = Instant::now();
    Want { holder: holder(class), term: Term { as_of: now, until: now + TERM }, workdir: None, create: true }
}

fn keys(class: &Class) -> impl Iterator<Item = Key> {
    (0..class.pool.size).map(|place| Key::Pool(class.name.clone(), place))
}

impl<L: Link> Reconciler<L> {
    /// Has every pool follow its class as that now stands.
    pub fn wake_pools(self: &Arc<Self>) {
        let mut pools: Vec<_> = self.slots.lock().keys().filter(|key| key.is_pool()).cloned().collect();
        for class in self.config.classes.all() {
            pools.extend(keys(&class).take(self.config.max_containers));
        }
        pools.iter().for_each(|key| self.wake(key));
    }

    /// How many sandboxes wait in the pool of each class that has one.
    pub fn pooled(&self) -> Vec<(ClassName, usize)> {
        let ready = |class: &Class| keys(class).filter(|key| self.session(key).is_some()).count();
        let classes = self.config.classes.all().into_iter().filter(|class| class.pool.size > 0);
        classes.map(|class| (class.name.clone(), ready(&class))).collect()
    }

    /// Reserves a pooled sandbox for the blueprint, if one is ready. The answer is dropped if the
    /// claim then fails, by which time that sandbox can no longer run anything.
    pub(super) fn claim(
        self: &Arc<Self>,
        blueprint: &Blueprint,
    ) -> Option<oneshot::Receiver<(Container, L)>> {
        if blueprint.class.pool.size == 0
            || !matches!(blueprint.key, Key::Run(_))
            || !self.runtime.can_claim(blueprint)
        {
            return None;
        }
        let current = holder(&blueprint.class);
        let reserve = |key: &Key| {
            self.session(key)
                .is_some_and(|it| it.binding.mismatch(&current).is_none() && it.withdraw_unused())
        };
        let pool = keys(&blueprint.class).find(reserve)?;
        let (answer, answered) = oneshot::channel();
        self.tell(&pool, |inbox| inbox.asks.claims.push((blueprint.clone(), answer)));
        Some(answered)
    }
}
