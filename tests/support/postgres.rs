//! A private PostgreSQL cluster, for any test binary: `#[path = "../support/postgres.rs"] mod postgres;`.
//!
//! It is gone when it is dropped, and also when the test process is killed.

// Each test binary uses a different part.
#![allow(dead_code)]

use std::{
    fs,
    io::Write,
    net::TcpListener,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

const NOBODY: u32 = 65534;

/// Waits for its input to close, which the kernel sees to however the test process ends.
const JANITOR: &str = r#"
    read -r _
    pid=$(head -n 1 "$1/data/postmaster.pid") && kill -CONT "$pid" $(cat /proc/"$pid"/task/*/children)
    "$0" stop --pgdata "$1/data" --mode immediate
    rm -rf "$1"
"#;

pub struct Postgres {
    directory: PathBuf,
    port: u16,
    janitor: Child,
}

impl Postgres {
    /// Starts a cluster on a free loopback port. Its superuser `postgres` needs no password.
    pub fn start() -> Self {
        let directory = Command::new("mktemp").args(["-d", "-t", "leasebox-postgres.XXXXXX"]).output();
        let directory = PathBuf::from(String::from_utf8(directory.unwrap().stdout).unwrap().trim_end());
        if is_root() {
            std::os::unix::fs::chown(&directory, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let janitor = (unprivileged("sh").args(["-c", JANITOR]).arg(program("pg_ctl")).arg(&directory))
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut cluster = Self { directory, port: 0, janitor };

        let options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"];
        succeed(unprivileged(program("initdb")).args(options).arg(cluster.data()));
        cluster.configure(
            "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\nmax_connections = 300\n\
             fsync = off\nfull_page_writes = off\nshared_buffers = 32MB",
        );
        // Somebody else may take the port first.
        for _ in 0..5 {
            cluster.port = free_port();
            cluster.configure(&format!("port = {}", cluster.port));
            if cluster.pg_ctl("start").output().unwrap().status.success() {
                return cluster;
            }
        }
        panic!("PostgreSQL does not start:\n{}", cluster.log());
    }

    /// The superuser's URL for the database `postgres`.
    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    /// Makes an empty database, and returns the superuser's URL for it.
    pub fn create_database(&self) -> String {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        self.sql(&self.url(), &format!("CREATE DATABASE {name}"));
        self.url_of(&name)
    }

    /// Runs statements, panicking if one fails. Returns a line for each row, with `|` between columns.
    pub fn sql(&self, url: &str, text: &str) -> String {
        let mut psql = Command::new(program("psql"));
        succeed(psql.args(["-XqAt", "--set=ON_ERROR_STOP=1", "--dbname", url, "--command", text]))
    }

    pub fn stop(&self) {
        succeed(&mut self.pg_ctl("stop"));
    }

    /// Starts it again on the same port, stopping it first if it runs.
    pub fn restart(&self) {
        succeed(&mut self.pg_ctl("restart"));
    }

    /// Stops every process of the cluster where it stands. Connections stay open.
    pub fn freeze(&self) {
        self.signal("STOP");
    }

    pub fn thaw(&self) {
        self.signal("CONT");
    }

    /// Adds lines to `postgresql.conf`, for the next restart.
    pub fn configure(&self, lines: &str) {
        let mut file = fs::File::options().append(true).open(self.data().join("postgresql.conf")).unwrap();
        writeln!(file, "{lines}").unwrap();
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The data directory.
    pub fn data(&self) -> PathBuf {
        self.directory.join("data")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.join("log")).unwrap_or_default()
    }

    fn url_of(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    fn pg_ctl(&self, verb: &str) -> Command {
        let mut command = unprivileged(program("pg_ctl"));
        command.args([verb, "--wait", "--mode=fast", "--pgdata"]).arg(self.data());
        command.arg("--log").arg(self.directory.join("log"));
        command
    }

    fn signal(&self, signal: &str) {
        // A child may end between the listing and the signal.
        let script = r#"pid=$(head -n 1 "$1/postmaster.pid") && kill -"$0" "$pid" &&
                        { kill -"$0" $(cat /proc/"$pid"/task/*/children) || true; }"#;
        succeed(Command::new("sh").args(["-c", script, signal]).arg(self.data()));
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.janitor.wait();
    }
}

/// A command that does not run as root, which PostgreSQL and PgBouncer refuse to.
pub fn unprivileged(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir("/");
    command
}

/// Runs `command`, panicking if it fails, and returns its output.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

/// Debian keeps the server's programs off the PATH.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let bins = versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists());
    bins.max().unwrap_or_default().join(name)
}
