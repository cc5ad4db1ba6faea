//! What only the owner of the nodes can do or see.

mod variants;

use std::{collections::BTreeMap, time::Instant};

use crate::{
    classes::define,
    harness::{Nodes, Release, attempt, awaited, name, ready, until},
    support::{Run, Value, items, json, text, throughout},
};

const ON_FIRST_NODE: &str = r"nodeSelector.kubernetes\.io/hostname=n1";

#[test]
fn where_policies_are_ignored_none_refuses_commands_and_bridge_runs_them() {
    let release = Release::install("unenforced", "workspaces.enabled=false");
    let run = release.api().leased(json!({}));
    let detail = run.exec(json!({"command": "true"})).refused(503, "network_isolation_unenforced");
    assert!(detail.contains("network plugin") && detail.contains("sandbox.network: Bridge"), "{detail}");
    release.shows(&run, "NetworkIsolationUnenforced");
    assert_eq!(run.api.get("/healthz").ok()["ok"], true);

    define(&release, "default", json!({"network": {"mode": "Bridge"}}));
    assert_eq!(run.api.leased(json!({})).output("echo runs"), "runs\n");
}

#[test]
fn a_lost_node_admits_no_new_owner_until_its_commands_have_surely_stopped() {
    let nodes = Nodes::ours();
    let release = Release::install("lost", &format!("workspaces.accessMode=ReadWriteMany,{ON_FIRST_NODE}"));
    let on = |node| json!({"nodeSelector": {"kubernetes.io/hostname": node}});
    define(&release, "default", on("n2"));
    let old = release.api().leased(json!({"workdir": "work", "ttl_seconds": 20}));
    let _writer =
        old.begin(json!({"command": "while :; do echo >>log; sleep 0.1; done", "timeout_seconds": 600}));
    define(&release, "default", on("n1"));
    // A longer lease is written on the Pod before the sandbox is granted it.
    let horizon = || {
        release.pod(&old).unwrap()["metadata"]["annotations"]["leasebox.dev/longest-grant-seconds"].clone()
    };
    let shorter = horizon();
    old.lease(json!({"ttl_seconds": 30})).ok();
    until("the horizon has moved", || horizon() != shorter);

    let partition = nodes.partition();
    until("the node shows as lost", || {
        old.lease(json!({"ttl_seconds": 30})).ok();
        ready(&release.get(&format!("sandboxes/{}", old.id)))["reason"] == "NodeLost"
    });
    old.exec(json!({"command": "true"})).refused(503, "node_lost");
    let released = Instant::now();
    old.release_as("pending").ok();
    let new = old.with_owner("worker-2");
    new.lease(json!({})).refused(409, "cleanup_pending");
    until("the new owner gets the lease", || new.lease(json!({})).status == 200);
    assert!(released.elapsed().as_secs() >= 30, "the longest grant was waited for");

    let growth =
        new.output("before=$(wc -l <log); sleep 1; echo $((before > 0)) $(($(wc -l <log) - before))");
    assert_eq!(growth, "1 0\n");
    drop(partition);
    release.kubectl("wait --for=condition=Ready node/n2 --timeout 2m");
}

#[test]
fn commands_go_on_without_the_api_server_and_watches_resume_after_their_410() {
    let release = Release::install("outage", ON_FIRST_NODE);
    let run = release.api().leased(json!({"ttl_seconds": 300}));
    let sandbox = run.sh("true").sandbox_id;
    let (pod, controller) = (name(&release.pod(&run).unwrap()), name(&release.controllers()[0]));
    release.shows(&run, "Running");

    // It starts again by itself, and remembers no version from before.
    Nodes::ours().run("n1", "kill -KILL $(cat api.pid)");
    until("the API server is back", || {
        assert_eq!(run.sh("true").sandbox_id, sandbox);
        !release.get(&format!("pods/{pod}")).is_null()
    });
    until("a watch has ended with 410", || {
        let log = attempt(&mut release.command("kubectl", &format!("logs {controller}")), "");
        log.is_ok_and(|log| log.contains("too old resource version"))
    });

    assert_eq!(define(&release, "later", json!({}))["status"], "True");
    release.kubectl(&format!("delete pod {pod} --wait=false"));
    until("the Pod is replaced", || release.shows(&run, "Running")["status"]["restarts"] == 1);
}

#[test]
fn a_leader_that_loses_the_database_leaves_the_cleanup_to_another() {
    let (nodes, release) = (Nodes::ours(), Release::replicated("workspaces.enabled=false"));
    let [leader, follower] = &release.by_rank()[..] else { panic!("two replicas") };
    let abandoned = release.replica(follower).leased(json!({}));
    abandoned.sh("true");

    let _outage = nodes.hide_database(leader);
    abandoned.lease(json!({"ttl_seconds": 3})).ok();
    until("its Pod is gone", || release.pod(&abandoned).is_none());
    assert_eq!(release.get("leases/leasebox")["spec"]["holderIdentity"], name(follower));
}

/// Prints the figures of "Capacity" in `docs/kubernetes.md`.
#[test]
fn a_run_costs_a_few_writes_and_its_heartbeats_and_commands_none() {
    const TIMES: usize = 20;
    let (nodes, release) = (Nodes::ours(), Release::replicated("workspaces.enabled=false"));
    let api = release.replica(&release.by_rank()[0]);
    // Runs that earlier tests left in the database would be counted too.
    for lease in items(&api.get("/v1/leases").ok()["items"]) {
        let (id, uid, owner) = (text(&lease["run_id"]), text(&lease["uid"]), text(&lease["owner"]));
        Run { api: api.clone(), id, uid, owner }.release();
    }
    until("nothing else runs", || release.list("sandboxes").is_empty() && release.pods().is_empty());

    let (mut audit, mut statements) = (nodes.follow("audit.log"), nodes.follow("n1-postgres.log"));
    let user = format!("system:serviceaccount:{}:leasebox", release.0);
    let mut writes_of = |what: &str| {
        throughout(2.0, "both replicas are up", || release.controllers().len() == 2);
        let mut calls = BTreeMap::<_, usize>::new();
        for call in audit().iter().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            let (verb, resource) = (text(&call["verb"]), &call["objectRef"]["resource"]);
            if call["user"]["username"] == *user && resource != "leases" && verb != "watch" {
                *calls.entry(format!("{verb} {}", text(resource))).or_default() += 1;
            }
        }
        let reads = statements().iter().filter(|line| line.contains(": SELECT")).count();
        eprintln!("{what}: {reads} database reads; {calls:?}");
        calls
            .iter()
            .filter(|(call, _)| !call.starts_with("get") && !call.starts_with("list"))
            .map(|(_, n)| n)
            .sum::<usize>()
    };

    let run = api.leased(json!({}));
    release.shows(&run, "Running");
    let start = writes_of("a start");
    for _ in 0..TIMES {
        run.lease(json!({})).ok();
    }
    assert_eq!(writes_of(&format!("{TIMES} heartbeats")), 0);
    for _ in 0..TIMES {
        run.sh("true");
    }
    assert_eq!(writes_of(&format!("{TIMES} commands")), 0);
    run.release().ok();
    awaited("all is gone", || release.list("sandboxes").is_empty().then_some(()));
    assert!((5..=16).contains(&(start + writes_of("an end"))));
}
