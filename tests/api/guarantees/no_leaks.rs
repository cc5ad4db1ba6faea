//! When faults stop, the containers match the leases. Without a controller, they exit.

use std::{fs, process::Command};

use crate::support::{Database, Server, eventually, json, postgres::succeed, throughout};

#[test]
fn a_controller_that_returns_makes_the_containers_match_the_leases_and_then_rests() {
    let database = Database::shared();
    let (mut server, proxy) = Server::setup().storing_in(&database).start_behind_proxy();
    let runs = [(); 4].map(|()| server.leased(json!({"class": "busybox"})));
    let [kept_id, ended_id, forgotten_id, killed_id] = runs.each_ref().map(|run| run.ready());
    let ([kept, ended, forgotten, killed], new) = (runs, server.run());

    server.kill();
    database.update(&ended, "status = 'failed'");
    database.sql(&format!("DELETE FROM agent_runs WHERE id = '{}'", forgotten.id));
    database.insert(&new);
    server.engine().kill(&killed_id);
    server.restart();

    server.removes(&ended, &ended_id, "run_terminal");
    server.removes(&forgotten, &forgotten_id, "run_missing");
    ended.cleaned_up();
    let expected = [kept.ready(), killed.replaced(&killed_id), new.ready()];
    assert_eq!(expected[0], kept_id);
    let found = server.containers();
    assert!(found.len() == 3 && expected.iter().all(|id| found.contains(id)), "{found:?}");

    let actions = || proxy.requests("POST").len() + proxy.requests("DELETE").len();
    let so_far = actions();
    throughout(1.0, "it does nothing more", || actions() == so_far);
}

#[test]
fn without_a_controller_a_sandbox_exits_after_its_lease_and_the_grace_period() {
    let mut server = Server::setup().set("SANDBOX_GRACE_SECONDS", "2").start();
    let (short, long) = (server.leased(json!({})), server.leased(json!({})));
    let (short_id, long_id) = (short.ready(), long.ready());
    short.lease(json!({"ttl_seconds": 2})).ok();
    short.output("true");

    server.kill();
    eventually("it exits", || !server.engine().is_running(&short_id));
    assert!(server.engine().is_running(&long_id), "the grace period counts from the lease's end");
}

#[test]
fn without_a_controller_a_sandbox_exits_at_its_maximum_lifetime() {
    let mut server = Server::setup().set("SANDBOX_CONTAINER_MAX_LIFETIME_SECONDS", "3").start();
    let id = server.leased(json!({"ttl_seconds": 3600})).ready();
    server.kill();
    eventually("it exits", || !server.engine().is_running(&id));
}

#[test]
fn finished_runs_leave_no_file_behind() {
    let server = Server::start();
    let files = || {
        let mut find = Command::new("find");
        succeed(find.arg(server.setup.data_root())).lines().count()
    };
    let cycle = || {
        let run = server.leased(json!({}));
        run.output("true");
        run.release().ok();
        run.cleaned_up();
    };
    cycle();
    let after_one = files();
    (0..3).for_each(|_| cycle());
    eventually("nothing has piled up", || files() <= after_one);
}

#[test]
fn a_server_can_be_told_to_remove_its_sandboxes_when_it_stops() {
    let mut server = Server::setup().set("SANDBOX_REMOVE_ON_STOP", "true").start();
    server.leased(json!({"workdir": "project"})).output("echo kept >file");
    assert!(server.terminate().success());
    assert_eq!(server.containers(), [""; 0]);
    assert_eq!(fs::read_to_string(server.setup.workspace("alice").join("project/file")).unwrap(), "kept\n");
}
