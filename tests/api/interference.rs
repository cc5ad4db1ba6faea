//! What one command, caller or run does must not falsify what another is told.

use std::{io::Write, net::TcpStream};

use crate::support::*;

#[test]
fn a_command_that_blinds_the_supervisor_costs_its_sandbox_and_is_no_ordinary_timeout() {
    let server = Server::start();
    let run = server.leased(json!({}));
    let container = run.ready();

    let script = "prlimit --pid 1 --nofile=3:3; trap '' TERM; sleep 300";
    let detail = run.exec(json!({"command": script, "timeout_seconds": 3})).refused(503, "kill_unconfirmed");

    assert!(detail.contains("was removed"), "{detail}");
    assert!(!server.engine().exists(&container));
    assert_eq!(run.output("echo next"), "next\n");
}

#[test]
fn idle_commands_with_large_budgets_hold_up_no_other_runs_output() {
    let server = Server::start();
    let (idler, other) = (server.leased(json!({})), server.leased(json!({})));
    for number in 0..5 {
        let script = format!("head -c 3000000 /dev/zero; touch /tmp/wrote-{number}; sleep 300");
        idler.send(json!({"command": script, "timeout_seconds": 300, "output_budget": 160 << 20}));
        idler.wait_for_file(&format!("/tmp/wrote-{number}"));
    }

    let outcome =
        other.exec(json!({"command": "yes | head -c 5000000", "output_budget": 160 << 20})).outcome();
    assert_eq!((outcome.ending(), outcome.output.len()), ((0, "exit"), 5_000_000));
}

#[test]
fn a_cancel_during_the_start_holds_for_a_retry_after_a_dropped_connection() {
    let (server, proxy) = Server::setup().start_behind_proxy();
    let creates = proxy.inject(Fault::HoldRequest, "/containers/create");
    let run = server.leased(json!({}));
    let fields = json!({"command": "touch /tmp/ran", "command_id": "early"});

    let body = run.body(fields.clone()).to_string();
    let mut caller = TcpStream::connect(server.setup.url().trim_start_matches("http://")).unwrap();
    let head = format!("Host: leasebox\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {}", body.len());
    write!(caller, "POST {} HTTP/1.1\r\n{head}\r\n\r\n{body}", run.path("/exec")).unwrap();
    eventually("the cancel finds the command", || run.cancel("early").ok()["cancelled"] == true);
    drop(caller);
    eventually("the request is dropped", || run.cancel("early").ok()["cancelled"] == false);
    drop(creates);

    assert_eq!(run.exec(fields).outcome().ending(), (143, "cancel"));
    assert_eq!(run.output("ls /tmp"), "");
}

#[test]
fn a_refused_lease_creates_no_directory() {
    let server = Server::start();
    let run = server.leased(json!({}));
    run.release().ok();

    run.lease(json!({"workdir": "unwanted"})).refused(409, "run_terminal");
    assert!(!server.setup.workspace(&run.uid).join("unwanted").exists());
}

#[test]
fn callers_that_pile_onto_one_command_leave_room_for_its_cancel() {
    let server = Server::start();
    let run = server.leased(json!({}));
    let (container, fields) = (run.ready(), json!({"command": "sleep 300", "command_id": "shared"}));

    let callers: Vec<_> = (0..60).map(|_| run.send(fields.clone())).collect();
    eventually("the excess is refused", || callers.iter().filter(|it| it.is_done()).count() == 60 - 41);

    assert_eq!(run.cancel("shared").ok()["cancelled"], true);
    assert_eq!(run.ready(), container);
}

#[test]
fn a_removal_that_would_fail_on_the_workdirs_mount_leaves_its_files() {
    let server = Server::start();
    let run = server.leased(json!({"workdir": "a project"}));
    run.output("echo kept >file");

    let path = run.path(&format!("/files?{}&path=/home/user/workspace&recursive=true", run.query()));
    server.delete(&path).refused(403, "file_forbidden");
    assert_eq!(run.output("cat file"), "kept\n");
}
