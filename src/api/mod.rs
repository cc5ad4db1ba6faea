//! The HTTP API: a thin projection of the services.

mod allowance;
mod commands;
mod detached;
mod extract;
mod files;
mod leases;
mod listen;
mod output;
mod ports;
mod route;
mod sandboxes;
mod status;
mod streams;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use bytes::Bytes;
use subtle::ConstantTimeEq;

pub use self::listen::listen;
use self::route::Route;
use crate::{
    egress::Egress,
    exec::{Commands, Gate},
    leases::Leases,
    model::{Error, Problem, Reason},
    sandboxes::Sandboxes,
    telemetry,
};

pub struct Services {
    pub gate: Gate,
    pub commands: Commands,
    pub egress: Arc<Egress>,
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
    ]
    .into_iter()
    .flatten()
    .collect()
}

pub fn router(services: Services, token: &str) -> Router {
    let routes = routes();
    let document = Bytes::from(route::document(&routes).to_string());
    let openapi =
        get(move || std::future::ready(([(header::CONTENT_TYPE, "application/json")], document.clone())));
    let (public, private): (Vec<_>, Vec<_>) = routes.into_iter().partition(|route| route.is_public);
    let wrong_method = async || Reason::MethodNotAllowed.error("the route does not take this method");
    let private = telemetry::traced(route::router(private))
        .fallback(async || Reason::NotFound.error("there is no such route"))
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn_with_state(Token::new(token), authorize));
    let public =
        route::router(public).route("/openapi.json", openapi).method_not_allowed_fallback(wrong_method);
    public.merge(private).with_state(Arc::new(services))
}

/// Held as a hash, so that comparing takes the same time whatever the length offered.
#[derive(Clone, Copy)]
struct Token([u8; 32]);

impl Token {
    fn new(token: impl AsRef<[u8]>) -> Self {
        Self(blake3::hash(token.as_ref()).into())
    }

    fn is_in(self, headers: &HeaderMap) -> bool {
        let offered =
            headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
        let offered = offered.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        offered.is_some_and(|(_, token)| Self::new(token.trim_ascii()).0.ct_eq(&self.0).into())
    }
}

/// Runs before any of the body is read.
async fn authorize(State(token): State<Token>, request: Request, next: Next) -> Response {
    if token.is_in(request.headers()) {
        return next.run(request).await;
    }
    Reason::Unauthorized.error("the bearer token is missing or wrong").into_response()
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
