//! What operators see: logs, metrics and traces. None ever holds a command, a variable or a token.

mod json;
mod metrics;
mod requests;
mod traces;

use std::io::IsTerminal;

use tracing::Metadata;
use tracing_subscriber::{
    EnvFilter, Layer,
    filter::{FilterExt, LevelFilter, filter_fn},
    layer::SubscriberExt,
};

pub use self::{metrics::METRICS, requests::traced, traces::Traces};

/// The field by which logs and traces are searched. Events inherit it from the spans around them.
const RUN_ID: &str = "run_id";

/// Sends logs to stderr, at the level that `RUST_LOG` chooses, and traces to where `OTEL_*` says.
pub fn init(json: bool) -> anyhow::Result<Option<Traces>> {
    let logs = if json {
        json::Lines.boxed()
    } else {
        let text = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        text.with_ansi(std::io::stderr().is_terminal()).boxed()
    };
    let level = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // Of the spans, logs need those that name a run, and need them at any level.
    let names_run = filter_fn(|it| it.is_span() && it.fields().field(RUN_ID).is_some());
    let logged = filter_fn(is_ours).and(names_run.or(filter_fn(|it| it.is_event()).and(level)));

    let traces = Traces::from_env()?;
    let spans = traces.as_ref().map(|traces| traces.layer().with_filter(filter_fn(is_ours)));
    let layers: Vec<_> =
        [logs.with_filter(logged).boxed()].into_iter().chain(spans.map(Layer::boxed)).collect();
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layers))?;
    Ok(traces)
}

/// Libraries log bodies, headers and statements, so no setting lets their words through.
fn is_ours(metadata: &Metadata<'_>) -> bool {
    metadata.target().split("::").next() == Some(env!("CARGO_CRATE_NAME"))
}
