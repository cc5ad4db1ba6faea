//! Health and metrics.

use axum::{
    extract::State,
    http::{Method, StatusCode, header},
    response::IntoResponse,
};

use super::{App, Route, extract::Json};
use crate::{model::Health, telemetry::METRICS};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes() -> Vec<Route> {
    let ready = "Say whether a command could run now";
    vec![
        Route::new(Method::GET, "/livez", async || "ok\n", "Say that the process is alive").public(),
        Route::new(Method::GET, "/healthz", health, ready).reply::<Health>().public(),
        Route::new(Method::GET, "/v1/health", health, ready).reply::<Health>().approver_too(),
        Route::new(Method::GET, "/metrics", metrics, "Prometheus metrics").reply_as(OPEN_METRICS).public(),
    ]
}

async fn health(State(app): App) -> (StatusCode, Json<Health>) {
    let health = app.sandboxes.health().await;
    (if health.ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health))
}

async fn metrics(State(app): App) -> impl IntoResponse {
    let reconciler = &app.sandboxes.reconciler;
    (
        [(header::CONTENT_TYPE, OPEN_METRICS)],
        METRICS.render(&reconciler.reports().await, &reconciler.pooled(), reconciler.queue_depth()),
    )
}
