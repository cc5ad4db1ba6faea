//! How the binary finds a release when it runs as a kubectl plugin.

use std::{env, path::Path};

use anyhow::Result;

use super::given::{Given, path, read, text};
use crate::client::Target;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Cluster (as kubectl-leasebox, or with any of these)")]
pub(super) struct KubectlArgs {
    /// The release's namespace [default: the context's]
    #[arg(short, long)]
    namespace: Option<Given>,
    /// The Helm release, if the namespace has several
    #[arg(long, value_name = "NAME")]
    release: Option<Given>,
    /// The kubeconfig's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<Given>,
    /// The kubeconfig [default: as kubectl]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<Given>,
}

impl KubectlArgs {
    /// `None` unless the binary's name or a flag asks for a cluster.
    pub fn target(&self) -> Result<Option<Target>> {
        let is_plugin =
            env::args_os().next().is_some_and(|name| Path::new(&name).ends_with("kubectl-leasebox"));
        let Self { namespace, release, context, kubeconfig } = self;
        let target = Target {
            namespace: read(namespace, text)?,
            release: read(release, text)?,
            context: read(context, text)?,
            kubeconfig: read(kubeconfig, path)?,
            token: None,
        };
        let is_asked = [namespace, release, context, kubeconfig].iter().any(|flag| flag.is_some());
        Ok((is_plugin || is_asked).then_some(target))
    }
}
