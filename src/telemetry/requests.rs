//! A span for each request, which continues the caller's trace.

use std::collections::HashMap;

use axum::{
    RequestExt, Router,
    extract::{MatchedPath, RawPathParams, Request},
    middleware::{self, Next},
    response::Response,
};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Instrument, Level, field::Empty};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::model::RunId;

/// Leaves the router as it is unless traces are on, for only they ask for spans without a run.
pub fn traced<S: Clone + Send + Sync + 'static>(router: Router<S>) -> Router<S> {
    if tracing::span_enabled!(Level::INFO) {
        router.route_layer(middleware::from_fn(in_span))
    } else {
        router
    }
}

/// Records the route and never the URL, whose path and query are the caller's own text.
async fn in_span(route: MatchedPath, mut request: Request, next: Next) -> Response {
    let parameters = request.extract_parts::<RawPathParams>().await.ok();
    let run = parameters.iter().flatten().find(|(name, _)| *name == "run");
    let run = run.and_then(|(_, id)| id.parse::<RunId>().ok());
    let (method, route) = (request.method().as_str(), route.as_str());
    let span = tracing::info_span!(
        parent: None,
        "request",
        otel.name = format!("{method} {route}"),
        otel.kind = "server",
        otel.status_code = Empty,
        http.request.method = method,
        http.route = route,
        http.response.status_code = Empty,
        run_id = run.as_deref(),
    );
    let header = |name: &str| Some((name.to_owned(), request.headers().get(name)?.to_str().ok()?.to_owned()));
    let carrier: HashMap<_, _> = ["traceparent", "tracestate"].into_iter().filter_map(header).collect();
    let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));

    let response = next.run(request).instrument(span.clone()).await;
    span.record("http.response.status_code", i64::from(response.status().as_u16()));
    if response.status().is_server_error() {
        span.record("otel.status_code", "error");
    }
    response
}
