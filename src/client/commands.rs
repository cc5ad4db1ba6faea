//! The routes of commands that are streamed or detached.

use std::time::Duration;

use http::Method;

use super::{Client, Execution, Result, Socket, Stream, patiently};
use crate::model::{
    CommandId, CommandStatus, CommandsQuery, ExecRequest, List, LogsQuery, RunId, StreamQuery,
};

/// A command may have to wait for its sandbox.
const START: Duration = Duration::from_mins(2);

impl Execution {
    pub(super) fn pin(&self, request: ExecRequest) -> ExecRequest {
        let Self { sandbox_id, command_id, .. } = self.clone();
        ExecRequest { sandbox_id: Some(sandbox_id), command_id: Some(command_id), ..request }
    }
}

impl Client {
    /// Runs a command at most once, from the stream's first use.
    pub fn stream(&self, execution: &Execution, request: ExecRequest) -> Stream<'_> {
        let (path, request) = (format!("/v1/runs/{}/stream", execution.run), execution.pin(request));
        Stream::new(0, move |offset| {
            self.call(Method::POST, &path).query(&StreamQuery { offset }).body(&request).allowing(START)
        })
    }

    /// Runs a command that takes input as it comes.
    pub async fn socket(&self, run: &RunId, request: &ExecRequest) -> Result<Socket> {
        Socket::open(self.call(Method::GET, format!("/v1/runs/{run}/stream")), request).await
    }

    pub async fn detach(&self, execution: &Execution, request: ExecRequest) -> Result<CommandStatus> {
        let call = self.call(Method::POST, format!("/v1/runs/{}/commands", execution.run));
        let call = call.body(&execution.pin(request)).allowing(START);
        patiently(|| call.send()).await
    }

    /// The detached commands, oldest first.
    pub async fn commands(&self, run: &RunId, who: &CommandsQuery) -> Result<Vec<CommandStatus>> {
        let call = self.call(Method::GET, format!("/v1/runs/{run}/commands")).query(who);
        call.send().await.map(|List { items }| items)
    }

    pub fn logs(&self, run: &RunId, id: &CommandId, who: CommandsQuery, what: LogsQuery) -> Stream<'_> {
        let path = format!("/v1/runs/{run}/commands/{id}/logs");
        Stream::new(what.offset, move |offset| {
            self.call(Method::GET, &path).query(&who).query(&LogsQuery { offset, ..what })
        })
    }
}
