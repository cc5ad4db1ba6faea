//! The one container configuration that leasebox asks for, and the check that it got it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, HealthConfig, HostConfig, HostConfigLogConfig, Mount,
    MountType,
};

use super::{
    engine::Dialect,
    rendezvous::{HOSTNAME, HOSTS},
};
use crate::{
    channel::{BINARY, BOUNDS_VARIABLE, MOUNT, SECRET_VARIABLE},
    model::{
        Blueprint, HOME, NetworkMode, Reason, Result,
        job::{MAX_OUTPUT, OUTPUT},
    },
    runtime::Common,
    workspace::{Checked, SandboxUser},
};

const CPU_PERIOD_MICROS: i64 = 100_000;
/// Neither an image nor an engine may give these to a job.
#[rustfmt::skip]
const PROXY_VARIABLES: [&str; 10] = [
    "http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy",
    "HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY", "NO_PROXY",
];

/// A directory of the host that a sandbox sees.
pub struct Bind {
    /// What `checked` lies in, as the controller sees it.
    pub root: PathBuf,
    pub checked: Checked,
    pub target: String,
    source: PathBuf,
    read_only: bool,
}

impl Bind {
    pub fn writable(root: &Path, host_root: &Path, checked: Checked, target: String) -> Self {
        Self { root: root.into(), source: host_root.join(&checked.path), checked, target, read_only: false }
    }

    pub fn read_only(root: &Path, host_root: &Path, checked: Checked, target: String) -> Self {
        Self { read_only: true, ..Self::writable(root, host_root, checked, target) }
    }
}

/// What sets one container apart from the others of its class.
pub struct Recipe<'a> {
    pub dialect: Dialect,
    pub image: String,
    pub labels: &'a BTreeMap<String, String>,
    pub secret: &'a str,
    /// The sandbox's rendezvous directory, as the engine sees it.
    pub directory: &'a Path,
    pub binds: &'a [Bind],
}

impl Recipe<'_> {
    pub fn config(self, blueprint: &Blueprint, common: &Common) -> ContainerCreateBody {
        let class = &blueprint.class;
        let SandboxUser { uid, gid } = common.workspace.user;
        let limits = class.resources;
        let offline = class.network.mode != NetworkMode::Bridge;
        let bounds = serde_json::to_string(&common.bounds(blueprint)).expect("bounds are plain data");

        let mut mounts = vec![mount(self.directory, MOUNT, true)];
        // With the network disabled the engine writes no hosts file, and `localhost` is unknown.
        mounts.extend(offline.then(|| mount(&self.directory.join(HOSTS), "/etc/hosts", true)));
        mounts.extend(self.binds.iter().map(|bind| mount(&bind.source, &bind.target, bind.read_only)));
        let owned_by_user = match self.dialect {
            Dialect::Docker => format!("uid={uid},gid={gid}"),
            Dialect::Podman => "U".into(),
        };
        let tmpfs = [
            (HOME.into(), format!("rw,exec,nosuid,nodev,size={},mode=0755,{owned_by_user}", limits.home.0)),
            ("/tmp".into(), format!("rw,exec,nosuid,nodev,size={},mode=1777", limits.tmp.0)),
        ];

        let is_job = blueprint.job_mounts.is_some();
        // Larger than what is kept, so that a job that writes too much is told so and not cut short.
        let output = is_job
            .then(|| (OUTPUT.into(), format!("rw,noexec,nosuid,nodev,size={},mode=1777", 4 * MAX_OUTPUT)));
        // A bare name unsets a variable on Docker, where Podman would take the host's value.
        let unset = |name| {
            if matches!(self.dialect, Dialect::Docker) { String::from(name) } else { format!("{name}=") }
        };
        let no_proxy = PROXY_VARIABLES.into_iter().filter(|_| is_job).map(unset);

        let host_config = HostConfig {
            readonly_rootfs: Some(true),
            cap_drop: Some(vec!["ALL".into()]),
            security_opt: Some(vec!["no-new-privileges".into()]),
            ipc_mode: Some("private".into()),
            network_mode: Some(if offline { "none" } else { "bridge" }.into()),
            memory: Some(limits.memory.0 as i64),
            memory_swap: Some(limits.memory.0 as i64),
            nano_cpus: Some(limits.cpu.0 as i64 * 1_000_000),
            pids_limit: Some(limits.pids.into()),
            mounts: Some(mounts),
            tmpfs: Some(tmpfs.into_iter().chain(output).collect()),
            runtime: class.runtime_class_name.clone(),
            init: Some(false),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            ..Default::default()
        };
        ContainerCreateBody {
            image: Some(self.image),
            entrypoint: Some(vec![format!("{MOUNT}/{BINARY}")]),
            env: Some(
                [format!("{SECRET_VARIABLE}={}", self.secret), format!("{BOUNDS_VARIABLE}={bounds}")]
                    .into_iter()
                    .chain(no_proxy)
                    .collect(),
            ),
            user: Some(format!("{uid}:{gid}")),
            hostname: Some(HOSTNAME.into()),
            working_dir: Some("/".into()),
            labels: Some(self.labels.clone().into_iter().collect()),
            // An image's own check would run beside the supervisor, with the secret in its environment.
            healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
            // Skips the engine's network set-up, which is half of a start.
            network_disabled: Some(offline),
            host_config: Some(host_config),
            ..Default::default()
        }
    }
}

