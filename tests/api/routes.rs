//! Listing, describing and deleting sandboxes.

use std::time::SystemTime;

use crate::support::{Fault, Server, eventually, items, json, text, throughout};

#[test]
fn a_container_is_named_and_labelled_after_its_run_under_any_prefix() {
    for (setting, prefix) in [("", "leasebox"), ("yuxi", "yuxi")] {
        let server = Server::setup().set("SANDBOX_PREFIX", setting).start();
        let run = server.leased(json!({"workdir": "a/b"}));
        let id = run.ready();
        let container = server.engine().inspect(&id).unwrap();
        let scope = server.setup.scope();
        assert_eq!(container["Name"], format!("/{prefix}-sandbox-{scope}-{}", run.id));

        let labels = &container["Config"]["Labels"];
        let label = |name| text(&labels[format!("{prefix}.{name}")]);
        let found = ["managed", "scope", "uid", "run_id", "owner", "workdir"].map(label);
        assert_eq!(found, ["true", &scope, "alice", &run.id, "worker-1", "a/b"]);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        assert!((now - 60..=now).contains(&label("created_at").parse().unwrap()));

        let listed = json!({"containers": [{"id": id, "state": "running", "labels": labels}]});
        assert_eq!(server.get("/v1/runs").ok(), listed);
        let script =
            "echo $P_EXECUTION_ID $P_RUN_ID $P_UID".replace("$P", &format!("${}", prefix.to_uppercase()));
        let outcome = run.exec(json!({"command": script, "command_id": "c1"})).outcome();
        assert_eq!(outcome.output, format!("c1 {} alice\n", run.id));
    }
}

#[test]
fn stats_count_the_scopes_containers() {
    let server = Server::start();
    let stats = |count| json!({"active_containers": count, "total_containers": count});
    assert_eq!(server.get("/v1/stats").ok(), stats(0));
    let runs = [(); 2].map(|()| server.leased(json!({"class": "lazy"})));
    runs.iter().for_each(|run| drop(run.output("true")));
    assert_eq!(server.get("/v1/stats").ok(), stats(2));
    runs[0].delete_sandbox().ok();
    assert_eq!(server.get("/v1/stats").ok(), stats(1));
}

#[test]
fn a_sandbox_object_describes_a_live_run() {
    let server = Server::start();
    let run = server.leased(json!({"class": "small", "workdir": "project"}));
    let id = run.ready();
    let sandbox = run.sandbox().ok();
    assert_eq!([&sandbox["apiVersion"], &sandbox["kind"]], ["leasebox.dev/v1alpha1", "Sandbox"]);
    let spec =
        json!({"runId": run.id, "uid": "alice", "owner": "worker-1", "class": "small", "workdir": "project"});
    assert_eq!(sandbox["spec"], spec);
    let status = &sandbox["status"];
    assert_eq!(
        json!([status["sandboxId"], status["restarts"], status["limits"]["memory"]]),
        json!([id, 0, "64Mi"])
    );
    assert_eq!(server.get("/v1/sandboxes").ok(), json!({"items": [sandbox]}));
    throughout(1.2, "a status stands still while nothing changes", || run.sandbox().ok() == sandbox);

    run.release().ok();
    eventually("it is no longer listed", || server.get("/v1/sandboxes").ok() == json!({"items": []}));
}

#[test]
fn classes_are_listed_with_their_gaps_filled() {
    let classes = items(&Server::start().get("/v1/classes").ok()["items"]);
    let class = |name| &classes.iter().find(|class| class["metadata"]["name"] == name).unwrap()["spec"];
    assert_eq!(class("busybox")["resources"], class("default")["resources"]);
    assert_eq!(class("small")["image"], class("default")["image"]);
    assert_eq!(class("default")["resources"]["memory"], "1Gi");
    assert_eq!(class("default")["maxLifetimeSeconds"], 7200);
}

#[test]
fn deleting_a_runs_sandbox_checks_the_uid_and_the_owner_if_one_is_given() {
    let server = Server::start();
    let run = server.leased(json!({"class": "lazy"}));
    let not_deleted = |reason| json!({"deleted": false, "reason": reason});
    assert_eq!(run.delete_sandbox().ok(), not_deleted("not_found"));
    assert_eq!(server.run().delete_sandbox().ok(), not_deleted("not_found"));

    for query in ["?uid=alice&owner=worker-1", "?uid=alice", "?uid=alice&owner="] {
        let id = run.sh("true").sandbox_id;
        run.with_uid("mallory").delete_sandbox().refused(409, "uid_mismatch");
        assert_eq!(run.with_owner("worker-2").delete_sandbox().ok(), not_deleted("owner_mismatch"));
        assert!(server.engine().is_running(&id));

        assert_eq!(server.delete(&run.path(query)).ok(), json!({"deleted": true}));
        assert!(!server.engine().exists(&id), "the reply comes after the removal");
        server.removes(&run, &id, "deleted");
    }
}

#[test]
fn a_container_is_deleted_by_its_id_and_a_leased_run_gets_another() {
    let server = Server::start();
    let run = server.leased(json!({}));
    let command = run.begin(json!({"command": "sleep 300"}));
    let id = run.ready();

    assert_eq!(server.delete(&format!("/v1/containers/{id}")).ok(), json!({"deleted": true}));
    assert!(!server.engine().exists(&id));
    command.reply().refused(409, "command_lost");
    let next = run.replaced(&id);
    assert_eq!(
        server.delete(&format!("/v1/containers/{id}")).ok(),
        json!({"deleted": false, "reason": "not_found"})
    );
    assert!(server.engine().is_running(&next));
}

#[test]
fn a_removal_that_the_engine_did_not_confirm_is_a_503() {
    let (server, proxy) = Server::setup().start_behind_proxy();
    let run = server.leased(json!({"class": "lazy"}));
    let id = run.sh("true").sandbox_id;

    let _fault = proxy.inject(Fault::DropRequest, "DELETE");
    run.delete_sandbox().refused(503, "daemon_unreachable");
    server.delete(&format!("/v1/containers/{id}")).refused(503, "daemon_unreachable");
}

#[test]
fn a_warm_command_asks_nothing_of_the_engine() {
    let (server, proxy) = Server::setup().start_behind_proxy();
    let run = server.leased(json!({}));
    run.output("true");

    let _fault = proxy.inject(Fault::HoldRequest, "HTTP");
    assert_eq!(run.output("echo warm"), "warm\n");
    assert_eq!(proxy.requests("/exec"), [""; 0]);
}
