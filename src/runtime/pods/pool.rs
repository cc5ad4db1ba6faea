//! Pooled Pods. A Pod cannot be renamed, so a claim is two writes, and any replica may do the second.
//!
//! The first rewrites the Pod's annotations to the run's, and succeeds once for each Pod. The second
//! puts up a nameplate: a Pod that is never scheduled, has the run's name, and is owned by the
//! claimed one. It succeeds once for each run, and no link is given to a claimed Pod without it.

use k8s_openapi::api::core::v1::{Pod, PodSchedulingGate, PodSpec};
use kube::{
    Resource, ResourceExt,
    api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::{
    Pods,
    api::{call, race},
    manifest::NAME_ANNOTATION,
    observed::pod_name,
};
use crate::model::{Blueprint, Container, Key, Reason, Result, random_hex, sha256_hex};

/// Says, for all its life, that a Pod's name is not its key's.
pub const POOLED_ANNOTATION: &str = "leasebox.dev/pooled";
/// Stands for the place in a pool that the Pod has, until it is claimed.
const PLACE_LABEL: &str = "leasebox.dev/place";
const NAMEPLATE_LABEL: &str = "leasebox.dev/nameplate";

impl Pods {
    /// A place is filled again while the claimed Pod keeps its name, so each needs a new one.
    pub(super) fn mark_pooled(&self, pod: &mut Pod, place: &Key) {
        pod.metadata.name = Some(format!("{}-{}", pod.name_any(), random_hex::<4>()));
        pod.labels_mut().insert(PLACE_LABEL.into(), self.place(place));
        pod.annotations_mut().insert(POOLED_ANNOTATION.into(), "true".into());
    }

    /// Should a place ever have two, the second shows once the first has gone.
    pub(super) async fn waiting(&self, place: &Key) -> Result<Option<Pod>> {
        let params = ListParams::default().labels(&format!("{PLACE_LABEL}={}", self.place(place)));
        Ok(call("list a pool's Pods", self.api.list(&params))
            .await?
            .into_iter()
            .min_by_key(Pod::creation_timestamp))
    }

    /// The Pod that has the key's name, or that its nameplate stands for, or that lacks one yet.
    pub(super) async fn named(&self, key: &Key) -> Result<Option<Pod>> {
        let found = match self.pod(&self.name(key)).await? {
            Some(plate) if self.is_nameplate(&plate) => self.behind(&plate).await?,
            other => other,
        };
        match self.watch.find(key).filter(|_| found.is_none()) {
            Some(seen) if pod_name(&seen) != self.name(key) => self.pod_of(&seen).await,
            _ => Ok(found),
        }
    }

    pub(super) async fn hand_over(&self, pooled: &Container, blueprint: &Blueprint) -> Result<Container> {
        let path = |map: &str, name: &str| format!("/metadata/{map}/{}", name.replace('/', "~1"));
        let mut annotations = self.naming.labels(blueprint);
        annotations.insert(NAME_ANNOTATION.into(), self.naming.name(&blueprint.key));
        let mut steps = vec![
            json!({"op": "test", "path": "/metadata/uid", "value": pooled.id}),
            json!({"op": "remove", "path": path("labels", PLACE_LABEL)}),
        ];
        let add = |(name, value): (&String, _)| json!({"op": "add", "path": path("annotations", name), "value": value});
        steps.extend(annotations.iter().map(add));
        let patch = Patch::<()>::Json(serde_json::from_value(steps.into()).expect("it is a JSON patch"));
        let pod =
            call("claim a Pod", self.api.patch(pod_name(pooled), &PatchParams::default(), &patch)).await?;

        if let Err(error) = self.put_up_nameplate(&pod, &blueprint.key).await {
            // After any other error the nameplate may be up, and the Pod in use.
            if error.reason != Reason::ClusterUnreachable {
                self.delete(&pod, false).await?;
            }
            return Err(error);
        }
        let claimed = self.container(&pod).filter(|_| pod.metadata.deletion_timestamp.is_none());
        claimed.ok_or_else(|| Reason::SandboxDied.error("the pooled Pod was being deleted"))
    }

    /// Makes sure that a claimed Pod is the one that has its key's name.
    pub(super) async fn put_up_nameplate(&self, claimed: &Pod, key: &Key) -> Result<()> {
        let like = claimed.spec.clone().unwrap_or_default();
        // Whatever admitted the Pod admits its init container.
        let mut containers = like.init_containers.unwrap_or_default();
        containers.iter_mut().for_each(|container| container.volume_mounts = None);
        let plate = Pod {
            metadata: ObjectMeta {
                name: Some(self.name(key)),
                labels: Some([(NAMEPLATE_LABEL.into(), self.naming.scope().into())].into()),
                owner_references: Some(claimed.owner_ref(&()).into_iter().collect()),
                ..Default::default()
            },
            spec: Some(PodSpec {
                containers,
                scheduling_gates: Some(vec![PodSchedulingGate { name: NAMEPLATE_LABEL.into() }]),
                service_account_name: like.service_account_name,
                ..Default::default()
            }),
            status: None,
        };
        let (Ok(holder) | Err(holder)) = self.take_name(&plate).await?;
        match holder.owner_references() {
            [owner] if Some(&owner.uid) == claimed.metadata.uid.as_ref() => Ok(()),
            _ => Err(Reason::SandboxUnverified.error("another Pod has the name of its run")),
        }
    }

    /// Creates the Pod, or else gives the one that has its name.
    pub(super) async fn take_name(&self, pod: &Pod) -> Result<Result<Pod, Pod>> {
        for _ in 0..3 {
            if let Some(created) =
                race("create the Pod", self.api.create(&PostParams::default(), pod)).await?
            {
                return Ok(Ok(created));
            }
            match self.pod(&pod.name_any()).await? {
                // The garbage collector would get to it, a little later.
                Some(plate) if self.is_nameplate(&plate) && self.behind(&plate).await?.is_none() => {
                    self.delete(&plate, true).await?
                }
                Some(holder) => return Ok(Err(holder)),
                None => {}
            }
        }
        Err(Reason::NameConflict.error("other Pods keep taking the sandbox's name"))
    }

    fn place(&self, key: &Key) -> String {
        sha256_hex(self.naming.name(key))[..32].into()
    }

    fn is_nameplate(&self, pod: &Pod) -> bool {
        pod.labels().get(NAMEPLATE_LABEL).is_some_and(|scope| scope == self.naming.scope())
    }

    async fn behind(&self, plate: &Pod) -> Result<Option<Pod>> {
        let [owner] = plate.owner_references() else { return Ok(None) };
        Ok(self.pod(&owner.name).await?.filter(|pod| pod.metadata.uid.as_ref() == Some(&owner.uid)))
    }
}
