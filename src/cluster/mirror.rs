//! Keeps one `Sandbox` object for each report of the reconciler, and writes only what has changed.
//!
//! The objects have no finalizer, so none can be stranded. Deleting one removes its container.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    mem::take,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
    runtime::{
        events::{self, EventType, Recorder, Reporter},
        watcher::Event,
    },
};
use parking_lot::Mutex;
use tokio::{sync::SetOnce, time::sleep};

use super::status::carry_over;
use crate::{
    model::{
        self, EventKind, Key, Reason, Removal, Result, RunId, Sandbox, SandboxStatus, Timestamp, sha256_hex,
    },
    reconcile::Reconciler,
    runtime::pods::{
        Release,
        api::{RELEASE_LABEL, call, object_name, race},
        follow,
    },
};

/// States that last less than this cost no write.
const PERIOD: Duration = Duration::from_secs(1);
const CONCURRENT_WRITES: usize = 16;

pub struct Mirror<'a> {
    api: Api<Sandbox>,
    release: &'a Release,
    reconciler: &'a Arc<Reconciler>,
    recorder: Recorder,
    objects: Mutex<BTreeMap<RunId, Sandbox>>,
    is_listed: SetOnce<()>,
    /// For each run, the time of the last event that was passed on.
    announced: Mutex<BTreeMap<RunId, Timestamp>>,
    /// What happened before was the previous leader's to announce.
    since: Timestamp,
}

impl<'a> Mirror<'a> {
    pub fn new(release: &'a Release, reconciler: &'a Arc<Reconciler>) -> Self {
        let reporter = Reporter { controller: "leasebox".into(), instance: Some(release.replica.clone()) };
        Self {
            api: Api::default_namespaced(release.client.clone()),
            recorder: Recorder::new(release.client.clone(), reporter),
            release,
            reconciler,
            objects: Mutex::default(),
            is_listed: SetOnce::new(),
            announced: Mutex::default(),
            since: Timestamp::now(),
        }
    }

    pub async fn run(self) -> Infallible {
        let passes = async {
            self.is_listed.wait().await;
            loop {
                self.pass().await;
                sleep(PERIOD).await;
            }
        };
        tokio::join!(passes, self.watch()).0
    }

    async fn watch(&self) {
        let mut relisted = BTreeMap::new();
        let events = follow(self.api.clone(), &format!("{RELEASE_LABEL}={}", self.release.name));
        let take_in = |event| {
            match event {
                Some(Event::Init) => relisted.clear(),
                Some(Event::InitApply(it @ Sandbox { .. })) => {
                    _ = relisted.insert(it.spec.run_id.clone(), it)
                }
                Some(Event::InitDone) => {
                    *self.objects.lock() = take(&mut relisted);
                    _ = self.is_listed.set(());
                }
                Some(Event::Apply(it)) => self.remember(it),
                Some(Event::Delete(it)) => self.deleted(it),
                None => {}
            }
            std::future::ready(())
        };
        events.for_each(take_in).await;
    }

    fn remember(&self, object: Sandbox) {
        self.objects.lock().insert(object.spec.run_id.clone(), object);
    }

    /// After the mirror's own deletion, the container that the object names is long gone.
    fn deleted(&self, object: Sandbox) {
        let mut objects = self.objects.lock();
        if objects.get(&object.spec.run_id).is_some_and(|known| known.uid() == object.uid()) {
            objects.remove(&object.spec.run_id);
            if let Some(id) = object.status.and_then(|status| status.sandbox_id) {
                let (key, reconciler) = (Key::Run(object.spec.run_id), self.reconciler.clone());
                tokio::spawn(async move { reconciler.remove(&key, &id, Removal::Deleted).await });
            }
        }
    }

