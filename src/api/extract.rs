//! Reads paths, queries and bodies within their limits, and refuses in leasebox's own words.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    extract::{FromRequest, FromRequestParts, Request},
    http::request::Parts,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http_body_util::BodyExt;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout;

use super::allowance::{Held, INPUT};
use crate::model::{Buffer, Error, Reason, Result};

/// A body up to this size needs no allowance, and is parsed on the spot.
const SMALL: usize = 256 << 10;
const ALLOWANCE_PATIENCE: Duration = Duration::from_secs(10);
const SILENCE: Duration = Duration::from_secs(20);
const WHOLE_BODY: Duration = Duration::from_secs(300);
const TYPES: [(&str, &str); 4] = [
    ("expected f64", "expected a number"),
    ("expected u16", "expected a whole number from 0 to 65535"),
    ("expected u32", "expected a whole number, not negative"),
    ("expected u64", "expected a whole number, not negative"),
];

pub struct Path<T>(pub T);
pub struct Query<T>(pub T);
/// A small JSON body, whatever its declared type, or a reply.
pub struct Json<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| invalid("the path", &rejection.body_text()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = serde_urlencoded::from_str(parts.uri.query().unwrap_or_default());
        query.map(Self).map_err(|error| invalid("the query", &error.to_string()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequest<S> for Json<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        Ok(Self(json(request.into_body(), SMALL).await?.0))
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

/// A JSON body of at most `limit` bytes, and the allowance that a large one needed.
pub async fn json<T: DeserializeOwned>(body: Body, limit: usize) -> Result<(T, Option<Held>)> {
    let too_slow = |_| Reason::InvalidRequest.error("the body took longer than 300 s to arrive");
    let (bytes, held) = timeout(WHOLE_BODY, read(body, limit)).await.map_err(too_slow)??;
    let value = if held.is_some() { tokio::task::block_in_place(|| parse(&bytes)) } else { parse(&bytes) }?;
    Ok((value, held))
}

async fn read(mut body: Body, limit: usize) -> Result<(Buffer, Option<Held>)> {
    let declared = body.size_hint().exact().map(|length| length as usize);
    let busy = || Reason::ControllerBusy.error("too many large requests are under way");
    let (mut bytes, mut piece, mut held) = (Buffer::default(), Bytes::new(), None);
    loop {
        let size = declared.unwrap_or(bytes.len() + piece.len());
        if size > limit {
            return Err(Reason::TooLarge.error(format!("the body is larger than {} KiB", limit >> 10)));
        }
        if size > SMALL && held.is_none() {
            let most = declared.unwrap_or(limit);
            // Room for the text and for what it is parsed into.
            held = Some(timeout(ALLOWANCE_PATIENCE, INPUT.take(2 * most as u64)).await.map_err(|_| busy())?);
            bytes.enlarge(most).map_err(|_| busy())?;
        }
        bytes.push(&std::mem::take(&mut piece));
        piece = match timeout(SILENCE, body.frame()).await {
            Ok(None) => return Ok((bytes, held)),
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(Some(Err(_))) => return Err(Reason::InvalidRequest.error("the body was cut short")),
            Err(_) => return Err(Reason::InvalidRequest.error("the body stalled for 20 s")),
        };
    }
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    // Serde would read an array as the fields in their order.
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(invalid("the body", "expected a JSON object"));
    }
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    let value =
        serde_path_to_error::deserialize(&mut parser).map_err(|error| match error.path().to_string() {
            path if path == "." || path == "?" => invalid("the body", &error.inner().to_string()),
            path => invalid(&path, &error.inner().to_string()),
        })?;
    parser.end().map(|()| value).map_err(|error| invalid("the body", &error.to_string()))
}

/// Serde quotes a value that it did not expect, which may be a command or a secret.
fn invalid(place: &str, complaint: &str) -> Error {
    let quotes_value =
        ["invalid type", "invalid value", "unknown variant"].iter().any(|it| complaint.starts_with(it));
    let complaint = match complaint.rfind(", expected ").filter(|_| quotes_value) {
        Some(comma) => &complaint[comma + 2..],
        None => complaint,
    };
    let complaint = TYPES.iter().fold(complaint.to_owned(), |text, (rust, plain)| text.replace(rust, plain));
    Reason::InvalidRequest.error(format!("{place:.100}: {complaint:.300}"))
}
