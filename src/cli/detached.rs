//! `leasebox ps`, `logs` and `cancel`: a run's detached commands.

use anyhow::{Context, Result, ensure};

use super::{
    columns::{or_none, span},
    output::{note, print},
    stdio::show,
    table::Table,
    target::TargetArgs,
};
use crate::model::{CommandId, CommandStatus, EndedBy, LogsQuery};

#[derive(clap::Args)]
pub struct Ps {
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(clap::Args)]
pub struct Logs {
    #[command(flatten)]
    target: TargetArgs,
    /// The detached command [default: the latest]
    name: Option<CommandId>,
    /// Go on until the command ends
    #[arg(short, long)]
    follow: bool,
    /// Start at this byte of the output
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    offset: u64,
}

#[derive(clap::Args)]
pub struct Cancel {
    #[command(flatten)]
    target: TargetArgs,
    /// The command, as `ps` names it
    name: CommandId,
}

impl Ps {
    pub async fn perform(self) -> Result<()> {
        let target = self.target.find().await?;
        let commands = target.client.commands(&target.run, &target.query()).await?;
        if commands.is_empty() {
            note("No resources found");
            return Ok(());
        }
        let titles = ["NAME", "STATUS", "EXIT", "TIME", "OUTPUT", "COMMAND"].map(String::from);
        Ok(print(Table::default().render([titles].into_iter().chain(commands.into_iter().map(row))))?)
    }
}

fn row(status: CommandStatus) -> [String; 6] {
    let state = match status.ended_by {
        _ if status.running => "Running",
        Some(EndedBy::Exit) => "Exited",
        Some(EndedBy::Timeout) => "TimedOut",
        Some(EndedBy::Cancel) => "Cancelled",
        Some(EndedBy::Oom) => "OOMKilled",
        None => "Stopped",
    };
    [
        status.command_id.to_string(),
        state.into(),
        or_none(status.exit_code),
        span((status.duration_ms / 1000) as i64),
        status.output_bytes.to_string(),
        status.command,
    ]
}

impl Logs {
    pub async fn perform(self) -> Result<()> {
        let target = self.target.find().await?;
        let (client, run) = (&target.client, &target.run);
        let name = match self.name {
            Some(name) => name,
            None => {
                let latest = client.commands(run, &target.query()).await?.pop();
                latest.context("the run has no detached command; `leasebox exec -d` starts one")?.command_id
            }
        };
        let mut log =
            client.logs(run, &name, target.query(), LogsQuery { offset: self.offset, follow: self.follow });
        show(async || log.next().await).await.map(drop)
    }
}

impl Cancel {
    pub async fn perform(self) -> Result<()> {
        let (target, name) = (self.target.find().await?, self.name);
        let cancelled = target.client.cancel(&target.execution(name.clone()), &target.holder).await?;
        ensure!(cancelled, "no command \"{name}\" is running; `leasebox ps {}` lists them", target.run);
        Ok(print(format!("command \"{name}\" cancelled\n"))?)
    }
}
