//! Classes: what kind of sandbox a run gets.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::Toleration;
use kube::{CustomResource, KubeSchema};
use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ByteSize, ClassName, ClassStatus, MAX_RULES, Millicores, Placement, Reason, Result, Rule, SecretName,
    exec::require,
    job::{JobsSpec, Policy},
    sha256_hex,
};

/// A kind of sandbox that a lease can ask for. What is left out comes from the class `default`.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "leasebox.dev",
    version = "v1alpha1",
    kind = "SandboxClass",
    plural = "sandboxclasses",
    namespaced,
    status = "ClassStatus",
    doc = "A kind of sandbox that a lease can ask for.",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].reason"}"#,
    printcolumn = r#"{"name": "Image", "type": "string", "jsonPath": ".spec.image"}"#,
    printcolumn = r#"{"name": "Network", "type": "string", "jsonPath": ".spec.network.mode"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    validation = Rule::new("size(self.metadata.name) <= 63").message("a class's name has at most 63 characters")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SandboxClassSpec {
    /// The image: a tag, or a reference with a digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = ("self.matches('^[!-~]+$')", "must name an image, with no spaces"))]
    #[schemars(length(max = 1024))]
    pub image: Option<String>,
    /// Limits of each sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourcesSpec>,
    /// What a sandbox can reach.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<NetworkSpec>,
    /// Sandboxes kept ready for runs that mount nothing. It is not taken from `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<PoolSpec>,
    /// What admitted jobs may do, and whether anything else may run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<JobsSpec>,
    /// When a run's sandbox is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Start>,
    /// The age at which a sandbox is replaced, whatever its lease.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = ("self >= 1 && self <= 31536000", "must be from 1 second to a year"))]
    pub max_lifetime_seconds: Option<u32>,
    /// The OCI runtime on Docker, or the RuntimeClass of a Pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime_class_name: Option<String>,
    /// The labels of the nodes that its Pods may run on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The taints that its Pods tolerate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerations: Option<Vec<Toleration>>,
    /// Secrets with which nodes pull the image, beside the controller's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_secrets: Option<Vec<SecretName>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(deny_unknown_fields)]
