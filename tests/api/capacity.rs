//! When sandboxes start, and who gets a place when there are too few.

use crate::support::{Server, background, eventually, json, throughout};

fn with_room_for(count: &str) -> Server {
    Server::setup().set("SANDBOX_CONTAINER_MAX_CONTAINERS", count).start()
}

#[test]
fn a_class_may_wait_for_the_first_command() {
    let server = Server::start();
    let lazy = server.leased(json!({"class": "lazy"}));
    let eager = server.leased(json!({})).ready();
    assert_eq!(server.containers(), [eager]);
    assert_eq!(lazy.readiness()["status"], "False");

    let first_commands = [(); 6].map(|()| lazy.send(json!({"command": "true"})));
    let ids = first_commands.map(|command| command.reply().outcome().sandbox_id);
    assert_eq!(ids.to_vec(), vec![lazy.ready(); 6], "they share one sandbox");
}

#[test]
fn an_unused_sandbox_gives_its_place_to_a_run_with_a_command_and_a_used_one_never_does() {
    let mut server = with_room_for("2");
    let (used, unused) = (server.leased(json!({})), server.leased(json!({})));
    let (used_id, unused_id) = (used.sh("true").sandbox_id, unused.ready());
    // Which one was used is not something that only the controller remembers.
    server.restart();
    assert_eq!([used.ready(), unused.ready()], [&*used_id, &*unused_id]);
    let late = server.leased(json!({}));
    eventually("the status says why", || late.readiness()["reason"] == "AtCapacity");
    assert!(server.engine().is_running(&unused_id), "a lease alone evicts nobody");

    let late_id = late.sh("true").sandbox_id;
    server.removes(&unused, &unused_id, "evicted");
    unused.exec(json!({"command": "true"})).refused(429, "at_capacity");
    assert_eq!([used.sh("true").sandbox_id, late.sh("true").sandbox_id], [used_id, late_id]);

    used.release().ok();
    unused.ready();
    assert_eq!(server.containers().len(), 2);
}

#[test]
fn racing_commands_never_take_more_places_than_there_are() {
    let server = with_room_for("3");
    let runs = [(); 8].map(|()| server.leased(json!({"class": "lazy"})));
    let commands = runs.map(|run| background(move || run.exec(json!({"command": "true"}))));
    let mut statuses = commands.map(|command| command.join().status);
    statuses.sort();
    assert_eq!(statuses, [200, 200, 200, 429, 429, 429, 429, 429]);
    throughout(0.3, "three containers exist", || server.containers().len() == 3);
}

#[test]
fn the_limit_on_commands_is_each_runs_own() {
    let server = Server::setup().set("SANDBOX_CONTAINER_MAX_EXECS", "1").start();
    let (busy, other) = (server.leased(json!({"workdir": "project"})), server.leased(json!({})));
    let _command = busy.send(json!({"command": "touch begun; sleep 300"}));
    eventually("it has begun", || server.setup.workspace("alice").join("project/begun").exists());

    busy.exec(json!({"command": "true"})).refused(429, "too_many_commands");
    assert_eq!(other.output("echo free"), "free\n");
}

#[test]
fn output_past_its_budget_costs_the_controller_no_memory() {
    let server = Server::start();
    let run = server.leased(json!({}));
    run.output("true");
    let before = server.peak_memory();
    let outcome = run.exec(json!({"command": "head -c 300M /dev/zero", "output_budget": 1024})).outcome();
    assert!(outcome.truncated && server.peak_memory() < before + 8, "{before} MiB, {}", server.peak_memory());
}
