//! The names and labels by which a deployment knows its own containers.

use std::{collections::BTreeMap, path::Path};

use super::{Binding, Blueprint, Key, NetworkMode, Rule, sha256_hex};

pub const HOME: &str = "/home/user";
pub const SKILLS: &str = "/home/user/skills";

/// Where a sandbox sees a workdir.
pub fn workdir_mount(workdir: &str) -> String {
    format!("{HOME}/workspace/{workdir}")
}

/// A leading `~` is the home, as in a shell.
pub fn expand_home(path: &str) -> String {
    match path.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("{HOME}{rest}"),
        _ => path.into(),
    }
}

/// A path in a sandbox. A relative one, or none, starts in the workdir's mount or else in the home.
pub fn absolute(workdir: Option<&str>, path: Option<&str>) -> String {
    let start = workdir.map_or(HOME.into(), workdir_mount);
    match path.map(expand_home) {
        Some(path) if path.starts_with('/') => path,
        Some(path) => format!("{start}/{path}"),
        None => start,
    }
}

#[derive(Clone, Debug)]
pub struct Naming {
    prefix: String,
    scope: String,
}

impl Naming {
    /// `identity` is what sets this deployment apart from others on the same runtime.
    pub fn new(prefix: &str, identity: impl AsRef<[u8]>) -> Self {
        Self { prefix: prefix.into(), scope: sha256_hex(identity)[..24].into() }
    }

    /// The scope of a normalised data root, as the engine sees it.
    pub fn of_data_root(prefix: &str, host_data_root: &Path) -> Self {
        Self::new(prefix, host_data_root.as_os_str().as_encoded_bytes())
    }

    pub fn scope(&self) -> &str {
        &self.scope
    }

    /// The name of a key's container, or a stray's id.
    pub fn name(&self, key: &Key) -> String {
        match key {
            Key::Run(id) => format!("{}-sandbox-{}-{id}", self.prefix, self.scope),
            Key::Job(run, job) => format!("{}-job-{}-{run}.{job}", self.prefix, self.scope),
            Key::Pool(class, place) => format!("{}-pool-{}-{class}-{place}", self.prefix, self.scope),
            Key::Stray(id) => id.clone(),
        }
    }

    pub fn label(&self, name: &str) -> String {
        format!("{}.{name}", self.prefix)
    }

    pub fn variable(&self, name: &str) -> String {
        variable(&self.prefix, name)
    }

    /// The labels that put a container in this scope.
    pub fn scope_labels(&self) -> [(String, String); 2] {
        [(self.label("managed"), "true".into()), (self.label("scope"), self.scope.clone())]
    }

    pub fn in_scope(&self, labels: &BTreeMap<String, String>) -> bool {
        self.scope_labels().iter().all(|(name, value)| labels.get(name) == Some(value))
    }

    pub fn labels(&self, Blueprint { key, binding, class, .. }: &Blueprint) -> BTreeMap<String, String> {
        let own = [
            ("run_id", key.to_string()),
            ("uid", binding.uid_directory.clone()),
            ("owner", binding.owner.clone()),
            ("workdir", binding.workdir.as_deref().unwrap_or_default().into()),
            ("class", binding.class.to_string()),
            ("created_at", binding.created_at.to_string()),
            ("lifetime", binding.lifetime_seconds.to_string()),
            ("restarts", binding.restarts.to_string()),
        ];
        let allow = (class.network.mode == NetworkMode::Allowlist)
            .then(|| ("allow", serde_json::to_string(&class.network.allow).expect("rules are plain data")));
        own.into_iter()
            .chain(allow)
            .map(|(name, value)| (self.label(name), value))
            .chain(self.scope_labels())
            .collect()
    }

    /// The allowlist that a container was created with, if it has one. What cannot be read allows nothing.
    pub fn allowlist(&self, labels: &BTreeMap<String, String>) -> Option<Vec<Rule>> {
        labels.get(&self.label("allow")).map(|rules| serde_json::from_str(rules).unwrap_or_default())
    }

    /// The key that a container's name gives it.
    pub fn key(&self, name: &str) -> Option<Key> {
        let (kind, rest) = name.strip_prefix(&self.prefix)?.split_once(&format!("-{}-", self.scope))?;
        let key = match kind {
            "-sandbox" => Key::Run(rest.parse().ok()?),
            "-job" => rest
                .rsplit_once('.')
                .and_then(|(run, job)| Some(Key::Job(run.parse().ok()?, job.parse().ok()?)))?,
            "-pool" => rest
                .rsplit_once('-')
                .and_then(|(class, place)| Some(Key::Pool(class.parse().ok()?, place.parse().ok()?)))?,
            _ => return None,
        };
        (self.name(&key) == name).then_some(key)
    }

    /// Reads back what [`Naming::labels`] wrote for `key`.
    pub fn binding(&self, key: &Key, labels: &BTreeMap<String, String>) -> Option<Binding> {
        let label = |name| labels.get(&self.label(name)).map(String::as_str);
        (label("run_id")? == key.to_string()).then_some(())?;
        Some(Binding {
            uid_directory: label("uid")?.into(),
            owner: label("owner")?.into(),
            workdir: match label("workdir")? {
                "" => None,
                workdir => Some(workdir.parse().ok()?),
            },
            class: label("class")?.parse().ok()?,
            created_at: label("created_at")?.parse().ok()?,
            lifetime_seconds: label("lifetime")?.parse().ok()?,
            restarts: label("restarts")?.parse().ok()?,
        })
    }
}

/// The name of an environment variable under `prefix`.
pub fn variable(prefix: &str, name: &str) -> String {
    format!("{}_{name}", prefix.to_uppercase().replace('-', "_"))
}
