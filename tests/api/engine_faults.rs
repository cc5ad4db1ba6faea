//! Engines that restart, fall silent, or do not do as they were asked.

use std::time::Duration;

use crate::support::{BUSYBOX_IMAGE, Fault, PrivateEngine, Server, eventually, json, unique, within};

fn converges_after_a_restart(mut engine: PrivateEngine) {
    let server = Server::setup().on_private(&engine).start();
    let (kept, ended) = (server.leased(json!({})), server.leased(json!({})));
    kept.ready();
    ended.ready();

    engine.stop();
    eventually("health fails", || server.get("/healthz").status == 503);
    server.get("/healthz").refused(503, "daemon_unreachable");
    let new = server.leased(json!({}));
    new.exec(json!({"command": "true"})).refused(503, "daemon_unreachable");
    ended.release().ok();
    assert_eq!(ended.row()["runtime_cleanup_pending"], true);

    engine.start();
    ended.cleaned_up();
    let mut expected = [&kept, &new].map(|run| {
        run.ready();
        run.sh("true").sandbox_id
    });
    let mut found = server.containers();
    found.sort();
    expected.sort();
    assert_eq!(found, expected);

    let stray = engine.plant(&unique("leasebox-stray"), server.setup.scope_labels());
    eventually("events are heard again", || !engine.exists(&stray.id));
}

#[test]
fn docker_restarts_and_the_sandboxes_converge() {
    converges_after_a_restart(PrivateEngine::docker());
}

#[test]
fn a_tag_that_moves_does_not_change_the_image() {
    let engine = PrivateEngine::docker();
    let server = Server::setup().on_private(&engine).start();
    let pinned = server.get("/healthz").ok()["image"].clone();

    let source = engine.plant("source", json!({}));
    engine.call(
        "POST",
        &format!("/commit?container={}&repo=leasebox-busybox&tag=dev&pause=0", source.id),
        Some(json!({})),
    );
    assert_ne!(engine.image_id(BUSYBOX_IMAGE), pinned);
    assert_eq!(engine.inspect(&server.leased(json!({})).ready()).unwrap()["Image"], pinned);
}

#[test]
fn with_a_quiet_event_stream_the_relist_alone_converges() {
    let (server, proxy) = Server::setup().start_behind_proxy();
    let run = server.leased(json!({}));
    let id = run.ready();

    let quiet = proxy.inject(Fault::HoldReply, "GET /events");
    let stray = server.engine().plant(&unique("leasebox-stray"), server.setup.scope_labels());
    quiet.wait_until_caught();
    server.engine().kill(&id);
    within(Duration::from_secs(60), "the stray is gone", || {
        (!server.engine().exists(&stray.id)).then_some(())
    });
    assert_eq!([run.replaced(&id)], *server.containers());
}

#[test]
fn dropping_some_capabilities_is_not_dropping_all() {
    let engine = PrivateEngine::docker();
    let (server, proxy) = Server::setup().on_private(&engine).start_behind_proxy();
    proxy.misreport(r#""CapDrop":["ALL"]"#, r#""CapDrop":["BPF"]"#);
    server
        .leased(json!({"class": "lazy"}))
        .exec(json!({"command": "true"}))
        .refused(503, "sandbox_unverified");
}