pub struct ResourcesSpec {
    /// Memory, with no swap. Files in the home and in /tmp count toward it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = ("!quantity(string(self)).isLessThan(quantity('16Mi'))", "must be at least 16Mi"))]
    pub memory: Option<ByteSize>,
    /// Cores.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = ("!quantity(string(self)).isLessThan(quantity('10m'))", "must be at least 10m"))]
    pub cpu: Option<Millicores>,
    /// Processes and threads. A Pod has its kubelet's podPidsLimit instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = ("self >= 8", "must be at least 8"))]
    pub pids: Option<u32>,
    /// The size of /home/user.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = ("!quantity(string(self)).isLessThan(quantity('4Ki'))", "must be at least 4Ki"))]
    pub home: Option<ByteSize>,
    /// The size of /tmp.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = ("!quantity(string(self)).isLessThan(quantity('4Ki'))", "must be at least 4Ki"))]
    pub tmp: Option<ByteSize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NetworkSpec {
    /// None: loopback alone. Allowlist: what `allow` names, through a proxy.
    /// Bridge: whatever the runtime's default network reaches.
    #[serde(default)]
    pub mode: NetworkMode,
    /// The hosts and ports of the mode Allowlist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_RULES))]
    pub allow: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NetworkMode {
    #[default]
    #[serde(alias = "none")]
    None,
    #[serde(alias = "allowlist")]
    Allowlist,
    #[serde(alias = "bridge")]
    Bridge,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PoolSpec {
    /// How many to keep ready. They count toward capacity, and give way to runs.
    pub size: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Start {
    #[default]
    OnLease,
    OnFirstCommand,
}

/// A class with nothing left out.
#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub name: ClassName,
    pub image: String,
    /// The ID or repo digest that the image must have, with `sha256:`.
    pub image_digest: Option<String>,
    pub resources: Resources,
    pub network: NetworkSpec,
    pub pool: PoolSpec,
    pub jobs: Policy,
    pub start: Start,
    pub max_lifetime_seconds: u32,
    pub runtime_class_name: Option<String>,
    pub placement: Placement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    pub memory: ByteSize,
    pub cpu: Millicores,
    pub pids: u32,
    pub home: ByteSize,
    pub tmp: ByteSize,
}

/// The least with which a supervisor and one shell work. To an engine, 0 would mean no limit.
pub const MIN_RESOURCES: Resources = Resources {
    memory: ByteSize(16 << 20),
    cpu: Millicores(10),
    pids: 8,
    home: ByteSize(4096),
    tmp: ByteSize(4096),
};

impl Default for Class {
    fn default() -> Self {
        Self {
            name: ClassName::default(),
            image: "leasebox-sandbox:dev".into(),
            image_digest: None,
            resources: Resources {
                memory: ByteSize(1 << 30),
                cpu: Millicores(1000),
                pids: 256,
                home: ByteSize(256 << 20),
                tmp: ByteSize(256 << 20),
            },
            network: NetworkSpec::default(),
            pool: PoolSpec::default(),
            jobs: Policy::default(),
            start: Start::default(),
            max_lifetime_seconds: 7200,
            runtime_class_name: None,
            placement: Placement::default(),
        }
    }
}

impl Class {
    /// The class that `spec` describes, with this one filling its gaps.
    pub fn derive(&self, name: ClassName, spec: SandboxClassSpec) -> Result<Self> {
        let (asked, base) = (spec.resources.unwrap_or_default(), self.resources);
        let placed = self.placement.clone();
        let image = spec.image.unwrap_or_else(|| self.image.clone());
        let class = Self {
            name,
            image_digest: self.image_digest.clone().filter(|_| image == self.image),
            image,
            resources: Resources {
                memory: asked.memory.unwrap_or(base.memory),
                cpu: asked.cpu.unwrap_or(base.cpu),
                pids: asked.pids.unwrap_or(base.pids),
                home: asked.home.unwrap_or(base.home),
                tmp: asked.tmp.unwrap_or(base.tmp),
            },
            network: spec.network.unwrap_or_else(|| self.network.clone()),
            pool: spec.pool.unwrap_or_default(),
            jobs: self.jobs.derive(spec.jobs.unwrap_or_default()),
            start: spec.start.unwrap_or(self.start),
            max_lifetime_seconds: spec.max_lifetime_seconds.unwrap_or(self.max_lifetime_seconds),
            runtime_class_name: spec.runtime_class_name.or_else(|| self.runtime_class_name.clone()),
            placement: Placement {
                node_selector: spec.node_selector.unwrap_or(placed.node_selector),
                tolerations: spec.tolerations.unwrap_or(placed.tolerations),
                image_pull_secrets: spec.image_pull_secrets.unwrap_or(placed.image_pull_secrets),
            },
        };
        class.check().map(|()| class)
    }

    fn check(&self) -> Result<()> {
        fn at_least<T: PartialOrd + std::fmt::Display>(field: &str, value: T, least: T) -> Result<()> {
            if value < least {
                return Err(
                    Reason::InvalidRequest.error(format!("{field} must be at least {least}, not {value}"))
                );
            }
            Ok(())
        }
        let NetworkSpec { mode, allow } = &self.network;
        require(
            allow.is_empty() || *mode == NetworkMode::Allowlist,
            "network.allow needs network.mode: Allowlist",
        )?;
        require(allow.len() <= MAX_RULES, "network.allow holds 256 rules at most")?;
        let (has, least) = (self.resources, MIN_RESOURCES);
        at_least("resources.memory", has.memory, least.memory)?;
        at_least("resources.cpu", has.cpu, least.cpu)?;
        at_least("resources.pids", has.pids, least.pids)?;
        at_least("resources.home", has.home, least.home)?;
        at_least("resources.tmp", has.tmp, least.tmp)?;
        at_least("maxLifetimeSeconds", self.max_lifetime_seconds, 1)?;
        at_least("the length of image", self.image.len(), 1)
    }

    /// Changes with anything that would make a sandbox of this class come out differently.
    pub fn revision(&self) -> String {
        let spec = SandboxClassSpec { pool: None, start: None, ..self.object().spec };
        sha256_hex(serde_json::to_vec(&(spec, &self.image_digest)).expect("a class is plain data"))[..16]
            .into()
    }

    /// Whether a digest, and not just a tag, decides the image.
    pub fn is_pinned(&self) -> bool {
        self.image_digest.is_some() || self.image.contains("sha256:")
    }

    /// The class as a document, with every value filled in.
    pub fn object(&self) -> SandboxClass {
        let Resources { memory, cpu, pids, home, tmp } = self.resources;
        let Placement { node_selector, tolerations, image_pull_secrets } = self.placement.clone();
        let spec = SandboxClassSpec {
            image: Some(self.image.clone()),
            resources: Some(ResourcesSpec {
                memory: Some(memory),
                cpu: Some(cpu),
                pids: Some(pids),
                home: Some(home),
                tmp: Some(tmp),
            }),
            network: Some(self.network.clone()),
            pool: Some(self.pool).filter(|pool| pool.size > 0),
            jobs: Some(self.jobs.spec()),
            start: Some(self.start),
            max_lifetime_seconds: Some(self.max_lifetime_seconds),
            runtime_class_name: self.runtime_class_name.clone(),
            node_selector: Some(node_selector).filter(|it| !it.is_empty()),
            tolerations: Some(tolerations).filter(|it| !it.is_empty()),
            image_pull_secrets: Some(image_pull_secrets).filter(|it| !it.is_empty()),
        };
        SandboxClass::new(&self.name, spec)
    }
}

/// The classes in force, `default` always among them. Clones share them.
#[derive(Clone, Debug)]
pub struct Classes(Arc<RwLock<BTreeMap<ClassName, Arc<Class>>>>);

impl Classes {
    pub fn new(default: Class) -> Self {
        Self(Arc::new(RwLock::new([(ClassName::default(), Arc::new(default))].into())))
    }

    pub fn insert(&self, class: Class) {
        self.0.write().insert(class.name.clone(), Arc::new(class));
    }

    /// Puts these in force at one stroke. Of two with one name, the later stands.
    pub fn replace(&self, classes: Vec<Arc<Class>>) {
        let classes = [self.default_class()].into_iter().chain(classes);
        *self.0.write() = classes.map(|class| (class.name.clone(), class)).collect();
    }

    pub fn get(&self, name: &ClassName) -> Result<Arc<Class>> {
        let class = self.0.read().get(name).cloned();
        class.ok_or_else(|| Reason::ClassUnknown.error(format!("there is no class {name}")))
    }

    pub fn default_class(&self) -> Arc<Class> {
        self.0.read()[&ClassName::default()].clone()
    }

    pub fn all(&self) -> Vec<Arc<Class>> {
        self.0.read().values().cloned().collect()
    }
}
