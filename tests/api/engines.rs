//! The other tests again, on Podman and under gVisor. Those two fill the machine, so `make test`
//! runs them after the rest.

use std::{env, process::Command};

use crate::support::*;

/// Runs the tests of this binary that `filters` name.
fn pass_on(engine: &PrivateEngine, runtime: &str, filters: &[&str]) {
    engine.load(SANDBOX_IMAGE);
    let mut tests = Command::new(env::current_exe().unwrap());
    tests.env("LEASEBOX_TEST_SOCKET", &engine.socket).env("LEASEBOX_TEST_RUNTIME", runtime);
    let ran = tests.args(filters).output().unwrap();
    let said = String::from_utf8_lossy(&ran.stdout);
    println!("{said}");
    assert!(ran.status.success());
    for filter in filters {
        assert!(said.contains(&format!("test {filter}")), "no test is named {filter}");
    }
}

#[test]
fn a_workdirs_name_cannot_add_mount_options_on_podman() {
    let engine = PrivateEngine::podman();
    let server = Server::setup().on_private(&engine).start();
    let run = server.leased(json!({"workdir": "project,ro"}));
    assert!(run.exec(json!({"command": "true"})).refused(400, "invalid_request").contains("comma"));
    assert_eq!(server.containers(), [""; 0]);
}

#[test]
#[ignore = "make test runs it after the others"]
fn commands_and_the_lifecycle_hold_on_podman() {
    let modules = [
        "commands::",
        "guarantees::",
        "hardening::",
        "leases::sqlite::",
        "mounts::",
        "races::",
        "replacement::",
        "scope::",
    ];
    pass_on(&PrivateEngine::podman(), "", &modules);
}

#[test]
#[ignore = "make test runs it after the others"]
fn commands_and_the_fence_hold_under_gvisor() {
    let tests = [
        "commands::output::output_is_exactly",
        "commands::output::the_exit_code",
        "commands::input::input_arrives",
        "commands::processes::no_way_of_detaching",
        "commands::ids::a_cancel_is_true",
        "guarantees::at_most_once::a_command_and_its_result",
        "guarantees::fenced::processes_stop_at_expiry_while_the_controller_is_dead",
        "mounts::a_workdir_swapped",
        "engines::on_any_engine",
    ];
    let engine = PrivateEngine::gvisor();
    pass_on(&engine, "runsc", &tests);

    let server = Server::setup().on(&engine).set("SANDBOX_CONTAINER_RUNTIME", "runsc").start();
    assert!(server.leased(json!({})).output("dmesg").contains("gVisor"));
}

#[test]
fn on_any_engine_a_timeout_ends_its_own_command_and_spares_anothers_orphan() {
    let server = Server::start();
    let run = server.leased(json!({}));
    // With no subreaper, its session is all that tells whose an orphan is.
    let script = "(sleep 300 & echo $! >pid); until [ -e go ]; do sleep 0.2; done; kill $(cat pid)";
    let parallel = run.begin(json!({"command": script}));
    run.wait_for_file("pid");
    let stubborn = run.exec(json!({"command": "trap '' TERM; sleep 301", "timeout_seconds": 1}));
    assert_eq!(stubborn.outcome().ending(), (124, "timeout"));
    run.output(": >go");
    assert_eq!(parallel.reply().outcome().exit_code, 0);
    assert_eq!(run.processes(), [""; 0]);
}

#[test]
fn on_any_engine_the_channels_secret_is_out_of_a_commands_reach() {
    let server = Server::start();
    let run = server.leased(json!({}));
    run.ready();
    let environment = items(&server.container(&run).unwrap()["Config"]["Env"]);
    let secret = environment.iter().find_map(|it| it.as_str()?.strip_prefix("LEASEBOX_CHANNEL_SECRET="));
    let readable = run.sh("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/1/task/1/environ").output;
    assert!(readable.contains("PATH=") && !readable.contains(secret.unwrap()), "{readable}");

    let memory = "
import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
room = ctypes.create_string_buffer(8)
span = (ctypes.c_size_t * 2)(ctypes.addressof(room), 8)
refused = lambda result: result == -1 and ctypes.get_errno() != errno.EFAULT
print(refused(libc.ptrace(0x4206, 1, 0, 0)), refused(libc.ptrace(16, 1, 0, 0)),
      refused(libc.process_vm_readv(1, span, 1, span, 1, 0)), refused(libc.open(b'/proc/1/mem', 0)))";
    assert_eq!(
        run.exec(json!({"command": memory, "python": true})).outcome().output,
        "True True True True\n"
    );
}
