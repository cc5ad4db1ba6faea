//! `exec` in a pipeline and on a terminal, and the verbs of detached commands.

use std::{
    fs::File,
    io::{Read, Write},
    process::{Child, Command, Output, Stdio},
    sync::{Arc, Mutex},
};

use rustix::{
    fs::{Mode, OFlags},
    pty::{self, OpenptFlags},
    termios::{self, LocalModes, Winsize},
};

use crate::support::*;

fn client(mut command: Command, run: &Run, verb: &str, args: &[&str]) -> Command {
    command
        .env("SANDBOX_RUNNER_URL", &run.api.url)
        .env("SANDBOX_RUNNER_TOKEN", run.api.token.as_ref().unwrap());
    command.args([verb, &run.id]).args(args);
    command
}

fn spawn(run: &Run, verb: &str, args: &[&str]) -> Child {
    let mut command = client(tethered(env!("CARGO_BIN_EXE_leasebox")), run, verb, args);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn leasebox(run: &Run, verb: &str, args: &[&str]) -> Output {
    spawn(run, verb, args).wait_with_output().unwrap()
}

#[track_caller]
fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn prints(child: &mut Child, text: &str) {
    let mut read = vec![0; text.len()];
    child.stdout.as_mut().unwrap().read_exact(&mut read).unwrap();
    assert_eq!(read, text.as_bytes());
}

#[test]
fn exec_is_a_filter_for_any_bytes() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let input: Vec<u8> = (0..=255).cycle().take(20 << 20).collect();
    let mut filter = spawn(&run, "exec", &["-it", "--", "sh", "-c", r"cat; printf '\377' >&2"]);
    let (mut stdin, sent) = (filter.stdin.take().unwrap(), input.clone());
    stdin.write_all(b"first").unwrap();
    prints(&mut filter, "first");
    background(move || stdin.write_all(&sent).unwrap());
    let output = filter.wait_with_output().unwrap();
    assert!(output.status.success() && output.stdout == input);
    assert!(
        output.stderr.starts_with(b"warning: standard input is not a terminal")
            && output.stderr.ends_with(b"\n\xff")
    );
}

#[test]
fn either_end_of_a_pipeline_may_stop_early() {
    let service = Service::start();
    let run = service.leased(json!({"class": "busybox"}));
    let mut head = spawn(&run, "exec", &["-i", "--", "head", "-c", "1"]);
    let mut stdin = head.stdin.take().unwrap();
    background(move || while stdin.write_all(&[b'y'; 65536]).is_ok() {});
    assert_eq!(stdout(head.wait_with_output().unwrap()), "y");

    let mut yes = spawn(&run, "exec", &["--", "yes"]);
    prints(&mut yes, "y\n");
    drop(yes.stdout.take());
    assert!(yes.wait().unwrap().success());
    assert!(!run.runs("yes"));
}

#[test]
fn a_detached_command_is_started_listed_followed_and_cancelled() {
    let service = Service::start();
    let run = service.leased(json!({"class": "busybox"}));
    assert!(!leasebox(&run, "logs", &[]).status.success());
    let script = "echo up; until [ -e /tmp/go ]; do sleep 0.05; done; echo on; sleep 300 # \x1b[2J";
    assert_eq!(stdout(leasebox(&run, "exec", &["-d", "--name", "web", "--", "sh", "-c", script])), "web\n");
    let mut follower = spawn(&run, "logs", &["-f"]);
    prints(&mut follower, "up\n");
    run.output(": >/tmp/go");
    prints(&mut follower, "on\n");
    assert_eq!(stdout(leasebox(&run, "logs", &["web", "--offset", "3"])), "on\n");
    let table = stdout(leasebox(&run, "ps", &[]));
    assert!(table.contains("web    Running") && table.ends_with("\\u{1b}[2J\n"), "{table}");

    assert_eq!(stdout(leasebox(&run, "cancel", &["web"])), "command \"web\" cancelled\n");
    assert!(follower.wait().unwrap().success());
    assert!(stdout(leasebox(&run, "ps", &[])).contains("Cancelled   143"));
    assert!(!leasebox(&run, "cancel", &["web"]).status.success());
    let again = leasebox(&run, "exec", &["-d", "--name", "web", "--", "sh", "-c", script]);
    assert!(!again.status.success() && String::from_utf8_lossy(&again.stderr).contains("already ended"));
}

#[test]
fn exec_lends_its_terminal_and_takes_it_back() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let mut master =
        File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap());
    pty::unlockpt(&master).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let slave = rustix::fs::open(pty::ptsname(&master, []).unwrap(), flags, Mode::empty()).unwrap();
    let resize = |ws_row, ws_col| {
        termios::tcsetwinsize(&slave, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    };
    let is_cooked = || termios::tcgetattr(&slave).unwrap().local_modes.contains(LocalModes::ICANON);
    let (screen, mut reader) = (Arc::new(Mutex::new(String::new())), master.try_clone().unwrap());
    let (written, mut piece) = (screen.clone(), [0; 4096]);
    background(move || {
        while let Ok(read @ 1..) = reader.read(&mut piece) {
            *written.lock().unwrap() += &String::from_utf8_lossy(&piece[..read]);
        }
    });
    let shows = |text| screen.lock().unwrap().contains(text);

    resize(31, 97);
    let mut command = tethered("setsid");
    command.args(["--ctty", env!("CARGO_BIN_EXE_leasebox")]);
    let end = || slave.try_clone().unwrap();
    let mut command = client(command, &run, "exec", &["-it", "-e", "PS1=ready>", "--", "bash", "--norc"]);
    let mut exec = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
    eventually("there is a prompt", || shows("ready>"));
    assert!(!is_cooked());
    master.write_all(b"while :; do stty size; sleep 0.1; done\r").unwrap();
    eventually("the size is passed on", || shows("31 97"));
    resize(40, 120);
    eventually("a new size is passed on", || shows("40 120"));
    screen.lock().unwrap().clear();
    eventually("Ctrl-C ends the loop", || master.write_all(b"\x03").is_ok() && shows("ready>"));
    eventually("the shell exits", || {
        master.write_all(b"\rexit 9\r").is_ok() && exec.try_wait().unwrap().is_some()
    });
    assert_eq!(exec.wait().unwrap().code(), Some(9));
    assert!(is_cooked());
}
