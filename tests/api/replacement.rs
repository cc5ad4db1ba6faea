//! Sandboxes that die or grow old while their lease goes on.

use std::time::{Duration, Instant};

use crate::support::{Fault, Server, eventually, eventually_some, items, json, text};

#[test]
fn a_killed_sandbox_comes_back_with_its_workdir_and_an_empty_home() {
    let server = Server::start();
    let run = server.leased(json!({"workdir": "project"}));
    let first = run.sh("touch kept /tmp/lost").sandbox_id;
    let command = run.begin(json!({"command": "sleep 300"}));

    server.engine().kill(&first);
    command.reply().refused(409, "command_lost");
    let second = run.replaced(&first);
    server.removes(&run, &first, "died");
    assert_eq!(run.output("ls . /tmp"), ".:\nkept\n\n/tmp:\n");
    let status = &run.sandbox().ok()["status"];
    assert_eq!(status["restarts"], 1);
    assert!(items(&status["events"]).iter().any(|event| event["type"] == "Warning"), "{status}");

    server.engine().remove(&second);
    assert_eq!([run.replaced(&second)], *server.containers());
}

#[test]
fn a_sandbox_that_dies_at_every_start_backs_off_and_says_why() {
    let (server, proxy) = Server::setup().start_behind_proxy();
    let mut starts = Vec::new();
    let mut started = proxy.inject(Fault::HoldFirstReply, "/start");
    let run = server.leased(json!({"class": "busybox"}));
    for _ in 0..4 {
        started.wait_until_caught();
        let waited_until = Instant::now();
        server.engine().kill(&server.setup.container_name(&run));
        started = proxy.inject(Fault::HoldFirstReply, "/start");
        starts.push(waited_until);
    }
    let status = eventually_some("the status says why", || {
        let status = run.sandbox().ok()["status"].clone();
        (status["conditions"][0]["reason"] == "SandboxFailed").then_some(status)
    });
    assert!(!text(&status["remedy"]).is_empty() && !text(&status["conditions"][0]["message"]).is_empty());
    assert!(starts[3] - starts[0] > Duration::from_secs(1), "it waits between starts: {starts:?}");

    drop(started);
    run.ready();
}

#[test]
fn a_sandbox_that_the_engine_cannot_start_says_why_and_leaves_nothing() {
    let server = Server::setup().set("SANDBOX_CONTAINER_RUNTIME", "no-such-runtime").start();
    let run = server.leased(json!({}));
    let reply = run.exec(json!({"command": "true"}));
    assert!(reply.status == 503 && reply.text().contains("no-such-runtime"), "{reply:?}");
    eventually("the status says why", || run.readiness()["message"].to_string().contains("no-such-runtime"));

    run.release().ok();
    run.cleaned_up();
    assert_eq!(server.containers(), [""; 0]);
}

#[test]
fn a_sandbox_is_replaced_at_its_maximum_lifetime() {
    let server = Server::setup().set("SANDBOX_CONTAINER_MAX_LIFETIME_SECONDS", "4").start();
    let run = server.leased(json!({}));
    let id = run.ready();
    server.removes(&run, &id, "max_lifetime");
    run.replaced(&id);
}
