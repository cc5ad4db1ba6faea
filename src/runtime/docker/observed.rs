//! The engine's descriptions of containers, as the model's. `None` means outside the scope.

use std::collections::{BTreeMap, HashMap};

use bollard::models::{ContainerInspectResponse, ContainerState, ContainerSummary, EventMessage};

use super::engine::without_paths;
use crate::{
    model::{Container, Death, Key, Naming, Phase},
    runtime::Change,
};

pub fn listed(naming: &Naming, it: ContainerSummary) -> Option<Container> {
    let state = it.state.map(|state| state.to_string()).unwrap_or_default();
    let death = Death { cause: format!("it is {state}"), ..Default::default() };
    container(naming, it.id?, it.names?.first()?, it.labels?, state, death)
}

pub fn inspected(naming: &Naming, it: ContainerInspectResponse) -> Option<Container> {
    let status = it.state.unwrap_or_default();
    let state = status.status.map(|state| state.to_string()).unwrap_or_default();
    let death = death(&state, status);
    container(naming, it.id?, &it.name?, it.config?.labels?, state, death)
}

pub fn hint(naming: &Naming, event: EventMessage) -> Option<Change> {
    let actor = event.actor?;
    match event.action?.as_str() {
        // Docker's words and Podman's.
        "start" | "die" | "died" | "pause" | "rename" | "destroy" | "remove" | "create" => {
            Some(Change::Container(key(naming, &actor.id?, actor.attributes?.get("name")?)))
        }
        _ => None,
    }
}

fn key(naming: &Naming, id: &str, name: &str) -> Key {
    naming.key(name.trim_start_matches('/')).unwrap_or_else(|| Key::Stray(id.into()))
}

fn container(
    naming: &Naming,
    id: String,
    name: &str,
    labels: HashMap<String, String>,
    state: String,
    death: Death,
) -> Option<Container> {
    let labels: BTreeMap<_, _> = labels.into_iter().collect();
    let key = key(naming, &id, name);
    // Creating includes starting, so one seen in any other state will not come to run. A paused
    // one counts as dead too: its supervisor could not keep a deadline.
    let phase = if state == "running" { Phase::Running } else { Phase::Dead(death) };
    naming.in_scope(&labels).then(|| Container {
        binding: naming.binding(&key, &labels),
        id,
        key,
        phase,
        state,
        labels,
    })
}

fn death(state: &str, status: ContainerState) -> Death {
    let out_of_memory = status.oom_killed == Some(true);
    let cause = match (status.error.filter(|error| !error.is_empty()), status.exit_code) {
        (Some(error), _) => without_paths(&error),
        _ if out_of_memory => "it ran out of memory".into(),
        (_, Some(code)) if state == "exited" => format!("it exited with code {code}"),
        _ => format!("it is {state}"),
    };
    Death { cause, out_of_memory, reason: None }
}
