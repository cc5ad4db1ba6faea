//! Races, with a proxy on the engine's socket deciding their order.

use crate::support::{Fault, Server, background, eventually, json, throughout};

#[test]
fn a_command_cancelled_while_its_sandbox_starts_never_runs() {
    let (server, proxy) = Server::setup().start_behind_proxy();
    let run = server.leased(json!({"class": "lazy"}));
    let start = proxy.inject(Fault::HoldRequest, "/start");
    let request = json!({"command": "touch /tmp/ran", "command_id": "early"});
    let command = run.send(request.clone());
    start.wait_until_caught();

    assert_eq!(run.cancel("early").ok(), json!({"cancelled": true}));
    drop(start);
    assert_eq!(command.reply().outcome().ending(), (143, "cancel"));
    assert_eq!(run.exec(request).outcome().ending(), (143, "cancel"), "nor does a retry run it");
    assert_eq!(run.output("ls /tmp"), "");
}

#[test]
fn a_command_queued_before_cleanup_and_served_after_is_refused_and_no_container_comes_back() {
    for step in ["/containers/create", "/start"] {
        let (server, proxy) = Server::setup().start_behind_proxy();
        let run = server.leased(json!({"class": "lazy", "workdir": "project"}));
        let held = proxy.inject(Fault::HoldRequest, step);
        let command = run.send(json!({"command": "touch ran"}));
        held.wait_until_caught();

        let releaser = run.clone();
        let release = background(move || releaser.release());
        eventually("the run has ended", || run.row()["status"] == "completed");
        assert_eq!(run.row()["runtime_cleanup_pending"], true, "a container may still appear");
        drop(held);

        command.reply().refused(409, "run_terminal");
        release.join().ok();
        run.cleaned_up();
        throughout(0.5, "there is no container", || server.containers().is_empty());
        assert!(!server.setup.workspace("alice").join("project/ran").exists());
    }
}

#[test]
fn an_old_listing_does_not_harm_the_container_that_replaced_the_one_it_names() {
    let (server, proxy) = Server::setup().start_behind_proxy();
    let run = server.leased(json!({}));
    let old = run.ready();

    // Losing the event stream makes the controller list again.
    let listing = proxy.inject(Fault::HoldFirstReply, "GET /containers/json");
    proxy.cut();
    listing.wait_until_caught();
    run.release_as("yielded").ok();
    let heir = run.with_owner("worker-2");
    eventually("the new owner has the lease", || heir.lease(json!({})).status == 200);
    let new = heir.sh("true").sandbox_id;

    drop(listing);
    throughout(1.0, "the new one runs", || heir.sh("true").sandbox_id == new);
    let removals = proxy.requests("DELETE");
    assert!(removals.iter().all(|request| request.contains(&old)), "removal is by id: {removals:?}");
}

#[test]
fn a_lost_reply_of_the_engine_leaves_one_container_and_then_none() {
    let (server, proxy) = Server::setup().start_behind_proxy();
    for step in ["/containers/create", "/start"] {
        let lost = proxy.inject(Fault::DropReply, step);
        let run = server.leased(json!({}));
        lost.wait_until_caught();
        drop(lost);
        assert_eq!([run.ready()], *server.containers());

        let lost = proxy.inject(Fault::DropReply, "DELETE");
        run.release().ok();
        lost.wait_until_caught();
        drop(lost);
        run.cleaned_up();
        assert_eq!(server.containers(), [""; 0]);
    }
}

#[test]
fn a_controller_killed_at_any_step_of_a_start_ends_with_one_working_sandbox() {
    let (mut server, proxy) = Server::setup().start_behind_proxy();
    for step in ["/containers/create", "/start"] {
        let held = proxy.inject(Fault::HoldFirstReply, step);
        let run = server.leased(json!({"workdir": "project"}));
        held.wait_until_caught();
        server.restart();

        assert_eq!([run.sh("true").sandbox_id], *server.containers());
        run.release().ok();
        run.cleaned_up();
    }
}

#[test]
fn a_run_whose_start_hangs_holds_up_no_other() {
    let (server, proxy) = Server::setup().start_behind_proxy();
    let stuck = server.run();
    let held = proxy.inject(Fault::HoldRequest, &format!("/containers/create {}", stuck.id));
    stuck.lease(json!({})).ok();
    held.wait_until_caught();

    let other = server.leased(json!({}));
    assert_eq!(other.output("echo ok"), "ok\n");
    other.release().ok();
    other.cleaned_up();
    assert_eq!(
        proxy.requests(&format!("/containers/create {}", stuck.id)).len(),
        1,
        "one run's steps never overlap"
    );
}
