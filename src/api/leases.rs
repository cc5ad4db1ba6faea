//! Taking, releasing and reading leases.

use axum::{extract::State, http::Method};

use super::{
    App, Route,
    extract::{Json, Path, Query},
};
use crate::model::{Lease, LeaseRequest, List, ReleaseQuery, Result, RunId};

pub fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::PUT, "/v1/runs/{run}/lease", take, "Take or renew a run's lease")
            .body::<LeaseRequest>()
            .reply::<Lease>(),
        Route::new(Method::DELETE, "/v1/runs/{run}/lease", release, "End a run and stop its processes")
            .query::<ReleaseQuery>()
            .reply::<Lease>(),
        Route::new(Method::GET, "/v1/leases", list, "List open runs, then the latest to end")
            .reply::<List<Lease>>(),
        Route::new(Method::GET, "/v1/leases/{run}", get, "Read a run").reply::<Lease>(),
    ]
}

async fn take(
    State(app): App,
    Path(run): Path<RunId>,
    Json(request): Json<LeaseRequest>,
) -> Result<Json<Lease>> {
    app.leases.take(&run, &request).await.map(Json)
}

async fn release(
    State(app): App,
    Path(run): Path<RunId>,
    Query(query): Query<ReleaseQuery>,
) -> Result<Json<Lease>> {
    app.leases.release(&run, &query).await.map(Json)
}

async fn list(State(app): App) -> Result<Json<List<Lease>>> {
    Ok(Json(List { items: app.leases.list().await? }))
}

async fn get(State(app): App, Path(run): Path<RunId>) -> Result<Json<Lease>> {
    app.leases.get(&run).await.map(Json)
}
