//! All that a job asks for. It has no field for a variable, secret, image, engine flag or host path.

use std::{fmt, ops::RangeInclusive, path::Path};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::model::{Host, Reason, Result, Workdir, exec::require, sha256_hex};

pub const MAX_MANIFEST: usize = 64 << 10;
pub const MAX_OUTPUT: u64 = 16 << 20;
/// The one directory whose files are kept.
pub const OUTPUT: &str = "/output";
const MAX_MOUNTS: usize = 32;
const MAX_TARGETS: usize = 32;
/// A mount below one of these could hide what leasebox provides, or stand in for an allowed program.
#[rustfmt::skip]
const RESERVED: &[&str] = &[
    ".leasebox", "bin", "dev", "etc", "home", "lib", "lib32", "lib64", "libx32", "opt", "output", "proc",
    "run", "sbin", "sys", "tmp", "usr", "var",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub protocol_version: ManifestVersion,
    pub backend: Backend,
    pub command: JobCommand,
    #[serde(default, deserialize_with = "or_default")]
    pub mounts: Vec<Mount>,
    #[serde(default, deserialize_with = "or_default")]
    pub network: JobNetwork,
    pub resources: JobResources,
    #[serde(default, deserialize_with = "or_default")]
    pub output: Capture,
    #[schemars(range(min = 1, max = 3600))]
    pub timeout_seconds: u32,
    #[serde(default, deserialize_with = "or_default")]
    pub cancellation: Cancellation,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ManifestVersion {
    #[serde(rename = "sandbox_manifest.v1")]
    V1,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    Docker,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobCommand {
    /// Run with no shell, and found on the image's PATH.
    pub executable: String,
    #[serde(default, deserialize_with = "or_default")]
    pub arguments: Vec<String>,
    /// By default /home/user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub working_directory: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    /// A directory inside the run's workdir, or `.` for all of it.
    pub source: String,
    /// Where the job sees it, such as /workspace.
    pub target: String,
    #[serde(default, deserialize_with = "or_default")]
    pub access: MountAccess,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MountAccess {
    #[default]
    ReadOnly,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobNetwork {
    #[serde(default, deserialize_with = "or_default")]
    pub mode: JobNetworkMode,
    /// With `allowlist`, all that the job can reach.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<JobTarget>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobNetworkMode {
    #[default]
    Disabled,
    Allowlist,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobTarget {
    /// One name or address, with no wildcard.
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobResources {
    #[schemars(range(min = 1, max = 8000))]
    pub cpu_quota_millis: u64,
    /// From 16 MiB to 8 GiB. Files in /output, /tmp and the home count toward it.
    pub memory_bytes: u64,
    #[schemars(range(min = 1, max = 512))]
    pub pids: u32,
    /// What the files in /output may come to: at most, and by default, 16 MiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_bytes: Option<u64>,
}

/// Each is true by default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Capture {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capture_stdout: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capture_stderr: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancellation {
    /// Between TERM and KILL, by default 2000.
    #[schemars(range(max = 30_000))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_period_millis: Option<u64>,
}

/// A null field counts as absent.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(field: D) -> Result<T, D::Error> {
    Option::deserialize(field).map(Option::unwrap_or_default)
}

impl Manifest {
    pub fn check(&self) -> Result<()> {
        if self.canonical().len() > MAX_MANIFEST {
            return Err(Reason::TooLarge.error("the manifest is larger than 64 KiB"));
        }
        let JobResources { cpu_quota_millis, memory_bytes, pids, .. } = self.resources;
        within("resources.cpu_quota_millis", cpu_quota_millis, 1..=8000)?;
        within("resources.memory_bytes", memory_bytes, 16 << 20..=8 << 30)?;
        within("resources.pids", pids.into(), 1..=512)?;
        within("resources.max_output_bytes", self.max_output(), 1..=MAX_OUTPUT)?;
        within("timeout_seconds", self.timeout_seconds.into(), 1..=3600)?;
        within("cancellation.grace_period_millis", self.grace_ms(), 0..=30_000)?;
        self.command.check()?;
        self.network.check()?;
        self.check_mounts()
    }

    /// The same for every spelling of one manifest: key order, spacing, JSON or YAML.
    pub fn digest(&self) -> String {
        sha256_hex(self.canonical())
    }

    pub fn max_output(&self) -> u64 {
        self.resources.max_output_bytes.unwrap_or(MAX_OUTPUT)
    }

    pub fn grace_ms(&self) -> u64 {
        self.cancellation.grace_period_millis.unwrap_or(2000)
    }

    fn canonical(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a manifest is plain data")
    }

    fn check_mounts(&self) -> Result<()> {
        require(self.mounts.len() <= MAX_MOUNTS, "a manifest has 32 mounts at most")?;
        for (index, Mount { source, target, .. }) in self.mounts.iter().enumerate() {
            require(
                source == "." || source.parse::<Workdir>().is_ok(),
                "a mount's source is `.`, or a relative path with no empty, '.' or '..' segment, backslash or NUL",
            )?;
            let top = below_root(target).and_then(|path| path.split('/').next());
            require(
                top.is_some_and(|top| !RESERVED.contains(&top)),
                &format!("a mount's target is a plain absolute path outside /{}", RESERVED.join(", /")),
            )?;
            let overlaps = |other: &Mount| {
                Path::new(target).starts_with(&other.target) || Path::new(&other.target).starts_with(target)
            };
            require(!self.mounts[..index].iter().any(overlaps), "one mount's target lies in another's")?;
        }
        Ok(())
    }
}

impl Mount {
    /// The source as a path in the user's workspace.
    pub fn source_in(&self, workdir: &Workdir) -> Result<Workdir> {
        if self.source == "." { Ok(workdir.clone()) } else { format!("{workdir}/{}", self.source).parse() }
    }
}

impl JobCommand {
    pub fn argv(&self) -> Vec<String> {
        std::iter::once(&self.executable).chain(&self.arguments).cloned().collect()
    }

    fn check(&self) -> Result<()> {
        require(!self.executable.is_empty(), "command.executable must name a program")?;
        require(!self.argv().iter().any(|word| word.contains('\0')), "a command cannot contain NUL")?;
        require(
            self.working_directory.as_deref().is_none_or(|path| path == "/" || below_root(path).is_some()),
            "command.working_directory is an absolute path with no empty, '.' or '..' segment",
        )
    }
}

impl JobNetwork {
    fn check(&self) -> Result<()> {
        match self.mode {
            JobNetworkMode::Disabled => require(self.allow.is_empty(), "a disabled network allows no target"),
            JobNetworkMode::Allowlist => {
                within("the length of network.allow", self.allow.len() as u64, 1..=MAX_TARGETS as u64)
            }
        }?;
        let is_plain = |JobTarget { host, port }: &JobTarget| host.parse::<Host>().is_ok() && *port != 0;
        require(self.allow.iter().all(is_plain), "a target is one ASCII name or address, and a port from 1")
    }
}

impl fmt::Display for JobTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.host, self.port)
    }
}

fn below_root(path: &str) -> Option<&str> {
    path.strip_prefix('/').filter(|rest| rest.parse::<Workdir>().is_ok())
}

fn within(field: &str, value: u64, range: RangeInclusive<u64>) -> Result<()> {
    require(range.contains(&value), &format!("{field} must be from {} to {}", range.start(), range.end()))
}
