//! The scope's Pods as a watch shows them: a little late, which suits listings and hints.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{
    sync::broadcast,
    time::{Instant, sleep},
};

use crate::{
    model::{Container, Key},
    runtime::Change,
};

const RETRY: Duration = Duration::from_millis(500);

/// A watch that never ends and starts over after a 410. `None` stands for each failure.
pub fn follow<K>(api: Api<K>, labels: &str) -> impl Stream<Item = Option<Event<K>>> + use<K>
where
    K: Resource + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    // A connection that died without a word is noticed only when the watch should have ended.
    let config = watcher::Config::default().labels(labels).timeout(60);
    watcher::watcher(api, config).then(|event| async {
        if let Err(error) = &event {
            tracing::warn!(%error, "a watch was interrupted");
            sleep(RETRY).await;
        }
        event.ok()
    })
}

pub struct Watch {
    state: Mutex<State>,
    pub changes: broadcast::Sender<Change>,
}

#[derive(Default)]
struct State {
    /// By UID.
    pods: BTreeMap<String, Seen>,
    is_current: bool,
}

struct Seen {
    container: Container,
    deleted_since: Option<Instant>,
}

impl Watch {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), changes: broadcast::Sender::new(4096) })
    }

    /// False from a failure until the watch shows that it works again.
    pub fn is_current(&self) -> bool {
        self.state.lock().is_current
    }

    pub fn list(&self) -> Option<Vec<Container>> {
        let state = self.state.lock();
        state.is_current.then(|| state.pods.values().map(|seen| seen.container.clone()).collect())
    }

    pub fn find(&self, key: &Key) -> Option<Container> {
        self.state.lock().pods.values().map(|seen| &seen.container).find(|it| it.key == *key).cloned()
    }

    /// For how long this replica has known that the Pod was deleted.
    pub fn deleted_for(&self, uid: &str) -> Option<Duration> {
        Some(self.state.lock().pods.get(uid)?.deleted_since?.elapsed())
    }

    pub async fn run(
        self: Arc<Self>,
        events: impl Stream<Item = Option<Event<Pod>>>,
        read: impl Fn(&Pod) -> Option<Container>,
    ) {
        let (mut events, mut relisted) = (pin!(events), BTreeMap::new());
        while let Some(event) = events.next().await {
            let state = &mut *self.state.lock();
            state.is_current = matches!(event, Some(Event::Apply(_) | Event::Delete(_) | Event::InitDone));
            let see = |pod: &Pod| {
                let container = read(pod)?;
                let since = state.pods.get(&container.id).and_then(|seen| seen.deleted_since);
                let is_deleted = pod.metadata.deletion_timestamp.is_some();
                let deleted_since = since.or(is_deleted.then(Instant::now));
                Some((container.id.clone(), Seen { container, deleted_since }))
            };
            let changes = match event {
                Some(Event::Apply(pod)) => {
                    let Some((uid, seen)) = see(&pod) else { continue };
                    let now = seen.container.clone();
                    match state.pods.insert(uid, seen).map(|before| before.container) {
                        Some(before) if before == now => vec![],
                        Some(before) if before.key != now.key => {
                            [now.key, before.key].map(Change::Container).into()
                        }
                        _ => vec![Change::Container(now.key)],
                    }
                }
                Some(Event::Delete(pod)) => {
                    let gone = pod.uid().and_then(|uid| state.pods.remove(&uid));
                    gone.into_iter().map(|seen| Change::Container(seen.container.key)).collect()
                }
                Some(Event::Init) => {
                    relisted.clear();
                    continue;
                }
                Some(Event::InitApply(pod)) => {
                    relisted.extend(see(&pod));
                    continue;
                }
                Some(Event::InitDone) => {
                    state.pods = std::mem::take(&mut relisted);
                    vec![Change::Missed]
                }
                None => continue,
            };
            changes.into_iter().for_each(|change| drop(self.changes.send(change)));
        }
    }
}
