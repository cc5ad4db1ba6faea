//! Files, trees and ports.

use std::{io, time::Duration};

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use http::{Method, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Frame, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;

use super::{Call, Cause, Client, Error, Result};
use crate::model::{APPROXIMATE_LENGTH, FileEntry, FileQuery, Holder, PORT_PROTOCOL, RunId, Unpacked};

/// The server waits this long for a sandbox to start, and for its file system.
const PATIENCE: Duration = Duration::from_mins(7);

pub struct Download {
    /// Exact for a file, and approximate for a tree.
    pub length: Option<u64>,
    /// It ends with an error unless it is whole.
    pub content: futures::stream::BoxStream<'static, io::Result<Bytes>>,
}

pub trait Upload: Stream<Item = io::Result<Bytes>> + Send + 'static {}
impl<T: Stream<Item = io::Result<Bytes>> + Send + 'static> Upload for T {}

impl Client {
    pub async fn stat(&self, run: &RunId, query: &FileQuery) -> Result<FileEntry> {
        self.file_call(Method::GET, run, "/stat", query).send().await
    }

    pub async fn read_file(&self, run: &RunId, query: &FileQuery) -> Result<Download> {
        download(self.file_call(Method::GET, run, "", query)).await
    }

    pub async fn read_tree(&self, run: &RunId, query: &FileQuery) -> Result<Download> {
        download(self.file_call(Method::GET, run, "/tree", query)).await
    }

    pub async fn write_file(
        &self,
        run: &RunId,
        query: &FileQuery,
        content: impl Upload,
    ) -> Result<FileEntry> {
        upload(self.file_call(Method::PUT, run, "", query), content).await
    }

    pub async fn write_tree(&self, run: &RunId, query: &FileQuery, archive: impl Upload) -> Result<Unpacked> {
        upload(self.file_call(Method::PUT, run, "/tree", query), archive).await
    }

    /// A connection to a listener on the sandbox's loopback.
    pub async fn connect_port(&self, run: &RunId, holder: &Holder, port: u16) -> Result<TokioIo<Upgraded>> {
        let call = self.call(Method::GET, format!("/v1/runs/{run}/ports/{port}")).query(holder);
        let call = call.header(header::CONNECTION, "upgrade").header(header::UPGRADE, PORT_PROTOCOL);
        let response = call.open().await?;
        let foreign = Error::Foreign(response.status());
        hyper::upgrade::on(response).await.map(TokioIo::new).map_err(|_| foreign)
    }

    fn file_call(&self, method: Method, run: &RunId, rest: &str, query: &FileQuery) -> Call<'_> {
        self.call(method, format!("/v1/runs/{run}/files{rest}")).query(query).allowing(PATIENCE)
    }
}

async fn download(call: Call<'_>) -> Result<Download> {
    let (head, body) = call.open().await?.into_parts();
    let length = head.headers.get(header::CONTENT_LENGTH).or_else(|| head.headers.get(APPROXIMATE_LENGTH));
    let cut_short = |_| {
        io::Error::other("the download was cut short: a file changed, or the sandbox or server went away")
    };
    Ok(Download {
        length: length.and_then(|length| length.to_str().ok()?.parse().ok()),
        content: Box::pin(body.into_data_stream().map_err(cut_short)),
    })
}

async fn upload<T: DeserializeOwned>(call: Call<'_>, content: impl Upload) -> Result<T> {
    call.send_stream(StreamBody::new(content.map_ok(Frame::data).map_err(Cause::from)).boxed_unsync()).await
}
