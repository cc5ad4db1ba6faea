//! The lease routes, on each store.

use crate::support::{Database, Fault, Server, Setup, background, eventually, items, json, text};

macro_rules! on_each_store {
    ($($test:ident,)*) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(super::Server::setup().set("SANDBOX_DATABASE_URL", "")) })*
        }
        mod postgres {
            $(#[test] fn $test() { super::$test(super::Server::setup().storing_in(&super::Database::shared())) })*
        }
    };
}

on_each_store! {
    a_lease_brings_a_sandbox_and_its_release_takes_it_away,
    only_the_holder_renews_releases_or_executes,
    bad_terms_are_refused_and_leave_no_run,
    a_lapsed_lease_loses_its_sandbox_and_only_a_new_owner_may_take_it,
    the_status_of_a_release_decides_whether_the_run_can_go_on,
    a_thread_and_a_new_owner_wait_for_the_confirmed_removal,
    one_of_many_racing_workers_gets_the_lease,
    a_renewal_that_races_expiry_keeps_the_sandbox_or_loses_it_and_never_half,
}

fn a_lease_brings_a_sandbox_and_its_release_takes_it_away(setup: Setup) {
    let server = setup.start();
    let run = server.run();
    let lease = run.lease(json!({"thread_id": "t", "workdir": "w", "class": "busybox"})).ok();
    let fields =
        ["run_id", "uid", "owner", "status", "thread_id", "workdir", "class"].map(|name| text(&lease[name]));
    assert_eq!(fields, [&run.id, "alice", "worker-1", "running", "t", "w", "busybox"]);
    assert_eq!(server.get("/v1/leases").ok(), json!({"items": [lease]}));
    let id = run.ready();
    assert_eq!(server.containers(), [&*id]);

    let renewed = run.lease(json!({"ttl_seconds": 3600})).ok();
    assert!(text(&renewed["lease_expires_at"]) > text(&lease["lease_expires_at"]));
    assert_eq!(run.sh("true").sandbox_id, id);

    assert_eq!(run.release().ok()["status"], "completed");
    server.removes(&run, &id, "run_terminal");
    run.cleaned_up();
    run.release().ok();
    run.exec(json!({"command": "true"})).refused(409, "run_terminal");
    assert_eq!(server.containers(), [""; 0]);
}

fn only_the_holder_renews_releases_or_executes(setup: Setup) {
    let server = setup.start();
    let run = server.leased(json!({"class": "lazy"}));
    let row = run.row();
    for (other, reason) in
        [(run.with_uid("mallory"), "uid_mismatch"), (run.with_owner("worker-2"), "owner_changed")]
    {
        other.lease(json!({})).refused(409, reason);
        other.release().refused(409, reason);
        other.exec(json!({"command": "true"})).refused(409, reason);
        other.api.post(&other.path("/sandbox"), &other.body(json!({}))).refused(409, reason);
    }
    for terms in [json!({"class": "small"}), json!({"workdir": "w"}), json!({"thread_id": "t"})] {
        run.lease(terms).refused(409, "lease_conflict");
    }
    server.run().exec(json!({"command": "true"})).refused(409, "run_missing");
    server.run().release().refused(404, "not_found");
    assert_eq!((run.row(), server.containers()), (row, vec![]));
}

fn bad_terms_are_refused_and_leave_no_run(setup: Setup) {
    let server = setup.start();
    for (field, value) in [
        ("sandbox_class", json!("small")),
        ("ttl_seconds", json!(0)),
        ("ttl_seconds", json!(3601)),
        ("ttl_seconds", json!(-1)),
        ("workdir", json!("../up")),
        ("thread_id", json!("a\0")),
        ("owner", json!("")),
    ] {
        let detail = server.run().lease(json!({field: value})).refused(400, "invalid_request");
        assert!(detail.contains(field), "{detail}");
    }
    server.run().lease(json!({"class": "absent"})).refused(400, "class_unknown");
    assert_eq!(items(&server.get("/v1/leases").ok()["items"]).len(), 0);
}

