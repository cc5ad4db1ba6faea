//! `leasebox delete`.

use anyhow::{Result, bail, ensure};

use super::{
    connect,
    output::{print, with_progress},
    selection::Selection,
};
use crate::{
    client::Client,
    model::{DeleteQuery, NotDeleted, RunId},
    settings::ClientArgs,
};

#[derive(clap::Args)]
pub struct Delete {
    /// `sandbox` and the runs whose sandboxes to remove; or sandbox/RUN
    #[arg(required = true, value_name = "sandbox RUN")]
    words: Vec<String>,
    /// Succeed where there is no sandbox
    #[arg(long)]
    ignore_not_found: bool,
    #[command(flatten)]
    connection: ClientArgs,
}

impl Delete {
    pub async fn perform(self) -> Result<()> {
        let runs = Selection::sandboxes(&self.words, "delete")?;
        ensure!(!runs.is_empty(), "name the sandbox to delete: leasebox delete sandbox RUN");
        let client = connect(&self.connection)?;
        let mut missing = Vec::new();
        for run in &runs {
            if with_progress("Removing the sandbox", delete(&client, run)).await? {
                // A reader that has gone is no reason to leave the others standing.
                _ = print(format!("sandbox \"{run}\" deleted\n"));
            } else {
                missing.push(format!("\"{run}\""));
            }
        }
        ensure!(missing.is_empty() || self.ignore_not_found, "sandbox {} not found", missing.join(", "));
        Ok(())
    }
}

/// Whether there was a container to remove.
async fn delete(client: &Client, run: &RunId) -> Result<bool> {
    let spec = match client.sandbox(run).await {
        Err(error) if error.is_not_found() => return Ok(false),
        sandbox => sandbox?.spec,
    };
    let reply = client.delete(run, &DeleteQuery { uid: spec.uid.parse()?, owner: Some(spec.owner) }).await?;
    if reply.reason == Some(NotDeleted::OwnerMismatch) {
        bail!("sandbox \"{run}\" has just changed owner, and was left alone");
    }
    Ok(reply.deleted)
}
