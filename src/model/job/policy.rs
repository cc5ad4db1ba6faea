//! What a class and a run let jobs do, and the sandbox that a job gets.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{JobNetworkMode, JobResources, JobTarget, Manifest};
use crate::model::{
    ByteSize, Class, Destination, HostPattern, MIN_RESOURCES, Millicores, NetworkMode, NetworkSpec, PoolSpec,
    Reason, Resources, Result, Rule,
};

/// The supervisor and its keeper, which share the job's limits.
const OWN_PIDS: u32 = 2;
const OWN_MEMORY: u64 = 4 << 20;
/// How long after its timeout a job's sandbox keeps the result for a controller that is away.
const COLLECTION_SECONDS: u32 = 900;

/// What is left out comes from the class `default`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct JobsSpec {
    /// What a manifest may name as its executable, letter for letter. `*` is anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub executables: Option<Vec<String>>,
    /// The mode of a run that was given none. No mode replaces an approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permission_mode: Option<PermissionMode>,
    /// What the jobs of one run may use in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetSpec>,
    /// False refuses plain commands, file writes and ports, so that only admitted jobs run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_exec: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetSpec {
    /// Wall-clock seconds for which jobs may run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<u32>,
    /// Jobs that may be admitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PermissionMode {
    Approval,
    FullAccess,
    Debug,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    pub seconds: u32,
    pub calls: u32,
}

/// A [`JobsSpec`] with nothing left out.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub executables: Vec<String>,
    pub permission_mode: PermissionMode,
    pub budget: Budget,
    pub allow_exec: bool,
}

/// What an approver gives one run in place of its class's values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Permissions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permission_mode: Option<PermissionMode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetSpec>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            executables: vec!["*".into()],
            permission_mode: PermissionMode::Approval,
            budget: Budget { seconds: 3600, calls: 100 },
            allow_exec: true,
        }
    }
}

impl Policy {
    pub fn derive(&self, spec: JobsSpec) -> Self {
        let budget = spec.budget.unwrap_or_default();
        Self {
            executables: spec.executables.unwrap_or_else(|| self.executables.clone()),
            permission_mode: spec.permission_mode.unwrap_or(self.permission_mode),
            budget: Budget {
                seconds: budget.seconds.unwrap_or(self.budget.seconds),
                calls: budget.calls.unwrap_or(self.budget.calls),
            },
            allow_exec: spec.allow_exec.unwrap_or(self.allow_exec),
        }
    }

    pub fn for_run(&self, Permissions { permission_mode, budget }: Permissions) -> Self {
        self.derive(JobsSpec { permission_mode, budget, ..JobsSpec::default() })
    }

    pub fn spec(&self) -> JobsSpec {
        JobsSpec {
            executables: Some(self.executables.clone()),
            permission_mode: Some(self.permission_mode),
            budget: Some(BudgetSpec { seconds: Some(self.budget.seconds), calls: Some(self.budget.calls) }),
            allow_exec: Some(self.allow_exec),
        }
    }
}

impl Permissions {
    /// What this leaves out stays as it was, so that setting a mode never lifts a budget.
    pub fn over(self, old: Self) -> Self {
        let budget = |new: BudgetSpec| {
            let old = old.budget.unwrap_or_default();
            BudgetSpec { seconds: new.seconds.or(old.seconds), calls: new.calls.or(old.calls) }
        };
        Self {
            permission_mode: self.permission_mode.or(old.permission_mode),
            budget: self.budget.map(budget).or(old.budget),
        }
    }
}

impl Class {
    /// Whether the class's policy lets a job of this manifest run.
    pub fn permits(&self, manifest: &Manifest) -> Result<()> {
        let (JobResources { cpu_quota_millis, memory_bytes, pids, .. }, most) =
            (manifest.resources, self.resources);
        let is_listed = |name: &String| name == "*" || *name == manifest.command.executable;
        let excess = if !self.jobs.executables.iter().any(is_listed) {
            "that executable".into()
        } else if cpu_quota_millis > most.cpu.0 {
            format!("more than {} CPU millis", most.cpu.0)
        } else if memory_bytes > most.memory.0 {
            format!("more than {} of memory", most.memory)
        } else if pids > most.pids {
            format!("more than {} pids", most.pids)
        } else if self.network.mode == NetworkMode::Allowlist {
            return self.rules_for(&manifest.network.allow).map(drop);
        } else {
            return Ok(());
        };
        Err(Reason::PolicyDenied.error(format!("the class {} does not allow {excess}", self.name)))
    }

    /// The class of a job's own sandbox: this one's image, with the manifest's limits and network.
    pub fn for_job(&self, manifest: &Manifest) -> Result<Self> {
        let asked = manifest.resources;
        let network = match manifest.network.mode {
            JobNetworkMode::Disabled => NetworkSpec::default(),
            JobNetworkMode::Allowlist if self.network.mode == NetworkMode::Allowlist => {
                NetworkSpec { mode: NetworkMode::Allowlist, allow: self.rules_for(&manifest.network.allow)? }
            }
            JobNetworkMode::Allowlist => {
                return Err(Reason::ManagedEgressUnavailable.error(format!(
                    "no egress guard enforces a job's allowlist in the class {}",
                    self.name
                )));
            }
        };
        Ok(Self {
            resources: Resources {
                memory: ByteSize(asked.memory_bytes + OWN_MEMORY),
                cpu: Millicores(asked.cpu_quota_millis).max(MIN_RESOURCES.cpu),
                pids: asked.pids + OWN_PIDS,
                ..self.resources
            },
            network,
            pool: PoolSpec::default(),
            max_lifetime_seconds: manifest.timeout_seconds + COLLECTION_SECONDS,
            ..self.clone()
        })
    }

    /// One rule for each target and no wider, with the leave that the class's own list gives it.
    fn rules_for(&self, targets: &[JobTarget]) -> Result<Vec<Rule>> {
        let rule = |target: &JobTarget| {
            let destination = Destination { host: target.host.parse()?, port: target.port };
            let covering = self.network.allow.iter().filter(|rule| rule.covers(&destination));
            let unlisted =
                || Reason::PolicyDenied.error(format!("the class {} does not allow {target}", self.name));
            let widest = covering.max_by_key(|rule| rule.allow_private).ok_or_else(unlisted)?;
            Ok(Rule { host: HostPattern::Exactly(destination.host), ..widest.clone() })
        };
        targets.iter().map(rule).collect()
    }
}
