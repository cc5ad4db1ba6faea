//! Decides by a Lease which replica does the background work.
//!
//! Safety never rests on it: two leaders only repeat each other's steps. So a leader that cannot
//! reach the API server carries on until it sees another. So does one that cannot read the runs,
//! but that one lets its Lease lapse, for a replica that can.

use std::{convert::Infallible, sync::Arc, time::Duration};

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, api::PostParams};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{
    model::{Result, Timestamp},
    reconcile::Reconciler,
    runtime::pods::{
        Release,
        api::{call, race},
    },
};

const TERM: Duration = Duration::from_secs(10);
const RENEW: Duration = Duration::from_secs(3);
const LOOK: Duration = Duration::from_secs(1);

pub struct Election {
    api: Api<Lease>,
    release: Release,
    reconciler: Arc<Reconciler>,
    leads: watch::Sender<bool>,
}

/// A version of the Lease, and when this replica first saw it. No two clocks are compared.
type Sighting = Option<(Option<String>, Instant)>;

impl Election {
    pub fn new(release: &Release, reconciler: Arc<Reconciler>) -> Self {
        let api = Api::default_namespaced(release.client.clone());
        Self { api, release: release.clone(), reconciler, leads: watch::Sender::new(false) }
    }

    pub fn leads(&self) -> watch::Receiver<bool> {
        self.leads.subscribe()
    }

    pub async fn run(&self) -> Infallible {
        let mut sighting = None;
        loop {
            match self.stand(&mut sighting).await {
                Ok(leads) => _ = self.leads.send_if_modified(|it| std::mem::replace(it, leads) != leads),
                Err(error) => tracing::warn!(reason = error.reason.code(), %error, "cannot stand for leader"),
            }
            let pause = if *self.leads.borrow() { RENEW } else { LOOK };
            sleep(pause).await;
        }
    }

    pub async fn resign(&self) {
        let resign = async {
            let mut lease = self.api.get(&self.release.name).await.ok()?;
            lease.spec.as_mut()?.holder_identity.take_if(|holder| *holder == self.release.replica)?;
            self.api.replace(&self.release.name, &PostParams::default(), &lease).await.ok()
        };
        let _ = timeout(RENEW, resign).await;
    }

    /// Takes or renews the Lease if it may, and says whether this replica leads.
    async fn stand(&self, sighting: &mut Sighting) -> Result<bool> {
        let Release { name, replica, .. } = &self.release;
        let found = call("read the Lease", self.api.get_opt(name)).await?;
        let mut lease =
            found.unwrap_or_else(|| Lease { metadata: self.release.metadata(name.clone()), spec: None });
        let version = lease.metadata.resource_version.clone();
        sighting.take_if(|(seen, _)| *seen != version);
        let (_, since) = sighting.get_or_insert_with(|| (version.clone(), Instant::now()));

        let (spec, now) = (lease.spec.get_or_insert_default(), Some(MicroTime(Timestamp::now())));
        let is_ours = spec.holder_identity.as_ref() == Some(replica);
        let is_open = is_ours || spec.holder_identity.is_none() || since.elapsed() >= TERM;
        if !is_open || !self.reconciler.can_read_runs().await {
            return Ok(is_ours);
        }
        if !is_ours {
            (spec.holder_identity, spec.acquire_time) = (Some(replica.clone()), now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        (spec.renew_time, spec.lease_duration_seconds) = (now, Some(TERM.as_secs() as i32));
        let params = PostParams::default();
        let written = match version {
            Some(_) => race("renew the Lease", self.api.replace(name, &params, &lease)).await,
            None => race("create the Lease", self.api.create(&params, &lease)).await,
        };
        Ok(written?.is_some())
    }
}
