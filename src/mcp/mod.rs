//! An MCP server on stdio, whose tools work in the sandbox of one run.
//!
//! Whoever starts it chooses the class and the workdir; no tool's arguments can. Each file here
//! has a router of tools, and [`Tools::router`] adds them up.

mod commands;
mod failure;
mod files;
mod jobs;

use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::{
    ServerHandler, ServiceExt, handler::server::tool::ToolRouter, service::ServerInitializeError,
    tool_handler, transport::stdio,
};

use self::failure::{Failure, Result};
use crate::{
    client::{self, Held, patiently},
    model::Reason,
};

/// Serves until the client closes standard input.
pub async fn serve(lease: Arc<Held>) -> anyhow::Result<()> {
    let offers_jobs = patiently(|| lease.client.identity()).await?.jobs_enabled;
    match (Tools { lease, offers_jobs, sandbox_id: Mutex::default() }).serve(stdio()).await {
        Ok(service) => _ = service.waiting().await?,
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

struct Tools {
    lease: Arc<Held>,
    offers_jobs: bool,
    /// The sandbox that the model knows of.
    sandbox_id: Mutex<Option<String>>,
}

#[tool_handler(
    router = self.router(),
    name = "leasebox",
    instructions = "These tools work in an isolated Linux sandbox, as a user who is not root. \
                    Files in its home and in /tmp last until this session ends."
)]
impl ServerHandler for Tools {}

impl Tools {
    fn router(&self) -> ToolRouter<Self> {
        let always = Self::commands() + Self::files();
        if self.offers_jobs { always + Self::jobs() } else { always }
    }

    /// Gives `work` the sandbox's id. If that sandbox is gone the model is told, once.
    async fn in_sandbox<T, F>(&self, work: impl FnOnce(String) -> F) -> Result<T>
    where
        F: Future<Output = client::Result<T>>,
    {
        let known = self.sandbox_id.lock().clone();
        let id = match known {
            Some(id) => id,
            None => {
                let started = patiently(|| self.lease.start()).await?;
                self.sandbox_id.lock().insert(started).clone()
            }
        };
        work(id.clone()).await.map_err(|error| match error.reason() {
            Some(Reason::CommandLost | Reason::KillUnconfirmed) => {
                self.sandbox_id.lock().take_if(|known| *known == id);
                Failure::new(format!("{error}. The next call gets a new one, with only the workdir's files."))
            }
            _ => error.into(),
        })
    }
}