fn a_lapsed_lease_loses_its_sandbox_and_only_a_new_owner_may_take_it(setup: Setup) {
    let server = setup.start();
    let run = server.leased(json!({"workdir": "project"}));
    let command = run.begin(json!({"command": "touch kept ~/lost; sleep 300"}));
    run.wait_for_file("~/lost");
    let id = run.ready();
    run.lease(json!({"ttl_seconds": 1})).ok();

    command.reply().refused(409, "lease_expired");
    server.removes(&run, &id, "lease_expired");
    run.lease(json!({})).refused(409, "lease_expired");
    run.exec(json!({"command": "true"})).refused(409, "lease_expired");

    let heir = run.with_owner("worker-2");
    eventually("the new owner has the lease", || heir.lease(json!({})).status == 200);
    assert_eq!(heir.output("ls . ~"), ".:\nkept\n\n/home/user:\nworkspace\n");
    run.exec(json!({"command": "true"})).refused(409, "owner_changed");
}

fn the_status_of_a_release_decides_whether_the_run_can_go_on(setup: Setup) {
    let server = setup.start();
    for status in ["completed", "failed", "cancelled", "interrupted", "yielded", "pending"] {
        let run = server.leased(json!({"class": "lazy"}));
        run.release_as("running").refused(400, "invalid_request");
        assert_eq!(run.release_as(status).ok()["status"], status);
        run.cleaned_up();
        let again = run.with_owner("worker-2").lease(json!({}));
        match status {
            "yielded" | "pending" => drop(again.ok()),
            _ => drop(again.refused(409, "run_terminal")),
        }
    }
}

fn a_thread_and_a_new_owner_wait_for_the_confirmed_removal(setup: Setup) {
    let (server, proxy) = setup.start_behind_proxy();
    let terms = |thread| json!({"thread_id": thread, "class": "lazy"});
    let run = server.leased(terms("t"));
    let id = run.sh("true").sandbox_id;

    let fault = proxy.inject(Fault::DropRequest, "DELETE");
    run.release_as("yielded").ok();
    fault.wait_until_caught();
    let waiting = [run.with_owner("worker-2"), server.run()];
    for run in waiting.clone().map(|run| background(move || run.lease(terms("t")))) {
        run.join().refused(409, "cleanup_pending");
    }
    server.leased(terms("another"));
    assert_eq!(run.row()["runtime_cleanup_pending"], true);

    drop(fault);
    run.cleaned_up();
    assert!(!server.engine().exists(&id));
    waiting.iter().for_each(|run| drop(run.lease(terms("t")).ok()));
}

fn one_of_many_racing_workers_gets_the_lease(setup: Setup) {
    let server = setup.start();
    let run = server.run();
    let workers = (0..8).map(|n| run.with_owner(&format!("worker-{n}")));
    let attempts: Vec<_> =
        workers.map(|run| background(move || run.lease(json!({"class": "lazy"})))).collect();
    let (won, lost): (Vec<_>, Vec<_>) =
        attempts.into_iter().map(|a| a.join()).partition(|reply| reply.status == 200);

    assert_eq!(won.iter().map(|reply| reply.json()).collect::<Vec<_>>(), [run.row()]);
    lost.iter().for_each(|reply| drop(reply.refused(409, "owner_changed")));
}

fn a_renewal_that_races_expiry_keeps_the_sandbox_or_loses_it_and_never_half(setup: Setup) {
    let server = setup.start();
    let runs = [900, 985, 995, 1000, 1100].map(|delay| (server.leased(json!({"class": "busybox"})), delay));
    let races = runs.map(|(run, delay)| (run.ready(), run, delay)).map(|(id, run, delay)| {
        background(move || {
            run.lease(json!({"ttl_seconds": 1})).ok();
            std::thread::sleep(std::time::Duration::from_millis(delay));
            (run.lease(json!({})), run, id)
        })
    });
    for (renewal, run, id) in races.map(|race| race.join()) {
        if renewal.status == 200 {
            assert_eq!(run.sh("true").sandbox_id, id);
        } else {
            renewal.refused(409, "lease_expired");
            server.removes(&run, &id, "lease_expired");
            assert!(server.container(&run).is_none());
        }
    }
}
