//! The lease of a verb that makes a run of its own.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    connect,
    interrupt::Interrupts,
    output::{note, visible, with_progress},
};
use crate::{
    client::Held,
    model::{ClassName, LeaseRequest, RunId, Uid, Workdir, random_hex},
    settings::ClientArgs,
};

#[derive(clap::Args)]
pub struct LeaseArgs {
    /// The sandbox's class [default: default]
    #[arg(long)]
    class: Option<ClassName>,
    /// A directory of the user's workspace to mount and start in; its files outlast the run
    #[arg(long, value_name = "DIR")]
    workdir: Option<Workdir>,
    /// The user whose workspace and skills the run sees
    #[arg(long, default_value = "cli")]
    uid: Uid,
    /// The run's id [default: the verb and random digits]
    #[arg(long, value_name = "RUN")]
    name: Option<RunId>,
}

impl LeaseArgs {
    pub fn prepare(self, verb: &str, connection: &ClientArgs) -> Result<Held> {
        Ok(Held {
            client: connect(connection)?,
            run: self.name.map_or_else(|| format!("{verb}-{}", random_hex::<6>()).parse(), Ok)?,
            request: LeaseRequest {
                uid: self.uid,
                owner: format!("cli-{}", random_hex::<6>()).parse()?,
                ttl_seconds: Some(Held::TTL_SECONDS),
                workdir: self.workdir,
                class: self.class,
                thread_id: None,
            },
        })
    }
}

/// Holds the lease while `work` goes on. It gives an exit code, or `None` after a signal.
pub async fn hold(
    lease: &Held,
    work: impl AsyncFnOnce(&mut Interrupts) -> Result<Option<u8>>,
) -> Result<ExitCode> {
    let mut interrupts = Interrupts::catch()?;
    let outcome = match interrupts.or(lease.take()).await.transpose()? {
        // Dropping a renewal is safe: the release follows, and a late one cannot undo that.
        Some(()) => tokio::select! {
            outcome = work(&mut interrupts) => outcome,
            never = lease.keep_alive() => match never {},
        },
        None => Ok(None),
    };
    let status = match outcome {
        _ if interrupts.exit_code().is_some() => "cancelled",
        Ok(Some(0)) => "completed",
        _ => "failed",
    };
    if let Some(Err(error)) = interrupts.or(with_progress("Releasing the lease", lease.release(status))).await
    {
        let ttl = Held::TTL_SECONDS;
        note(visible(&format!("warning: the lease was not released, and lapses within {ttl}s: {error}")));
    }
    Ok(interrupts.exit_code().or(outcome?).map_or(ExitCode::FAILURE, ExitCode::from))
}
