//! The tool that runs commands.

use rmcp::{
    handler::server::wrapper::{Json, Parameters},
    tool, tool_router,
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::{Result, Tools};
use crate::{
    client::Execution,
    model::{CommandId, ExecReply, ExecRequest},
};

/// About as much as a model's context can spare for one result.
const OUTPUT_BUDGET: u64 = 64 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Run {
    /// A bash script.
    command: String,
    /// The directory to start in.
    cwd: Option<String>,
    /// By default 60. The exit code is then 124.
    #[schemars(range(min = 1, max = 3600))]
    timeout_seconds: Option<f64>,
}

#[tool_router(router = commands, vis = "pub(super)")]
impl Tools {
    /// Run a shell command in the sandbox, and get its exit code and the first 64 KiB of its output.
    /// Each command gets a new shell, and its background processes end with it.
    #[tool]
    async fn run_command(
        &self,
        Parameters(Run { command, cwd, timeout_seconds }): Parameters<Run>,
        cancelled: CancellationToken,
    ) -> Result<Json<ExecReply>> {
        let (client, holder) = (&self.lease.client, self.lease.holder());
        let request = ExecRequest {
            command: Some(command),
            cwd,
            timeout_seconds,
            output_budget: Some(OUTPUT_BUDGET),
            ..ExecRequest::new(holder.clone())
        };
        let reply = self.in_sandbox(|sandbox_id| async move {
            let execution =
                Execution { run: self.lease.run.clone(), sandbox_id, command_id: CommandId::random() };
            let cancel = async {
                cancelled.cancelled().await;
                client.keep_cancelling(&execution, &holder).await
            };
            // Dropping a cancel is safe: the reply says that the command is gone.
            tokio::select! {
                reply = client.exec(&execution, request) => reply,
                never = cancel => match never {},
            }
        });
        reply.await.map(Json)
    }
}
