//! What operators see: logs and metrics. Neither ever holds a command, a variable or a token.

mod metrics;

use std::io::IsTerminal;

use tracing_subscriber::{
    EnvFilter, Layer, filter::LevelFilter, layer::SubscriberExt, util::SubscriberInitExt,
};

pub use self::metrics::METRICS;

/// Sends logs to stderr. `RUST_LOG` chooses the level.
pub fn init(json: bool) {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let logs = if json {
        logs.json().flatten_event(true).with_span_list(false).boxed()
    } else {
        logs.with_ansi(std::io::stderr().is_terminal()).boxed()
    };
    tracing_subscriber::registry().with(logs.with_filter(filter)).init();
}
