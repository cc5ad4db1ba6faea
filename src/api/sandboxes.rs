//! Sandboxes, their containers and their classes.

use axum::{extract::State, http::Method};

use super::{
    App, Route,
    extract::{Json, Path, Query},
};
use crate::{
    model::{
        ContainerList, DeleteQuery, Deleted, List, Result, RunId, Sandbox, SandboxClass, StartRequest,
        Started, Stats,
    },
    reconcile::Need,
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/v1/sandboxes", list, "List sandboxes")
            .reply::<List<Sandbox>>()
            .approver_too(),
        Route::new(Method::GET, "/v1/sandboxes/{run}", get, "Read a run's sandbox")
            .reply::<Sandbox>()
            .approver_too(),
        Route::new(
            Method::POST,
            "/v1/runs/{run}/sandbox",
            start,
            "Wait for a run's sandbox, and learn its id",
        )
        .body::<StartRequest>()
        .reply::<Started>(),
        Route::new(Method::DELETE, "/v1/runs/{run}", delete, "Remove a run's container")
            .query::<DeleteQuery>()
            .reply::<Deleted>(),
        Route::new(Method::DELETE, "/v1/containers/{id}", delete_container, "Remove a container")
            .reply::<Deleted>(),
        Route::new(Method::GET, "/v1/runs", containers, "List the containers of runs")
            .reply::<ContainerList>(),
        Route::new(Method::GET, "/v1/stats", stats, "Count containers").reply::<Stats>().approver_too(),
        Route::new(Method::GET, "/v1/classes", classes, "List classes")
            .reply::<List<SandboxClass>>()
            .approver_too(),
    ]
}

async fn list(State(app): App) -> Json<List<Sandbox>> {
    let sandboxes = app.sandboxes.reconciler.reports().await;
    Json(List { items: sandboxes.into_iter().map(|sandbox| app.egress.report(sandbox)).collect() })
}

async fn get(State(app): App, Path(run): Path<RunId>) -> Result<Json<Sandbox>> {
    Ok(Json(app.egress.report(app.sandboxes.get(&run).await?)))
}

async fn start(
    State(app): App,
    Path(run): Path<RunId>,
    Json(request): Json<StartRequest>,
) -> Result<Json<Started>> {
    let need = Need { holder: request.holder, workdir: request.workdir, sandbox_id: None };
    Ok(Json(Started { sandbox_id: app.gate.enter_to_read(&run, need).await?.session.sandbox_id.clone() }))
}

async fn delete(
    State(app): App,
    Path(run): Path<RunId>,
    Query(query): Query<DeleteQuery>,
) -> Result<Json<Deleted>> {
    app.sandboxes.delete_of_run(&run, &query).await.map(Json)
}

async fn delete_container(State(app): App, Path(id): Path<String>) -> Result<Json<Deleted>> {
    app.sandboxes.delete_container(&id).await.map(Json)
}

async fn containers(State(app): App) -> Result<Json<ContainerList>> {
    Ok(Json(ContainerList { containers: app.sandboxes.containers().await? }))
}

async fn stats(State(app): App) -> Result<Json<Stats>> {
    app.sandboxes.stats().await.map(Json)
}

async fn classes(State(app): App) -> Json<List<SandboxClass>> {
    Json(List { items: app.sandboxes.classes.all().iter().map(|class| class.object()).collect() })
}
