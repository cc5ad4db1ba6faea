//! `Sandbox` objects.

use crate::{
    harness::{Release, name, ready, until},
    support::{json, text, throughout},
};

#[test]
fn a_sandbox_answers_an_operators_questions_and_heartbeats_do_not_touch_it() {
    let release = Release::shared();
    let run = release.api().leased(json!({"class": "busybox"}));
    let (object, pod) = (release.shows(&run, "Running"), release.pod(&run).unwrap());
    assert_eq!(object["status"]["sandboxId"], pod["metadata"]["uid"]);
    assert_eq!(ready(&object)["observedGeneration"], object["metadata"]["generation"]);
    assert!(object["metadata"]["finalizers"].is_null());
    release.announces(&run, "Started");

    let table = release.kubectl(&format!("get sbx {}", run.id));
    let cells: Vec<_> = table.split_whitespace().collect();
    let node = text(&pod["spec"]["nodeName"]);
    assert_eq!(cells[..9], ["NAME", "READY", "REASON", "CLASS", "OWNER", "LEASE", "RESTARTS", "NODE", "AGE"]);
    assert_eq!(cells[9..17], [&run.id, "True", "Running", "busybox", "worker-1", "held", "0", &node]);

    throughout(4.0, "nothing is written", || {
        run.lease(json!({})).ok();
        run.sh("true");
        release.get(&format!("sandboxes/{}", run.id)) == object && release.pod(&run).as_ref() == Some(&pod)
    });
    run.release().ok();
}

#[test]
fn deleting_a_sandbox_replaces_the_pod_of_a_run_that_holds_its_lease() {
    let release = Release::shared();
    let run = release.api().run();
    // Neither its id nor its owner would do as a name or a label.
    let run =
        run.with_id(&format!("Mixed_Case.{}", run.id)).with_owner("worker 1/α").with_uid("a@example.com");
    run.lease(json!({"class": "busybox"})).ok();
    let old = run.sh("true").sandbox_id;

    release.kubectl(&format!("delete sandbox {}", name(&release.shows(&run, "Running"))));
    until("another Pod is reported", || release.shows(&run, "Running")["status"]["restarts"] == 1);
    assert_ne!(run.sh("true").sandbox_id, old);
    run.release().ok();
}
