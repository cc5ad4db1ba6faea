//! The settings of a controller that runs in a cluster. The chart sets them all.

use anyhow::{Context, Result, ensure};

use super::{
    given::{Given, one_of, read, text, within},
    token,
};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Kubernetes (set by the chart)")]
pub(super) struct ClusterArgs {
    /// docker, for Docker or Podman; or pods [default: docker]
    #[arg(long, env = "SANDBOX_RUNTIME", value_name = "NAME")]
    runtime: Option<Given>,
    /// The name of the chart's objects in the controller's namespace
    #[arg(long, env = "SANDBOX_RELEASE", value_name = "NAME")]
    release: Option<Given>,
    /// The controller's own Pod
    #[arg(long, env = "SANDBOX_POD_NAME", value_name = "NAME")]
    pod_name: Option<Given>,
    /// That Pod's address
    #[arg(long, env = "SANDBOX_POD_IP", value_name = "IP")]
    pod_ip: Option<Given>,
    /// The secret by which sandboxes know their controllers
    #[arg(long, env = "SANDBOX_CHANNEL_KEY", value_name = "KEY", hide_env_values = true)]
    channel_key: Option<Given>,
    /// Of sandboxes' images: IfNotPresent, Always or Never [default: IfNotPresent]
    #[arg(long, env = "SANDBOX_POD_PULL_POLICY", value_name = "POLICY")]
    pod_pull_policy: Option<Given>,
    /// What a sandbox requests, as a share of its limits [default: 10]
    #[arg(long, env = "SANDBOX_POD_REQUEST_PERCENT", value_name = "N")]
    pod_request_percent: Option<Given>,
}

#[derive(Clone)]
pub struct InCluster {
    pub release: String,
    pub pod_name: String,
    /// `None` if sandboxes are containers on a node's Docker.
    pub pods: Option<PodSettings>,
}

#[derive(Clone)]
pub struct PodSettings {
    pub own_ip: std::net::IpAddr,
    pub channel_key: String,
    pub pull_policy: &'static str,
    pub request_percent: u64,
}

impl ClusterArgs {
    pub fn resolve(&self) -> Result<Option<InCluster>> {
        let wants_pods = read(&self.runtime, one_of(&[("docker", false), ("pods", true)]))?.unwrap_or(false);
        let Some(release) = read(&self.release, text)? else {
            ensure!(
                !wants_pods,
                "SANDBOX_RUNTIME is pods, which needs SANDBOX_RELEASE: install the Helm chart"
            );
            return Ok(None);
        };
        let pod_name = read(&self.pod_name, text)?.context("SANDBOX_RELEASE needs SANDBOX_POD_NAME")?;
        Ok(Some(InCluster { release, pod_name, pods: wants_pods.then(|| self.pods()).transpose()? }))
    }

    fn pods(&self) -> Result<PodSettings> {
        let policies = ["IfNotPresent", "Always", "Never"].map(|policy| (policy, policy));
        Ok(PodSettings {
            own_ip: read(&self.pod_ip, |ip| Ok(ip.parse()?))?.context("Pods need SANDBOX_POD_IP")?,
            channel_key: read(&self.channel_key, token::parse)?.context("Pods need SANDBOX_CHANNEL_KEY")?,
            pull_policy: read(&self.pod_pull_policy, one_of(&policies))?.unwrap_or("IfNotPresent"),
            request_percent: read(&self.pod_request_percent, within(1..=100))?.unwrap_or(10),
        })
    }
}
