//! The one Pod that leasebox asks for, and the check that it got it.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, SecurityContext, VolumeMount};
use serde_json::{Value, json};

use super::{Pods, horizon, install, release::Claim};
use crate::{
    channel::{BINARY, BOUNDS_VARIABLE, MOUNT, tls},
    model::{Binding, Blueprint, Class, HOME, NetworkMode, Reason, Result, SKILLS, workdir_mount},
    workspace::{Checked, SandboxUser},
};

/// The chart's NetworkPolicy cuts off every sandbox in which this is not `bridge`.
const NETWORK_LABEL: &str = "leasebox.dev/network";
/// Draws a new controller to the node whose volume this sandbox holds.
const PINNED_LABEL: &str = "leasebox.dev/pinned";
/// Holds the name that [`Naming`](crate::model::Naming) gives, which may not be fit for a Pod.
pub const NAME_ANNOTATION: &str = "leasebox.dev/name";
/// How long a sandbox stays on a node that is not ready, unless its class says otherwise.
const LOST_NODE_SECONDS: u32 = 30;

/// A directory of a volume claim that a sandbox sees.
pub struct Mount<'a> {
    pub checked: Checked,
    pub target: String,
    claim: &'a Claim,
    volume: &'static str,
}

impl Pods {
    /// The user's directories that the sandbox sees, each checked just now.
    pub(super) fn mounts(&self, binding: &Binding) -> Result<Vec<Mount<'_>>> {
        let (workspace, user) = (&self.common.workspace, &binding.uid_directory);
        let mut mounts = Vec::new();
        if let Some(workdir) = &binding.workdir {
            let none = || Reason::DataRootUnusable.error("the release has no volume claim for workdirs");
            let claim = self.home.data.as_ref().ok_or_else(none)?;
            let checked = workspace.workdir(user, workdir)?;
            mounts.push(Mount { checked, target: workdir_mount(workdir), claim, volume: "data" });
        }
        if let Some(claim) = &self.home.skills
            && let Some(checked) = workspace.skills(user)?
        {
            mounts.push(Mount { checked, target: SKILLS.into(), claim, volume: "skills" });
        }
        Ok(mounts)
    }

    pub(super) fn manifest(&self, blueprint: &Blueprint, mounts: &[Mount<'_>]) -> Pod {
        let class = &*blueprint.class;
        let offline = class.network.mode != NetworkMode::Bridge;
        let pinned = mounts.iter().any(|mount| mount.claim.is_local);

        let mut metadata = self.release.metadata(self.name(&blueprint.key));
        let labels = metadata.labels.get_or_insert_default();
        labels.extend(self.naming.scope_labels());
        labels.insert(NETWORK_LABEL.into(), if offline { "none" } else { "bridge" }.into());
        labels.extend(pinned.then(|| (PINNED_LABEL.into(), "true".into())));
        let annotations = metadata.annotations.insert(self.naming.labels(blueprint));
        annotations.insert(NAME_ANNOTATION.into(), self.naming.name(&blueprint.key));
        annotations.extend([horizon::annotation(blueprint.lease)]);

        let mut volumes = vec![
            json!({"name": "supervisor", "emptyDir": {}}),
            json!({"name": "home", "emptyDir": {"medium": "Memory", "sizeLimit": class.resources.home}}),
            json!({"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": class.resources.tmp}}),
        ];
        let claim = |Mount { volume, claim, target, .. }: &Mount| json!({"name": volume, "persistentVolumeClaim": {"claimName": claim.name, "readOnly": target == SKILLS}});
        volumes.extend(mounts.iter().map(claim));
        let own_secrets = self.home.pull_secrets.iter().map(|it| &it.name);
        let secrets = own_secrets
            .chain(class.placement.image_pull_secrets.iter().map(|it| &it.name))
            .collect::<BTreeSet<_>>();
        let on_own_node = json!({"key": "metadata.name", "operator": "In", "values": [self.home.node]});

        let spec = json!({
            "initContainers": [self.installer(class)],
            "containers": [self.sandbox(blueprint, mounts)],
            "volumes": volumes,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "serviceAccountName": self.release.anchor.name,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostname": "sandbox",
            // With nobody to ask, a look-up fails at once.
            "dnsPolicy": offline.then_some("None"),
            "dnsConfig": offline.then(|| json!({"nameservers": ["127.0.0.1"]})),
            "imagePullSecrets": secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
            "runtimeClassName": class.runtime_class_name,
            "nodeSelector": class.placement.node_selector,
            "tolerations": tolerations(class),
            "affinity": pinned.then(|| json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution":
                {"nodeSelectorTerms": [{"matchFields": [on_own_node]}]}}})),
        });
        Pod { metadata, spec: serde_json::from_value(spec).expect("it is a PodSpec"), status: None }
    }

    fn installer(&self, class: &Class) -> Value {
        json!({
            "name": "install",
            "image": self.home.image,
            "imagePullPolicy": self.home.pull_policy,
            "args": [install::VERB, hex::encode(self.identity.key.public())],
            "volumeMounts": [{"name": "supervisor", "mountPath": MOUNT}, {"name": "tmp", "mountPath": "/tmp"}],
            "resources": self.resources(class),
            "securityContext": self.confinement(),
        })
    }

    fn sandbox(&self, blueprint: &Blueprint, mounts: &[Mount<'_>]) -> Value {
        let class = &*blueprint.class;
        let bounds = serde_json::to_string(&self.common.bounds(blueprint)).expect("bounds are plain data");
        let own = [
            json!({"name": "supervisor", "mountPath": MOUNT, "readOnly": true}),
            json!({"name": "home", "mountPath": HOME}),
            json!({"name": "tmp", "mountPath": "/tmp"}),
        ];
        let users = mounts.iter().map(|Mount { checked, target, claim, volume }| {
            let path: PathBuf = Path::new(&claim.sub_path).join(&checked.path);
            json!({"name": volume, "mountPath": target, "subPath": path, "readOnly": target == SKILLS})
        });
        json!({
            "name": "sandbox",
            "image": image(class),
            "imagePullPolicy": self.options.pull_policy,
            "command": [format!("{MOUNT}/{BINARY}"), tls::LISTEN_ARGUMENT],
            "workingDir": "/",
            "env": [{"name": BOUNDS_VARIABLE, "value": bounds}],
            "volumeMounts": own.into_iter().chain(users).collect::<Value>(),
            "terminationMessagePath": install::UNREACHABLE_FILE,
            "resources": self.resources(class),
            "securityContext": self.confinement(),
        })
    }

    fn resources(&self, class: &Class) -> Value {
        let (limits, share) = (class.resources, |of: u64| (of * self.options.request_percent).div_ceil(100));
        json!({
            "limits": {"memory": limits.memory, "cpu": limits.cpu},
            "requests": {"memory": share(limits.memory.0).to_string(), "cpu": format!("{}m", share(limits.cpu.0))},
        })
    }

    fn confinement(&self) -> Value {
        let SandboxUser { uid, gid } = self.common.workspace.user;
        json!({
            "runAsUser": uid,
            "runAsGroup": gid,
            "runAsNonRoot": true,
            "readOnlyRootFilesystem": true,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        })
    }
}

