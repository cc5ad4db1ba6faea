//! Commands that last until they are cancelled or the lease ends, and their logs.

use super::{Access, Commands, Running};
use crate::{
    channel::{Call, Delivery, Refusal, Status},
    model::{Command, CommandId, CommandStatus, CommandsQuery, Holder, LogsQuery, Result, RunId},
    reconcile::Need,
};

impl Commands {
    /// Returns once the command has started.
    pub async fn detach(&self, run: &RunId, mut command: Command) -> Result<CommandStatus> {
        let id = command.id.get_or_insert_with(CommandId::random).clone();
        command.delivery = Delivery::Detached;
        let mut running = self.start(run, command).await?;
        running.next().await?;
        status(running.access(), &id).await
    }

    /// Those that run and those that are remembered, oldest first.
    pub async fn list(&self, run: &RunId, query: CommandsQuery) -> Result<Vec<CommandStatus>> {
        statuses(&self.admit(run, query).await?, None).await
    }

    pub async fn status(&self, run: &RunId, id: &CommandId, query: CommandsQuery) -> Result<CommandStatus> {
        status(&self.admit(run, query).await?, id).await
    }

    pub async fn logs(
        &self,
        run: &RunId,
        id: CommandId,
        query: CommandsQuery,
        LogsQuery { offset, follow }: LogsQuery,
    ) -> Result<Running> {
        let access = self.admit(run, query).await?;
        let call = Call::Logs { id: id.to_string(), offset, follow };
        let reader = access.session.link.caller().send(&call).await;
        Ok(Running::new(access, id, reader, Delivery::Detached))
    }

    async fn admit(&self, run: &RunId, query: CommandsQuery) -> Result<Access> {
        let CommandsQuery { uid, owner, sandbox_id, workdir } = query;
        self.gate.enter(run, Need { holder: Holder { uid, owner }, workdir, sandbox_id }).await
    }
}

impl Access {
    /// Makes a call about a detached command that should end within `timeout_ms`, with at most
    /// `budget` bytes of output.
    pub async fn detached(self, id: CommandId, call: &Call, timeout_ms: u64, budget: u64) -> Running {
        let reader = self.session.link.caller().send(call).await;
        Running::new(self, id, reader, Delivery::Detached).within(Some(timeout_ms), Some(budget))
    }
}

async fn status(access: &Access, id: &CommandId) -> Result<CommandStatus> {
    match statuses(access, Some(id)).await?.pop() {
        Some(status) => Ok(status),
        None => Err(access.refused(Refusal::UnknownCommand).await),
    }
}

async fn statuses(access: &Access, id: Option<&CommandId>) -> Result<Vec<CommandStatus>> {
    let statuses: Vec<Status> = access.ask(&Call::Detached { id: id.map(ToString::to_string) }).await?;
    let checked = statuses.into_iter().filter_map(|status| {
        Some(CommandStatus {
            command_id: status.id.parse().ok()?,
            sandbox_id: access.session.sandbox_id.clone(),
            command: status.summary,
            running: status.running,
            duration_ms: status.exit.map_or(status.age_ms, |exit| exit.duration_ms),
            output_bytes: status.output_bytes,
            exit_code: status.exit.map(|exit| exit.code),
            ended_by: status.exit.map(|exit| exit.ended_by),
        })
    });
    Ok(checked.collect())
}
