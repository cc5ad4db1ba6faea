//! Sandboxes as Pods. Any number of replicas may share a scope: names and UIDs are their lock.

pub mod api;
mod connect;
mod horizon;
mod identity;
mod install;
mod isolation;
mod manifest;
mod observed;
mod pool;
mod release;
mod watch;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::json;
use tokio::{
    sync::{Semaphore, broadcast::error::RecvError},
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use self::{
    api::{call, object_name, race},
    identity::{Identity, SEAL_ANNOTATION},
    isolation::Witness,
    observed::pod_name,
    release::Home,
    watch::Watch,
};
pub use self::{
    install::{VERB as INSTALL_VERB, install},
    release::Release,
    watch::follow,
};
use super::{Change, Channel, Common, Inspect, Readiness, Runtime};
use crate::{
    model::{Binding, Blueprint, Check, Class, Container, Key, Naming, Reason, Result},
    settings::PodSettings,
};

/// A replica that starts looks at every Pod, and each read at once is a connection.
const CONCURRENT_READS: usize = 32;
/// How long one attempt waits for a kubelet to confirm a removal.
const REMOVE_PATIENCE: Duration = Duration::from_secs(15);
const FINALIZER_PATIENCE: Duration = Duration::from_secs(2);
const CONNECT_PATIENCE: Duration = Duration::from_secs(40);
/// For every replica to learn of a deletion and stop granting, and for a supervisor to kill.
const FENCE_MARGIN: Duration = Duration::from_secs(10);

pub struct Pods {
    api: Api<Pod>,
    release: Release,
    home: Home,
    naming: Naming,
    common: Common,
    options: PodSettings,
    identity: Identity,
    version: String,
    witness: Witness,
    reading: Semaphore,
    watch: Arc<Watch>,
    _watching: AbortOnDropHandle<()>,
}

impl Pods {
    pub async fn start(release: Release, prefix: &str, options: PodSettings, common: Common) -> Result<Self> {
        let api = Api::default_namespaced(release.client.clone());
        let (naming, identity) = (release.naming(prefix), Identity::new(&options.channel_key));
        let home = release.home(&common.workspace).await?;
        let version = call("ask for its version", release.client.apiserver_version()).await?.git_version;
        let (witness, reading) = (Witness::at(options.own_ip), Semaphore::new(CONCURRENT_READS));

        let (watch, scope) = (Watch::new(), (naming.clone(), identity.clone()));
        let events = follow(api.clone(), &selector(&naming));
        let watching = watch.clone().run(events, move |pod| observed::container(&scope.0, &scope.1, pod));
        let _watching = AbortOnDropHandle::new(tokio::spawn(watching));
        Ok(Self {
            api,
            release,
            home,
            naming,
            common,
            options,
            identity,
            version,
            witness,
            reading,
            watch,
            _watching,
        })
    }

    pub fn naming(&self) -> &Naming {
        &self.naming
    }

    fn name(&self, key: &Key) -> String {
        match key {
            Key::Stray(name) => name.clone(),
            _ => object_name(&self.naming.name(key)),
        }
    }

    fn container(&self, pod: &Pod) -> Option<Container> {
        observed::container(&self.naming, &self.identity, pod)
    }

    async fn pod(&self, name: &str) -> Result<Option<Pod>> {
        let _turn = self.reading.acquire().await;
        call("read a Pod", self.api.get_opt(name)).await
    }

    /// `None` also for a pooled container that a run has claimed since.
    async fn pod_of(&self, container: &Container) -> Result<Option<Pod>> {
        let is_same = |now: Container| (&now.id, &now.key) == (&container.id, &container.key);
        Ok(self.pod(pod_name(container)).await?.filter(|pod| self.container(pod).is_some_and(is_same)))
    }

    /// With `force`, the API server forgets the Pod without a word from its node.
    async fn delete(&self, pod: &Pod, force: bool) -> Result<()> {
        // A claim that comes in between saves a pooled Pod.
        let is_pooled = self.container(pod).is_some_and(|it| it.key.is_pool());
        let resource_version = pod.resource_version().filter(|_| is_pooled);
        let preconditions = Some(Preconditions { uid: pod.uid(), resource_version });
        let params =
            DeleteParams { preconditions, grace_period_seconds: force.then_some(0), ..<_>::default() };
        race("delete a Pod", self.api.delete(&pod.name_any(), &params)).await.map(drop)
    }

    async fn seal(&self, pod: &Pod) -> Result<()> {
        let uid = pod.uid().unwrap_or_default();
        // A UID cannot change, so naming it keeps the patch from a later Pod.
        let patch =
            json!({"metadata": {"uid": uid, "annotations": {SEAL_ANNOTATION: self.identity.seal(&uid)}}});
        let (name, params) = (pod.name_any(), PatchParams::default());
        call("seal the Pod", self.api.patch_metadata(&name, &params, &Patch::Merge(patch))).await.map(drop)
    }
}

fn selector(naming: &Naming) -> String {
    naming.scope_labels().map(|(name, value)| format!("{name}={value}")).join(",")
}

#[async_trait]
impl Runtime for Pods {
    async fn list(&self) -> Result<Vec<Container>> {
        if let Some(containers) = self.watch.list() {
            return Ok(containers);
        }
        let listed =
            call("list Pods", self.api.list(&ListParams::default().labels(&selector(&self.naming)))).await?;
        Ok(listed.iter().filter_map(|pod| self.container(pod)).collect())
    }

    /// Never from the watch: that a Pod is absent lets a new owner in.
    async fn observe(&self, key: &Key) -> Result<Option<Container>> {
        let pod = match key {
            Key::Pool(..) => self.waiting(key).await?,
            _ => self.named(key).await?,
        };
        Ok(pod.and_then(|pod| self.container(&pod)).filter(|found| found.key == *key))
    }

    async fn create(&self, blueprint: &Blueprint) -> Result<Container> {
        let mut asked = self.manifest(blueprint, &self.mounts(&blueprint.binding)?);
        if let place @ Key::Pool(..) = &blueprint.key {
            self.mark_pooled(&mut asked, place);
        }
        let taken = || Reason::NameConflict.error("a Pod outside this scope has the sandbox's name");
        let Ok(pod) = self.take_name(&asked).await? else {
            // Another replica came first, and the planner will judge its Pod like any other.
            return self.observe(&blueprint.key).await?.ok_or_else(taken);
        };
        if let Err(error) = async { manifest::verify(&asked, &pod).map(|()| self.seal(&pod))?.await }.await {
            return self.delete(&pod, false).await.and(Err(error));
        }
        self.container(&pod).ok_or_else(taken)
    }

    async fn connect(&self, container: &Container) -> Result<Channel> {
        let silent = |_| Reason::PodUnreachable.error("the sandbox's supervisor stopped answering");
        timeout(CONNECT_PATIENCE, self.link(container)).await.map_err(silent)?
    }

    fn can_claim(&self, blueprint: &Blueprint) -> bool {
        blueprint.binding.workdir.is_none() && self.mounts(&blueprint.binding).is_ok_and(|it| it.is_empty())
    }

    async fn claim(&self, pooled: &Container, blueprint: &Blueprint) -> Result<Container> {
        self.hand_over(pooled, blueprint).await
    }

    async fn remove(&self, container: &Container) -> Result<()> {
        let (began, change) = (Instant::now(), Change::Container(container.key.clone()));
        let mut changes = self.changes().filter(|it| std::future::ready(*it == change));
        while let Some(pod) = self.pod_of(container).await? {
            let fence = horizon::of(&pod) + FENCE_MARGIN;
            let is_fenced = self.watch.deleted_for(&container.id).is_some_and(|waited| waited > fence);
            let lost = observed::lost_node(&pod);
            // A grace of 0 means that the kubelet has confirmed, or that the Pod was forced.
            if let (Some(0), [finalizer, ..]) = (pod.metadata.deletion_grace_period_seconds, pod.finalizers())
                && began.elapsed() > FINALIZER_PATIENCE
            {
                let detail = format!("the finalizer {finalizer} keeps the deleted Pod from going");
                return Err(Reason::ClusterRefused.error(detail));
            } else if pod.metadata.deletion_timestamp.is_none() || is_fenced {
                self.delete(&pod, is_fenced).await?;
            } else if lost.is_some() || began.elapsed() > REMOVE_PATIENCE {
                let cause =
                    lost.map_or("the Pod's node has not confirmed its removal".into(), |it| it.detail);
                let wait =
                    format!("its commands have surely stopped {} s after the deletion", fence.as_secs());
                return Err(Reason::NodeLost.error(format!("{cause}; {wait}")));
            }
            let _ = timeout(Duration::from_secs(2), changes.next()).await;
        }
        Ok(())
    }

    fn changes(&self) -> BoxStream<'static, Change> {
        let changes = stream::unfold(self.watch.changes.subscribe(), |mut changes| async {
            match changes.recv().await {
                Err(RecvError::Closed) => std::future::pending().await,
                change => Some((change.unwrap_or(Change::Missed), changes)),
            }
        });
        changes.boxed()
    }
}

