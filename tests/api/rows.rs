//! Workers that write leasebox's own table in PostgreSQL.

use crate::support::{Database, Server, eventually, json, throughout};

/// Each change to a running row that ends its sandbox, with the reason.
pub const ENDINGS: [(&str, &str); 9] = [
    ("UPDATE agent_runs SET status = 'completed'", "run_terminal"),
    ("UPDATE agent_runs SET status = 'failed', worker_id = NULL, lease_expires_at = NULL", "run_terminal"),
    ("UPDATE agent_runs SET status = 'yielded'", "not_running"),
    ("UPDATE agent_runs SET status = 'something new'", "not_running"),
    ("UPDATE agent_runs SET uid = 'bob'", "uid_mismatch"),
    ("UPDATE agent_runs SET worker_id = 'worker-2'", "owner_changed"),
    ("UPDATE agent_runs SET lease_expires_at = now()", "lease_expired"),
    ("UPDATE agent_runs SET lease_expires_at = NULL", "lease_expired"),
    ("DELETE FROM agent_runs", "run_missing"),
];

/// Makes each change while a command runs. The command is refused and the container goes.
pub fn check_endings(server: &Server, database: &Database) {
    for (change, reason) in ENDINGS {
        eprintln!("{change}");
        let run = server.run();
        database.insert(&run);
        let command = run.begin(json!({"command": "sleep 300"}));
        let id = run.ready();

        database.sql(&format!("{change} WHERE id = '{}'", run.id));
        // leasebox's own table marks the run for cleanup as it stops running.
        let refusal = command.reply();
        let in_cleanup = reason == "not_running" && refusal.json()["reason_code"] == "cleanup_pending";
        refusal.refused(409, if in_cleanup { "cleanup_pending" } else { reason });
        server.removes(&run, &id, reason);
        let pending = format!("SELECT 1 FROM agent_runs WHERE id = '{}' AND runtime_cleanup_pending", run.id);
        eventually("no cleanup is pending", || database.sql(&pending).is_empty());
        run.exec(json!({"command": "true"})).refused(409, reason);
    }
}

pub fn check_cancel_requested(server: &Server, database: &Database) {
    let run = server.run();
    database.insert(&run);
    let command = run.begin(json!({"command": "sleep 300", "command_id": "long"}));
    let id = run.ready();

    database.update(&run, "status = 'cancel_requested'");
    run.exec(json!({"command": "true"})).refused(409, "not_running");
    throughout(1.2, "the command goes on", || !command.is_done());
    assert_eq!(run.cancel("long").ok()["cancelled"], true);
    assert_eq!(command.reply().outcome().ending(), (143, "cancel"));
    assert!(server.engine().is_running(&id));
}

fn start() -> (Server, Database) {
    let database = Database::shared();
    let server = Server::setup().storing_in(&database).start();
    server.get("/healthz").ok();
    (server, database)
}

#[test]
fn a_written_row_brings_a_sandbox_and_its_end_is_cleaned_up() {
    let (server, database) = start();
    let run = server.run();
    database.insert(&run);
    eventually("a container runs, though nobody asked the API", || server.containers().len() == 1);

    database.update(&run, "status = 'completed', runtime_cleanup_pending = true");
    eventually("the flag is cleared", || {
        database.sql("SELECT runtime_cleanup_pending FROM agent_runs") == "f"
    });
    assert_eq!(server.containers(), [""; 0]);
}

#[test]
fn each_way_that_a_row_ends_stops_its_command_and_removes_its_sandbox() {
    let (server, database) = start();
    check_endings(&server, &database);
}

#[test]
fn a_request_to_cancel_spares_the_running_command_and_refuses_new_ones() {
    let (server, database) = start();
    check_cancel_requested(&server, &database);
}

#[test]
fn every_command_is_checked_against_a_fresh_read() {
    let (server, database) = start();
    let run = server.leased(json!({"workdir": "project"}));
    run.output("true");

    // With triggers off, nothing announces the change.
    database.sql("SET session_replication_role = replica; UPDATE agent_runs SET status = 'failed'");
    run.exec(json!({"command": "touch ran"})).refused(409, "run_terminal");
    assert!(!server.setup.workspace("alice").join("project/ran").exists());
}

#[test]
fn a_row_with_unusable_text_says_why_and_harms_no_other_run() {
    let (server, database) = start();
    database.insert(&server.run().with_id("../not an id"));
    for (column, value, status, reason) in
        [("workdir", "../../bob", 400, "invalid_request"), ("class", "absent", 400, "class_unknown")]
    {
        let run = server.run();
        database.sql(&format!(
            "INSERT INTO agent_runs (id, uid, status, worker_id, lease_expires_at, {column})
             VALUES ('{}', 'alice', 'running', 'worker-1', 'infinity', '{value}')",
            run.id
        ));
        run.exec(json!({"command": "true"})).refused(status, reason);
        assert_eq!(run.readiness()["status"], "False");
    }
    let id = server.leased(json!({})).ready();
    assert_eq!(server.containers(), [id]);
}
