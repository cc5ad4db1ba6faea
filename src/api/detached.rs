//! Starting detached commands, and reading their status and logs.

use axum::{body::Body, extract::State, http::Method, response::Response};

use super::{
    App, Route,
    commands::read_command,
    extract::{Json, Path, Query},
    streams,
};
use crate::{
    channel::Delivery,
    model::{
        CommandId, CommandStatus, CommandsQuery, ExecRequest, FRAMES_MEDIA_TYPE, List, LogsQuery, Result,
        RunId,
    },
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::POST, "/v1/runs/{run}/commands", start, "Start a detached command")
            .body::<ExecRequest>()
            .reply::<CommandStatus>(),
        Route::new(Method::GET, "/v1/runs/{run}/commands", list, "List detached commands")
            .query::<CommandsQuery>()
            .reply::<List<CommandStatus>>(),
        Route::new(Method::GET, "/v1/runs/{run}/commands/{command_id}", get, "Read a detached command")
            .query::<CommandsQuery>()
            .reply::<CommandStatus>(),
        Route::new(Method::GET, "/v1/runs/{run}/commands/{command_id}/logs", logs, "Stream its log")
            .query::<WholeLogsQuery>()
            .reply_as(FRAMES_MEDIA_TYPE),
    ]
}

/// Only for the document: a query's numbers cannot be read through `flatten`.
#[derive(schemars::JsonSchema)]
struct WholeLogsQuery {
    #[serde(flatten)]
    _who: CommandsQuery,
    #[serde(flatten)]
    _what: LogsQuery,
}

async fn start(State(app): App, Path(run): Path<RunId>, body: Body) -> Result<Json<CommandStatus>> {
    app.commands.detach(&run, read_command(body, Delivery::Detached).await?).await.map(Json)
}

async fn list(
    State(app): App,
    Path(run): Path<RunId>,
    Query(query): Query<CommandsQuery>,
) -> Result<Json<List<CommandStatus>>> {
    Ok(Json(List { items: app.commands.list(&run, query).await? }))
}

async fn get(
    State(app): App,
    Path((run, id)): Path<(RunId, CommandId)>,
    Query(query): Query<CommandsQuery>,
) -> Result<Json<CommandStatus>> {
    app.commands.status(&run, &id, query).await.map(Json)
}

async fn logs(
    State(app): App,
    Path((run, id)): Path<(RunId, CommandId)>,
    Query(who): Query<CommandsQuery>,
    Query(what): Query<LogsQuery>,
) -> Result<Response> {
    streams::respond(streams::progress(app.commands.logs(&run, id, who, what).await)).await
}
