//! One request of the API, and the rule for sending it again.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderName, Method, Request, Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use serde::{Serialize, de::DeserializeOwned};

use super::{Error, ReplyBody, RequestBody, Result, Transport};
use crate::model::MAX_OUTPUT_BUDGET;

/// JSON spends at most six bytes on one of output.
const MAX_REPLY: usize = 6 * MAX_OUTPUT_BUDGET as usize + (1 << 20);

/// Long enough for a server to restart.
pub const PATIENCE: ExponentialBuilder = ExponentialBuilder::new()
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
    headers: Vec<(HeaderName, String)>,
    body: Bytes,
    deadline: Duration,
}

impl<'a> Call<'a> {
    /// `path` is made of checked names, which need no escaping.
    pub fn new(transport: &'a dyn Transport, method: Method, path: String) -> Self {
        let headers = vec![(CONTENT_TYPE, "application/json".into())];
        Self { transport, method, path, headers, body: Bytes::new(), deadline: Duration::from_secs(60) }
    }

    pub fn query(self, query: &impl Serialize) -> Self {
        let query = serde_urlencoded::to_string(query).expect("a query is a flat struct");
        let separator = if self.path.contains('?') { '&' } else { '?' };
        Self { path: format!("{}{separator}{query}", self.path), ..self }
    }

    pub fn header(mut self, name: HeaderName, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn body(self, body: &impl Serialize) -> Self {
        Self { body: serde_json::to_vec(body).expect("a body's keys are text").into(), ..self }
    }

    /// Waits this much longer, for an answer that takes work.
    pub fn allowing(self, time: Duration) -> Self {
        Self { deadline: self.deadline.saturating_add(time), ..self }
    }

    pub async fn send<T: DeserializeOwned>(&self) -> Result<T> {
        self.in_time(async { json(self.exchange().await?).await }).await
    }

    /// A reply that is no refusal, with its body unread. Only its head has a deadline.
    pub async fn open(&self) -> Result<Response<ReplyBody>> {
        self.in_time(self.exchange()).await
    }

    /// With a body of any length, and so with no deadline.
    pub async fn send_stream<T: DeserializeOwned>(&self, body: RequestBody) -> Result<T> {
        json(self.exchange_with(body).await?).await
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(self.deadline, work).await.map_err(|_| Error::Silent(self.deadline))?
    }

    async fn exchange(&self) -> Result<Response<ReplyBody>> {
        self.exchange_with(Full::new(self.body.clone()).map_err(Into::into).boxed_unsync()).await
    }

    async fn exchange_with(&self, body: RequestBody) -> Result<Response<ReplyBody>> {
        let request = Request::builder().method(&self.method).uri(&self.path);
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let request = request.body(body).expect("the path is a URI");
        let response = self.transport.send(request).await?;
        match response.status() {
            status if status.as_u16() < 300 => Ok(response),
            status => Err(Error::Refused { status, problem: json(response).await? }),
        }
    }
}

async fn json<T: DeserializeOwned>(response: Response<ReplyBody>) -> Result<T> {
    let foreign = Error::Foreign(response.status());
    // Unboxed, the compiler cannot prove a caller's future `Send`.
    let body = FutureExt::boxed(Limited::new(response.into_body(), MAX_REPLY).collect());
    match body.await {
        Ok(body) => serde_json::from_slice(&body.to_bytes()).map_err(|_| foreign),
        Err(cause) if cause.is::<LengthLimitError>() => Err(foreign),
        Err(cause) => Err(Error::Dropped(cause)),
    }
}
