//! What keeps a Pod from running shows as a reason, and ends when its cause does.

use crate::{
    classes::{define, run_in},
    harness::{Release, attempt, name, until},
    support::{Value, json},
};

fn shows_and_converges(spec: Value, reason: &str, code: &str) {
    let release = Release::shared();
    let (run, class) = run_in(&release, spec);
    assert!(release.shows(&run, reason)["status"]["remedy"].is_string());
    run.exec(json!({"command": "true"})).refused(503, code);

    define(&release, &class, json!({}));
    release.shows(&run, "Running");
    assert_eq!(run.output("echo runs"), "runs\n");
    run.release().ok();
}

#[test]
fn a_pod_that_no_node_takes() {
    shows_and_converges(json!({"nodeSelector": {"pool": "none-such"}}), "Unschedulable", "unschedulable");
}

#[test]
fn an_image_that_the_node_cannot_get() {
    shows_and_converges(json!({"image": "leasebox-missing:dev"}), "ImagePullFailed", "image_pull_failed");
}

#[test]
fn an_eviction() {
    let release = Release::shared();
    let run = release.api().leased(json!({"class": "busybox"}));
    let old = run.sh("true").sandbox_id;
    let pod = name(&release.pod(&run).unwrap());
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    let create = format!("create --raw /api/v1/namespaces/leasebox-test/pods/{pod}/eviction --filename -");
    attempt(&mut release.command("kubectl", &create), &eviction.to_string()).unwrap();

    assert!(release.announces(&run, "Evicted").contains("Eviction API"));
    run.exec(json!({"command": "true", "sandbox_id": old})).refused(409, "command_lost");
    assert_ne!(run.sh("true").sandbox_id, old);
    run.release().ok();
}

#[test]
fn a_quota() {
    let release = Release::install("quota", "workspaces.enabled=false");
    release.kubectl("create quota pods --hard pods=2");
    until("the quota counts", || release.get("resourcequotas/pods")["status"]["used"]["pods"] == "1");
    let first = release.api().leased(json!({}));
    first.sh("true");
    let second = release.api().leased(json!({}));
    release.shows(&second, "QuotaExceeded");
    second.exec(json!({"command": "true"})).refused(429, "quota_exceeded");

    first.release().ok();
    release.shows(&second, "Running");
}

#[test]
fn somebody_elses_finalizer() {
    let release = Release::shared();
    let run = release.api().leased(json!({"class": "busybox"}));
    let old = run.sh("true").sandbox_id;
    let pod = name(&release.pod(&run).unwrap());
    let finalize = |finalizers: Value| {
        let patch = json!({"metadata": {"finalizers": finalizers}});
        release.kubectl(&format!("patch pod {pod} --type merge --patch {patch}"));
    };
    finalize(json!(["example.test/audit"]));
    release.kubectl(&format!("delete pod {pod} --wait=false"));
    release.shows(&run, "ClusterRefused");
    let detail = run.exec(json!({"command": "true"})).refused(503, "cluster_refused");
    assert!(detail.contains("example.test/audit"), "{detail}");

    finalize(Value::Null);
    release.shows(&run, "Running");
    assert_ne!(run.sh("true").sandbox_id, old);
    run.release().ok();
}
