//! `leasebox serve`, with a state directory and so a scope of its own.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::{self, File},
    net::{Ipv4Addr, TcpListener},
    ops::Deref,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::{
    Api, BUSYBOX_IMAGE, Database, Engine, Run, SANDBOX_IMAGE, choice, eventually, eventually_some, process,
    tethered,
};

pub const TOKEN: &str = "a-token-for-tests-0123456789abcdef";

/// A server's settings and directory, before it starts.
pub struct Setup {
    pub engine: Engine,
    settings: BTreeMap<String, OsString>,
    directory: TempDir,
}

impl Setup {
    /// An empty value unsets the setting.
    pub fn set(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.change(name, value);
        self
    }

    /// Takes effect at the next restart.
    pub fn change(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.settings.insert(name.into(), value.as_ref().into());
    }

    pub fn on(mut self, engine: &Engine) -> Self {
        self.engine = engine.clone();
        self.set("SANDBOX_CONTAINER_SOCKET", &engine.socket)
    }

    /// For a [`PrivateEngine`](super::PrivateEngine), which has one image and one runtime.
    pub fn on_private(self, engine: &Engine) -> Self {
        let setup = self.on(engine).set("SANDBOX_CONTAINER_IMAGE", BUSYBOX_IMAGE);
        setup.set("SANDBOX_CONTAINER_RUNTIME", "")
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name)?.to_str().filter(|value| !value.is_empty())
    }

    /// A directory for the test's own files, which holds the state directory too.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn state(&self) -> PathBuf {
        self.setting("SANDBOX_STATE_DIR").expect("a test never uses the user's own state").into()
    }

    pub fn data_root(&self) -> PathBuf {
        self.setting("SANDBOX_CONTAINER_DATA_MOUNT").map_or_else(|| self.state().join("data"), Into::into)
    }

    pub fn workspace(&self, uid_directory: &str) -> PathBuf {
        self.data_root().join("shared").join(uid_directory).join("workspace")
    }

    pub fn prefix(&self) -> &str {
        self.setting("SANDBOX_PREFIX").unwrap_or("leasebox")
    }

    pub fn scope(&self) -> String {
        hex::encode(Sha256::digest(self.data_root().as_os_str().as_encoded_bytes()))[..24].into()
    }

    pub fn container_name(&self, run: &Run) -> String {
        format!("{}-sandbox-{}-{}", self.prefix(), self.scope(), run.id)
    }

    /// The labels that put a container in this scope.
    pub fn scope_labels(&self) -> Value {
        json!({format!("{}.managed", self.prefix()): "true", format!("{}.scope", self.prefix()): self.scope()})
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.setting("SANDBOX_RUNNER_LISTEN").expect("an address of the test's own"))
    }

    /// The binary with these settings, as a client of this server.
    pub fn command(&self) -> Command {
        let mut command = tethered(env!("CARGO_BIN_EXE_leasebox"));
        command.env("SANDBOX_RUNNER_URL", self.url()).envs(&self.settings).stdin(Stdio::null());
        command
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory().join("log")).unwrap_or_default()
    }

    #[track_caller]
    pub fn start(self) -> Server {
        let api = Api::new(&self.url(), self.setting("SANDBOX_RUNNER_TOKEN").unwrap_or_default());
        let mut server = Server { api, process: self.spawn(), setup: self };
        server.wait_until_live();
        server
    }

    /// What a server that must not start says as it fails.
    #[track_caller]
    pub fn refusal(self) -> String {
        let mut process = self.spawn();
        let status = eventually_some("the server gives up", || process.try_wait().unwrap());
        assert!(!status.success(), "{}", self.log());
        self.log()
    }

    fn spawn(&self) -> Child {
        let log = File::options().create(true).append(true).open(self.directory().join("log")).unwrap();
        self.command()
            .arg("serve")
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .expect("setpriv runs")
    }
}

/// Dropping it kills the process and removes its scope's containers.
pub struct Server {
    pub api: Api,
    pub setup: Setup,
    process: Child,
}

impl Server {
    #[track_caller]
    pub fn start() -> Self {
        Self::setup().start()
    }

