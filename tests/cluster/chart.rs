//! Installing, upgrading and removing.

use std::{fs, os::unix::fs::symlink, process::Command, time::Duration};

use leasebox::{
    model::{Reason, Removal},
    telemetry::METRICS,
};
use tempfile::TempDir;

use crate::{
    harness::{CHART, Release, attempt, name, until},
    support::{Run, json},
};

fn render(values: &str) -> Result<String, String> {
    attempt(Command::new("helm").args(["template", "leasebox", CHART, "--set", values]), "")
}

#[test]
fn an_impossible_combination_fails_at_render_with_its_reason() {
    let postgres = "database.mode=postgres,database.existingSecret=db";
    for (values, reason) in [
        ("replicaCount=2".into(), "SQLite serves one controller"),
        (format!("replicaCount=2,{postgres}"), "ReadWriteMany"),
        (
            format!("replicaCount=2,runtime=docker,nodeSelector.a=b,{postgres}"),
            "one controller serves a Docker",
        ),
        ("runtime=docker".into(), "nodeSelector must pick"),
        ("database.mode=postgres".into(), "database.existingSecret must name"),
        ("database.existingSecret=db".into(), "SQLite would not use it"),
        ("database.mode=attached,database.existingSecret=db".into(), "workspaces.existingClaim"),
        ("database.persistence.existingClaim=a,workspaces.existingClaim=a".into(), "no sandbox mounts"),
        ("sandbox.resources.pids=64".into(), "podPidsLimit"),
        ("sandbox.netwrok=Bridge".into(), "netwrok"),
    ] {
        let refusal = render(&values).expect_err(&values);
        assert!(refusal.contains(reason), "{values}: {refusal}");
    }
}

#[test]
fn alerts_and_the_dashboard_name_only_metrics_that_exist() {
    let rendered =
        render("monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true").unwrap();
    assert!(["ServiceMonitor", "PrometheusRule", "grafana_dashboard"].iter().all(|it| rendered.contains(it)));
    // A metric with labels is exported only once it has a sample.
    METRICS.command("exit", Duration::ZERO);
    METRICS.reconcile_failed(&Reason::Internal.error(""));
    METRICS.removed(Removal::Died);
    let exported = METRICS.render(&[], &[], 0);
    let words = rendered.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for metric in words.filter(|word| word.starts_with("leasebox_")) {
        let family = ["_bucket", "_count", "_total"].iter().fold(metric, |it, end| it.trim_end_matches(end));
        assert!(exported.contains(&format!("# TYPE {family} ")), "{metric}");
    }
}

#[test]
fn helm_test_runs_a_command() {
    assert!(Release::shared().helm("test leasebox --timeout 2m").contains("Succeeded"));
}

#[test]
fn the_controller_may_do_no_more_than_it_needs() {
    let release = Release::shared();
    let may = |what: &str| {
        let arguments = format!("auth can-i {what} --as system:serviceaccount:leasebox-test:leasebox");
        attempt(&mut release.command("kubectl", &arguments), "").is_ok()
    };
    assert!(may("create pods"));
    for what in ["get secrets", "create pods --subresource exec", "list nodes", "list pods --all-namespaces"]
    {
        assert!(!may(what), "{what}");
    }
}

#[test]
fn under_the_plugins_name_the_binary_reaches_the_release_by_the_kubeconfig() {
    let directory = TempDir::new().unwrap();
    symlink(env!("CARGO_BIN_EXE_leasebox"), directory.path().join("kubectl-leasebox")).unwrap();
    let path = format!("{}:{}", directory.path().display(), std::env::var("PATH").unwrap());
    let plugin = |arguments: &str| {
        let mut kubectl = Command::new("kubectl");
        attempt(kubectl.env_clear().env("PATH", &path).arg("leasebox").args(arguments.split(' ')), "")
    };
    assert_eq!(plugin("run -n leasebox-test --class busybox -- echo hello").unwrap(), "hello\n");
    assert!(plugin("get classes -n leasebox-test").unwrap().contains("small-busybox"));
    assert!(plugin("get sandboxes").unwrap_err().contains("has no such release"));
}

#[test]
fn an_upgrade_upgrades_the_crds() {
    let (release, directory) = (Release::shared(), TempDir::new().unwrap());
    attempt(Command::new("cp").args(["-r", CHART]).arg(directory.path()), "").unwrap();
    let chart = directory.path().join("leasebox");
    let crds = fs::read_to_string(chart.join("files/crds.yaml")).unwrap();
    let description = || release.kubectl("get crd sandboxes.leasebox.dev --output json");

    for (text, is_edited) in [(crds.replace("one live run", "a later release"), true), (crds, false)] {
        fs::write(chart.join("files/crds.yaml"), text).unwrap();
        release.helm(&format!("upgrade leasebox {} --reuse-values", chart.display()));
        assert_eq!(description().contains("a later release"), is_edited);
    }
}

#[test]
fn releases_of_one_namespace_keep_their_sandboxes_through_an_upgrade_and_each_others_removal() {
    let first = Release::install("two", "sandbox.maxCount=4");
    let second = first.beside("leasebox-b", "sandbox.maxCount=4");
    let ours = first.api().leased(json!({"ttl_seconds": 600}));
    let theirs = Run { api: second.api(), ..ours.clone() };
    theirs.lease(json!({"ttl_seconds": 600})).ok();
    let (sandbox, token) = (ours.sh("echo ours >note").sandbox_id, first.token());
    assert_ne!(theirs.sh("true").sandbox_id, sandbox);
    assert_ne!(name(&first.shows(&ours, "Running")), name(&second.shows(&theirs, "Running")));
    assert_eq!(ours.api.get("/v1/stats").ok()["total_containers"], 1);

    let controller = name(&first.controllers()[0]);
    first.set("podAnnotations.revision=two");
    second.helm("uninstall leasebox-b");
    until("nothing of the second release is left", || {
        ["pods", "sandboxes", "leases"]
            .iter()
            .all(|kind| first.list(kind).iter().all(|it| !it.to_string().contains("leasebox-b\"")))
    });

    assert_ne!(name(&first.controllers()[0]), controller);
    assert_eq!(first.token(), token);
    let outcome = Run { api: first.api(), ..ours }.sh("cat note");
    assert_eq!((outcome.output, outcome.sandbox_id), ("ours\n".into(), sandbox));
}
