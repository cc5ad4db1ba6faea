//! A typed client of the HTTP API.

mod call;
mod commands;
mod error;
mod files;
mod held;
mod jobs;
mod kubectl;
mod socket;
mod stream;
mod transport;

use std::{convert::Infallible, time::Duration};

use call::Call;
pub use call::patiently;
pub use error::{Cause, Error, Result};
pub use files::{Download, Upload};
pub use held::Held;
use http::Method;
pub use kubectl::{Target, kubectl};
use serde::de::DeserializeOwned;
pub use socket::{Socket, SocketInput, SocketOutput};
pub use stream::Stream;
pub use transport::{ReplyBody, RequestBody, Transport, direct};

use crate::model::{
    Cancelled, CommandId, DeleteQuery, Deleted, ExecReply, ExecRequest, Health, Holder, Lease, LeaseRequest,
    List, ReleaseQuery, RunId, Sandbox, SandboxClass, StartRequest, Started,
};

pub struct Client {
    transport: Box<dyn Transport>,
}

/// The ids that make a command safe to send again: it runs once, and in no other sandbox.
#[derive(Clone, Debug)]
pub struct Execution {
    pub run: RunId,
    pub sandbox_id: String,
    pub command_id: CommandId,
}

impl Client {
    pub fn new(transport: Box<dyn Transport>) -> Self {
        Self { transport }
    }

    /// An unhealthy server is an [`Error::Refused`] with its first problem.
    pub async fn health(&self) -> Result<Health> {
        self.call(Method::GET, "/healthz").send().await
    }

    pub async fn sandboxes(&self) -> Result<Vec<Sandbox>> {
        self.list("/v1/sandboxes").await
    }

    pub async fn sandbox(&self, run: &RunId) -> Result<Sandbox> {
        self.call(Method::GET, format!("/v1/sandboxes/{run}")).send().await
    }

    pub async fn leases(&self) -> Result<Vec<Lease>> {
        self.list("/v1/leases").await
    }

    pub async fn lease(&self, run: &RunId) -> Result<Lease> {
        self.call(Method::GET, format!("/v1/leases/{run}")).send().await
    }

    pub async fn classes(&self) -> Result<Vec<SandboxClass>> {
        self.list("/v1/classes").await
    }

    /// Takes a lease, or renews it.
    pub async fn hold(&self, run: &RunId, request: &LeaseRequest) -> Result<Lease> {
        self.call(Method::PUT, format!("/v1/runs/{run}/lease")).body(request).send().await
    }

    pub async fn release(&self, run: &RunId, query: &ReleaseQuery) -> Result<Lease> {
        self.call(Method::DELETE, format!("/v1/runs/{run}/lease")).query(query).send().await
    }

    /// Waits until the run's sandbox takes commands.
    pub async fn start(&self, run: &RunId, request: &StartRequest) -> Result<Started> {
        let call = self.call(Method::POST, format!("/v1/runs/{run}/sandbox")).body(request);
        call.allowing(Duration::from_mins(5)).send().await
    }

    pub async fn delete(&self, run: &RunId, query: &DeleteQuery) -> Result<Deleted> {
        self.call(Method::DELETE, format!("/v1/runs/{run}")).query(query).send().await
    }

    /// Runs a command at most once, and gets its result across dropped connections and restarts.
    pub async fn exec(&self, execution: &Execution, request: ExecRequest) -> Result<ExecReply> {
        let timeout = Duration::from_secs(request.timeout_seconds.unwrap_or(60.0) as u64);
        let call = self.call(Method::POST, format!("/v1/runs/{}/exec", execution.run));
        let call = call.body(&execution.pin(request)).allowing(timeout);
        patiently(|| call.send()).await
    }

    /// False for a command that has ended, and for one that has not arrived yet.
    pub async fn cancel(&self, execution: &Execution, holder: &Holder) -> Result<bool> {
        let Execution { run, command_id, .. } = execution;
        let call = self.call(Method::POST, format!("/v1/runs/{run}/exec/{command_id}/cancel")).body(holder);
        call.send().await.map(|Cancelled { cancelled }| cancelled)
    }

    /// A cancel can overtake its command, so one is not enough.
    pub async fn keep_cancelling(&self, execution: &Execution, holder: &Holder) -> Infallible {
        loop {
            _ = self.cancel(execution, holder).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        self.call(Method::GET, path).send().await.map(|List { items }| items)
    }

    fn call(&self, method: Method, path: impl Into<String>) -> Call<'_> {
        Call::new(&*self.transport, method, path.into())
    }
}
