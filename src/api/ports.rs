//! A TCP connection to a listener in a run's sandbox.

use std::num::NonZeroU16;

use axum::{
    extract::{Request, State},
    http::{Method, StatusCode, header},
    response::IntoResponse,
};
use hyper_util::rt::TokioIo;

use super::{
    App, Route,
    extract::{Path, Query},
};
use crate::{
    model::{PORT_PROTOCOL, Reason, Result, RunId, StartRequest},
    ports::Tunnel,
    reconcile::Need,
};

pub fn routes() -> Vec<Route> {
    let summary = "With `Upgrade: tcp`, become a connection to a port on the sandbox's loopback";
    vec![Route::new(Method::GET, "/v1/runs/{run}/ports/{port}", connect, summary).query::<StartRequest>()]
}

async fn connect(
    State(app): App,
    Path((run, port)): Path<(RunId, NonZeroU16)>,
    Query(StartRequest { holder, workdir }): Query<StartRequest>,
    request: Request,
) -> Result<impl IntoResponse> {
    let asked = request.headers().get(header::UPGRADE);
    if !asked.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(PORT_PROTOCOL.as_bytes())) {
        return Err(Reason::InvalidRequest.error("send the headers `Connection: Upgrade` and `Upgrade: tcp`"));
    }
    let tunnel =
        Tunnel::open(app.gate.enter(&run, Need { holder, workdir, sandbox_id: None }).await?, port).await?;
    tokio::spawn(async move {
        if let Ok(client) = hyper::upgrade::on(request).await {
            tunnel.join(TokioIo::new(client)).await;
        }
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(header::CONNECTION, "upgrade"), (header::UPGRADE, PORT_PROTOCOL)]))
}
