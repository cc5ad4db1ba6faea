//! Exports spans over OTLP, if the standard `OTEL_*` variables name a collector.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use http::Uri;
use opentelemetry::{Key, trace::TracerProvider};
use opentelemetry_otlp::WithExportConfig;
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use tracing::Subscriber;
use tracing_subscriber::{Layer, registry::LookupSpan};

const NAME: &str = "leasebox";
/// A collector that is away must not hold up a stop.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

/// Dropping it sends the spans that are still queued.
pub struct Traces(SdkTracerProvider);

impl Traces {
    pub(super) fn from_env() -> Result<Option<Self>> {
        let says = |name, word: &str| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
        if says("OTEL_SDK_DISABLED", "true") || says("OTEL_TRACES_EXPORTER", "none") {
            return Ok(None);
        }
        let Some(endpoint) = endpoint()? else { return Ok(None) };
        if let Some((name, protocol)) = otlp_setting("PROTOCOL") {
            ensure!(protocol.eq_ignore_ascii_case("http/protobuf"), "{name}: only http/protobuf is spoken");
        }
        let otlp = opentelemetry_otlp::SpanExporter::builder().with_http().with_endpoint(endpoint).build();
        let exporter = Reported { otlp: otlp.context("OTEL_EXPORTER_OTLP_*")?, is_failing: false.into() };
        Ok(Some(Self(
            SdkTracerProvider::builder().with_resource(resource()).with_batch_exporter(exporter).build(),
        )))
    }

    pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let layer = tracing_opentelemetry::layer().with_tracer(self.0.tracer(NAME));
        layer.with_location(false).with_threads(false).with_target(false).with_tracked_inactivity(false)
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        let _ = self.0.shutdown_with_timeout(FLUSH_PATIENCE);
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The name and value of the setting for traces, or else of the one for every signal.
fn otlp_setting(setting: &str) -> Option<(String, String)> {
    let names = ["TRACES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{setting}"));
    names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
}

fn endpoint() -> Result<Option<String>> {
    let Some((name, url)) = otlp_setting("ENDPOINT") else { return Ok(None) };
    ensure!(
        url.parse::<Uri>().is_ok_and(|url| url.scheme_str() == Some("http")),
        "{name}: expected a URL such as http://collector:4318; for TLS, send through a collector nearby"
    );
    Ok(Some(if name.contains("TRACES") { url } else { format!("{}/v1/traces", url.trim_end_matches('/')) }))
}

fn resource() -> Resource {
    let given = Resource::builder().build();
    match given.get(&Key::new("service.name")) {
        Some(name) if !name.as_str().is_empty() && !name.as_str().starts_with("unknown_service") => given,
        _ => Resource::builder().with_service_name(NAME).build(),
    }
}

/// Says once when exports begin to fail, which the library keeps to itself.
#[derive(Debug)]
struct Reported {
    otlp: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for Reported {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.otlp.export(batch).await;
        let was_failing = self.is_failing.swap(outcome.is_err(), Ordering::Relaxed);
        if outcome.is_err() && !was_failing {
            // Without the error, which may quote the URL and so a password.
            tracing::warn!("the collector does not take traces; they are dropped until it does");
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
