//! `leasebox exec`: a command in the sandbox of a run that somebody else keeps alive.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    command::CommandArgs, connect, interrupt::Interrupts, output::with_progress, selection::one_run,
};
use crate::{
    client::Execution,
    model::{CommandId, Holder, RunId, StartRequest},
    settings::ClientArgs,
};

#[derive(clap::Args)]
#[command(override_usage = "leasebox exec [OPTIONS] RUN -- COMMAND...")]
pub struct Exec {
    /// The run, or sandbox/RUN
    #[arg(value_parser = one_run)]
    run: RunId,
    #[command(flatten)]
    command: CommandArgs,
    #[command(flatten)]
    connection: ClientArgs,
}

impl Exec {
    pub async fn perform(self) -> Result<ExitCode> {
        let (run, client, command) = (self.run, connect(&self.connection)?, self.command.prepare()?);
        let sandbox = client.sandbox(&run).await?;
        let is_ready = sandbox.ready().is_some_and(|ready| ready.status == "True");
        let holder = Holder { uid: sandbox.spec.uid.parse()?, owner: sandbox.spec.owner.parse()? };
        let sandbox_id = match sandbox.status.and_then(|status| status.sandbox_id) {
            Some(id) if is_ready => id,
            _ => {
                let request = StartRequest { holder: holder.clone(), workdir: sandbox.spec.workdir };
                with_progress("Waiting for the sandbox", client.start(&run, &request)).await?.sandbox_id
            }
        };
        let execution = Execution { run, sandbox_id, command_id: CommandId::random() };
        let mut interrupts = Interrupts::catch()?;
        let code = command.run(&client, &execution, &holder, &mut interrupts).await?;
        Ok(interrupts.exit_code().or(code).map_or(ExitCode::FAILURE, ExitCode::from))
    }
}
