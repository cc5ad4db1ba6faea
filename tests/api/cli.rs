//! The command line, as a user types it.

use std::{
    fs::{self, File},
    io::{self, Write},
    net::TcpListener,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

/// A `leasebox` process whose output is kept in files.
struct Cli {
    process: Child,
    files: PathBuf,
}

#[derive(Debug)]
struct Exit {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Cli {
    fn spawn(setup: &Setup, args: &[&str], adjust: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let files = setup.directory().join(unique("cli"));
        let file = |extension| File::create(files.with_extension(extension)).unwrap();
        let process =
            adjust(setup.command().args(args).stdout(file("out")).stderr(file("err"))).spawn().unwrap();
        Self { process, files }
    }

    fn read(&self, extension: &str) -> String {
        fs::read_to_string(self.files.with_extension(extension)).unwrap()
    }

    #[track_caller]
    fn exit(mut self) -> Exit {
        let status = eventually_some("leasebox exits", || self.process.try_wait().unwrap());
        Exit {
            code: status.code().expect("no signal kills it"),
            stdout: self.read("out"),
            stderr: self.read("err"),
        }
    }
}

impl Exit {
    #[track_caller]
    fn ok(self) -> String {
        assert_eq!((self.code, &*self.stderr), (0, ""), "{self:?}");
        self.stdout
    }

    #[track_caller]
    fn says(&self, code: i32, words: &[&str]) {
        assert!(self.code == code && words.iter().all(|word| self.stderr.contains(word)), "{self:?}");
    }
}

fn begin(setup: &Setup, args: &[&str]) -> Cli {
    Cli::spawn(setup, args, |command| command)
}

#[track_caller]
fn leasebox(setup: &Setup, line: &str) -> Exit {
    begin(setup, &line.split(' ').collect::<Vec<_>>()).exit()
}

fn cells(table: &str) -> Vec<Vec<&str>> {
    table.lines().map(|line| line.split_whitespace().collect()).collect()
}

/// Starts `run` on a script, and waits until that has begun.
fn begin_run(server: &Server, script: &str) -> (Cli, Run) {
    let (run, script) = (server.run().with_uid("cli"), format!("echo begun; : >begun; {script}"));
    let cli =
        begin(&server.setup, &["run", "--name", &run.id, "--workdir", &run.id, "--", "sh", "-c", &script]);
    eventually("the command begins", || server.setup.workspace("cli").join(&run.id).join("begun").exists());
    (cli, run)
}

#[test]
fn run_passes_everything_through_and_leaves_nothing() {
    let server = Server::start();
    let script = r#"cat; printf '%s|' "$A" "$B" "$PWD" "$@" >&2; exit 7"#;
    let args = [
        "run",
        "-i",
        "-e",
        "A=x=y",
        "-e",
        "B",
        "--cwd=/tmp",
        "--",
        "sh",
        "-c",
        script,
        "sh",
        "$(id) *",
        "-i",
    ];
    let mut cli = Cli::spawn(&server.setup, &args, |command| command.env("B", "here").stdin(Stdio::piped()));
    cli.process.stdin.take().unwrap().write_all("输入\n".as_bytes()).unwrap();
    let exit = cli.exit();
    exit.says(7, &["x=y|here|/tmp|$(id) *|-i|", "exit code 7"]);
    assert_eq!(exit.stdout, "输入\n");
    assert_eq!(server.get("/v1/leases").ok()["items"][0]["status"], "failed");
    eventually("the container is gone", || server.containers().is_empty());
}

#[test]
fn a_signal_cancels_the_command_and_releases_the_lease() {
    let server = Server::start();
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let (cli, run) = begin_run(&server, "sleep 300");
        kill_process(Pid::from_child(&cli.process), signal).unwrap();
        let exit = cli.exit();
        exit.says(code, &["cancelled"]);
        assert_eq!(exit.stdout, "begun\n");
        assert_eq!(run.row()["status"], "cancelled");
        eventually("the container is gone", || server.containers().is_empty());
    }
}

#[test]
fn run_renews_its_lease_and_runs_once_across_a_restart() {
    let mut server = Server::start();
    let (cli, run) = begin_run(&server, "echo once >>log; until [ -e go ]; do sleep 0.05; done; cat log");
    server.restart();
    let expiry = run.row()["lease_expires_at"].clone();
    eventually("the lease is renewed", || run.row()["lease_expires_at"] != expiry);
    fs::write(server.setup.workspace("cli").join(&run.id).join("go"), "").unwrap();
    assert_eq!(cli.exit().ok(), "begun\nonce\n");
    assert_eq!(run.row()["status"], "completed");
}

#[test]
fn exec_needs_only_the_name_and_says_how_a_command_was_cut_short() {
    let server = Server::start();
    let run = server.leased(json!({"class": "lazy"}));
    let exec = |rest: &str| leasebox(&server.setup, &format!("exec sbx/{} {rest}", run.id));
    assert_eq!(exec("-- printenv LEASEBOX_UID").ok(), "alice\n");
    exec("--timeout 1s -- sleep 300").says(124, &["timed out"]);
    let truncated = exec("--output-budget 4 -- seq 9");
    truncated.says(0, &["truncated"]);
    assert_eq!(truncated.stdout, "1\n2\n");
}

#[test]
fn get_prints_each_kind_in_each_format() {
    let server = Server::start();
    let get = |rest: &str| leasebox(&server.setup, &format!("get {rest}"));
    get("sandboxes").says(0, &["No resources found"]);
    let run = server.leased(json!({"class": "busybox"}));
    let (id, container) = (&*run.id, run.ready());

    let table = get("sbx").ok();
    assert_eq!(cells(&table)[0], ["NAME", "READY", "REASON", "CLASS", "OWNER", "LEASE", "RESTARTS", "AGE"]);
    assert_eq!(cells(&table)[1][..2], [id, "True"]);
    assert!(get("sandbox -o wide").ok().contains(&container[..12]));
    assert_eq!(get("sandboxes -oname").ok(), format!("sandbox/{id}\n"));
    let one: Value = serde_json::from_str(&get(&format!("sandbox/{id} -o json")).ok()).unwrap();
    assert_eq!(one["status"]["sandboxId"], container);
    let all: Value = serde_saphyr::from_str(&get("sandboxes -o yaml").ok()).unwrap();
    assert_eq!((&all["kind"], &all["items"][0]["spec"]), (&json!("List"), &one["spec"]));

    assert_eq!(
        cells(&get(&format!("run {id} --no-headers")).ok())[0][..4],
        [id, "running", "alice", "worker-1"]
    );
    assert_eq!(cells(&get("class small").ok())[1], ["small", SANDBOX_IMAGE, "500m", "64Mi", "64", "None"]);
    for kind in ["sandbox", "run", "class"] {
        get(&format!("{kind} nothing")).says(1, &["nothing"]);
    }
    run.release().ok();
    assert_eq!(cells(&get("runs").ok())[1][1..5], ["completed", "alice", "worker-1", "<none>"]);
}

#[test]
fn a_watch_follows_a_sandbox_through_deletion_to_its_end() {
    let server = Server::start();
    let watch = begin(&server.setup, &["get", "sandboxes", "-w", "-o", "wide"]);
    let shows =
        |text: &str| eventually(&format!("the watch shows {text}"), || watch.read("out").contains(text));
    let run = server.leased(json!({"class": "busybox"}));
    let first = run.ready();
    shows(&first[..12]);

    let delete = format!("delete sandbox {}", run.id);
    assert_eq!(leasebox(&server.setup, &delete).ok(), format!("sandbox \"{}\" deleted\n", run.id));
    assert!(!server.engine().exists(&first));
    shows(&run.replaced(&first)[..12]);

    run.release().ok();
    shows("Gone");
    assert_eq!(watch.read("out").matches("NAME").count(), 1);
    leasebox(&server.setup, &delete).says(1, &["not found"]);
    assert_eq!(leasebox(&server.setup, &format!("{delete} --ignore-not-found")).ok(), "");
}

#[test]
fn a_workers_text_stays_text() {
    let server = Server::start();
    let run = server.run().with_owner("a&b=c\x1b[2J\n\u{202e}");
    run.lease(json!({"class": "small-busybox"})).ok();
    run.ready();
    for line in ["get sandboxes", "get runs", "describe sandbox"] {
        let shown = leasebox(&server.setup, line).ok();
        assert!(
            shown.contains(r"a&b=c\u{1b}[2J\n\u{202e}") && !shown.contains(['\x1b', '\u{202e}']),
            "{shown}"
        );
    }
    let description = leasebox(&server.setup, &format!("describe sbx/{}", run.id)).ok();
    for part in ["memory 64Mi", "Conditions:\n", "Ready", "Events:\n"] {
        assert!(description.contains(part), "{description}");
    }
    leasebox(&server.setup, &format!("delete sbx/{}", run.id)).ok();
}

#[test]
fn a_client_finds_a_local_server_and_its_generated_token() {
    let server = Server::setup().set("SANDBOX_RUNNER_TOKEN", "").set("SANDBOX_RUNNER_URL", "").start();
    assert_eq!(leasebox(&server.setup, "health").ok(), "ok\n");
    assert!(leasebox(&server.setup, "get classes -o name").ok().contains("class/default\n"));
    let refusal = leasebox(&server.setup, &format!("get classes --token {TOKEN}"));
    refusal.says(1, &["Error from server (Unauthorized)", "SANDBOX_RUNNER_TOKEN"]);
}

#[test]
fn a_failure_comes_with_its_remedy() {
    let setup = Server::setup();
    leasebox(&setup, "get sandboxes").says(1, &[&setup.url(), "leasebox serve"]);
    leasebox(&setup, "get pods").says(1, &["sandboxes, runs, classes, jobs or proposals"]);
    leasebox(&setup, "exec").says(1, &["Usage"]);
    leasebox(&setup, "doctor").ok();

    let server = setup.set("SANDBOX_CONTAINER_IMAGE", unique("missing")).start();
    leasebox(&server.setup, "run --class nothing -- true").says(1, &["leasebox get classes"]);
    leasebox(&server.setup, "run -- true").says(1, &["leasebox image build"]);
    leasebox(&server.setup, "health").says(1, &["leasebox image build"]);
    let doctor = leasebox(&server.setup, "doctor");
    assert!(doctor.code == 1 && doctor.stdout.contains("leasebox image build"), "{doctor:?}");
}

#[test]
fn a_bad_variable_is_named_and_no_secret_is_shown() {
    let setup = Server::setup().set("POSTGRES_URL", "hunter2").set("SANDBOX_DATABASE_URL", "hunter2");
    for verb in ["serve", "get"] {
        let help = leasebox(&setup, &format!("{verb} --help")).ok();
        assert!(help.contains("SANDBOX_RUNNER_TOKEN") && !help.contains(TOKEN) && !help.contains("hunter2"));
    }
    let refusal = setup.refusal();
    assert!(refusal.contains("POSTGRES_URL") && !refusal.contains("hunter2"), "{refusal}");
    let production = Server::setup().set("SANDBOX_PREFIX", "yuxi").set("YUXI_ENV", "production");
    assert!(production.refusal().contains("YUXI_ENV"));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let server = Server::start();
    for args in [&["get", "classes"][..], &["completions", "bash"], &["run", "--", "echo"]] {
        let (_, closed) = io::pipe().unwrap();
        Cli::spawn(&server.setup, args, |command| command.stdout(closed)).exit().ok();
    }
}

#[test]
fn image_build_explains_a_base_that_will_not_do() {
    let setup = Server::setup().set("SANDBOX_CONTAINER_IMAGE", unique("never-built"));
    // A registry that hangs up on everybody.
    let registry = TcpListener::bind("127.0.0.1:0").unwrap();
    let base = format!("{}/debian", registry.local_addr().unwrap());
    background(move || registry.incoming().for_each(drop));
    leasebox(&setup, &format!("image build --base {base}")).says(1, &[&base, "could not pull", "--base"]);
    leasebox(&setup, &format!("image build --base {BUSYBOX_IMAGE}"))
        .says(1, &["apt-get", "the build failed"]);

    let socket = setup.directory().join("no-engine");
    leasebox(&setup.set("SANDBOX_CONTAINER_SOCKET", socket), "image build")
        .says(1, &["no-engine", "Start Docker"]);
}
