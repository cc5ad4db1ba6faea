//! What a controller learns of its release from the cluster, so that no setting has to repeat it.

use std::path::Path;

use k8s_openapi::{
    api::core::v1::{LocalObjectReference, PersistentVolumeClaim, Pod, PodSpec, ServiceAccount},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::{Api, Client, Config, Resource};

use super::api::{RELEASE_LABEL, call};
use crate::{
    model::{Naming, Reason, Result},
    workspace::Workspace,
};

/// One installation of the chart, as seen from one of its replicas.
#[derive(Clone)]
pub struct Release {
    pub client: Client,
    pub name: String,
    /// The name of this replica's Pod.
    pub replica: String,
    /// The sandboxes' ServiceAccount. It owns all that controllers create, so that goes when it goes.
    pub anchor: OwnerReference,
}

/// What sandboxes take over from the controller's own Pod.
pub struct Home {
    pub node: String,
    pub image: String,
    pub pull_policy: Option<String>,
    pub pull_secrets: Vec<LocalObjectReference>,
    pub data: Option<Claim>,
    pub skills: Option<Claim>,
}

/// The volume behind one of the controller's roots.
pub struct Claim {
    pub name: String,
    /// Where in the volume the root lies.
    pub sub_path: String,
    /// Only one node can mount it: the controller's, as that has it mounted.
    pub is_local: bool,
}

impl Release {
    /// Uses the Pod's own service account, and never a kubeconfig.
    pub async fn join(name: &str, replica: &str) -> Result<Self> {
        let outside = |error: &dyn std::fmt::Display| {
            Reason::ClusterUnreachable.error(format!("SANDBOX_RELEASE is set outside a Pod: {error}"))
        };
        let config = Config::incluster().map_err(|error| outside(&error))?;
        let client = Client::try_from(config).map_err(|error| outside(&error))?;
        let accounts = Api::<ServiceAccount>::default_namespaced(client.clone());
        let account = call("read the sandboxes' account", accounts.get(&format!("{name}-sandbox"))).await?;
        let anchor = account.controller_owner_ref(&()).expect("a stored object has a name and a UID");
        Ok(Self { client, name: name.into(), replica: replica.into(), anchor })
    }

    pub fn naming(&self, prefix: &str) -> Naming {
        Naming::new(prefix, format!("{}/{}", self.client.default_namespace(), self.name))
    }

    /// The metadata of a new object that belongs to this release.
    pub fn metadata(&self, name: String) -> ObjectMeta {
        ObjectMeta {
            name: Some(name),
            labels: Some([(RELEASE_LABEL.into(), self.name.clone())].into()),
            owner_references: Some(vec![self.anchor.clone()]),
            ..Default::default()
        }
    }

    pub async fn home(&self, workspace: &Workspace) -> Result<Home> {
        let pods = Api::<Pod>::default_namespaced(self.client.clone());
        let spec = call("read the controller's Pod", pods.get(&self.replica)).await?.spec.unwrap_or_default();
        let own = spec.containers.iter().find(|it| it.name == "leasebox").cloned().unwrap_or_default();
        Ok(Home {
            data: self.claim(&spec, &workspace.data_root, "ReadWriteMany").await?,
            skills: self.claim(&spec, &workspace.skill_root, "Many").await?,
            node: spec.node_name.unwrap_or_default(),
            image: own.image.unwrap_or_default(),
            pull_policy: own.image_pull_policy,
            pull_secrets: spec.image_pull_secrets.unwrap_or_default(),
        })
    }

    /// Several nodes can use a claim if one of its access modes ends in `shared`.
    async fn claim(&self, spec: &PodSpec, root: &Path, shared: &str) -> Result<Option<Claim>> {
        let mut mounts = spec.containers.iter().flat_map(|it| it.volume_mounts.iter().flatten());
        let Some(mount) = mounts.find(|mount| root == &mount.mount_path) else { return Ok(None) };
        let volume = spec.volumes.iter().flatten().find(|volume| volume.name == mount.name);
        let Some(source) = volume.and_then(|it| it.persistent_volume_claim.as_ref()) else { return Ok(None) };

        let claims = Api::<PersistentVolumeClaim>::default_namespaced(self.client.clone());
        let claim = call("read a volume claim", claims.get(&source.claim_name)).await?;
        let modes = claim.spec.and_then(|spec| spec.access_modes).unwrap_or_default();
        Ok(Some(Claim {
            name: source.claim_name.clone(),
            sub_path: mount.sub_path.clone().unwrap_or_default(),
            is_local: !modes.iter().any(|mode| mode.ends_with(shared)),
        }))
    }
}
