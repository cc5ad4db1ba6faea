//! Puts the namespace's `SandboxClass` objects in force, and says on each whether it is usable.

use std::{collections::BTreeMap, convert::Infallible, mem::take, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
    runtime::watcher::Event,
};
use serde_json::json;
use tokio::{sync::watch, time::timeout};

use super::status::carry_over;
use crate::{
    model::{
        Class, ClassName, ClassStatus, Classes, Key, READY, Reason, Removal, Result, SandboxClass, Timestamp,
    },
    reconcile::Reconciler,
    runtime::{
        Inspect,
        pods::{Release, api::race, follow},
    },
};

/// What makes a class unusable, such as a missing RuntimeClass, can come right unannounced.
const RECHECK: Duration = Duration::from_secs(60);

/// Untyped, so that one object that cannot be read does not hide the others.
type Objects = BTreeMap<String, DynamicObject>;

pub struct ClassWatch {
    api: Api<DynamicObject>,
    events: BoxStream<'static, Option<Event<DynamicObject>>>,
    objects: Objects,
    relisted: Objects,
    judge: Judge,
}

struct Judge {
    /// Those of the settings. An object of the same name takes the place of one.
    configured: Vec<Arc<Class>>,
    classes: Classes,
    production: bool,
    runtime: Arc<dyn Inspect>,
    reconciler: Arc<Reconciler>,
    /// By UID, what was last said. Two releases that disagree on a class do not take turns.
    said: BTreeMap<String, (Option<i64>, Result<()>)>,
}

impl ClassWatch {
    pub fn new(
        release: &Release,
        classes: Classes,
        production: bool,
        runtime: Arc<dyn Inspect>,
        reconciler: Arc<Reconciler>,
    ) -> Self {
        let api =
            Api::default_namespaced_with(release.client.clone(), &ApiResource::erase::<SandboxClass>(&()));
        let (configured, said) = (classes.all(), BTreeMap::new());
        let judge = Judge { configured, classes, production, runtime, reconciler, said };
        Self {
            events: follow(api.clone(), "").boxed(),
            api,
            objects: Objects::new(),
            relisted: Objects::new(),
            judge,
        }
    }

    /// Waits for the next change, or the first listing, and puts it in force. Cancel safe.
    pub async fn load(&mut self) {
        loop {
            match self.events.next().await.flatten() {
                Some(Event::Init) => self.relisted.clear(),
                Some(Event::InitApply(it)) => _ = self.relisted.insert(it.name_any(), it),
                Some(Event::InitDone) => break self.objects = take(&mut self.relisted),
                Some(Event::Apply(it)) => break drop(self.objects.insert(it.name_any(), it)),
                Some(Event::Delete(it)) => break drop(self.objects.remove(&it.name_any())),
                None => {}
            }
        }
        self.judge.classes.replace(self.judge.in_force(&self.objects));
    }

    pub async fn run(&mut self, mut leads: watch::Receiver<bool>) -> Infallible {
        loop {
            let before = self.judge.classes.all();
            // Both are cancel safe.
            let is_due = tokio::select! {
                loaded = timeout(RECHECK, self.load()) => loaded.is_err(),
                _ = leads.changed() => true,
            };
            self.judge.reconciler.wake_pools();
            if *leads.borrow() {
                self.judge.restart_stuck(&before).await;
                self.judge.report(&self.api, &self.objects, is_due).await;
            }
        }
    }
}

impl Judge {
    fn in_force(&self, objects: &Objects) -> Vec<Arc<Class>> {
        let derived = objects.values().filter_map(|object| self.derive(object, objects).ok());
        // The chart's `default` may be laxer than an edit gone wrong meant it to be.
        let is_faulty = |object| self.derive(object, objects).is_err();
        let last_good =
            objects.get(&*ClassName::default()).is_some_and(is_faulty).then(|| self.classes.default_class());
        self.configured.iter().cloned().chain(last_good).chain(derived).collect()
    }

