//! Gives egress to the sandboxes of any runtime.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;

use super::Egress;
use crate::{
    model::{Blueprint, Container, Key, Naming, Result},
    runtime::{Change, Channel, Runtime},
};

/// A runtime whose every link to a sandbox with an allowlist also serves that sandbox's proxy.
pub struct Guarded {
    pub runtime: Arc<dyn Runtime>,
    pub egress: Arc<Egress>,
    pub naming: Naming,
}

#[async_trait]
impl Runtime for Guarded {
    async fn connect(&self, container: &Container) -> Result<Channel> {
        let link = self.runtime.connect(container).await?;
        if let Some(rules) = self.naming.allowlist(&container.labels) {
            self.egress.attach(&container.id, rules, link.caller().clone());
        }
        Ok(link)
    }

    async fn list(&self) -> Result<Vec<Container>> {
        self.runtime.list().await
    }

    async fn observe(&self, key: &Key) -> Result<Option<Container>> {
        self.runtime.observe(key).await
    }

    async fn create(&self, blueprint: &Blueprint) -> Result<Container> {
        self.runtime.create(blueprint).await
    }

    fn can_claim(&self, blueprint: &Blueprint) -> bool {
        self.runtime.can_claim(blueprint)
    }

    async fn claim(&self, pooled: &Container, blueprint: &Blueprint) -> Result<Container> {
        self.runtime.claim(pooled, blueprint).await
    }

    async fn remove(&self, container: &Container) -> Result<()> {
        self.runtime.remove(container).await
    }

    fn changes(&self) -> BoxStream<'static, Change> {
        self.runtime.changes()
    }
}
