//! `leasebox mcp`: one run, for as long as an MCP client stays.

use std::{process::ExitCode, sync::Arc};

use anyhow::Result;

use super::lease::{LeaseArgs, hold};
use crate::{mcp, settings::ClientArgs};

#[derive(clap::Args)]
pub struct Mcp {
    #[command(flatten)]
    lease: LeaseArgs,
    #[command(flatten)]
    connection: ClientArgs,
}

impl Mcp {
    pub async fn perform(self) -> Result<ExitCode> {
        let lease = Arc::new(self.lease.prepare("mcp", &self.connection)?);
        hold(&lease, async |interrupts| {
            Ok(interrupts.or(mcp::serve(lease.clone())).await.transpose()?.map(|()| 0))
        })
        .await
    }
}
