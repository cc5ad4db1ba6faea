//! The longest grant that a Pod's supervisor may have had, written on the Pod before it is given.
//!
//! So any replica knows when the commands on a lost node have surely stopped, whatever has become
//! of the run's row and of the replica that gave the grant. Heartbeats of one length write nothing.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::api::call;

const ANNOTATION: &str = "leasebox.dev/longest-grant-seconds";

/// With some room, as a lease is read a little after it was taken.
pub fn annotation(lease: Duration) -> (String, String) {
    (ANNOTATION.into(), (lease.as_secs() + lease.as_secs() / 8 + 2).to_string())
}

/// A Pod without one was never given a grant.
pub fn of(pod: &Pod) -> Duration {
    let seconds = pod.annotations().get(ANNOTATION).and_then(|seconds| seconds.parse::<u32>().ok());
    Duration::from_secs(seconds.unwrap_or_default().into())
}

/// Makes room for `lease`, unless the Pod is on its way out, and returns the new horizon.
pub async fn extend(api: Api<Pod>, name: String, uid: String, lease: Duration) -> Option<Duration> {
    let pod = call("read the Pod", api.get(&name)).await.ok()?;
    if pod.uid() != Some(uid) || pod.metadata.deletion_timestamp.is_some() {
        return None;
    }
    if of(&pod) >= lease {
        return Some(of(&pod));
    }
    let (key, value) = annotation(lease);
    let patch = json!({"metadata": {"resourceVersion": pod.resource_version(), "annotations": {key: value}}});
    let extended =
        call("annotate the Pod", api.patch(&name, &PatchParams::default(), &Patch::Merge(patch))).await;
    extended.ok().as_ref().map(of)
}
