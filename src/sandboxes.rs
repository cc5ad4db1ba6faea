//! Looks at the scope's containers and at readiness, and deletes on request.

use std::sync::Arc;

use crate::{
    model::{
        Check, Classes, Container, ContainerItem, DeleteQuery, Deleted, Health, Key, Naming, NotDeleted,
        Phase, Reason, Removal, Result, RunId, Sandbox, Stats,
    },
    reconcile::Reconciler,
    runtime::Inspect,
    store::Stores,
};

pub struct Sandboxes {
    pub runtime: Arc<dyn Inspect>,
    pub reconciler: Arc<Reconciler>,
    pub stores: Stores,
    pub classes: Classes,
    pub naming: Naming,
    pub max_containers: usize,
}

impl Sandboxes {
    pub async fn get(&self, id: &RunId) -> Result<Sandbox> {
        let report = self.reconciler.report(&Key::Run(id.clone())).await;
        report.ok_or_else(|| {
            Reason::NotFound.error(format!("run {id} has no sandbox: it has ended, or never began"))
        })
    }

    /// The containers that are bound to a run.
    pub async fn containers(&self) -> Result<Vec<ContainerItem>> {
        let bound = self.runtime.list().await?.into_iter().filter(|it| matches!(it.key, Key::Run(_)));
        Ok(bound.map(|Container { id, state, labels, .. }| ContainerItem { id, state, labels }).collect())
    }

    pub async fn stats(&self) -> Result<Stats> {
        let containers = self.runtime.list().await?;
        let active_containers =
            containers.iter().filter(|container| container.phase == Phase::Running).count();
        Ok(Stats { active_containers, total_containers: containers.len() })
    }

    pub async fn delete_of_run(&self, id: &RunId, query: &DeleteQuery) -> Result<Deleted> {
        let key = Key::Run(id.clone());
        let mut found = self.runtime.observe(&key).await?;
        // One may be on its way. If the loop cannot say, it is creating none.
        if found.is_none() && self.reconciler.settle(&key).await.is_ok() {
            found = self.runtime.observe(&key).await?;
        }
        let Some(container) = found else {
            return Ok(kept(NotDeleted::NotFound));
        };
        let label = |name| container.labels.get(&self.naming.label(name));
        if label("uid") != Some(&query.uid.directory()) {
            return Err(Reason::UidMismatch.error("the sandbox belongs to another uid"));
        }
        if query.owner.as_ref().is_some_and(|owner| !owner.is_empty() && label("owner") != Some(owner)) {
            return Ok(kept(NotDeleted::OwnerMismatch));
        }
        self.delete(&container).await
    }

    pub async fn delete_container(&self, id: &str) -> Result<Deleted> {
        // It becomes part of a path on the engine's API.
        let is_plain = id.len() <= 256 && id.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        if !is_plain || !id.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(Reason::InvalidRequest.error("that is not a container's id"));
        }
        match self.runtime.find(id).await? {
            Some(container) => self.delete(&container).await,
            None => Ok(kept(NotDeleted::NotFound)),
        }
    }

    pub async fn health(&self) -> Health {
        let class = self.classes.default_class();
        let (readiness, stores) = tokio::join!(self.runtime.readiness(&class), self.stores.checks());
        let problem =
            readiness.checks.into_iter().chain(stores).find_map(|Check { outcome, .. }| outcome.err());
        Health {
            ok: problem.is_none(),
            docker_version: readiness.version,
            image: readiness.image_reference,
            image_reference: class.image.clone(),
            image_pinned: class.is_pinned(),
            network: format!("{:?}", class.network.mode).to_lowercase(),
            max_containers: self.max_containers,
            problem: problem.map(Into::into),
        }
    }

    async fn delete(&self, container: &Container) -> Result<Deleted> {
        self.reconciler.remove(&container.key, &container.id, Removal::Deleted).await?;
        Ok(Deleted { deleted: true, reason: None })
    }
}

fn kept(reason: NotDeleted) -> Deleted {
    Deleted { deleted: false, reason: Some(reason) }
}
