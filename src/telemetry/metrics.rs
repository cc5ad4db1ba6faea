//! Prometheus metrics. Every label's value is one of leasebox's own codes, or a class's name.

use std::{sync::LazyLock, time::Duration};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use crate::model::{ClassName, Error, Removal, Sandbox};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type Label<Value = &'static str> = [(&'static str, Value); 1];

pub struct Metrics {
    /// Locked for a whole scrape, as each sets the gauges anew.
    registry: Mutex<Registry>,
    commands: Family<Label, Histogram>,
    starts: Histogram,
    reconciles: Histogram,
    reconcile_errors: Family<Label, Counter>,
    removals: Family<Label, Counter>,
    egress: Family<Label, Counter>,
    queue_depth: Gauge,
    sandboxes: Family<Label<String>, Gauge>,
    pooled: Family<Label<String>, Gauge>,
}

/// From half a millisecond to four minutes.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.0005, 2.0, 20))
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("leasebox");
        let r = &mut registry;
        let by_outcome = Family::new_with_constructor(seconds as fn() -> Histogram);
        Self {
            commands: add(
                r,
                "command_duration_seconds",
                "From a command's request to its result",
                by_outcome,
            ),
            starts: add(
                r,
                "sandbox_start_duration_seconds",
                "From creating a sandbox to its being ready",
                seconds(),
            ),
            reconciles: add(
                r,
                "reconcile_duration_seconds",
                "One key's steps, until none is left",
                seconds(),
            ),
            reconcile_errors: add(r, "reconcile_errors", "Reads and steps that failed", Family::default()),
            removals: add(r, "sandbox_removals", "Containers removed", Family::default()),
            egress: add(r, "egress_attempts", "Requests and tunnels out of sandboxes", Family::default()),
            queue_depth: add(r, "reconcile_queue_depth", "Keys with news not yet taken up", Gauge::default()),
            sandboxes: add(
                r,
                "sandboxes",
                "Sandboxes by the reason of their Ready condition",
                Family::default(),
            ),
            pooled: add(r, "pool_ready", "Sandboxes that wait in a class's pool", Family::default()),
            registry: Mutex::new(registry),
        }
    }

    /// `outcome` is how it ended, or the reason for which it was refused.
    pub fn command(&self, outcome: &'static str, took: Duration) {
        self.commands.get_or_create(&[("outcome", outcome)]).observe(took.as_secs_f64());
    }

    pub fn started(&self, took: Duration) {
        self.starts.observe(took.as_secs_f64());
    }

    pub fn reconciled(&self, took: Duration) {
        self.reconciles.observe(took.as_secs_f64());
    }

    pub fn reconcile_failed(&self, error: &Error) {
        self.reconcile_errors.get_or_create(&[("reason", error.reason.code())]).inc();
    }

    pub fn removed(&self, reason: Removal) {
        self.removals.get_or_create(&[("reason", reason.code())]).inc();
    }

    pub fn egress(&self, outcome: &'static str) {
        self.egress.get_or_create(&[("outcome", outcome)]).inc();
    }

    /// The OpenMetrics text.
    pub fn render(&self, sandboxes: &[Sandbox], pooled: &[(ClassName, usize)], queue_depth: usize) -> String {
        let registry = self.registry.lock();
        self.queue_depth.set(queue_depth as i64);
        self.sandboxes.clear();
        self.sandboxes.get_or_create(&[("state", "Running".into())]).set(0);
        for ready in sandboxes.iter().filter_map(Sandbox::ready) {
            self.sandboxes.get_or_create(&[("state", ready.reason.clone())]).inc();
        }
        self.pooled.clear();
        for (class, ready) in pooled {
            self.pooled.get_or_create(&[("class", class.to_string())]).set(*ready as i64);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}