/// Podman joins a mount's fields with commas and parses them again, so a path could add options.
pub fn check_paths(config: &ContainerCreateBody, dialect: Dialect) -> Result<()> {
    let mounts = config.host_config.iter().flat_map(|host| host.mounts.iter().flatten());
    let mut paths = mounts.flat_map(|mount| [&mount.source, &mount.target]).flatten();
    if dialect == Dialect::Podman && paths.any(|path| path.contains([',', '"', '\n', '\r'])) {
        return Err(Reason::InvalidRequest.error(
            "Podman cannot mount a workdir or data root with a comma, a double quote or a line break in its path",
        ));
    }
    Ok(())
}

/// A mount, unlike a `Binds` entry, never creates its source.
fn mount(source: &Path, target: &str, read_only: bool) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(source.to_string_lossy().into()),
        target: Some(target.into()),
        read_only: Some(read_only),
        ..Default::default()
    }
}

/// Engines drop, with a mere warning, what they cannot do, and plugins may rewrite a request.
pub fn verify(asked: &ContainerCreateBody, found: &ContainerInspectResponse, dialect: Dialect) -> Result<()> {
    let (want, has) =
        (asked.host_config.clone().unwrap_or_default(), found.host_config.clone().unwrap_or_default());
    let none = |list: &Option<Vec<String>>| list.as_ref().is_none_or(Vec::is_empty);
    let private =
        |mode: &Option<String>| matches!(mode.as_deref(), None | Some("" | "private" | "shareable"));
    let drops_all = match dialect {
        Dialect::Docker => has.cap_drop == want.cap_drop,
        // It lists those of its own default set that the container lacks.
        Dialect::Podman => !none(&has.cap_drop),
    };
    let options = has.security_opt.clone().unwrap_or_default();
    let image = |id: &Option<String>| id.as_deref().map(|id| id.trim_start_matches("sha256:").to_owned());

    let wanted_mounts =
        want.mounts.iter().flatten().map(|it| (&it.source, &it.target, it.read_only == Some(false)));
    let mounts = found.mounts.iter().flatten().filter(|it| it.typ.as_deref() != Some("tmpfs"));
    let mounts = mounts.map(|it| (&it.source, &it.destination, it.rw != Some(false)));
    // Podman reports a share of the CPU as the quota that it comes to.
    let quota = want.nano_cpus.map(|nanos| nanos / (1_000_000_000 / CPU_PERIOD_MICROS));

    let proxies = |env: &Option<Vec<String>>| -> Vec<String> {
        let is_proxy =
            |entry: &&String| entry.split('=').next().is_some_and(|name| PROXY_VARIABLES.contains(&name));
        env.iter().flatten().filter(is_proxy).cloned().collect()
    };
    let (unset, found_proxies) = (proxies(&asked.env), found.config.as_ref().map(|it| proxies(&it.env)));

    let properties = [
        ("image", image(&found.image) == image(&asked.image)),
        ("user", found.config.as_ref().is_some_and(|config| config.user == asked.user)),
        ("read-only root", has.readonly_rootfs == Some(true)),
        ("privileges", has.privileged != Some(true) && has.devices.as_ref().is_none_or(Vec::is_empty)),
        ("capabilities", none(&has.cap_add) && drops_all),
        (
            "no-new-privileges",
            options.iter().any(|it| it.starts_with("no-new-privileges") && !it.ends_with("false")),
        ),
        (
            "seccomp profile",
            !options.iter().any(|it| it.starts_with("seccomp") && it.ends_with("unconfined")),
        ),
        ("namespaces", private(&has.pid_mode) && private(&has.ipc_mode) && private(&has.uts_mode)),
        (
            "network",
            has.network_mode == want.network_mode
                && has.port_bindings.as_ref().is_none_or(|it| it.is_empty()),
        ),
        ("name resolution", none(&has.dns) && none(&has.extra_hosts) && none(&has.links)),
        (
            "proxy variables",
            unset.is_empty() || found_proxies.is_some_and(|all| all.iter().all(|it| unset.contains(it))),
        ),
        ("memory limit", has.memory == want.memory),
        // -1 is what an engine reports on a kernel that does not account for swap.
        ("swap limit", has.memory_swap == want.memory_swap || (has.memory_swap == Some(-1) && !has_swap())),
        ("CPU limit", has.nano_cpus == want.nano_cpus || has.cpu_quota == quota),
        ("pids limit", has.pids_limit == want.pids_limit),
        ("mounts", mounts.collect::<BTreeSet<_>>() == wanted_mounts.collect()),
    ];
    match properties.iter().find(|(_, holds)| !holds) {
        Some((property, _)) => Err(Reason::SandboxUnverified
            .error(format!("the container does not have the {property} that was asked for"))),
        None => Ok(()),
    }
}

fn has_swap() -> bool {
    rustix::system::sysinfo().totalswap > 0
}
