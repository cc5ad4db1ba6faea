//! How a client finds the server and its token.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, ensure};
use http::Uri;

use super::{
    given::{Given, read},
    kubectl::KubectlArgs,
    resolve::{listen, state_dir},
    token,
};
use crate::client::Target;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Connection")]
pub struct ClientArgs {
    /// The server [default: http://127.0.0.1:8090, or where SANDBOX_RUNNER_LISTEN says]
    #[arg(short, long, env = "SANDBOX_RUNNER_URL", value_name = "URL", hide_env_values = true)]
    server: Option<Given>,
    /// Its bearer token [default: <state>/token, for a server on this machine]
    #[arg(long, env = "SANDBOX_RUNNER_TOKEN", hide_env_values = true)]
    token: Option<Given>,
    /// The token that approves jobs. Without another, it serves for reading too
    #[arg(long, env = "SANDBOX_APPROVER_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    approver_token: Option<Given>,
    /// The state directory of a server on this machine [default: ~/.local/state/leasebox]
    #[arg(long, env = "SANDBOX_STATE_DIR", value_name = "DIR")]
    state_dir: Option<Given>,
    #[arg(long, env = "SANDBOX_RUNNER_LISTEN", hide = true)]
    listen: Option<Given>,
    #[command(flatten)]
    kubectl: KubectlArgs,
}

impl ClientArgs {
    /// The release to reach through a kubeconfig, in place of a URL.
    pub fn cluster(&self) -> Result<Option<Target>> {
        let token = read(&self.token, token::parse)?;
        Ok(self.kubectl.target()?.map(|target| Target { token, ..target }))
    }

    pub fn url(&self) -> Result<Uri> {
        if let Some(url) = read(&self.server, url)? {
            return Ok(url);
        }
        let listen = listen(&self.listen)?;
        let ip = if listen.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { listen.ip() };
        url(&SocketAddr::new(ip, listen.port()).to_string())
    }

    /// The token to send to `url`. One that a local server generated is never sent elsewhere.
    pub fn token_for(&self, url: &Uri) -> Result<Option<String>> {
        let runner = match read(&self.token, token::parse)? {
            None if self.is_local(url) => token::stored(&state_dir(&self.state_dir)?),
            configured => Ok(configured),
        };
        runner?.map_or_else(|| read(&self.approver_token, token::parse), |token| Ok(Some(token)))
    }

    /// Prefers the approver token, if there is one.
    pub fn into_approver(self) -> Self {
        let is_set = |given: &Given| read(&Some(given.clone()), |_| Ok(())).is_ok_and(|it| it.is_some());
        Self { token: self.approver_token.clone().filter(is_set).or(self.token), ..self }
    }

    fn is_local(&self, url: &Uri) -> bool {
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_ours = |ip: IpAddr| ip.is_loopback() || listen(&self.listen).is_ok_and(|own| own.ip() == ip);
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(is_ours)
    }
}

fn url(text: &str) -> Result<Uri> {
    const RULE: &str = "give http[s]://HOST[:PORT][/PATH], with no user, password or query";
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
    let scheme = scheme.to_ascii_lowercase();
    ensure!(["http", "https"].contains(&&*scheme) && !rest.contains(['@', '?', '#']), RULE);
    let url: Uri = format!("{scheme}://{rest}").parse().ok().context(RULE)?;
    // `Uri` takes a port that is no number for no port, which would mean 80.
    let has_no_port = url.authority().is_some_and(|authority| authority.as_str() == authority.host());
    ensure!(has_no_port || url.port().is_some(), RULE);
    Ok(url)
}