pub fn image(class: &Class) -> String {
    match &class.image_digest {
        Some(digest) if !class.image.contains('@') => format!("{}@{digest}", class.image),
        _ => class.image.clone(),
    }
}

fn tolerations(class: &Class) -> Value {
    let own = &class.placement.tolerations;
    let taints = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].into_iter();
    let defaults = taints.filter(|taint| own.iter().all(|it| it.key.as_deref() != Some(taint))).map(
        |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": LOST_NODE_SECONDS}),
    );
    own.iter().map(|it| json!(it)).chain(defaults).collect()
}

pub fn is_offline(pod: &Pod) -> bool {
    pod.metadata.labels.as_ref().and_then(|labels| labels.get(NETWORK_LABEL)).is_none_or(|it| it != "bridge")
}

/// Admission webhooks may rewrite a Pod: they add sidecars, credentials and volumes.
pub fn verify(asked: &Pod, found: &Pod) -> Result<()> {
    let (want, has) = (asked.spec.clone().unwrap_or_default(), found.spec.clone().unwrap_or_default());
    let names = |list: &[Container]| list.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
    let all =
        |spec: &PodSpec| [spec.init_containers.clone().unwrap_or_default(), spec.containers.clone()].concat();
    let (wanted, present) = (all(&want), all(&has));
    let pairs = || wanted.iter().zip(&present);
    // A platform may add a label of its own; that takes nothing away.
    let confinement =
        |it: &Option<SecurityContext>| it.clone().map(|it| SecurityContext { se_linux_options: None, ..it });
    let mounts = |list: &Option<Vec<VolumeMount>>| {
        list.iter()
            .flatten()
            .map(|it| (it.name.clone(), it.sub_path.clone(), it.read_only == Some(true)))
            .collect::<Vec<_>>()
    };
    let shared = [has.host_network, has.host_pid, has.host_ipc, has.share_process_namespace];

    let properties = [
        ("containers", names(&wanted) == names(&present)),
        (
            "confinement",
            pairs().all(|(a, b)| confinement(&a.security_context) == confinement(&b.security_context)),
        ),
        ("mounts", pairs().all(|(a, b)| mounts(&a.volume_mounts) == mounts(&b.volume_mounts))),
        ("namespaces", !shared.contains(&Some(true))),
        (
            "runtime class",
            want.runtime_class_name.is_none() || want.runtime_class_name == has.runtime_class_name,
        ),
        ("network", is_offline(asked) == is_offline(found)),
    ];
    match properties.iter().find(|(_, holds)| !holds) {
        Some((property, _)) => Err(Reason::ClusterRefused.error(format!(
            "admission changed the Pod's {property}; exempt sandboxes from the webhook that does"
        ))),
        None => Ok(()),
    }
}
