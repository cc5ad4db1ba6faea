//! The controller is killed at each step of the ledger.

use std::fs;

use super::desk::*;
use crate::support::*;

/// Counts its executions in /output, which only one container ever has.
const SCRIPT: &str = "echo ran; echo ran >>/output/runs";

/// Makes each insert into a table wait, until this is dropped. The insert then fails, so that the
/// ledger is as a controller that died just before it would have left it.
struct Held<'a>(&'a Database, &'a str);

impl<'a> Held<'a> {
    fn at(database: &'a Database, table: &'a str) -> Self {
        database.sql(&format!(
            "CREATE OR REPLACE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); END';
             CREATE TRIGGER hold BEFORE INSERT ON {table} EXECUTE FUNCTION hold()"
        ));
        Self(database, table)
    }

    fn of_waiters(&self, what: &str) -> String {
        let waiters = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
        self.0.sql(&format!("SELECT count({what}) FROM {waiters}"))
    }

    fn crash(self, server: &mut Server) {
        eventually("the controller reaches the step", || self.of_waiters("*") != "0");
        server.kill();
        self.of_waiters("pg_terminate_backend(pid)");
        self.0.sql(&format!("DROP TRIGGER hold ON {}", self.1));
        server.restart();
    }
}

#[track_caller]
fn check(server: &Server, proxy: &Proxy, job: &Job, ran: bool) {
    let receipt = job.receipt();
    if ran {
        assert_eq!(ending(&receipt), ("succeeded", "none"));
        assert_eq!((job.stdout(), job.get("/artifacts/runs").text()), ("ran\n".into(), "ran\n".into()));
    } else {
        assert_eq!((ending(&receipt), &*job.stdout()), (("failed", "job_interrupted"), ""));
    }
    assert_eq!(job.start().ok(), with(receipt, "replayed", json!(true)));
    assert_eq!(proxy.requests(&format!("POST /containers/create {}", job.id)).len(), 1);
    eventually("no container is left", || server.containers().is_empty());
}

#[test]
fn a_restart_restores_no_authority_to_start() {
    let mut server = setup().start();
    let desk = Desk::at(&server);
    let job = desk.admitted(manifest(SCRIPT));
    server.restart();
    job.start().refused(409, "authority_changed");
    assert_eq!(server.containers(), [""; 0]);
}

#[test]
fn a_crash_before_the_start_is_committed_has_asked_nothing_of_the_engine() {
    let database = Database::shared();
    let (mut server, proxy) = setup().storing_in(&database).start_behind_proxy();
    let job = Desk::at(&server).admitted(manifest(SCRIPT));
    let held = Held::at(&database, "job_starts");
    let (api, body) =
        (server.with_header("idempotency-key", "key"), json!({"admission_id": job.id}).to_string());
    let request = background(move || api.try_send("POST", "/v1/jobs/starts", body.as_bytes()));
    held.crash(&mut server);
    request.join().ok();
    assert_eq!(job.steps(), ["admitted"], "the event went with its record");
    job.start().refused(409, "authority_changed");
    assert_eq!(proxy.requests("POST /containers"), [""; 0]);
}

#[test]
fn a_crash_before_each_later_record_leaves_one_execution_at_most_and_one_receipt() {
    let database = Database::shared();
    let (mut server, proxy) = setup().storing_in(&database).start_behind_proxy();
    let desk = Desk::at(&server);
    for (table, ran) in
        [("job_launches", false), ("output_blobs", true), ("job_endings", true), ("job_receipts", true)]
    {
        let job = desk.admitted(manifest(SCRIPT));
        let held = Held::at(&database, table);
        job.start().ok();
        held.crash(&mut server);
        check(&server, &proxy, &job, ran);
    }
    assert_eq!(database.sql("SELECT count(*) FROM job_receipts"), "4");
}

#[test]
fn a_crash_at_each_call_to_the_engine_leaves_one_execution_at_most_and_one_receipt() {
    let (mut server, proxy) = setup().start_behind_proxy();
    let desk = Desk::at(&server);
    for (fault, call, ran) in [
        (Fault::HoldRequest, "POST /containers/create", false),
        (Fault::HoldReply, "POST /containers/create", false),
        (Fault::HoldReply, "POST /start", false),
        (Fault::DropRequest, "DELETE /containers", true),
        (Fault::HoldReply, "DELETE /containers", true),
    ] {
        let injected = proxy.inject(fault, call);
        let job = desk.started(manifest(SCRIPT));
        injected.wait_until_caught();
        server.kill();
        drop(injected);
        server.restart();
        check(&server, &proxy, &job, ran);
    }
}

#[test]
fn recovery_never_sends_the_command_of_a_launch() {
    let database = Database::shared();
    let (mut server, proxy) = setup().storing_in(&database).start_behind_proxy();
    let job = Desk::at(&server).admitted(manifest(SCRIPT));
    let held = Held::at(&database, "job_launches");
    job.start().ok();
    eventually("the controller reaches the launch", || held.of_waiters("*") != "0");
    server.kill();
    held.of_waiters("pg_terminate_backend(pid)");
    // As if the launch had committed, and its controller died before hearing so.
    database.sql(&format!(
        "DROP TRIGGER hold ON job_launches;
         INSERT INTO job_events SELECT admission_id, 'launched', at FROM job_events WHERE step = 'started';
         INSERT INTO job_launches (admission_id, sandbox_id) VALUES ('{}', '{}')",
        job.id,
        server.containers()[0],
    ));
    server.restart();
    check(&server, &proxy, &job, false);
}

#[test]
fn a_running_job_outlasts_a_restart_and_a_stored_cancellation_is_acted_on_after_one() {
    let database = Database::shared();
    let (mut server, proxy) = setup().storing_in(&database).start_behind_proxy();
    let desk = Desk::at(&server);
    let job = desk.started(in_workdir(&format!("{SCRIPT}; until [ -e go ]; do sleep 0.2; done")));
    let cancelled = desk.started(manifest("sleep 300"));
    job.asleep(server.engine());
    cancelled.asleep(server.engine());
    let go = desk.workdir(&server).join("go");
    server.kill();
    database.sql(&format!(
        "INSERT INTO job_cancellations VALUES ('key', '{0}', 0); INSERT INTO job_events VALUES ('{0}', 'cancel_requested', 0)",
        cancelled.id
    ));
    fs::write(go, "").unwrap();
    server.restart();
    assert_eq!(ending(&cancelled.receipt()), ("cancelled", "job_cancelled"));
    check(&server, &proxy, &job, true);
}

#[test]
fn a_job_outlasts_an_outage_of_the_database() {
    let database = Database::private();
    let (server, proxy) = setup().storing_in(&database).start_behind_proxy();
    let desk = Desk::at(&server);
    let job = desk.started(in_workdir(&format!("{SCRIPT}; until [ -e go ]; do sleep 0.2; done")));
    job.asleep(server.engine());
    let go = desk.workdir(&server).join("go");
    database.cluster.stop();
    fs::write(go, "").unwrap();
    eventually("the ending cannot be stored", || server.setup.log().contains("cannot finish the job yet"));
    database.cluster.restart();
    check(&server, &proxy, &job, true);
}
