//! A worker's state as the `Sandbox` that operators read.

use std::collections::VecDeque;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::model::{
    Class, Container, Error, Event, EventKind, Key, NODE_LABEL, READY, Removal, Run, Sandbox, SandboxSpec,
    SandboxStatus, Timestamp,
};

const MAX_EVENTS: usize = 16;

type Clock<'a> = &'a dyn Fn() -> Timestamp;

pub enum State<'a> {
    NotStarted,
    Starting,
    Ready,
    Leaving(Removal),
    Stuck(&'a Error),
}

pub struct Facts<'a> {
    pub key: &'a Key,
    pub run: Option<&'a Run>,
    pub class: Option<&'a Class>,
    pub container: Option<&'a Container>,
    pub restarts: u32,
    pub state: State<'a>,
}

/// What a report remembers from one look to the next.
#[derive(Default)]
pub struct Journal {
    events: VecDeque<Event>,
    first_seen: Option<Timestamp>,
    /// Whether it was ready at the last look, and since when that has been so.
    transition: Option<(bool, Timestamp)>,
    /// The last that was read, for when the store is away.
    lease: Option<(SandboxSpec, Option<Timestamp>)>,
}

impl Journal {
    pub fn note(&mut self, clock: Clock<'_>, reason: &str, message: String) {
        self.record(Event {
            time: Time(clock()),
            kind: EventKind::Normal,
            reason: reason.into(),
            message,
            count: 1,
        });
    }

    pub fn warn(&mut self, clock: Clock<'_>, error: &Error) {
        let (reason, message) = (error.reason.camel_case().into(), error.detail.clone());
        self.record(Event { time: Time(clock()), kind: EventKind::Warning, reason, message, count: 1 });
    }

    fn record(&mut self, mut event: Event) {
        if let Some(same) = self.events.pop_back_if(|last| last.message == event.message) {
            event.count = same.count.saturating_add(1);
        } else if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(event);
    }

    /// `None` for a key with neither a live run nor a run's container.
    pub fn report(&mut self, clock: Clock<'_>, facts: Facts<'_>) -> Option<Sandbox> {
        let Facts { key, run, class, container, restarts, state } = facts;
        let Key::Run(run_id) = key else { return None };
        let binding = container.and_then(|container| container.binding.as_ref());
        match run {
            Some(run) if run.lease().is_ok() => {
                let spec = SandboxSpec {
                    run_id: run_id.clone(),
                    uid: run.row.uid.clone(),
                    owner: run.row.owner.clone().unwrap_or_default(),
                    class: run.row.class.as_deref().and_then(|name| name.parse().ok()).unwrap_or_default(),
                    workdir: binding
                        .map_or_else(|| run.row.workdir.as_deref()?.parse().ok(), |it| it.workdir.clone()),
                };
                self.lease = Some((spec, run.row.lease_expires_at));
            }
            _ if binding.is_none() && (run.is_some() || !matches!(state, State::Stuck(_))) => {
                self.lease = None
            }
            _ => {}
        }
        let (spec, expires_at) = self.lease.clone().or_else(|| {
            let it = binding?.clone();
            let (uid, owner, class, workdir) = (it.uid_directory, it.owner, it.class, it.workdir);
            Some((SandboxSpec { run_id: run_id.clone(), uid, owner, class, workdir }, None))
        })?;

        let created_at = binding.and_then(|binding| Timestamp::from_second(binding.created_at).ok());
        let mut sandbox = Sandbox::new(run_id, spec);
        sandbox.metadata.creation_timestamp =
            Some(Time(*self.first_seen.get_or_insert(created_at.unwrap_or_else(clock))));
        sandbox.status = Some(SandboxStatus {
            conditions: vec![self.condition(clock, &state)],
            remedy: if let State::Stuck(error) = state { Some(error.reason.remedy().into()) } else { None },
            sandbox_id: container.map(|container| container.id.clone()),
            observed_generation: None,
            node: container.and_then(|container| container.labels.get(NODE_LABEL).cloned()),
            lease: run.map(|run| run.lease().map_or_else(Removal::code, |_| "held").into()),
            lease_expires_at: expires_at.map(Time),
            restarts: binding.map_or(restarts, |binding| binding.restarts),
            image: class.map(|class| class.image.clone()),
            limits: class.map(|class| class.resources),
            network: class.map(|class| class.network.mode),
            egress: None,
            events: self.events.iter().cloned().collect(),
        });
        Some(sandbox)
    }

    fn condition(&mut self, clock: Clock<'_>, state: &State<'_>) -> Condition {
        let (reason, message) = match state {
            State::NotStarted => ("NotStarted", "The run's first command starts the sandbox".into()),
            State::Starting => ("Starting", "The sandbox is starting".into()),
            State::Ready => ("Running", "The sandbox takes commands".into()),
            State::Leaving(reason) => {
                ("Terminating", format!("The sandbox is being removed: {}", reason.code()))
            }
            State::Stuck(error) => (error.reason.camel_case(), error.detail.clone()),
        };
        let ready = matches!(state, State::Ready);
        self.transition.take_if(|(was, _)| *was != ready);
        let (_, since) = *self.transition.get_or_insert_with(|| (ready, clock()));
        Condition {
            type_: READY.into(),
            status: if ready { "True" } else { "False" }.into(),
            reason: reason.into(),
            message,
            last_transition_time: Time(since),
            observed_generation: None,
        }
    }
}
