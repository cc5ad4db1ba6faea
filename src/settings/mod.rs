//! Settings: environment variables, each also a flag. `docs/settings.md` lists them.

mod args;
mod classes;
mod client;
mod cluster;
mod given;
mod kubectl;
mod resolve;
#[cfg(test)]
mod tests;
mod token;

use std::{
    fs::File,
    io::{self, Read},
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

pub use args::{ImageArgs, ServeArgs};
pub use client::ClientArgs;
pub use cluster::{InCluster, PodSettings};

use crate::model::{Classes, Host};

/// The server's settings, checked. Paths are absolute and lexically normalised.
///
/// It holds secrets, so it has no `Debug`.
#[derive(Clone)]
pub struct Settings {
    /// The configured token; see [`Settings::ensure_token`].
    pub token: Option<String>,
    pub listen: SocketAddr,
    pub state_dir: PathBuf,
    /// `postgres://…` or `sqlite:/path`. `None` is SQLite in the state directory.
    pub database_url: Option<String>,
    pub attached: Option<AttachedTable>,
    /// `None` unless jobs are enabled.
    pub jobs: Option<JobSettings>,
    pub prefix: String,
    pub production: bool,
    pub classes: Classes,
    /// `None` outside Kubernetes.
    pub cluster: Option<InCluster>,
    pub engine_socket: PathBuf,
    pub max_containers: usize,
    pub max_execs: usize,
    pub egress_hosts: Vec<(Host, IpAddr)>,
    pub uid: u32,
    pub gid: u32,
    pub data_root: PathBuf,
    pub skill_root: PathBuf,
    /// The roots as the engine sees them, where they are configured.
    pub host_data_root: Option<PathBuf>,
    pub host_skill_root: Option<PathBuf>,
    pub remove_on_stop: bool,
    pub json_logs: bool,
    /// How long a sandbox without a lease lingers before it exits by itself.
    pub grace: Duration,
}

/// An application's own table of runs.
#[derive(Clone)]
pub struct AttachedTable {
    /// Always `postgres://…`.
    pub url: String,
    /// As the user wrote it, with an optional schema.
    pub table: String,
}

#[derive(Clone)]
pub struct JobSettings {
    pub approver_token: String,
    pub retention: Duration,
}

impl Settings {
    /// The configured token, or the one in the state directory, which is generated on first use.
    pub fn ensure_token(&self) -> anyhow::Result<String> {
        self.token.clone().map_or_else(|| token::stored_or_new(&self.state_dir), Ok)
    }
}

/// A UTF-8 file of at most `limit` bytes, without its byte order mark.
pub fn read_text(file: &Path, limit: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(file)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::Error::other(format!("the file is larger than {} KiB", limit >> 10)));
    }
    let text =
        str::from_utf8(&bytes).map_err(|_| io::Error::other("the file is not UTF-8; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// In words for whoever wrote the file.
pub fn yaml_error(error: serde_saphyr::Error) -> anyhow::Error {
    let text = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    anyhow::anyhow!("{}", text.trim_start_matches("error: "))
}
