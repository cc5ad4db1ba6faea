//! Each way for a sandbox to be stuck, as `describe` and `doctor` explain it.

use std::{fs, os::unix::fs::symlink};

use crate::support::*;

fn busybox() -> Setup {
    Server::setup().set("SANDBOX_CONTAINER_IMAGE", BUSYBOX_IMAGE).set("SANDBOX_CLASSES", "")
}

#[track_caller]
fn describe_says(server: &Server, run: &Run, reason: &str, remedy: &str) {
    let text = eventually_some(&format!("describe says {reason}"), || {
        let output = server.setup.command().args(["describe", "sandbox", &run.id]).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let is_stuck = |line: &str| line.split_whitespace().take(3).eq(["Ready", "False", reason]);
        text.lines().any(is_stuck).then_some(text)
    });
    println!("{text}");
    assert!(text.lines().any(|line| line.starts_with("Remedy:") && line.contains(remedy)));
}

#[track_caller]
fn doctor_says(setup: &Setup, cause: &str, remedy: &str) {
    let output = setup.command().arg("doctor").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    println!("{text}");
    let mut rest = text.lines().skip_while(|line| !(line.contains("FAILED") && line.contains(cause)));
    assert!(!output.status.success() && rest.nth(1).is_some_and(|line| line.contains(remedy)));
}

#[test]
fn a_setting_that_the_machine_cannot_meet_is_explained_by_both() {
    for (name, value, reason, cause, remedy) in [
        ("IMAGE", "leasebox-absent:dev", "ImageUnavailable", "is not on the engine", "image build"),
        ("IMAGE_DIGEST", &"0".repeat(64), "ImageUnavailable", "digest", "load the configured image"),
        ("RUNTIME", "absent", "PlatformUnsupported", "no runtime absent", "Use an engine"),
        ("CPUS", "1000", "ResourceCapacityInsufficient", "1000 cores", "no more CPU"),
    ] {
        let server = busybox().set(&format!("SANDBOX_CONTAINER_{name}"), value).start();
        describe_says(&server, &server.leased(json!({})), reason, remedy);
        doctor_says(&server.setup, cause, remedy);
    }
}

#[test]
fn an_engine_a_database_or_a_data_root_that_is_away_is_explained_by_both() {
    let setup = busybox();
    let absent = setup.directory().join("absent");
    let server = setup.set("SANDBOX_CONTAINER_SOCKET", absent).start();
    describe_says(&server, &server.leased(json!({})), "DaemonUnreachable", "Start Docker");
    doctor_says(&server.setup, "socket does not exist", "Start Docker");

    let server = busybox().start();
    let root = server.setup.data_root();
    fs::remove_dir_all(&root).and_then(|()| fs::write(&root, "")).unwrap();
    describe_says(&server, &server.leased(json!({})), "DataRootUnusable", "writable data root");
    doctor_says(&server.setup, "not a directory", "writable data root");

    let database = Database::private();
    let mut server = busybox().storing_in(&database).start();
    let run = server.leased(json!({}));
    run.ready();
    database.cluster.stop();
    // It would otherwise take the next relist to notice.
    server.restart();
    describe_says(&server, &run, "DatabaseUnavailable", "Start the database");
    doctor_says(&server.setup, "database_unavailable", "Start the database");
}

#[test]
fn what_holds_up_one_run_is_explained_by_describe() {
    let database = Database::shared();
    let server = busybox().storing_in(&database).set("SANDBOX_CONTAINER_MAX_CONTAINERS", "1").start();
    let written = |column: &str, value: &str| {
        let run = server.run();
        database.sql(&format!(
            "INSERT INTO agent_runs (id, uid, status, worker_id, lease_expires_at, {column}) \
             VALUES ('{}', 'alice', 'running', 'worker-1', now() + '2 min', '{value}')",
            run.id
        ));
        run
    };
    let squatted = server.run();
    let _squatter = server.engine().plant(&server.setup.container_name(&squatted), json!({}));
    squatted.lease(json!({})).ok();
    describe_says(&server, &squatted, "NameConflict", "Remove or rename");
    squatted.release().ok();

    describe_says(&server, &written("class", "absent"), "ClassUnknown", "get classes");

    let workspace = server.setup.workspace("alice");
    fs::create_dir_all(&workspace).and_then(|()| symlink(".", workspace.join("link"))).unwrap();
    let linked = written("workdir", "link");
    describe_says(&server, &linked, "WorkdirUnsafe", "real directory");
    linked.release().ok();

    let first = server.leased(json!({}));
    first.sh("true");
    describe_says(&server, &server.leased(json!({})), "AtCapacity", "MAX_CONTAINERS");
}

#[test]
fn a_sandbox_that_cannot_be_removed_is_explained_by_describe() {
    let (server, proxy) = busybox().start_behind_proxy();
    let run = server.leased(json!({}));
    run.ready();
    let _refusing = proxy.inject(Fault::DropRequest, "DELETE");
    run.release().ok();
    describe_says(&server, &run, "DaemonUnreachable", "Start Docker");
}
