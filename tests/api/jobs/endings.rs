//! How jobs end, and their one receipt.

use super::desk::*;
use crate::support::*;

#[test]
fn a_receipt_exists_only_once_the_container_is_gone() {
    let (server, proxy) = setup().start_behind_proxy();
    let removal = proxy.inject(Fault::DropRequest, "DELETE /containers");
    let job = Desk::at(&server).started(manifest("echo kept >/output/file"));
    removal.wait_until_caught();
    let status = job.get("?wait=1").ok();
    assert_eq!((&status["state"], &status["cleanup_complete"]), (&json!("cleaning_up"), &json!(false)));
    assert_eq!((&status["outcome"], &status["artifacts"]), (&Value::Null, &json!([])));
    job.get("/artifacts/file").refused(404, "not_found");

    drop(removal);
    assert_eq!(ending(&job.receipt()), ("succeeded", "none"));
    assert_eq!(server.containers(), [""; 0]);
    assert_eq!(job.steps(), ["admitted", "started", "launched", "ended", "finished"]);
}

#[test]
fn only_exit_0_succeeds_and_every_other_end_says_why() {
    let server = setup().start();
    let desk = Desk::at(&server);
    let then = |script: &str| manifest(&format!("echo so far; echo x >/output/file; {script}"));
    let starved = with(then("exec tail /dev/zero"), "resources.memory_bytes", json!(16 << 20));
    let slow = with(then("trap '' TERM; sleep 300"), "timeout_seconds", json!(2));
    for (manifest, end, code) in [
        (then("exit 7"), ("failed", "job_failed"), 7),
        (starved, ("failed", "job_failed"), 137),
        (slow, ("timed_out", "job_timed_out"), 124),
    ] {
        let (job, receipt) = desk.finished(manifest);
        assert_eq!((ending(&receipt), &receipt["exit_code"]), (end, &json!(code)));
        assert_eq!(job.stdout(), "so far\n");
    }
    let missing = desk.finished(with(manifest(""), "command.executable", json!("absent"))).1;
    assert_eq!(missing["exit_code"], 127);
    let nowhere = desk.finished(with(manifest(""), "command.working_directory", json!("/absent"))).1;
    assert_eq!(ending(&nowhere), ("failed", "invalid_request"));
    assert!(!server.setup.log().contains("so far"));
}

#[test]
fn the_least_that_a_manifest_allows_runs_a_job() {
    let server = setup().start();
    let least = json!({"cpu_quota_millis": 1, "memory_bytes": 16 << 20, "pids": 1});
    let script = "echo one >/output/file; trap 'echo alone; exit 0' EXIT; /bin/true; echo forked";
    let (job, receipt) = Desk::at(&server).finished(with(manifest(script), "resources", least));
    assert_eq!(ending(&receipt), ("succeeded", "none"));
    assert_eq!((job.stdout(), job.get("/artifacts/file").text()), ("alone\n".into(), "one\n".into()));
}

#[test]
fn a_cancellation_before_the_start_is_a_receipt_and_sticks() {
    let (server, proxy) = setup().start_behind_proxy();
    let job = Desk::at(&server).admitted(manifest("true"));
    let receipt = job.cancel().ok();
    assert_eq!(
        (ending(&receipt), &receipt["cleanup_complete"]),
        (("cancelled", "job_cancelled"), &json!(true))
    );
    job.start().refused(409, "job_cancelled");
    assert_eq!(proxy.requests("POST /containers"), [""; 0]);
}

#[test]
fn a_cancellation_while_the_container_is_made_runs_nothing() {
    let (server, proxy) = setup().start_behind_proxy();
    let creation = proxy.inject(Fault::HoldRequest, "POST /containers/create");
    let job = Desk::at(&server).started(manifest("echo ran"));
    creation.wait_until_caught();
    assert_eq!(job.post("cancellations?wait=1", &job.id).ok()["cleanup_complete"], false);
    drop(creation);
    assert_eq!(ending(&job.receipt()), ("cancelled", "job_cancelled"));
    assert!(!job.steps().contains(&"launched".into()) && server.containers().is_empty());
}

#[test]
fn a_cancelled_job_gets_its_grace_and_commits_nothing() {
    let server = setup().start();
    let script = "trap 'echo tidied; exit 0' TERM; echo x >/output/file; sleep 300 & wait";
    let job =
        Desk::at(&server).started(with(manifest(script), "cancellation.grace_period_millis", json!(20_000)));
    job.asleep(server.engine());
    assert_eq!(job.cancel().ok()["cancel_requested"], true);
    assert_eq!(ending(&job.receipt()), ("cancelled", "job_cancelled"));
    assert_eq!(job.stdout(), "tidied\n");
}

#[test]
fn of_a_cancellation_and_a_natural_exit_the_first_in_the_ledger_decides_the_one_receipt() {
    let (server, proxy) = setup().start_behind_proxy();
    let desk = Desk::at(&server);
    let (late, receipt) = desk.finished(manifest("echo x >/output/file"));
    assert_eq!(late.cancel().ok(), with(receipt, "replayed", json!(false)));

    let removal = proxy.inject(Fault::HoldRequest, "DELETE /containers");
    let job = desk.started(manifest("echo x >/output/file"));
    removal.wait_until_caught();
    job.cancel().ok();
    drop(removal);
    let receipt = job.receipt();
    assert_eq!((ending(&receipt), &receipt["exit_code"]), (("cancelled", "job_cancelled"), &json!(0)));
}

#[test]
fn a_job_lives_by_its_runs_lease() {
    let (server, proxy) = setup().start_behind_proxy();
    let desk = Desk::at(&server);
    let job = desk.started(manifest("sleep 300"));
    job.asleep(server.engine());
    let removal = proxy.inject(Fault::HoldRequest, "DELETE /containers");
    desk.release().ok();
    removal.wait_until_caught();
    throughout(0.5, "the run's cleanup waits for its job's", || {
        desk.row()["runtime_cleanup_pending"] == true
    });
    drop(removal);
    assert_eq!(ending(&job.receipt()), ("failed", "run_terminal"));
    desk.cleaned_up();

    let desk = Desk::at(&server);
    let job = desk.started(manifest("sleep 300"));
    job.asleep(server.engine());
    desk.lease(json!({"ttl_seconds": 1})).ok();
    assert_eq!(ending(&job.receipt()), ("failed", "lease_expired"));
    assert_eq!(server.containers(), [""; 0]);
}

#[test]
fn a_renewal_reaches_a_running_job() {
    let server = setup().start();
    let desk = Desk::at(&server);
    let job = desk.admitted(manifest("sleep 300"));
    desk.lease(json!({"ttl_seconds": 8})).ok();
    job.start().ok();
    job.asleep(server.engine());
    desk.lease(json!({"ttl_seconds": 600})).ok();
    assert_eq!(job.get("?wait=9").ok()["state"], "running");
}

#[test]
fn a_jobs_container_is_never_replaced() {
    let (server, proxy) = setup().start_behind_proxy();
    let job = Desk::at(&server).started(manifest("sleep 300"));
    let container = job.asleep(server.engine());
    assert_eq!(server.get("/v1/runs").ok()["containers"], json!([]));
    server.engine().kill(&container);
    assert_eq!(ending(&job.receipt()), ("failed", "command_lost"));
    assert_eq!(proxy.requests("POST /containers/create").len(), 1);
}
