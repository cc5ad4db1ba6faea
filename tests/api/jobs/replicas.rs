//! The ledger in PostgreSQL: shared by replicas, copied, and beside attached runs.

use std::fs;

use super::desk::*;
use crate::support::{postgres::succeed, *};

#[test]
fn any_replica_starts_and_cancels_what_a_living_one_admitted() {
    let database = Database::shared();
    let [mut first, second] = [(); 2].map(|()| setup().storing_in(&database).start());
    let desk = Desk::on_terms(&first, json!({}));
    let job = desk.admitted(manifest("echo x >/output/file"));
    job.through(&second).start().ok();
    assert_eq!(ending(&job.receipt()), ("succeeded", "none"));
    assert_eq!(job.get("/artifacts/file").text(), "x\n");

    let job = desk.admitted(manifest("sleep 300"));
    job.through(&second).start().ok();
    job.asleep(second.engine());
    job.cancel().ok();
    assert_eq!(ending(&job.receipt()), ("cancelled", "job_cancelled"));

    let job = desk.admitted(manifest("true")).through(&second);
    first.kill();
    let locks = "SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database \
                 WHERE locktype = 'advisory' AND datname = current_database()";
    eventually("the database has seen it go", || database.sql(locks) == "1");
    job.start().refused(409, "authority_changed");
}

#[test]
fn a_replica_starts_nothing_under_another_class_or_image() {
    let database = Database::shared();
    let first = setup().storing_in(&database).start();
    let desk = Desk::on_terms(&first, json!({}));
    for (setting, value) in
        [("SANDBOX_CONTAINER_PIDS_LIMIT", "100"), ("SANDBOX_CONTAINER_IMAGE", BUSYBOX_IMAGE)]
    {
        let second = setup().storing_in(&database).set(setting, value).start();
        desk.admitted(manifest("true")).through(&second).start().refused(409, "authority_changed");
    }
}

#[test]
fn a_copy_of_the_database_has_no_authority_even_while_the_original_lives() {
    let (original, copy) = (Database::shared(), Database::shared());
    let server = setup().storing_in(&original).start();
    let job = Desk::on_terms(&server, json!({})).admitted(manifest("true"));
    let dump = server.setup.directory().join("dump");
    succeed(std::process::Command::new("pg_dump").arg(&original.url).arg("-f").arg(&dump));
    succeed(std::process::Command::new("psql").args(["-q", &copy.url, "-f"]).arg(&dump));

    job.through(&setup().storing_in(&copy).start()).start().refused(409, "authority_changed");
    job.start().ok();
    assert_eq!(ending(&job.receipt()), ("succeeded", "none"));
}

#[test]
fn beside_attached_runs_the_ledger_is_in_the_own_store() {
    let database = Database::shared();
    let server = setup().attached_to(&database.application("timestamptz")).start();
    let desk = Desk(server.run());
    database.insert(&desk);
    let workdir = server.setup.workspace("alice").join("thread");
    fs::create_dir_all(&workdir).unwrap();
    fs::write(workdir.join("data"), "attached").unwrap();

    let request = json!({"run_id": desk.id, "manifest": in_workdir("cat data"), "workdir": "thread"});
    let proposal = text(&server.post("/v1/jobs/proposals", &desk.body(request)).ok()["proposal_id"]);
    desk.decide(&proposal, "approve").ok();
    let job =
        Job { api: server.api.clone(), id: text(&desk.admit_as("key", &proposal).ok()["admission_id"]) };
    assert_eq!(ending(&job.post("starts?wait=80", "key").ok()), ("succeeded", "none"));
    assert_eq!(job.stdout(), "attached");

    let doctor = server.setup.command().arg("doctor").output().unwrap();
    assert!(String::from_utf8_lossy(&doctor.stdout).contains("SQLite"), "{doctor:?}");

    let job = desk.started(manifest("sleep 300"));
    job.asleep(server.engine());
    database.update(&desk, "worker_id = 'another'");
    assert_eq!(ending(&job.receipt()), ("failed", "owner_changed"));
    assert_eq!(database.sql("SELECT count(*) FROM pg_tables WHERE tablename LIKE 'job%'"), "0");
}
