//! `leasebox run`: a whole run, from taking the lease to releasing it.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    command::CommandArgs,
    lease::{LeaseArgs, hold},
    output::with_progress,
};
use crate::{client::Execution, model::CommandId, settings::ClientArgs};

#[derive(clap::Args)]
#[command(override_usage = "leasebox run [OPTIONS] -- COMMAND...")]
pub struct Run {
    #[command(flatten)]
    lease: LeaseArgs,
    #[command(flatten)]
    command: CommandArgs,
    #[command(flatten)]
    connection: ClientArgs,
}

impl Run {
    pub async fn perform(self) -> Result<ExitCode> {
        let (lease, command) = (self.lease.prepare("run", &self.connection)?, self.command.prepare()?);
        hold(&lease, async |interrupts| {
            let started = interrupts.or(with_progress("Starting the sandbox", lease.start())).await;
            let Some(sandbox_id) = started.transpose()? else { return Ok(None) };
            let execution = Execution { run: lease.run.clone(), sandbox_id, command_id: CommandId::random() };
            command.run(&lease.client, &execution, &lease.holder(), interrupts).await
        })
        .await
    }
}
