//! Restarts and outages cost a live run nothing.

use std::fs;

use crate::support::{Database, Fault, Server, eventually, json, throughout};

#[test]
fn a_restart_keeps_live_sandboxes_and_their_homes() {
    let mut server = Server::start();
    let run = server.leased(json!({}));
    let id = run.sh("echo kept >~/file").sandbox_id;

    assert!(server.terminate().success());
    for _ in 0..2 {
        server.restart();
        let outcome = run.sh("cat ~/file");
        assert_eq!((&*outcome.output, &outcome.sandbox_id), ("kept\n", &id));
    }
}

#[test]
fn new_settings_apply_to_new_sandboxes_and_leave_live_ones_alone() {
    let mut server = Server::start();
    let run = server.leased(json!({"class": "busybox"}));
    let id = run.sh("true").sandbox_id;

    server.setup.change("SANDBOX_CONTAINER_PIDS_LIMIT", "99");
    server.setup.change("SANDBOX_CLASSES", "");
    server.restart();
    assert_eq!(run.sh("true").sandbox_id, id);
    let new = server.leased(json!({})).ready();
    assert_eq!(server.engine().inspect(&new).unwrap()["HostConfig"]["PidsLimit"], 99);
}

#[test]
fn a_database_that_is_away_refuses_new_work_and_removes_nothing() {
    let database = Database::private();
    let mut server = Server::setup().storing_in(&database).start();
    let run = server.leased(json!({"workdir": "project"}));
    let command = run.begin(json!({"command": "until [ -e go ]; do sleep 0.02; done; echo done"}));
    let id = run.ready();

    database.cluster.stop();
    for reply in [run.exec(json!({"command": "true"})), run.lease(json!({})), run.release()] {
        reply.refused(503, "database_unavailable");
    }
    eventually("health fails", || server.get("/healthz").status == 503);
    fs::write(server.setup.workspace("alice").join("project/go"), "").unwrap();
    assert_eq!(command.reply().outcome().output, "done\n");

    // A start lists the containers and then fails to read their runs.
    server.restart();
    server.get("/healthz").refused(503, "database_unavailable");
    throughout(1.0, "the sandbox stays", || server.engine().is_running(&id));

    database.cluster.restart();
    assert_eq!(run.sh("true").sandbox_id, id);
    database.update(&run, "status = 'completed'");
    server.removes(&run, &id, "run_terminal");
}

#[test]
fn an_engine_that_is_away_refuses_new_work_and_removes_nothing() {
    let (mut server, proxy) = Server::setup().start_behind_proxy();
    let run = server.leased(json!({}));
    let id = run.sh("true").sandbox_id;

    let away = proxy.inject(Fault::DropRequest, "HTTP");
    proxy.cut();
    server.leased(json!({})).exec(json!({"command": "true"})).refused(503, "daemon_unreachable");
    server.get("/v1/runs").refused(503, "daemon_unreachable");
    server.restart();
    server.get("/healthz").refused(503, "daemon_unreachable");

    drop(away);
    assert_eq!(run.ready(), id);
    assert_eq!(proxy.requests("DELETE"), [""; 0]);
}

#[test]
fn no_removal_touches_a_workspace_file() {
    let server = Server::start();
    let run = server.leased(json!({"workdir": "project"}));
    let id = run.sh("mkdir empty; echo kept >file").sandbox_id;
    run.delete_sandbox().ok();
    let id = run.replaced(&id);
    server.engine().kill(&id);
    run.replaced(&id);
    run.release().ok();
    run.cleaned_up();

    let workdir = server.setup.workspace("alice").join("project");
    let mut names: Vec<_> = fs::read_dir(&workdir).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["empty", "file"], "nor was a file added");
    assert_eq!(fs::read_to_string(workdir.join("file")).unwrap(), "kept\n");
}
