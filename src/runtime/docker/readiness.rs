//! Whether the engine can give a class its hardening, limits and image. Nothing is ever pulled.

use std::{collections::HashMap, time::Duration};

use bollard::{
    ClientVersion,
    models::{ImageInspect, SystemInfo},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Engine,
    engine::{QUICK, SLOW_READ},
};
use crate::{
    model::{ByteSize, Check, Class, Reason, Result},
    runtime::Readiness,
};

const OLDEST_API: (usize, usize) = (1, 40);
/// How long the engine's account of itself serves all classes. The image is looked up each time,
/// so an engine that has gone away is still noticed at once.
const FACTS_KEEP: Duration = Duration::from_secs(5);

type Facts = (SystemInfo, ClientVersion);

#[derive(Default)]
pub struct Pins {
    /// The image ID that each configured image had when it was first seen on a fit engine. A tag
    /// that moves later changes nothing until the controller restarts.
    images: Mutex<HashMap<(String, Option<String>), String>>,
    facts: Mutex<Option<(Instant, Facts)>>,
}

impl Pins {
    pub async fn image_for(&self, engine: &Engine, class: &Class) -> Result<String> {
        if let Some(id) = self.pinned(class) {
            return Ok(id);
        }
        let Readiness { checks, image_reference, .. } = self.probe(engine, class).await;
        checks.into_iter().try_for_each(|check| check.outcome.map(drop))?;
        Ok(image_reference.unwrap_or_default())
    }

    pub async fn probe(&self, engine: &Engine, class: &Class) -> Readiness {
        let check = |name: &str, outcome| Check { name: name.into(), outcome };
        let (info, api) = match self.facts(engine).await {
            Ok(answer) => answer,
            Err(error) => {
                return Readiness { checks: vec![check("engine", Err(error))], ..Default::default() };
            }
        };
        let version = info.server_version.clone().unwrap_or_default();
        let engine_fits = if (api.major_version, api.minor_version) < OLDEST_API {
            Err(Reason::ApiUnsupported.error(format!("the engine speaks API {api}, and 1.40 is the least")))
        } else {
            Ok(format!("version {version}, API {api}"))
        };
        let mut checks = vec![
            check("engine", engine_fits),
            check("platform", platform(&info, class)),
            check("limits", limits(&info, class)),
        ];
        let image = self.image(engine, class).await;
        if let (Ok(id), true) = (&image, checks.iter().all(|check| check.outcome.is_ok())) {
            self.images
                .lock()
                .entry((class.image.clone(), class.image_digest.clone()))
                .or_insert_with(|| id.clone());
        }
        checks.push(check("image", image.clone().map(|id| format!("{} is {id}", class.image))));
        Readiness { version: Some(version), image_reference: image.ok(), checks }
    }

    pub fn forget_facts(&self) {
        self.facts.lock().take();
    }

    async fn facts(&self, engine: &Engine) -> Result<Facts> {
        if let Some((_, facts)) = self.facts.lock().clone().filter(|(read, _)| read.elapsed() < FACTS_KEEP) {
            return Ok(facts);
        }
        let ask = async |docker: bollard::Docker| Ok((docker.info().await?, docker.client_version()));
        let facts = engine.call("describe itself", SLOW_READ, ask).await?;
        *self.facts.lock() = Some((Instant::now(), facts.clone()));
        Ok(facts)
    }

    fn pinned(&self, class: &Class) -> Option<String> {
        self.images.lock().get(&(class.image.clone(), class.image_digest.clone())).cloned()
    }

    async fn image(&self, engine: &Engine, class: &Class) -> Result<String> {
        let unfit = |why: &str| Reason::ImageUnavailable.error(format!("the image {} {why}", class.image));
        let pinned = self.pinned(class);
        let name = pinned.as_ref().unwrap_or(&class.image);
        let found = engine
            .find("inspect the image", QUICK, async |docker| {
                docker.inspect_image(name, None::<bollard::query_parameters::InspectImageOptions>).await
            })
            .await?;
        let Some(ImageInspect { id: Some(id), repo_digests, architecture, config, .. }) = found else {
            return Err(unfit(match pinned {
                Some(_) => "that was pinned at start-up is gone; restore it, or restart to pin the tag again",
                None => "is not on the engine",
            }));
        };
        let matches = |digest| id == digest || repo_digests.iter().flatten().any(|it| it.ends_with(digest));
        if !class.image_digest.as_deref().is_none_or(matches) {
            return Err(unfit(&format!("does not have the configured digest; its ID is {id}")));
        }
        if architecture.is_some_and(|theirs| oci_architecture(&theirs) != own_architecture()) {
            return Err(unfit(&format!("is not built for {}", own_architecture())));
        }
        if config.and_then(|config| config.volumes).is_some_and(|volumes| !volumes.is_empty()) {
            return Err(unfit("declares a VOLUME, which would give sandboxes disk without a limit"));
        }
        Ok(id)
    }
}

fn platform(info: &SystemInfo, class: &Class) -> Result<String> {
    let os = info.os_type.as_deref().unwrap_or_default();
    let architecture = oci_architecture(info.architecture.as_deref().unwrap_or_default());
    let confines = |option: &String| option.contains("name=seccomp") && !option.contains("unconfined");
    let unknown_runtime =
        |name: &&String| info.runtimes.as_ref().is_some_and(|known| !known.contains_key(*name));
    let flaw = if (os, architecture) != ("linux", own_architecture()) {
        format!(
            "the engine runs {os}/{architecture}, and this controller is for linux/{}",
            own_architecture()
        )
    } else if !info.security_options.iter().flatten().any(confines) {
        "the engine applies no seccomp profile".into()
    } else if let Some(runtime) = class.runtime_class_name.as_ref().filter(unknown_runtime) {
        format!(
            "the engine has no runtime {runtime}; register it, or correct SANDBOX_CONTAINER_RUNTIME \
             or the class's runtimeClassName"
        )
    } else {
        return Ok(format!("{os}/{architecture}, seccomp"));
    };
    Err(Reason::PlatformUnsupported.error(flaw))
}

fn limits(info: &SystemInfo, class: &Class) -> Result<String> {
    if info.pids_limit != Some(true) {
        return Err(Reason::PidsLimitUnavailable.error("the engine cannot limit the number of processes"));
    }
    let (cores, memory) = (info.ncpu.unwrap_or_default() as u64, info.mem_total.unwrap_or_default() as u64);
    let (asked, has) = (class.resources, format!("{cores} cores and {}", ByteSize(memory >> 20 << 20)));
    let flaw = if info.memory_limit != Some(true) {
        "the engine cannot limit memory".into()
    } else if asked.cpu.0 > cores * 1000 || asked.memory.0 > memory {
        format!("{} cores and {} are more than the engine's {has}", asked.cpu, asked.memory)
    } else {
        return Ok(format!("pids, memory and CPU, on {has}"));
    };
    Err(Reason::ResourceCapacityInsufficient.error(flaw))
}

fn own_architecture() -> &'static str {
    oci_architecture(std::env::consts::ARCH)
}

/// Engines give the kernel's name for what images call by OCI's.
fn oci_architecture(name: &str) -> &str {
    match name {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    #[test]
    fn an_engines_name_for_an_architecture_becomes_ocis() {
        assert_eq!(
            ["x86_64", "amd64", "aarch64", "s390x"].map(oci_architecture),
            ["amd64", "amd64", "arm64", "s390x"]
        );
    }
}