    pub fn setup() -> Setup {
        // With a loopback address to itself, a server finds its port still free when it restarts.
        let host = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
        let address = TcpListener::bind((host, 0)).and_then(|listener| listener.local_addr()).unwrap();
        let directory = TempDir::with_prefix("leasebox-test-").unwrap();
        let state = directory.path().join("state");
        let database = match choice("STORE").as_deref() {
            None | Some("sqlite") => String::new(),
            Some("postgres") => Database::shared().url,
            Some(other) => panic!("LEASEBOX_TEST_STORE is {other}, not sqlite or postgres"),
        };
        Setup { engine: Engine::shared(), settings: BTreeMap::new(), directory }
            .on(&Engine::shared())
            .set("SANDBOX_STATE_DIR", state)
            .set("SANDBOX_RUNNER_LISTEN", address.to_string())
            .set("SANDBOX_DATABASE_URL", database)
            .set("SANDBOX_RUNNER_TOKEN", TOKEN)
            .set("SANDBOX_CONTAINER_IMAGE", SANDBOX_IMAGE)
            .set("SANDBOX_CONTAINER_RUNTIME", choice("RUNTIME").unwrap_or_default())
            .set("SANDBOX_CLASSES", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/classes.yaml"))
    }

    pub fn engine(&self) -> &Engine {
        &self.setup.engine
    }

    /// The ids of the scope's containers, by the engine's word.
    #[track_caller]
    pub fn containers(&self) -> Vec<String> {
        self.engine().labelled(&format!("{}.scope={}", self.setup.prefix(), self.setup.scope()))
    }

    /// The engine's description of the container that has the run's name.
    #[track_caller]
    pub fn container(&self, run: &Run) -> Option<Value> {
        self.engine().inspect(&self.setup.container_name(run))
    }

    /// The lines of the log that are JSON.
    pub fn records(&self) -> Vec<Value> {
        self.setup.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Waits until a container is gone and the log gives this reason for it.
    #[track_caller]
    pub fn removes(&self, run: &Run, container: &str, reason: &str) {
        eventually("the container is gone", || !self.engine().exists(container));
        let fields = [format!(r#""run_id":"{}""#, run.id), format!(r#""reason":"{reason}""#)];
        eventually(&format!("the log says {reason}"), || {
            self.setup.log().lines().any(|line| fields.iter().all(|field| line.contains(field)))
        });
    }

    /// The most memory that the process has held, in MiB.
    pub fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        peak.unwrap().parse::<u64>().unwrap() >> 10
    }

    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Stops the process as a service manager would.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        process::signal(&self.process, Signal::TERM);
        eventually_some("the server stops", || self.process.try_wait().unwrap())
    }

    pub fn freeze(&self) {
        process::signal(&self.process, Signal::STOP);
    }

    pub fn thaw(&self) {
        process::signal(&self.process, Signal::CONT);
    }

    /// Kills the process if it still runs, and starts another on the same state and address.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.process = self.setup.spawn();
        self.wait_until_live();
    }

    /// The engine finishes a create whose caller was killed. Each has its directory by then, but
    /// not each directory will get a container.
    fn await_creates(&self) {
        let entries = fs::read_dir(self.setup.data_root().join(".leasebox")).into_iter().flatten().flatten();
        let begun = entries.filter(|entry| entry.path().is_dir()).count();
        let deadline = Instant::now() + Duration::from_secs(5);
        while self.containers().len() < begun && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(40));
        }
    }

    #[track_caller]
    fn wait_until_live(&mut self) {
        eventually("the server listens", || {
            assert_eq!(self.process.try_wait().unwrap(), None, "the server exited");
            self.api.try_send("GET", "/livez", b"").is_ok_and(|reply| reply.status == 200)
        });
    }
}

impl Deref for Server {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("--- the server's log ---\n{}", self.setup.log());
        }
        if self.engine().send("GET", "/_ping", b"").is_ok() {
            self.await_creates();
            self.containers().iter().for_each(|container| self.engine().remove(container));
        }
    }
}
