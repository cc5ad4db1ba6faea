//! `leasebox exec`: a command in the sandbox of a run that somebody else keeps alive.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::{command::CommandArgs, interrupt::Interrupts, output::print, target::TargetArgs};
use crate::model::CommandId;

#[derive(clap::Args)]
#[command(override_usage = "leasebox exec [OPTIONS] RUN -- COMMAND...")]
pub struct Exec {
    #[command(flatten)]
    target: TargetArgs,
    /// Leave the command running, and print its name for `logs` and `cancel`
    #[arg(short, long, conflicts_with = "stdin")]
    detach: bool,
    /// The detached command's name [default: random digits]
    #[arg(long, requires = "detach")]
    name: Option<CommandId>,
    #[command(flatten)]
    command: CommandArgs,
}

impl Exec {
    pub async fn perform(self) -> Result<ExitCode> {
        let command = self.command.prepare()?;
        let target = self.target.find().await?;
        let execution = target.execution(self.name.unwrap_or_else(CommandId::random));
        if self.detach {
            let status = target.client.detach(&execution, command.request(&target.holder)).await?;
            let (name, run) = (status.command_id, target.run);
            ensure!(
                status.running || status.exit_code == Some(0),
                "the command \"{name}\" has already ended; `leasebox logs {run} {name}` may say why. \
                 A name runs once, so starting again takes another"
            );
            print(format!("{name}\n"))?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut interrupts = Interrupts::catch()?;
        let code = command.run(&target.client, &execution, &target.holder, &mut interrupts).await?;
        Ok(interrupts.exit_code().or(code).map_or(ExitCode::FAILURE, ExitCode::from))
    }
}
