//! A command outlives its connection and its controller, and never runs twice.

use std::{fs, io::Write, net::TcpStream};

use crate::support::{Server, TOKEN, Value, json};

/// Counts its executions in the workdir, and ends when `/tmp/go` exists.
fn counted() -> Value {
    let script =
        "echo before; echo ran >>runs; until [ -e /tmp/go ]; do sleep 0.02; done; echo after; exit 3";
    json!({"command": script, "command_id": "once"})
}

#[track_caller]
fn assert_ran_once(server: &Server) {
    assert_eq!(fs::read_to_string(server.setup.workspace("alice").join("project/runs")).unwrap(), "ran\n");
}

#[test]
fn a_command_outlives_a_dropped_connection() {
    let server = Server::start();
    let run = server.leased(json!({"workdir": "project"}));
    let body = run.body(counted()).to_string();
    let headers = format!("Host: test\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {}", body.len());
    let mut connection = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    write!(connection, "POST {} HTTP/1.1\r\n{headers}\r\n\r\n{body}", run.path("/exec")).unwrap();
    run.wait_for_file("runs");
    drop(connection);

    run.output("sleep 0.2; touch /tmp/go");
    let outcome = run.exec(counted()).outcome();
    assert_eq!((&*outcome.output, outcome.exit_code), ("before\nafter\n", 3));
    assert_ran_once(&server);
}

#[test]
fn a_command_and_its_result_outlive_the_controller() {
    let mut server = Server::start();
    let run = server.leased(json!({"workdir": "project"}));
    let first_call = run.send(counted());
    run.wait_for_file("runs");

    server.restart();
    assert!(first_call.join().is_err());
    let second_call = run.send(counted());
    run.output("touch /tmp/go");
    let outcome = second_call.reply().outcome();
    assert_eq!((&*outcome.output, outcome.exit_code), ("before\nafter\n", 3));

    server.restart();
    assert_eq!(run.exec(counted()).outcome(), outcome);
    run.exec(json!({"command": "true", "command_id": "once"})).refused(409, "command_id_in_use");
    assert_ran_once(&server);
}

#[test]
fn a_timeout_and_a_cancel_hold_across_a_restart() {
    let mut server = Server::start();
    let run = server.leased(json!({}));
    let timed =
        json!({"command": "touch /tmp/timed; sleep 300", "command_id": "timed", "timeout_seconds": 2});
    run.begin(json!({"command": "sleep 301", "command_id": "cancelled"}));
    run.send(timed.clone());
    run.wait_for_file("/tmp/timed");

    server.restart();
    run.ready();
    assert_eq!(run.cancel("cancelled").ok()["cancelled"], true);
    assert_eq!(run.exec(timed).outcome().ending(), (124, "timeout"));
    assert_eq!(run.processes(), [""; 0]);
}

#[test]
fn input_cut_off_by_a_restart_is_completed_by_the_retry() {
    let mut server = Server::start();
    let run = server.leased(json!({}));
    let request = json!({
        "command": "touch /tmp/up; until [ -e /tmp/go ]; do sleep 0.02; done; wc -c",
        "command_id": "reader",
        "stdin_b64": "AAAA".repeat(4_000_000),
    });
    run.send(request.clone());
    run.wait_for_file("/tmp/up");

    server.restart();
    run.output("touch /tmp/go");
    assert_eq!(run.exec(request).outcome().output, "12000000\n");
}

#[test]
fn across_a_replaced_sandbox_a_command_is_lost_and_not_run_again() {
    let mut server = Server::start();
    let run = server.leased(json!({"workdir": "project"}));
    let (id, mut request) = (run.ready(), counted());
    request["sandbox_id"] = json!(id);
    run.send(request.clone());
    run.wait_for_file("runs");

    server.kill();
    server.engine().kill(&id);
    server.restart();
    run.exec(request.clone()).refused(409, "command_lost");
    run.replaced(&id);
    run.exec(request).refused(409, "command_lost");
    assert_ran_once(&server);
}