    async fn pass(&self) {
        let reports = self.reconciler.reports().await;
        let live: BTreeSet<_> = reports.iter().map(|report| report.spec.run_id.clone()).collect();
        self.announced.lock().retain(|run, _| live.contains(run));
        let stale: Vec<_> = self.objects.lock().keys().filter(|run| !live.contains(*run)).cloned().collect();

        let writes =
            stream::iter(reports).map(|report| self.reflect(report)).buffer_unordered(CONCURRENT_WRITES);
        let deletions = stream::iter(stale).map(|run| self.retire(run)).buffer_unordered(CONCURRENT_WRITES);
        let outcomes: Vec<_> = writes.chain(deletions).collect().await;
        if let Some(error) = outcomes.into_iter().find_map(Result::err) {
            tracing::warn!(reason = error.reason.code(), %error, "cannot report on sandboxes");
        }
    }

    /// A write that loses a race is made again by the next pass, from what the watch has shown.
    async fn reflect(&self, mut report: Sandbox) -> Result<()> {
        let (params, mut status) = (PostParams::default(), report.status.take().unwrap_or_default());
        let known = self.objects.lock().get(&report.spec.run_id).cloned();
        let object = match known {
            None => self.create(report).await?,
            Some(known) if known.spec == report.spec => Some(known),
            Some(known) => {
                let edited = Sandbox { spec: report.spec, ..known };
                race("edit a Sandbox", self.api.replace(&edited.name_any(), &params, &edited)).await?
            }
        };
        let Some(mut object) = object else { return Ok(()) };

        // These two change with each heartbeat and each retry.
        let (events, _) = (take(&mut status.events), status.lease_expires_at.take());
        let before = object.status.as_ref().map_or(&[][..], |it| &it.conditions);
        carry_over(&mut status.conditions, before, object.metadata.generation);
        let status = Some(SandboxStatus { observed_generation: object.metadata.generation, ..status });
        if object.status != status {
            object.status = status;
            let written =
                race("write a status", self.api.replace_status(&object.name_any(), &params, &object)).await;
            written?.into_iter().for_each(|it| self.remember(it));
        }
        self.announce(&object, events).await
    }

    /// Named for its run, unless another release in the namespace has a run of that id.
    async fn create(&self, report: Sandbox) -> Result<Option<Sandbox>> {
        let plain = object_name(&report.spec.run_id);
        for name in [plain.clone(), format!("{plain}.{:.8}", sha256_hex(&self.release.name))] {
            let object = Sandbox { metadata: self.release.metadata(name.clone()), ..report.clone() };
            let object =
                match race("create a Sandbox", self.api.create(&PostParams::default(), &object)).await? {
                    Some(created) => created,
                    None => call("read a Sandbox", self.api.get(&name)).await?,
                };
            if object.labels().get(RELEASE_LABEL) == Some(&self.release.name) {
                self.remember(object.clone());
                return Ok(Some(object));
            }
        }
        Err(Reason::NameConflict.error("another release's Sandbox has the name"))
    }

    async fn retire(&self, run: RunId) -> Result<()> {
        // A replica that has just started has not yet looked at every run.
        let key = Key::Run(run.clone());
        self.reconciler.settle(&key).await?;
        let object = self.objects.lock().get(&run).cloned();
        let Some(object) = object else { return Ok(()) };
        if self.reconciler.report(&key).await.is_none() {
            let preconditions = Some(Preconditions { uid: object.uid(), resource_version: None });
            let params = DeleteParams { preconditions, ..Default::default() };
            race("delete a Sandbox", self.api.delete(&object.name_any(), &params)).await?;
            self.objects.lock().remove(&run);
        }
        Ok(())
    }

    /// One that repeats is passed on ever more rarely.
    async fn announce(&self, object: &Sandbox, events: Vec<model::Event>) -> Result<()> {
        let Some(latest) = events.last().map(|event| event.time.0) else { return Ok(()) };
        let since = self.announced.lock().insert(object.spec.run_id.clone(), latest).unwrap_or(self.since);
        for event in events.into_iter().filter(|it| it.time.0 > since && it.count.is_power_of_two()) {
            let event = events::Event {
                type_: if event.kind == EventKind::Warning { EventType::Warning } else { EventType::Normal },
                note: Some(event.message[..event.message.floor_char_boundary(1024)].into()),
                reason: event.reason,
                action: "Reconcile".into(),
                secondary: None,
            };
            call("record an event", self.recorder.publish(&event, &object.object_ref(&()))).await?;
        }
        Ok(())
    }
}
