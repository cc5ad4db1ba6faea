//! The controller as a citizen of a cluster, on either runtime: classes from `SandboxClass`
//! objects, a Lease for background work, and `Sandbox` objects that report. No command waits on it.

mod classes;
mod crds;
mod election;
mod mirror;
mod status;

use std::{convert::Infallible, sync::Arc};

pub use self::crds::crds;
use self::{classes::ClassWatch, election::Election, mirror::Mirror};
use crate::{
    model::Classes,
    reconcile::Reconciler,
    runtime::{Inspect, pods::Release},
};

pub struct Cluster {
    release: Release,
    reconciler: Arc<Reconciler>,
    election: Election,
    classes: ClassWatch,
}

impl Cluster {
    /// Returns once the cluster's classes are in force, as a lease may name one at once.
    pub async fn join(
        release: Release,
        reconciler: Arc<Reconciler>,
        runtime: Arc<dyn Inspect>,
        classes: Classes,
        production: bool,
    ) -> Self {
        reconciler.lead(false);
        let mut classes = ClassWatch::new(&release, classes, production, runtime, reconciler.clone());
        classes.load().await;
        Self { election: Election::new(&release, reconciler.clone()), release, reconciler, classes }
    }

    /// The future may be dropped at any point.
    pub async fn run(&mut self) -> Infallible {
        let (reconciler, mut leads) = (&self.reconciler, self.election.leads());
        let lead = async {
            loop {
                let _ = leads.wait_for(|leads| *leads).await;
                tracing::info!("leading");
                reconciler.lead(true);
                // Each write stands alone, and the next leader starts from what it finds.
                tokio::select! {
                    never = Mirror::new(&self.release, reconciler).run() => match never {},
                    _ = leads.wait_for(|leads| !*leads) => {}
                }
                tracing::info!("standing by");
                reconciler.lead(false);
            }
        };
        let (never, ..): (_, _, Infallible) =
            tokio::join!(self.election.run(), self.classes.run(self.election.leads()), lead);
        never
    }

    /// Lets the next leader start at once.
    pub async fn leave(self) {
        self.election.resign().await;
    }
}
