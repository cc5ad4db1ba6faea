//! The HTTP API: a thin projection of the services.

mod allowance;
mod commands;
mod console;
mod detached;
mod extract;
mod files;
mod jobs;
mod leases;
mod listen;
mod output;
mod ports;
mod route;
mod sandboxes;
mod status;
mod streams;
mod tokens;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderValue, StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::get,
};
use bytes::Bytes;

use self::route::Route;
pub use self::{listen::listen, tokens::Tokens};
use crate::{
    egress::Egress,
    exec::{Commands, Gate},
    jobs::Jobs,
    leases::Leases,
    model::{Error, Problem, Reason},
    sandboxes::Sandboxes,
    telemetry,
};

pub struct Services {
    pub gate: Gate,
    pub commands: Commands,
    pub egress: Arc<Egress>,
    /// `None` unless they are enabled.
    pub jobs: Option<Arc<Jobs>>,
    pub leases: Leases,
    pub sandboxes: Sandboxes,
}

type App = State<Arc<Services>>;

fn routes() -> Vec<Route> {
    [
        status::routes(),
        leases::routes(),
        commands::routes(),
        files::routes(),
        ports::routes(),
        streams::routes(),
        detached::routes(),
        sandboxes::routes(),
        jobs::routes(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

pub fn router(services: Services, tokens: Tokens) -> Router {
    let routes = routes();
    let document = Bytes::from(route::document(&routes).to_string());
    let openapi =
        get(move || std::future::ready(([(header::CONTENT_TYPE, "application/json")], document.clone())));
    let (public, private): (Vec<_>, Vec<_>) = routes.into_iter().partition(|route| route.is_public);
    let wrong_method = async || Reason::MethodNotAllowed.error("the route does not take this method");
    let private = telemetry::traced(route::router(private))
        .fallback(async || Reason::NotFound.error("there is no such route"))
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn_with_state(tokens, tokens::authenticate));
    let public = route::router(public)
        .merge(console::router())
        .route("/openapi.json", openapi)
        .method_not_allowed_fallback(wrong_method);
    public.merge(private).with_state(Arc::new(services))
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.reason.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, Json(Problem::from(self))).into_response();
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
