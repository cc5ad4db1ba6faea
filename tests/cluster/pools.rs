//! Warm pools of Pods, which two replicas share.

use std::collections::BTreeSet;

use crate::{
    classes::define,
    harness::{Release, awaited, name, until},
    support::{Background, Run, Value, background, json, text},
};

/// The UIDs of the Pods in the pool, once each replica has them ready.
fn pool(release: &Release) -> BTreeSet<String> {
    let replicas: Vec<_> = release.controllers().iter().map(|pod| release.replica(pod)).collect();
    awaited("the pool is full", || {
        let full = "leasebox_pool_ready{class=\"warm\"} 2\n";
        let is_ready = replicas.iter().all(|api| api.get("/metrics").text().contains(full));
        let pods = release.list("pods?labelSelector=leasebox.dev/place");
        (is_ready && pods.len() == 2).then(|| pods.iter().map(|pod| text(&pod["metadata"]["uid"])).collect())
    })
}

#[test]
fn a_pooled_pod_serves_one_run_once_whichever_replicas_race_for_it() {
    let release = Release::replicated("workspaces.enabled=false");
    define(&release, "warm", json!({"pool": {"size": 2}}));
    let waiting = pool(&release);
    let replicas: Vec<_> = release.by_rank().iter().map(|pod| release.replica(pod)).collect();

    let runs: Vec<_> = (0..3).map(|number| replicas[number % 2].run()).collect();
    let use_through_both = |run: &Run| {
        let (run, replicas) = (run.clone(), replicas.clone());
        background(move || {
            run.lease(json!({"class": "warm", "ttl_seconds": 300})).ok();
            let command = json!({"command": "echo $LEASEBOX_RUN_ID >>users"});
            let sent: Vec<_> =
                replicas.into_iter().map(|api| Run { api, ..run.clone() }.send(command.clone())).collect();
            sent.into_iter().for_each(|command| assert_eq!(command.reply().outcome().exit_code, 0));
            let outcome = run.sh("cat users");
            assert_eq!(outcome.output, format!("{0}\n{0}\n", run.id));
            outcome.sandbox_id
        })
    };
    let uses: Vec<_> = runs.iter().map(use_through_both).collect();
    let used: Vec<_> = uses.into_iter().map(Background::join).collect();
    let claimed = used.iter().position(|id| waiting.contains(id)).expect("a run got a pooled Pod");
    let refilled = pool(&release);
    assert!(used.iter().all(|id| !refilled.contains(id)));

    // An edit replaces only those that wait. With no nameplate, the claim is as a crash would leave it.
    let (run, id) = (&runs[claimed], &used[claimed]);
    define(&release, "warm", json!({"pool": {"size": 0}}));
    let nameplates = || release.list("pods?labelSelector=leasebox.dev/nameplate");
    let is_its_own = |plate: &Value| plate["metadata"]["ownerReferences"][0]["uid"] == **id;
    release.kubectl(&format!("delete pod {}", name(&nameplates().into_iter().find(is_its_own).unwrap())));
    release.set("podAnnotations.revision=two");
    let api = release.replica(&release.by_rank()[0]);
    assert_eq!(&Run { api: api.clone(), ..run.clone() }.sh("true").sandbox_id, id);
    assert_eq!(release.shows(run, "Running")["status"]["sandboxId"], **id);
    assert!(nameplates().iter().any(is_its_own));

    for run in runs {
        Run { api: api.clone(), ..run }.release().ok();
    }
    until("no Pod and no nameplate is left", || {
        release.list("pods?labelSelector=!app.kubernetes.io/name").is_empty()
    });
}
