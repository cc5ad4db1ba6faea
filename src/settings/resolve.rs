//! From the text of the settings to their values.

use std::{
    env,
    io::{self, IsTerminal},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{getegid, geteuid};

use super::{
    AttachedTable, ImageArgs, JobSettings, ServeArgs, Settings,
    args::ClassArgs,
    classes,
    given::{Given, at_least, boolean, host_path, one_of, path, read, text, within},
    token,
};
use crate::model::{
    Class, Classes, Host, MIN_RESOURCES, NetworkMode, NetworkSpec, SandboxClassSpec, variable,
};

const YEAR: u32 = 365 * 24 * 3600;

impl ServeArgs {
    /// Checks every setting and fills in the defaults. It writes nothing.
    pub fn resolve(self) -> Result<Settings> {
        let token = read(&self.token, token::parse)?;
        let table = read(&self.runs_table, text)?.unwrap_or_else(|| "agent_runs".into());
        let attached = read(&self.postgres_url, postgres_url)?.map(|url| AttachedTable { url, table });
        ensure!(
            attached.is_none() || token.is_some(),
            "SANDBOX_RUNNER_TOKEN is required when POSTGRES_URL is set: the application's workers must know it"
        );

        let prefix = read(&self.prefix, prefix)?.unwrap_or_else(|| "leasebox".into());
        let environment_variable = variable(&prefix, "ENV");
        let environment = read(&self.environment, text)?.or_else(|| env::var(&environment_variable).ok());
        let production = environment.is_some_and(|name| name.trim().eq_ignore_ascii_case("production"));
        let classes = self.image.classes_over(self.class.default_class(self.image.base_class()?)?)?;
        if production && let Some(class) = classes.all().iter().find(|class| !class.is_pinned()) {
            bail!(
                "{environment_variable} is production, but no digest pins the image of the class {}: \
                 set SANDBOX_CONTAINER_IMAGE_DIGEST, or write the image as NAME@sha256:…",
                class.name
            );
        }

        let (files, state_dir) = (self.files, state_dir(&self.state_dir)?);
        let approver_token = read(&self.approver_token, token::parse)?;
        let retention = read(&self.jobs_retention_seconds, within(1..=10 * YEAR))?.unwrap_or(7 * 24 * 3600);
        let jobs = read(&self.jobs, boolean)?.unwrap_or(false).then(|| {
            let approver_token = approver_token.context("SANDBOX_JOBS needs a SANDBOX_APPROVER_TOKEN")?;
            let runner_token = if token.is_some() { token.clone() } else { token::stored(&state_dir)? };
            ensure!(
                runner_token.as_ref() != Some(&approver_token),
                "SANDBOX_APPROVER_TOKEN must differ from SANDBOX_RUNNER_TOKEN, or a worker could approve its own jobs"
            );
            Ok(JobSettings { approver_token, retention: Duration::from_secs(retention.into()) })
        });
        let own = |id: u32| if geteuid().is_root() || id == 0 { 1000 } else { id };
        let ids = || within(1..=i32::MAX as u32);
        Ok(Settings {
            token,
            listen: listen(&self.listen)?,
            database_url: read(&self.database_url, database_url)?,
            attached,
            jobs: jobs.transpose()?,
            prefix,
            production,
            classes,
            cluster: self.cluster.resolve()?,
            engine_socket: self.image.engine_socket()?,
            max_containers: read(&self.max_containers, within(1..=1_000_000))?.unwrap_or(32),
            max_execs: read(&self.max_execs, within(1..=256))?.unwrap_or(8),
            egress_hosts: read(&self.egress_hosts, fixed_hosts)?.unwrap_or_default(),
            uid: read(&files.uid, ids())?.unwrap_or_else(|| own(geteuid().as_raw())),
            gid: read(&files.gid, ids())?.unwrap_or_else(|| own(getegid().as_raw())),
            data_root: read(&files.data_mount, path)?.unwrap_or_else(|| state_dir.join("data")),
            skill_root: read(&files.skill_mount, path)?.unwrap_or_else(|| state_dir.join("skills")),
            host_data_root: read(&files.host_data_dir, host_path)?,
            host_skill_root: read(&files.host_skill_dir, host_path)?,
            state_dir,
            remove_on_stop: read(&self.remove_on_stop, boolean)?.unwrap_or(false),
            json_logs: read(&self.log_format, one_of(&[("text", false), ("json", true)]))?
                .unwrap_or_else(|| !io::stderr().is_terminal()),
            grace: Duration::from_secs(read(&self.grace_seconds, within(1..=YEAR))?.unwrap_or(300).into()),
        })
    }
}

impl ImageArgs {
    pub fn engine_socket(&self) -> Result<PathBuf> {
        let socket = read(&self.socket, |text| {
            let text = text.strip_prefix("unix://").unwrap_or(text);
            ensure!(!text.contains("://"), "the engine is reached by a Unix socket only: give its path");
            path(text)
        });
        Ok(socket?.unwrap_or_else(|| "/var/run/docker.sock".into()))
    }

    /// The image of the class `default`.
    pub fn default_image(&self) -> Result<String> {
        Ok(self.classes_over(self.base_class()?)?.default_class().image.clone())
    }

    fn base_class(&self) -> Result<Class> {
        let spec = SandboxClassSpec { image: read(&self.image, text)?, ..Default::default() };
        Ok(Class::default().derive(Default::default(), spec)?)
    }

    fn classes_over(&self, default: Class) -> Result<Classes> {
        let loaded = read(&self.classes, |file| classes::load(&path(file)?, default.clone()))?;
        Ok(loaded.unwrap_or_else(|| Classes::new(default)))
    }
}

impl ClassArgs {
    fn default_class(&self, mut class: Class) -> Result<Class> {
        let (has, least) = (&mut class.resources, MIN_RESOURCES);
        has.memory = read(&self.memory_bytes, at_least(least.memory))?.unwrap_or(has.memory);
        has.cpu = read(&self.cpus, at_least(least.cpu))?.unwrap_or(has.cpu);
        has.pids = read(&self.pids_limit, within(least.pids..=1 << 22))?.unwrap_or(has.pids);
        has.home = read(&self.home_bytes, at_least(least.home))?.unwrap_or(has.home);
        has.tmp = read(&self.tmp_bytes, at_least(least.tmp))?.unwrap_or(has.tmp);
        let modes = [("none", NetworkMode::None), ("bridge", NetworkMode::Bridge)];
        let lifetime = read(&self.max_lifetime_seconds, within(1..=YEAR))?;
        Ok(Class {
            image_digest: read(&self.image_digest, digest)?,
            network: NetworkSpec {
                mode: read(&self.network, one_of(&modes))?.unwrap_or_default(),
                allow: Vec::new(),
            },
            max_lifetime_seconds: lifetime.unwrap_or(class.max_lifetime_seconds),
            runtime_class_name: read(&self.container_runtime, text)?,
            ..class
        })
    }
}

pub(super) fn state_dir(given: &Option<Given>) -> Result<PathBuf> {
    if let Some(dir) = read(given, path)? {
        return Ok(dir);
    }
    // The XDG specification has a relative path ignored.
    let base = env::var("XDG_STATE_HOME").ok().filter(|base| base.starts_with('/'));
    path(&format!("{}/leasebox", base.as_deref().unwrap_or("~/.local/state")))
        .context("set SANDBOX_STATE_DIR")
}

pub(super) fn listen(given: &Option<Given>) -> Result<SocketAddr> {
    let address = read(given, |text| {
        let address = text.to_ascii_lowercase().replace("localhost:", "127.0.0.1:").parse().ok();
        address.with_context(|| format!("{text:?} is not an address and port, such as 127.0.0.1:8090"))
    });
    Ok(address?.unwrap_or((Ipv4Addr::LOCALHOST, 8090).into()))
}

fn prefix(text: &str) -> Result<String> {
    ensure!(
        text.len() <= 32
            && text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
        "{text:?} is not up to 32 letters, digits or '-', starting with a letter"
    );
    Ok(text.to_ascii_lowercase())
}

fn fixed_hosts(text: &str) -> Result<Vec<(Host, IpAddr)>> {
    let fixed = |pair: &str| {
        let (name, address) = pair.split_once('=')?;
        Some((name.trim().parse().ok()?, address.trim().parse().ok()?))
    };
    let pairs = text.split(',').filter(|pair| !pair.trim().is_empty());
    pairs.map(|pair| fixed(pair).with_context(|| format!("{pair:?} is not NAME=ADDRESS"))).collect()
}

fn digest(text: &str) -> Result<String> {
    let digest = text.rsplit_once('@').map_or(text, |(_, digest)| digest).to_ascii_lowercase();
    let hex = digest.strip_prefix("sha256:").unwrap_or(&digest);
    ensure!(
        hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()),
        "{text:?} is not a whole SHA-256 digest, 64 hex digits"
    );
    Ok(format!("sha256:{hex}"))
}

/// Drops the driver that SQLAlchemy's URLs name. The error leaves out the text, with its password.
fn postgres_url(text: &str) -> Result<String> {
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    let dialect = scheme.split('+').next().unwrap_or_default().to_ascii_lowercase();
    ensure!(["postgres", "postgresql"].contains(&&*dialect), "the URL must start with postgres://");
    Ok(format!("postgres://{rest}"))
}

fn database_url(text: &str) -> Result<String> {
    match text.strip_prefix("sqlite:").map(|file| file.strip_prefix("//").unwrap_or(file)) {
        Some("" | ":memory:") => bail!("sqlite: needs the path of a file"),
        Some(file) => Ok(format!("sqlite:{}", path(file)?.display())),
        None => postgres_url(text).ok().context("the URL must start with postgres:// or sqlite:"),
    }
}
