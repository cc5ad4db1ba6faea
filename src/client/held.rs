//! A lease of the client's own, from taking it to releasing it.

use std::{convert::Infallible, time::Duration};

use super::{Client, Result};
use crate::model::{Holder, LeaseRequest, ReleaseQuery, RunId, StartRequest};

const HEARTBEAT: Duration = Duration::from_secs(5);

pub struct Held {
    pub client: Client,
    pub run: RunId,
    pub request: LeaseRequest,
}

impl Held {
    /// The lease outlasts a restart of the server, and the sandbox of a killed client soon goes.
    pub const TTL_SECONDS: u32 = 60;

    pub fn holder(&self) -> Holder {
        self.request.holder()
    }

    pub async fn take(&self) -> Result<()> {
        self.client.hold(&self.run, &self.request).await.map(drop)
    }

    /// A failed renewal needs no handling: if the lease is lost, the next reply says so.
    pub async fn keep_alive(&self) -> Infallible {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            _ = tokio::time::timeout(2 * HEARTBEAT, self.take()).await;
        }
    }

    /// Waits for the sandbox, and gives its id.
    pub async fn start(&self) -> Result<String> {
        let request = StartRequest { holder: self.holder(), workdir: None };
        Ok(self.client.start(&self.run, &request).await?.sandbox_id)
    }

    pub async fn release(&self, status: &str) -> Result<()> {
        let Holder { uid, owner } = self.holder();
        match self.client.release(&self.run, &ReleaseQuery { uid, owner, status: Some(status.into()) }).await
        {
            // A conflict means that the lease is no longer ours, which is the aim.
            Err(error) if error.reason().is_none_or(|reason| reason.http_status() != 409) => Err(error),
            _ => Ok(()),
        }
    }
}
