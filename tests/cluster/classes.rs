//! `SandboxClass` objects.

use crate::{
    harness::{Release, awaited, ready, until},
    support::{Run, Value, json, unique},
};

/// Applies a class, and gives its condition once that speaks of this version.
#[track_caller]
pub fn define(release: &Release, class: &str, mut spec: Value) -> Value {
    spec.as_object_mut().unwrap().entry("image").or_insert(json!("leasebox-busybox:dev"));
    release.apply_class(class, spec).unwrap();
    awaited("the class has a status", || {
        let object = release.get(&format!("sandboxclasses/{class}"));
        (object["status"]["observedGeneration"] == object["metadata"]["generation"]).then(|| ready(&object))
    })
}

/// A run in a new class.
#[track_caller]
pub fn run_in(release: &Release, spec: Value) -> (Run, String) {
    let class = unique("class");
    assert_eq!(define(release, &class, spec)["status"], "True");
    (release.api().leased(json!({"class": class, "ttl_seconds": 300})), class)
}

#[test]
fn the_api_server_refuses_a_class_that_cannot_work() {
    let release = Release::shared();
    for (spec, reason) in [
        (json!({"resources": {"memory": "1Mi"}}), "must be at least 16Mi"),
        (json!({"resources": {"memory": 1024}}), "must be at least 16Mi"),
        (json!({"resources": {"memory": "1GB"}}), "spec.resources.memory"),
        (json!({"resources": {"cpu": "1m"}}), "must be at least 10m"),
        (json!({"image": "two words"}), "must name an image"),
        (json!({"maxLifetimeSeconds": 0}), "from 1 second to a year"),
        (json!({"network": {"mode": "Host"}}), "Unsupported value"),
        (json!({"privileged": true}), "unknown field"),
    ] {
        let refusal = release.apply_class("refused", spec).unwrap_err();
        assert!(refusal.contains(reason), "{refusal}");
    }
    assert!(release.kubectl("explain sandboxclass.spec.resources.memory").contains("with no swap"));
}

#[test]
fn a_class_says_whether_it_is_usable_and_why_not() {
    let (release, class) = (Release::shared(), unique("class"));
    let unusable = define(&release, &class, json!({"runtimeClassName": "missing"}));
    assert_eq!((&unusable["status"], &unusable["reason"]), (&json!("False"), &json!("ClusterRefused")));
    assert!(unusable["message"].to_string().contains("missing"), "{unusable}");
    assert_eq!(define(&release, &class, json!({}))["reason"], "Usable");
}

#[test]
fn editing_or_deleting_a_class_leaves_its_sandboxes_alone() {
    let release = Release::shared();
    let (run, class) = run_in(&release, json!({"resources": {"memory": "64Mi"}}));
    let memory =
        |run| release.pod(run).unwrap()["spec"]["containers"][0]["resources"]["limits"]["memory"].clone();
    let sandbox = run.sh("true").sandbox_id;

    define(&release, &class, json!({"resources": {"memory": "96Mi"}}));
    let later = run.api.leased(json!({"class": class}));
    later.sh("true");
    assert_eq!((memory(&run), memory(&later)), (json!("64Mi"), json!("96Mi")));

    release.kubectl(&format!("delete sandboxclass {class}"));
    until("the class is unknown", || !run.api.get("/v1/classes").text().contains(&class));
    assert_eq!(run.sh("true").sandbox_id, sandbox);
    for run in [run, later] {
        run.release().ok();
        until("its Pod and its Sandbox are gone", || {
            release.pod(&run).is_none() && release.get(&format!("sandboxes/{}", run.id)).is_null()
        });
    }
}
