//! The roots as the engine sees them, which differ when the controller is itself in a container.

use std::path::{Path, PathBuf};

use bollard::models::MountPoint;

use super::{Engine, engine::QUICK};
use crate::{
    model::{Reason, Result},
    workspace::Workspace,
};

#[derive(Clone, Debug)]
pub struct HostPaths {
    pub data_root: PathBuf,
    pub skill_root: PathBuf,
}

impl HostPaths {
    /// Takes what is configured, and finds the rest from the controller's own mounts.
    pub async fn find(
        engine: &Engine,
        seen: &Workspace,
        data_root: Option<PathBuf>,
        skill_root: Option<PathBuf>,
    ) -> Result<Self> {
        let mounts =
            if data_root.is_some() && skill_root.is_some() { None } else { own_mounts(engine).await? };
        let on_host = |path: &Path| mounts.as_ref().map_or(Some(path.into()), |mounts| source(mounts, path));
        let unmounted = "the data root is not a mount of the controller's container, so the engine cannot see it; \
                         mount it, or set SANDBOX_CONTAINER_HOST_DATA_DIR";
        Ok(Self {
            data_root: data_root
                .or_else(|| on_host(&seen.data_root))
                .ok_or_else(|| Reason::DataRootUnusable.error(unmounted))?,
            // Without a mount there are no skills, and this path is never used.
            skill_root: skill_root
                .or_else(|| on_host(&seen.skill_root))
                .unwrap_or_else(|| seen.skill_root.clone()),
        })
    }
}

/// `None` unless the controller runs in a container of this very engine.
async fn own_mounts(engine: &Engine) -> Result<Option<Vec<MountPoint>>> {
    let Some(id) = own_id(&std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default()) else {
        return Ok(None);
    };
    let inspect = async |docker: bollard::Docker| docker.inspect_container(&id, None).await;
    let found = engine.find("inspect the controller's own container", QUICK, inspect).await?;
    Ok(found.map(|container| container.mounts.unwrap_or_default()))
}

/// Docker and Podman mount /etc/hostname from a directory that is named for the container.
fn own_id(mountinfo: &str) -> Option<String> {
    let source = mountinfo.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, _, _, source, "/etc/hostname", ..] => Some(source),
        _ => None,
    })?;
    source
        .rsplit('/')
        .find(|it| it.len() == 64 && it.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .map(Into::into)
}

/// Where `path` comes from, by the innermost mount that holds it.
fn source(mounts: &[MountPoint], path: &Path) -> Option<PathBuf> {
    let holders = mounts.iter().filter_map(|mount| {
        let source = mount.source.as_deref().filter(|source| !source.is_empty())?;
        Some((source, path.strip_prefix(mount.destination.as_ref()?).ok()?))
    });
    let (source, rest) = holders.min_by_key(|(_, rest)| rest.components().count())?;
    Some(Path::new(source).join(rest).components().collect())
}
