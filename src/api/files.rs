//! Files and trees in a run's sandbox.

use std::time::Duration;

use axum::{
    body::{Body, BodyDataStream},
    extract::State,
    http::{HeaderValue, Method, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use tokio::time::timeout;

use super::{
    App, Route,
    extract::{Json, Path, Query},
};
use crate::{
    channel::Begun,
    files::{Place, Transfer},
    model::{APPROXIMATE_LENGTH, Deleted, FileEntry, FileQuery, Listing, Reason, Result, RunId, Unpacked},
};

const BYTES: &str = "application/octet-stream";
const TAR: &str = "application/x-tar";
const SILENCE: Duration = Duration::from_secs(60);

pub fn routes() -> Vec<Route> {
    let (file, tree) = ("/v1/runs/{run}/files", "/v1/runs/{run}/files/tree");
    let routes = [
        Route::new(Method::GET, file, read, "Read a file").reply_as(BYTES),
        Route::new(Method::PUT, file, write, "Write a file in one step, making its parents")
            .body_as(BYTES)
            .reply::<FileEntry>(),
        Route::new(Method::DELETE, file, remove, "Remove a file, link or directory").reply::<Deleted>(),
        Route::new(Method::GET, "/v1/runs/{run}/files/stat", stat, "Describe what a path leads to")
            .reply::<FileEntry>(),
        Route::new(Method::GET, "/v1/runs/{run}/files/list", list, "List a directory").reply::<Listing>(),
        Route::new(Method::GET, tree, pack, "Read what a directory holds, as tar").reply_as(TAR),
        Route::new(Method::PUT, tree, unpack, "Unpack tar into a directory").body_as(TAR).reply::<Unpacked>(),
    ];
    routes.map(Route::query::<FileQuery>).into()
}

async fn read(State(app): App, Path(run): Path<RunId>, Query(query): Query<FileQuery>) -> Result<Response> {
    Ok(download(Place::to_read(&app.gate, &run, &query).await?.read().await?, BYTES))
}

async fn pack(State(app): App, Path(run): Path<RunId>, Query(query): Query<FileQuery>) -> Result<Response> {
    Ok(download(Place::to_read(&app.gate, &run, &query).await?.pack().await?, TAR))
}

async fn write(
    State(app): App,
    Path(run): Path<RunId>,
    Query(query): Query<FileQuery>,
    body: Body,
) -> Result<Json<FileEntry>> {
    let content = upload(body);
    Place::of_run(&app.gate, &run, &query).await?.write(query.mode(), content).await.map(Json)
}

async fn unpack(
    State(app): App,
    Path(run): Path<RunId>,
    Query(query): Query<FileQuery>,
    body: Body,
) -> Result<Json<Unpacked>> {
    let archive = upload(body);
    Place::of_run(&app.gate, &run, &query).await?.unpack(archive).await.map(Json)
}

async fn stat(
    State(app): App,
    Path(run): Path<RunId>,
    Query(query): Query<FileQuery>,
) -> Result<Json<FileEntry>> {
    Place::to_read(&app.gate, &run, &query).await?.stat().await.map(Json)
}

async fn list(
    State(app): App,
    Path(run): Path<RunId>,
    Query(query): Query<FileQuery>,
) -> Result<Json<Listing>> {
    Place::to_read(&app.gate, &run, &query).await?.list(query.after).await.map(Json)
}

async fn remove(
    State(app): App,
    Path(run): Path<RunId>,
    Query(query): Query<FileQuery>,
) -> Result<Json<Deleted>> {
    Place::of_run(&app.gate, &run, &query).await?.remove(query.recursive.unwrap_or_default()).await?;
    Ok(Json(Deleted { deleted: true, reason: None }))
}

/// An error midway closes the connection short of the stated length or the last chunk.
fn download(transfer: Transfer, media_type: &'static str) -> Response {
    let length = match transfer.length {
        Begun::Exactly(length) => Some([(header::CONTENT_LENGTH.as_str(), HeaderValue::from(length))]),
        Begun::About(length) => Some([(APPROXIMATE_LENGTH, HeaderValue::from(length))]),
        Begun::Unknown => None,
    };
    let headers = [(header::CONTENT_TYPE, media_type), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (headers, length, Body::from_stream(transfer.into_stream())).into_response()
}

fn upload(body: Body) -> impl Stream<Item = Result<Bytes>> {
    futures::stream::try_unfold(Unread(Some(body.into_data_stream())), async |mut unread| {
        let Some(body) = &mut unread.0 else { return Ok(None) };
        let ending = match timeout(SILENCE, body.next()).await {
            Ok(Some(Ok(bytes))) => return Ok(Some((bytes, unread))),
            Ok(None) => Ok(None),
            Ok(Some(Err(_))) => Err(Reason::InvalidRequest.error("the body was cut short")),
            Err(_) => Err(Reason::InvalidRequest.error("the body stalled for 60 s")),
        };
        unread.0 = None;
        ending
    })
}

/// Many clients read no reply until they have sent all, so the rest of a refused body is read
/// and dropped for a while. They would see a broken pipe in place of the reason.
struct Unread(Option<BodyDataStream>);

impl Drop for Unread {
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take() {
            tokio::spawn(timeout(SILENCE, async move { while let Some(Ok(_)) = body.next().await {} }));
        }
    }
}
