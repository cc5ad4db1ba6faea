//! What each kind of object shows in a table.

use std::fmt::Display;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::model::{
    CANCEL_REQUESTED, Lease, RUNNING, ResourcesSpec, Sandbox, SandboxClass, SandboxStatus, Timestamp,
};

pub struct Column<T> {
    pub title: &'static str,
    pub cell: fn(&T) -> Option<String>,
    /// Shown only with `-o wide`.
    pub wide: bool,
    /// It changes with time or heartbeats alone, which is no news to a watch.
    pub ticks: bool,
}

impl<T> Column<T> {
    pub fn new(title: &'static str, cell: fn(&T) -> Option<String>) -> Self {
        Self { title, cell, wide: false, ticks: false }
    }

    pub fn wide(title: &'static str, cell: fn(&T) -> Option<String>) -> Self {
        Self { wide: true, ..Self::new(title, cell) }
    }

    pub fn ticking(title: &'static str, cell: fn(&T) -> Option<String>) -> Self {
        Self { ticks: true, ..Self::new(title, cell) }
    }
}

pub fn sandboxes() -> Vec<Column<Sandbox>> {
    fn status(sandbox: &Sandbox) -> Option<&SandboxStatus> {
        sandbox.status.as_ref()
    }
    type C = Column<Sandbox>;
    vec![
        C::new("READY", |it| text(&it.ready()?.status)),
        C::new("REASON", |it| text(&it.ready()?.reason)),
        C::new("CLASS", |it| text(&it.spec.class)),
        C::new("OWNER", |it| text(&it.spec.owner)),
        C::ticking("LEASE", |it| Some(left(status(it)?.lease_expires_at.as_ref()?.0))),
        C::new("RESTARTS", |it| text(status(it)?.restarts)),
        C::ticking("AGE", |it| it.metadata.creation_timestamp.as_ref().map(age)),
        C::wide("UID", |it| text(&it.spec.uid)),
        C::wide("WORKDIR", |it| text(it.spec.workdir.as_ref()?)),
        C::wide("IMAGE", |it| status(it)?.image.clone()),
        C::wide("CONTAINER", |it| Some(status(it)?.sandbox_id.as_ref()?.chars().take(12).collect())),
    ]
}

pub fn runs() -> Vec<Column<Lease>> {
    fn is_leased(lease: &Lease) -> bool {
        [RUNNING, CANCEL_REQUESTED].contains(&&*lease.row.status)
    }
    type C = Column<Lease>;
    vec![
        C::new("STATUS", |it| text(&it.row.status)),
        C::new("UID", |it| text(&it.row.uid)),
        C::new("OWNER", |it| it.row.owner.clone()),
        // A released run keeps its last expiry, which no longer means anything.
        C::ticking("LEASE", |it| it.row.lease_expires_at.filter(|_| is_leased(it)).map(left)),
        C::new("CLEANUP", |it| text(it.row.runtime_cleanup_pending.then_some("pending")?)),
        C::wide("CLASS", |it| it.row.class.clone()),
        C::wide("WORKDIR", |it| it.row.workdir.clone()),
        C::wide("THREAD", |it| it.row.thread_id.clone()),
    ]
}

pub fn classes() -> Vec<Column<SandboxClass>> {
    fn resources(class: &SandboxClass) -> Option<&ResourcesSpec> {
        class.spec.resources.as_ref()
    }
    type C = Column<SandboxClass>;
    vec![
        C::new("IMAGE", |it| it.spec.image.clone()),
        C::new("CPU", |it| text(resources(it)?.cpu?)),
        C::new("MEMORY", |it| text(resources(it)?.memory?)),
        C::new("PIDS", |it| text(resources(it)?.pids?)),
        C::new("NETWORK", |it| Some(format!("{:?}", it.spec.network.as_ref()?.mode))),
        C::wide("HOME", |it| text(resources(it)?.home?)),
        C::wide("TMP", |it| text(resources(it)?.tmp?)),
        C::wide("START", |it| Some(format!("{:?}", it.spec.start?))),
        C::wide("LIFETIME", |it| Some(span(it.spec.max_lifetime_seconds?.into()))),
        C::wide("RUNTIME", |it| it.spec.runtime_class_name.clone()),
    ]
}

fn text(value: impl Display) -> Option<String> {
    Some(value.to_string())
}

pub fn or_none(value: Option<impl Display>) -> String {
    value.map_or_else(|| "<none>".into(), |value| value.to_string())
}

pub fn age(since: &Time) -> String {
    span(Timestamp::now().duration_since(since.0).as_secs().max(0))
}

pub fn left(until: Timestamp) -> String {
    let left = until.duration_since(Timestamp::now());
    if left.is_positive() { span(left.as_secs()) } else { "expired".into() }
}

/// A time in one unit, or in two while the second still matters.
pub fn span(seconds: i64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86400);
    let both = |large, unit, small, subunit| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{subunit}"),
    };
    match minutes {
        ..2 => format!("{seconds}s"),
        2..10 => both(minutes, 'm', seconds % 60, 's'),
        10..180 => format!("{minutes}m"),
        _ if hours < 8 => both(hours, 'h', minutes % 60, 'm'),
        _ if hours < 48 => format!("{hours}h"),
        _ if days < 8 => both(days, 'd', hours % 24, 'h'),
        _ => format!("{days}d"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_as_in_kubectl() {
        let spans = [0, 119, 120, 125, 7200, 11_000, 100_000, 200_000, 900_000].map(span);
        assert_eq!(spans, ["0s", "119s", "2m", "2m5s", "120m", "3h3m", "27h", "2d7h", "10d"]);
    }
}
