//! `leasebox run`: a whole run, from taking the lease to releasing it.

use std::{convert::Infallible, process::ExitCode, time::Duration};

use anyhow::Result;

use super::{
    command::{Command, CommandArgs},
    connect,
    interrupt::Interrupts,
    output::{note, visible, with_progress},
};
use crate::{
    client::{Client, Execution},
    model::{
        ClassName, CommandId, LeaseRequest, ReleaseQuery, RunId, StartRequest, Uid, Workdir, random_hex,
    },
    settings::ClientArgs,
};

/// The lease outlasts a restart of the server, and the sandbox of a killed `run` soon goes.
const TTL_SECONDS: u32 = 60;
const HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(override_usage = "leasebox run [OPTIONS] -- COMMAND...")]
pub struct Run {
    /// The sandbox's class [default: default]
    #[arg(long)]
    class: Option<ClassName>,
    /// A directory of the user's workspace to mount and start in; its files outlast the run
    #[arg(long, value_name = "DIR")]
    workdir: Option<Workdir>,
    /// The user whose workspace and skills the run sees
    #[arg(long, default_value = "cli")]
    uid: Uid,
    /// The run's id [default: run- and random digits]
    #[arg(long, value_name = "RUN")]
    name: Option<RunId>,
    #[command(flatten)]
    command: CommandArgs,
    #[command(flatten)]
    connection: ClientArgs,
}

impl Run {
    pub async fn perform(self) -> Result<ExitCode> {
        let (client, command) = (connect(&self.connection)?, self.command.prepare()?);
        let run = self.name.map_or_else(|| format!("run-{}", random_hex::<6>()).parse(), Ok)?;
        let request = LeaseRequest {
            uid: self.uid,
            owner: format!("cli-{}", random_hex::<6>()).parse()?,
            ttl_seconds: Some(TTL_SECONDS),
            workdir: self.workdir,
            class: self.class,
            thread_id: None,
        };
        let lease = Lease { client, run, request };

        let mut interrupts = Interrupts::catch()?;
        let outcome = match interrupts.or(lease.client.hold(&lease.run, &lease.request)).await.transpose()? {
            // Dropping a renewal is safe: the release follows, and a late one cannot undo that.
            Some(_) => tokio::select! {
                outcome = lease.execute(command, &mut interrupts) => outcome,
                never = lease.keep_alive() => match never {},
            },
            None => Ok(None),
        };
        let status = match outcome {
            _ if interrupts.exit_code().is_some() => "cancelled",
            Ok(Some(0)) => "completed",
            _ => "failed",
        };
        interrupts.or(with_progress("Releasing the lease", lease.release(status))).await;
        Ok(interrupts.exit_code().or(outcome?).map_or(ExitCode::FAILURE, ExitCode::from))
    }
}

struct Lease {
    client: Client,
    run: RunId,
    request: LeaseRequest,
}

impl Lease {
    async fn execute(&self, command: Command, interrupts: &mut Interrupts) -> Result<Option<u8>> {
        let request = StartRequest { holder: self.request.holder(), workdir: None };
        let start = with_progress("Starting the sandbox", self.client.start(&self.run, &request));
        let Some(started) = interrupts.or(start).await else { return Ok(None) };
        let execution = Execution {
            run: self.run.clone(),
            sandbox_id: started?.sandbox_id,
            command_id: CommandId::random(),
        };
        command.run(&self.client, &execution, &request.holder, interrupts).await
    }

    /// A failed renewal needs no handling: if the lease is lost, the command's reply says so.
    async fn keep_alive(&self) -> Infallible {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            _ = tokio::time::timeout(2 * HEARTBEAT, self.client.hold(&self.run, &self.request)).await;
        }
    }

    async fn release(&self, status: &str) {
        let LeaseRequest { uid, owner, .. } = self.request.clone();
        let released =
            self.client.release(&self.run, &ReleaseQuery { uid, owner, status: Some(status.into()) }).await;
        // A conflict means that the lease is no longer ours, which is the aim.
        if let Err(error) = released
            && error.reason().is_none_or(|reason| reason.http_status() != 409)
        {
            note(visible(&format!(
                "warning: the lease was not released, and lapses within {TTL_SECONDS}s: {error}"
            )));
        }
    }
}
