//! A deployment touches what is its own and nothing else.

use crate::support::{Server, eventually, items, json, throughout, unique};

#[test]
fn two_deployments_with_the_same_run_id_neither_see_nor_count_nor_remove_each_other() {
    let [mut first, second] =
        [(); 2].map(|()| Server::setup().set("SANDBOX_CONTAINER_MAX_CONTAINERS", "1").start());
    let ours = first.leased(json!({}));
    let theirs = second.run().with_id(&ours.id);
    theirs.lease(json!({})).ok();
    let (our_id, their_id) = (ours.sh("true").sandbox_id, theirs.sh("true").sandbox_id);

    let listed = items(&first.get("/v1/runs").ok()["containers"]);
    assert_eq!(listed.iter().map(|container| &container["id"]).collect::<Vec<_>>(), [&our_id]);
    assert_eq!(first.get("/v1/stats").ok()["total_containers"], 1);
    first.delete(&format!("/v1/containers/{their_id}")).refused(409, "out_of_scope");

    ours.release().ok();
    first.removes(&ours, &our_id, "run_terminal");
    first.restart();
    assert_eq!(ours.delete_sandbox().ok()["reason"], "not_found");
    assert_eq!(theirs.sh("true").sandbox_id, their_id);
}

#[test]
fn a_foreign_container_with_our_name_is_a_conflict_and_is_left_alone() {
    let server = Server::start();
    let run = server.run();
    let labels = json!({"leasebox.managed": "true", "leasebox.scope": "another", "leasebox.run_id": run.id});
    let foreign = server.engine().plant(&server.setup.container_name(&run), labels);
    run.lease(json!({})).ok();

    run.exec(json!({"command": "true"})).refused(409, "name_conflict");
    eventually("the status says why", || run.readiness()["reason"] == "NameConflict");
    server.delete(&format!("/v1/containers/{}", foreign.id)).refused(409, "out_of_scope");
    assert_ne!(run.delete_sandbox().json()["deleted"], true);
    assert_eq!(server.get("/v1/runs").ok(), json!({"containers": []}));
    assert!(server.engine().is_running(&foreign.id));

    drop(foreign);
    run.ready();
}

#[test]
fn a_container_of_the_scope_without_its_labels_is_removed_and_never_used() {
    let server = Server::start();
    let run = server.leased(json!({"class": "lazy"}));
    let named = server.engine().plant(&server.setup.container_name(&run), server.setup.scope_labels());
    let stray = server.engine().plant(&unique("leasebox-stray"), server.setup.scope_labels());

    server.removes(&run, &named.id, "missing_labels");
    eventually("the stray is gone", || !server.engine().exists(&stray.id));
    assert_ne!(run.sh("true").sandbox_id, named.id);
}

#[test]
fn a_container_with_every_label_that_leasebox_did_not_make_is_never_used() {
    let mut server = Server::start();
    let run = server.leased(json!({}));
    let real = server.engine().inspect(&run.ready()).unwrap();
    server.kill();
    server.engine().remove(&server.setup.container_name(&run));
    let copy = server.engine().plant(&server.setup.container_name(&run), real["Config"]["Labels"].clone());

    server.restart();
    throughout(1.0, "it is not taken for a sandbox", || run.readiness()["status"] != "True");
    assert_eq!(run.delete_sandbox().ok(), json!({"deleted": true}));
    run.replaced(&copy.id);
    assert!(!server.engine().exists(&copy.id));
}

#[test]
fn a_second_controller_of_a_scope_is_refused() {
    let server = Server::start();
    let run = server.leased(json!({}));
    let id = run.ready();

    // With a store of its own, it would take every sandbox for an orphan.
    let another_spelling = format!("{}/../data/", server.setup.data_root().display());
    let said = Server::setup().set("SANDBOX_CONTAINER_DATA_MOUNT", another_spelling).refusal();
    assert!(said.contains("another"), "{said}");
    assert_eq!(run.sh("true").sandbox_id, id);
}
