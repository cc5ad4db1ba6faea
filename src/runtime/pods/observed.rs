//! A Pod, as the model's container.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition, PodStatus};
use kube::ResourceExt;

use super::{api::object_name, identity::Identity, manifest::NAME_ANNOTATION, pool::POOLED_ANNOTATION};
use crate::model::{Container, Death, Error, Key, NODE_LABEL, Naming, Phase, Reason};

const POD_LABEL: &str = "leasebox.dev/pod";

pub fn pod_name(container: &Container) -> &str {
    container.labels.get(POD_LABEL).map_or(&container.id, |name| name)
}

/// `None` outside the scope. A stray goes by its Pod's name.
pub fn container(naming: &Naming, identity: &Identity, pod: &Pod) -> Option<Container> {
    naming.in_scope(pod.labels()).then_some(())?;
    let is_forged = identity.is_sealed(pod) == Some(false);
    let is_pooled = pod.annotations().contains_key(POOLED_ANNOTATION) && !is_forged;
    let name =
        pod.annotations().get(NAME_ANNOTATION).filter(|it| is_pooled || object_name(it) == pod.name_any());
    let key = name.and_then(|name| naming.key(name)).unwrap_or_else(|| Key::Stray(pod.name_any()));

    let mut labels = pod.annotations().clone();
    labels.retain(|name, _| name.starts_with(&naming.label("")) && !name.contains('/'));
    labels
        .extend(pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).map(|it| (NODE_LABEL.into(), it)));
    labels.insert(POD_LABEL.into(), pod.name_any());
    let phase = phase(pod);
    let state = match phase {
        _ if pod.metadata.deletion_timestamp.is_some() => "terminating",
        Phase::Starting(_) => "pending",
        Phase::Running => "running",
        Phase::Dead(_) => "exited",
    };
    let binding = naming.binding(&key, &labels).filter(|_| !is_forged);
    Some(Container { id: pod.uid()?, key, phase, binding, state: state.into(), labels })
}

/// When a node falls silent, the control plane marks its Pods unready over their containers' heads.
pub fn lost_node(pod: &Pod) -> Option<Error> {
    let status = pod.status.as_ref()?;
    let is_lost = condition(status, "Ready", "False").is_some() && sandbox(status)?.ready;
    let node = pod.spec.as_ref()?.node_name.as_ref()?;
    is_lost.then(|| Reason::NodeLost.error(format!("the node {node} has stopped reporting")))
}

fn phase(pod: &Pod) -> Phase {
    let unknown = PodStatus::default();
    let status = pod.status.as_ref().unwrap_or(&unknown);
    if let Some(death) = death(pod, status) {
        return Phase::Dead(death);
    }
    let runs = sandbox(status).and_then(|it| it.state.as_ref()).is_some_and(|state| state.running.is_some());
    match lost_node(pod) {
        None if runs && status.pod_ip.is_some() => Phase::Running,
        lost => Phase::Starting(lost.or_else(|| obstacle(status))),
    }
}

fn death(pod: &Pod, status: &PodStatus) -> Option<Death> {
    let ended = containers(status).find_map(|it| {
        let ended = it.state.as_ref()?.terminated.as_ref()?;
        (it.name == "sandbox" || ended.exit_code != 0).then_some((&it.name, ended))
    });
    let is_deleted = pod.metadata.deletion_timestamp.is_some();
    (ended.is_some() || is_deleted || status.phase.as_deref() == Some("Failed")).then_some(())?;

    let out_of_memory = ended.is_some_and(|(_, it)| it.reason.as_deref() == Some("OOMKilled"));
    let disruption = condition(status, "DisruptionTarget", "True").map(|it| &it.message);
    let disruption = disruption.or(status.reason.as_ref().map(|_| &status.message));
    let (reason, cause) = match (lost_node(pod), disruption, ended) {
        (Some(lost), ..) => (Some(lost.reason), lost.detail),
        (_, Some(why), _) => (Some(Reason::Evicted), format!("it was evicted: {}", text(why))),
        _ if is_deleted => (None, "its Pod was deleted".into()),
        _ if out_of_memory => (None, "it ran out of memory".into()),
        (.., Some((name, it))) => (None, format!("the container {name} exited with code {}", it.exit_code)),
        _ => (None, "its Pod failed".into()),
    };
    Some(Death { cause, out_of_memory: out_of_memory && !is_deleted, reason })
}

fn obstacle(status: &PodStatus) -> Option<Error> {
    // The scheduler's own errors pass, such as when a write to the Pod races with its binding.
    let unscheduled = condition(status, "PodScheduled", "False");
    if let Some(unscheduled) = unscheduled.filter(|it| it.reason.as_deref() == Some("Unschedulable")) {
        return Some(
            Reason::Unschedulable.error(format!("no node takes the Pod: {}", text(&unscheduled.message))),
        );
    }
    containers(status).find_map(|container| {
        // The kubelet's own messages hold the node's paths, and change with each attempt.
        match container.state.as_ref()?.waiting.as_ref()?.reason.as_deref()? {
            "ContainerCreating" | "PodInitializing" => None,
            why if why.contains("Image") || why == "RegistryUnavailable" => Some(
                Reason::ImagePullFailed.error(format!("the node cannot get the image {}", container.image)),
            ),
            why => {
                Some(Reason::SandboxFailed.error(format!("the container {} waits: {why}", container.name)))
            }
        }
    })
}

fn containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten()
}

fn sandbox(status: &PodStatus) -> Option<&ContainerStatus> {
    status.container_statuses.as_ref()?.first()
}

fn condition<'a>(status: &'a PodStatus, kind: &str, value: &str) -> Option<&'a PodCondition> {
    status.conditions.iter().flatten().find(|it| it.type_ == kind && it.status == value)
}

fn text(message: &Option<String>) -> &str {
    message.as_deref().unwrap_or("no reason was given")
}