    fn derive(&self, object: &DynamicObject, objects: &Objects) -> Result<Arc<Class>> {
        let (name, default): (ClassName, _) = (object.name_any().parse()?, ClassName::default());
        let own_default = objects.get(&*default).filter(|_| name != default);
        let base = own_default.map(|it| self.derive(it, objects)).transpose();
        let base = base.map_err(|error| error.reason.error(format!("the class default: {error}")))?;
        let base = base.or_else(|| self.configured.iter().find(|it| it.name == default).cloned());
        let spec = serde_path_to_error::deserialize(&object.data["spec"]);
        let spec = spec.map_err(|error| Reason::InvalidRequest.error(error.to_string()))?;
        let class = base.unwrap_or_default().derive(name, spec)?;
        if self.production && !class.is_pinned() {
            return Err(Reason::InvalidRequest.error("in production, write the image as NAME@sha256:…"));
        }
        Ok(Arc::new(class))
    }

    /// An edit leaves running sandboxes alone, but one that could never start tries it at once.
    async fn restart_stuck(&self, before: &[Arc<Class>]) {
        let edited: Vec<_> = self.classes.all().into_iter().filter(|class| !before.contains(class)).collect();
        if edited.is_empty() {
            return;
        }
        let never_started = [Reason::Unschedulable, Reason::ImagePullFailed].map(Reason::camel_case);
        for sandbox in self.reconciler.reports().await {
            if edited.iter().any(|class| class.name == sandbox.spec.class) {
                let (key, reconciler) = (Key::Run(sandbox.spec.run_id.clone()), self.reconciler.clone());
                let is_stuck = sandbox.ready().is_some_and(|ready| never_started.contains(&&*ready.reason));
                if let Some(id) = sandbox.status.and_then(|status| status.sandbox_id).filter(|_| is_stuck) {
                    tokio::spawn(async move { reconciler.remove(&key, &id, Removal::Deleted).await });
                }
            }
        }
    }

    async fn report(&mut self, api: &Api<DynamicObject>, objects: &Objects, recheck: bool) {
        self.said.retain(|uid, _| objects.values().any(|it| it.metadata.uid.as_ref() == Some(uid)));
        for object in objects.values() {
            let (uid, generation) = (object.uid().unwrap_or_default(), object.metadata.generation);
            let said = self.said.get(&uid).filter(|(of, _)| *of == generation).map(|(_, verdict)| verdict);
            if said.is_some_and(|verdict| verdict.is_ok() || !recheck) {
                continue;
            }
            let verdict = async { self.runtime.admits(&self.derive(object, objects)?).await }.await;
            if said == Some(&verdict) {
                continue;
            }
            match write(api, object, &verdict).await {
                Ok(()) => _ = self.said.insert(uid, (generation, verdict)),
                Err(error) => {
                    tracing::warn!(reason = error.reason.code(), %error, "cannot report on a class")
                }
            }
        }
    }
}

async fn write(api: &Api<DynamicObject>, object: &DynamicObject, verdict: &Result<()>) -> Result<()> {
    let (status, reason, message) = match verdict {
        Ok(()) => ("True", "Usable", "Leases can ask for this class".into()),
        Err(error) => ("False", error.reason.camel_case(), error.detail.clone()),
    };
    let mut conditions = vec![Condition {
        type_: READY.into(),
        status: status.into(),
        reason: reason.into(),
        message,
        last_transition_time: Time(Timestamp::now()),
        observed_generation: None,
    }];
    let before: ClassStatus = serde_json::from_value(object.data["status"].clone()).unwrap_or_default();
    carry_over(&mut conditions, &before.conditions, object.metadata.generation);
    let status = ClassStatus { conditions, observed_generation: object.metadata.generation };
    if status != before {
        let (name, patch) = (object.name_any(), Patch::Merge(json!({"status": status})));
        race("write a class's status", api.patch_status(&name, &PatchParams::default(), &patch)).await?;
    }
    Ok(())
}
