//! An engine of the test's own, which it may stop.

use std::{
    env,
    fs::{self, File},
    ops::Deref,
    path::Path,
    process::{Child, Command},
    thread,
    time::Duration,
};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{BUSYBOX_IMAGE, Engine, process, tethered, unique, within};

/// It starts with the busybox image alone.
pub struct PrivateEngine {
    engine: Engine,
    command: Command,
    process: Option<Child>,
    directory: TempDir,
}

impl PrivateEngine {
    /// A `dockerd` that shares no network, container or file with another.
    pub fn docker() -> Self {
        Self::dockerd(json!({}))
    }

    /// A `dockerd` that also has the runtime `runsc`.
    pub fn gvisor() -> Self {
        let runsc = json!({"path": "runsc", "runtimeArgs": ["--network=none", "--host-uds=open"]});
        Self::dockerd(json!({"runtimes": {"runsc": runsc}}))
    }

    fn dockerd(settings: Value) -> Self {
        Self::start_with(|command, directory, socket| {
            let config = directory.join("daemon.json");
            fs::write(&config, settings.to_string()).unwrap();
            command.args([
                "dockerd",
                "--bridge=none",
                "--iptables=false",
                "--shutdown-timeout=1",
                "-H",
                socket,
            ]);
            command
                .args(["--log-level=warn", "--containerd-namespace", &unique("leasebox")])
                .arg("--config-file")
                .arg(config);
            for name in ["data-root", "exec-root", "pidfile"] {
                command.arg(format!("--{name}")).arg(directory.join(name));
            }
        })
    }

    /// Podman's Docker-compatible service. Its containers run on while it is stopped.
    pub fn podman() -> Self {
        Self::start_with(|command, directory, socket| {
            // Podman's own default raises the limit on open files, which not every root may do.
            let config = directory.join("containers.conf");
            fs::write(&config, "[containers]\ndefault_ulimits = [\"nofile=4096:4096\", \"nproc=4096:4096\"]")
                .unwrap();
            command.env("CONTAINERS_CONF", config);
            // Each request for its version would search the whole package database.
            command.env("DPKG_ADMINDIR", directory);
            command.args(["podman", "--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=file"]);
            command.args(["--storage-driver=overlay", "--storage-opt=overlay.skip_mount_home=true"]);
            for name in ["root", "runroot", "tmpdir"] {
                command.arg(format!("--{name}")).arg(directory.join(name));
            }
            command.args(["system", "service", "--time=0", socket]);
        })
    }

    fn start_with(arguments: impl FnOnce(&mut Command, &Path, &str)) -> Self {
        let directory = TempDir::with_prefix("leasebox-engine-").unwrap();
        let engine = Engine { socket: directory.path().join("socket") };
        let log = File::create(directory.path().join("log")).unwrap();
        let mut command = tethered("unshare");
        command.env("PATH", format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap())).arg("--net");
        // Podman leaves a file named `oom` where it was started.
        command.current_dir(directory.path()).stdout(log.try_clone().unwrap()).stderr(log);
        arguments(&mut command, directory.path(), &format!("unix://{}", engine.socket.display()));

        let mut private = Self { engine, command, process: None, directory };
        private.start();
        private.load(BUSYBOX_IMAGE);
        private
    }

    /// Copies an image from the shared engine.
    #[track_caller]
    pub fn load(&self, image: &str) {
        let (status, archive) = Engine::shared().send("GET", &format!("/images/{image}/get"), b"").unwrap();
        assert_eq!(status, 200, "{image} is missing: `make test` builds it");
        let (status, reply) = self.send("POST", "/images/load", &archive).unwrap();
        assert_eq!(status, 200, "{}", String::from_utf8_lossy(&reply));
    }

    #[track_caller]
    pub fn start(&mut self) {
        let process = self.process.insert(self.command.spawn().unwrap());
        within(Duration::from_secs(120), "the engine answers", || {
            assert_eq!(process.try_wait().unwrap(), None, "the engine exited; starting one needs root");
            self.engine.send("GET", "/_ping", b"").ok().filter(|(status, _)| *status == 200)
        });
    }

    pub fn stop(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        if process.try_wait().is_ok_and(|status| status.is_none()) {
            process::signal(&process, Signal::TERM);
            let _ = process.wait();
        }
    }
}

impl Deref for PrivateEngine {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl Drop for PrivateEngine {
    fn drop(&mut self) {
        self.stop();
        if thread::panicking() {
            let log = fs::read_to_string(self.directory.path().join("log")).unwrap_or_default();
            eprintln!("--- the engine's log ---\n{log}");
        }
    }
}
