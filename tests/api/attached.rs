//! Following an application's own table, through a role that can only read it.

use std::{fs, process::Command};

use crate::{
    rows::{check_cancel_requested, check_endings},
    support::{Database, Server, eventually, json, postgres::succeed, throughout},
};

/// As Yuxi configures its runner.
fn start(time_type: &str) -> (Server, Database) {
    let database = Database::shared();
    let url = database.application(time_type).replace("postgres://", "postgresql+asyncpg://");
    (Server::setup().attached_to(&url).set("SANDBOX_PREFIX", "yuxi").start(), database)
}

#[test]
fn a_command_creates_the_sandbox_with_its_workdir_and_the_table_is_never_written() {
    let (server, database) = start("timestamp");
    server.get("/healthz").ok();
    let run = server.run();
    database.insert(&run);
    throughout(1.0, "a row alone brings no sandbox", || server.containers().is_empty());

    let request = json!({"command": "echo $YUXI_RUN_ID >file", "workdir": "threads/t1"});
    let workdir = server.setup.workspace("alice").join("threads/t1");
    run.exec(request.clone()).refused(409, "workdir_missing");
    assert!(!workdir.exists());
    succeed(Command::new("mkdir").args(["-p", "--mode=777"]).arg(&workdir));
    let id = run.exec(request).outcome().sandbox_id;
    assert_eq!(run.output("cat file"), fs::read_to_string(workdir.join("file")).unwrap());
    run.exec(json!({"command": "true", "workdir": "threads"})).refused(409, "workdir_mismatch");

    database.update(&run, "status = 'completed', runtime_cleanup_pending = true");
    server.removes(&run, &id, "run_terminal");
    assert_eq!(run.delete_sandbox().ok(), json!({"deleted": false, "reason": "not_found"}));
    assert_eq!(database.sql("SELECT runtime_cleanup_pending FROM agent_runs"), "t");
    assert!(!database.cluster.log().contains("permission denied"), "it never even tried to write");
}

#[test]
fn each_way_that_a_row_ends_stops_its_command_and_removes_its_sandbox() {
    let (server, database) = start("timestamp");
    check_endings(&server, &database);
}

#[test]
fn a_request_to_cancel_spares_the_running_command_and_refuses_new_ones() {
    let (server, database) = start("timestamptz");
    check_cancel_requested(&server, &database);
}

#[test]
fn pending_cleanup_refuses_commands() {
    let (server, database) = start("timestamptz");
    let run = server.run();
    database.insert(&run);
    database.update(&run, "runtime_cleanup_pending = true");
    run.exec(json!({"command": "true"})).refused(409, "cleanup_pending");
    assert_eq!(server.containers(), [""; 0]);
}

#[test]
fn a_sandbox_that_was_deleted_or_died_returns_at_the_next_command_and_not_before() {
    let (server, database) = start("timestamptz");
    let run = server.run();
    database.insert(&run);
    let first = run.sh("true").sandbox_id;
    assert_eq!(run.delete_sandbox().ok(), json!({"deleted": true}));
    throughout(0.6, "it stays away", || server.containers().is_empty());

    let second = run.sh("true").sandbox_id;
    server.engine().kill(&second);
    eventually("the dead one is removed", || server.containers().is_empty());
    throughout(0.6, "it stays away", || server.containers().is_empty());
    assert!(![first, second].contains(&run.sh("true").sandbox_id));
}

#[test]
fn heartbeats_in_the_table_carry_a_command_past_its_first_expiry() {
    let (server, database) = start("timestamp");
    let run = server.run();
    database.insert(&run);
    run.output("true");

    let heartbeat = || database.update(&run, "lease_expires_at = now() + interval '3 seconds'");
    heartbeat();
    let command = run.send(json!({"command": "sleep 4; echo done"}));
    eventually("the command ends", || {
        heartbeat();
        command.is_done()
    });
    assert_eq!(command.reply().outcome().output, "done\n");
}

#[test]
fn leases_are_not_taken_or_released_through_the_api() {
    let (server, database) = start("timestamptz");
    let run = server.run();
    database.insert(&run);
    run.lease(json!({"workdir": "project"})).refused(409, "runs_attached");
    run.release().refused(409, "runs_attached");
    assert!(!server.setup.workspace("alice").exists());
}

#[test]
fn a_missing_table_or_column_is_named_and_removes_nothing() {
    let (server, database) = start("timestamptz");
    let run = server.run();
    database.insert(&run);
    let id = run.sh("true").sandbox_id;

    for (change, undo, name) in [
        ("agent_runs RENAME worker_id TO other", "agent_runs RENAME other TO worker_id", "worker_id"),
        ("agent_runs RENAME TO other", "other RENAME TO agent_runs", "agent_runs"),
    ] {
        database.sql(&format!("ALTER TABLE {change}"));
        let detail = run.exec(json!({"command": "true"})).refused(503, "database_unavailable");
        assert!(detail.contains(name), "{detail}");
        eventually("health names it", || server.get("/healthz").text().contains(name));
        throughout(0.6, "the sandbox stays", || server.engine().is_running(&id));
        database.sql(&format!("ALTER TABLE {undo}"));
        assert_eq!(run.sh("true").sandbox_id, id);
    }
}

#[test]
fn the_runs_may_be_a_view_in_another_schema() {
    let database = Database::shared();
    let url = database.application("timestamptz");
    database.sql(
        "CREATE SCHEMA app; CREATE VIEW app.live AS SELECT * FROM agent_runs WHERE uid = 'alice';
         GRANT USAGE ON SCHEMA app TO PUBLIC; GRANT SELECT ON app.live TO PUBLIC",
    );
    let server = Server::setup().attached_to(&url).set("SANDBOX_RUNS_TABLE", "app.live").start();
    let (shown, hidden) = (server.run(), server.run().with_uid("bob"));
    database.insert(&shown);
    database.insert(&hidden);
    assert_eq!(shown.output("echo ok"), "ok\n");
    hidden.exec(json!({"command": "true"})).refused(409, "run_missing");
}
