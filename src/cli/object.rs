//! The kinds of object that `leasebox get` knows.

use anyhow::{Context, Result};
use serde::Serialize;

use super::{
    columns::{self, Column},
    selection::run_id,
};
use crate::{
    client::{self, Client},
    model::{Lease, Sandbox, SandboxClass},
};

pub trait Object: Serialize + Sized {
    fn name(&self) -> &str;
    fn columns() -> Vec<Column<Self>>;
    async fn all(client: &Client) -> client::Result<Vec<Self>>;
    async fn named(client: &Client, name: &str) -> Result<Self>;
}

impl Object for Sandbox {
    fn name(&self) -> &str {
        &self.spec.run_id
    }
    fn columns() -> Vec<Column<Self>> {
        columns::sandboxes()
    }
    async fn all(client: &Client) -> client::Result<Vec<Self>> {
        client.sandboxes().await
    }
    async fn named(client: &Client, name: &str) -> Result<Self> {
        Ok(client.sandbox(&run_id(name)?).await?)
    }
}

impl Object for Lease {
    fn name(&self) -> &str {
        &self.run_id
    }
    fn columns() -> Vec<Column<Self>> {
        columns::runs()
    }
    async fn all(client: &Client) -> client::Result<Vec<Self>> {
        client.leases().await
    }
    async fn named(client: &Client, name: &str) -> Result<Self> {
        Ok(client.lease(&run_id(name)?).await?)
    }
}

impl Object for SandboxClass {
    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
    fn columns() -> Vec<Column<Self>> {
        columns::classes()
    }
    async fn all(client: &Client) -> client::Result<Vec<Self>> {
        client.classes().await
    }
    async fn named(client: &Client, name: &str) -> Result<Self> {
        let class = client.classes().await?.into_iter().find(|class| class.name() == name);
        class.with_context(|| format!("there is no class {name:?}; `leasebox get classes` lists them"))
    }
}
