//! One request of the API, and the rule for sending it again.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::{Method, Request, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use serde::{Serialize, de::DeserializeOwned};

use super::{Error, Result, Transport};
use crate::model::MAX_OUTPUT_BUDGET;

/// JSON spends at most six bytes on one of output.
const MAX_REPLY: usize = 6 * MAX_OUTPUT_BUDGET as usize + (1 << 20);

/// Long enough for a server to restart.
const PATIENCE: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .with_total_delay(Some(Duration::from_secs(30)))
    .without_max_times()
    .with_jitter();

/// Repeats `attempt` through transient errors, for a bounded time. It must be safe to repeat.
pub async fn patiently<T, F: Future<Output = Result<T>>>(attempt: impl FnMut() -> F) -> Result<T> {
    attempt.retry(PATIENCE).when(Error::is_transient).await
}

pub struct Call<'a> {
    transport: &'a dyn Transport,
    method: Method,
    path: String,
    body: Bytes,
    deadline: Duration,
}

impl<'a> Call<'a> {
    /// `path` is made of checked names, which need no escaping.
    pub fn new(transport: &'a dyn Transport, method: Method, path: String) -> Self {
        Self { transport, method, path, body: Bytes::new(), deadline: Duration::from_secs(60) }
    }

    pub fn query(self, query: &impl Serialize) -> Self {
        let query = serde_urlencoded::to_string(query).expect("a query is a flat struct");
        Self { path: format!("{}?{query}", self.path), ..self }
    }

    pub fn body(self, body: &impl Serialize) -> Self {
        Self { body: serde_json::to_vec(body).expect("a body's keys are text").into(), ..self }
    }

    /// Waits this much longer, for an answer that takes work.
    pub fn allowing(self, time: Duration) -> Self {
        Self { deadline: self.deadline.saturating_add(time), ..self }
    }

    pub async fn send<T: DeserializeOwned>(&self) -> Result<T> {
        let reply = tokio::time::timeout(self.deadline, self.exchange()).await;
        let (status, body) = reply.map_err(|_| Error::Silent(self.deadline))??;
        let foreign = |_| Error::Foreign(status);
        if status.is_success() {
            serde_json::from_slice(&body).map_err(foreign)
        } else {
            Err(Error::Refused { status, problem: serde_json::from_slice(&body).map_err(foreign)? })
        }
    }

    async fn exchange(&self) -> Result<(StatusCode, Bytes)> {
        let request = Request::builder().method(&self.method).uri(&self.path);
        let request = request.header(CONTENT_TYPE, "application/json").body(Full::new(self.body.clone()));
        let response = self.transport.send(request.expect("the path is a URI")).await?;
        let status = response.status();
        match Limited::new(response.into_body(), MAX_REPLY).collect().await {
            Ok(body) => Ok((status, body.to_bytes())),
            Err(cause) if cause.is::<LengthLimitError>() => Err(Error::Foreign(status)),
            Err(cause) => Err(Error::Dropped(cause)),
        }
    }
}
