//! The sandbox of a run that somebody else keeps alive, reached as the lease's holder.

use anyhow::Result;

use super::{connect, output::with_progress, selection::one_run};
use crate::{
    client::{Client, Execution},
    model::{CommandId, CommandsQuery, Holder, RunId, StartRequest},
    settings::ClientArgs,
};

#[derive(clap::Args)]
pub struct TargetArgs {
    /// The run, or sandbox/RUN
    #[arg(value_parser = one_run)]
    run: RunId,
    #[command(flatten)]
    connection: ClientArgs,
}

pub struct Target {
    pub client: Client,
    pub run: RunId,
    pub holder: Holder,
    sandbox_id: String,
}

impl TargetArgs {
    /// One request, if the sandbox is ready.
    pub async fn find(self) -> Result<Target> {
        let (run, client) = (self.run, connect(&self.connection)?);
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
        Ok(Target { client, run, holder, sandbox_id })
    }
}

impl Target {
    pub fn execution(&self, command_id: CommandId) -> Execution {
        Execution { run: self.run.clone(), sandbox_id: self.sandbox_id.clone(), command_id }
    }

    pub fn query(&self) -> CommandsQuery {
        let Holder { uid, owner } = self.holder.clone();
        CommandsQuery { uid, owner, sandbox_id: Some(self.sandbox_id.clone()), workdir: None }
    }
}