#[async_trait]
impl Inspect for Pods {
    async fn find(&self, id: &str) -> Result<Option<Container>> {
        let Some(listed) = self.list().await?.into_iter().find(|it| it.id == id) else { return Ok(None) };
        Ok(self.observe(&listed.key).await?.filter(|found| found.id == id))
    }

    /// An image, a quota or a node can hold up one Pod, but none makes the controller unready.
    async fn readiness(&self, class: &Class) -> Readiness {
        let one = ListParams::default().labels(&selector(&self.naming)).limit(1).match_any();
        let outcome = match self.watch.is_current() {
            true => Ok(()),
            false => call("list Pods", self.api.list_metadata(&one)).await.map(drop),
        };
        let outcome = outcome.map(|()| format!("Kubernetes {}", self.version));
        Readiness {
            version: Some(self.version.clone()),
            image_reference: Some(manifest::image(class)),
            checks: vec![Check { name: "cluster".into(), outcome }],
        }
    }

    /// Has the API server try a Pod of the class, with all its admission rules, and store nothing.
    async fn admits(&self, class: &Arc<Class>) -> Result<()> {
        let binding = Binding {
            uid_directory: String::new(),
            owner: String::new(),
            workdir: None,
            class: class.name.clone(),
            created_at: 0,
            lifetime_seconds: class.max_lifetime_seconds,
            restarts: 0,
        };
        let key = Key::Stray(format!("{}-trial", self.release.name));
        let asked = self.manifest(
            &Blueprint { key, binding, class: class.clone(), job_mounts: None, lease: Duration::ZERO },
            &[],
        );
        let trial = PostParams { dry_run: true, ..Default::default() };
        manifest::verify(&asked, &call("create its Pods", self.api.create(&trial, &asked)).await?)
    }
}
