//! Running and cancelling commands.

use axum::{body::Body, extract::State, http::Method};
use bytes::Bytes;
use tokio::time::Instant;

use super::{
    App, Route,
    allowance::Held,
    extract::{self, Json, Path},
    output::{self, Collected},
};
use crate::{
    channel::Delivery,
    model::{Cancelled, Command, CommandId, Ending, Error, ExecReply, ExecRequest, Holder, Result, RunId},
    telemetry::METRICS,
};

/// The largest input in base64, beside the largest command and environment with every byte escaped.
const MAX_EXEC_BODY: usize = 168 << 20;

pub fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::POST, "/v1/runs/{run}/exec", exec, "Run a command and wait for its result")
            .body::<ExecRequest>()
            .reply::<ExecReply>(),
        Route::new(Method::POST, "/v1/runs/{run}/exec/{command_id}/cancel", cancel, "Stop a command")
            .body::<Holder>()
            .reply::<Cancelled>(),
    ]
}

async fn exec(State(app): App, Path(run): Path<RunId>, body: Body) -> Result<Collected> {
    let began = Instant::now();
    let outcome = async {
        let command = read_command(body, Delivery::Whole).await?;
        let budget = command.output_budget.unwrap_or_default();
        output::collect(app.commands.start(&run, command).await?, budget).await
    };
    let outcome = outcome.await;
    record(&run, outcome.as_ref().map(|collected| &collected.ending), began);
    outcome
}

pub fn record(run: &RunId, outcome: Result<&Ending, &Error>, began: Instant) {
    let code = outcome.map_or_else(|error| error.reason.code(), |ending| ending.ended_by.code());
    METRICS.command(code, began.elapsed());
    tracing::debug!(run_id = %run, outcome = code, duration_ms = began.elapsed().as_millis() as u64, "ran a command");
}

pub async fn read_command(body: Body, delivery: Delivery) -> Result<Command> {
    /// Input takes its allowance along, as it may outlive the request.
    struct Allowed(Bytes, #[expect(dead_code)] Held);

    impl AsRef<[u8]> for Allowed {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    let (request, held) = extract::json::<ExecRequest>(body, MAX_EXEC_BODY).await?;
    let mut command = request.check(delivery)?;
    if let Some(held) = held {
        command.stdin = Bytes::from_owner(Allowed(command.stdin, held));
    }
    Ok(command)
}

async fn cancel(
    State(app): App,
    Path((run, id)): Path<(RunId, CommandId)>,
    Json(holder): Json<Holder>,
) -> Result<Json<Cancelled>> {
    Ok(Json(Cancelled { cancelled: app.commands.cancel(&run, &id, &holder).await? }))
}
