//! Dials a Pod's supervisor and, before its first grant, checks the sandbox.
//!
//! It needs nothing from the replica that created the Pod, so any may do it, and several at once.

use std::{net::IpAddr, time::Duration};

use backon::{ConstantBuilder, Retryable};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use super::{Pods, horizon, install, manifest, pool::POOLED_ANNOTATION};
use crate::{
    channel::tls::{Credentials, PORT},
    model::{Container, Reason, Result},
    runtime::Channel,
};

/// After this, the replica that created the Pod is taken to have died before it sealed it.
const SEAL_PATIENCE: Duration = Duration::from_secs(10);
const DIAL_PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(50);

impl Pods {
    pub(super) async fn link(&self, container: &Container) -> Result<Channel> {
        let pod = self.sealed(container).await?;
        let is_pooled = container.key.is_pool();
        if !is_pooled && pod.annotations().contains_key(POOLED_ANNOTATION) {
            self.put_up_nameplate(&pod, &container.key).await?;
        }
        let stream = timeout(DIAL_PATIENCE, self.dial(&pod)).await.map_err(|_| {
            Reason::PodUnreachable.error("the sandbox's supervisor does not answer at its Pod's address")
        })??;
        let targets = user_mounts(&pod);
        let (channel, hello) = Channel::open(stream, targets.clone()).await?;

        if !hello.granted {
            // The kubelet resolved each path by name. Devices differ between nodes; inodes do not.
            let checked =
                container.binding.as_ref().map(|it| self.mounts(it)).transpose()?.unwrap_or_default();
            let inode = |target| checked.iter().find(|it| it.target == target).map(|it| it.checked.id.inode);
            let mounted = hello.mounts.iter().map(|id| id.map(|id| id.inode));
            if !targets.into_iter().map(inode).eq(mounted) || hello.mounts.contains(&None) {
                let swapped = "what was mounted is not the directory that was checked";
                return Err(Reason::SandboxUnverified.error(swapped));
            }
            if manifest::is_offline(&pod) {
                self.witness.confirm_isolation(&channel).await?;
            }
        }
        let (api, name, uid) = (self.api.clone(), pod.name_any(), container.id.clone());
        let extend = move |lease| horizon::extend(api.clone(), name.clone(), uid.clone(), lease);
        channel.limit_grants(horizon::of(&pod), extend);
        channel.share(is_pooled);
        Ok(channel)
    }

    async fn sealed(&self, container: &Container) -> Result<Pod> {
        let began = Instant::now();
        loop {
            let pod = self.pod_of(container).await?;
            let pod = pod.ok_or_else(|| Reason::SandboxDied.error("the sandbox's Pod is gone"))?;
            match self.identity.is_sealed(&pod) {
                Some(true) => return Ok(pod),
                None if began.elapsed() < SEAL_PATIENCE => sleep(PAUSE * 10).await,
                _ => {
                    return Err(Reason::SandboxUnverified.error("no controller of this release made the Pod"));
                }
            }
        }
    }

    /// Keeps trying: a container runs a moment before its supervisor listens.
    async fn dial(&self, pod: &Pod) -> Result<tokio_rustls::client::TlsStream<TcpStream>> {
        let ip = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse::<IpAddr>().ok());
        let unreported = || Reason::PodUnreachable.error("the Pod's status lacks its address or its key");
        let (ip, peer) = ip.zip(install::reported_key(pod)).ok_or_else(unreported)?;
        let credentials = Credentials { own: self.identity.key.clone(), peer };
        let attempt = || async { credentials.connect(TcpStream::connect((ip, PORT)).await?).await };
        let dialled = attempt.retry(ConstantBuilder::new().with_delay(PAUSE).with_max_times(100)).await;
        dialled.map_err(|error| Reason::PodUnreachable.error(format!("cannot reach the supervisor: {error}")))
    }
}

/// Where the Pod mounts directories of its user.
fn user_mounts(pod: &Pod) -> Vec<String> {
    let mounts =
        pod.spec.iter().flat_map(|spec| &spec.containers).flat_map(|it| it.volume_mounts.iter().flatten());
    mounts.filter(|mount| mount.sub_path.is_some()).map(|mount| mount.mount_path.clone()).collect()
}
