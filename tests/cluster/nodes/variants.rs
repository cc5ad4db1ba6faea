//! Releases that need something of the machine: an application's data, or a Docker engine.

use std::fs;

use crate::{
    harness::{Namespace, Nodes, Release, given, until},
    support::{PrivateEngine, json, text},
};

/// Makes a claim, and gives the directory behind it.
fn claim(namespace: &Namespace, name: &str) -> String {
    let spec = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec});
    namespace.apply(claim).unwrap();
    let volume = || namespace.get(&format!("persistentvolumeclaims/{name}"))["spec"]["volumeName"].clone();
    until("the claim is bound", || volume().is_string());
    namespace.kubectl(&format!("get pv {} --output jsonpath={{.spec.hostPath.path}}", text(&volume())))
}

#[test]
fn attached_a_command_gets_the_applications_workdir_and_skills() {
    let release = Release::prepare("attached");
    let (data, skills, url) = (claim(&release, "data"), claim(&release, "skills"), given("DATABASE_URL"));
    let sql = |statement: &str| Nodes::ours().run("n1", &format!("psql -X {url} -c \"{statement}\""));
    sql("DROP TABLE IF EXISTS runs; CREATE TABLE runs AS SELECT 'one'::text id, 'alice'::text uid, \
         'running'::text status, 'worker-1'::text worker_id, now() + '10 min' lease_expires_at, \
         false runtime_cleanup_pending");
    for directory in [format!("{data}/shared/alice/workspace/work"), format!("{skills}/alice")] {
        fs::create_dir_all(&directory).unwrap();
        fs::write(format!("{directory}/file"), "seen\n").unwrap();
    }
    release.kubectl(&format!("create secret generic db --from-literal url={url}"));
    release.set(
        "database.mode=attached,database.existingSecret=db,database.table=runs,\
         workspaces.existingClaim=data,skills.existingClaim=skills",
    );

    let run = release.api().run().with_id("one");
    let script = "cat file ~/skills/file; grep -c 'skills.* ro,' /proc/mounts";
    assert_eq!(run.exec(json!({"command": script, "workdir": "work"})).outcome().output, "seen\nseen\n1\n");
    release.shows(&run, "Running");
    sql("UPDATE runs SET status = 'completed'");
    until("its Pod and its Sandbox are gone", || {
        release.pods().is_empty() && release.list("sandboxes").is_empty()
    });
}

#[test]
fn on_a_nodes_docker_sandboxes_are_containers_and_report_all_the_same() {
    let (engine, directory) = (PrivateEngine::docker(), tempfile::TempDir::new().unwrap());
    let release = Release::prepare("docker");
    release.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce-", release.0));
    let (socket, root) = (engine.socket.display(), directory.path().display());
    release.set(&format!(
        r"runtime=docker,nodeSelector.kubernetes\.io/hostname=n1,docker.socket={socket},docker.dataDir={root}/data,docker.skillDir={root}/skills"
    ));

    let run = release.api().leased(json!({"workdir": "work"}));
    let old = run.sh("echo kept >file").sandbox_id;
    assert!(engine.exists(&old) && release.pods().is_empty());
    assert_eq!(release.shows(&run, "Running")["status"]["sandboxId"], *old);
    release.kubectl(&format!("delete sandbox {}", run.id));
    run.replaced(&old);
    assert_eq!(run.output("cat file"), "kept\n");
    run.release().ok();
    run.cleaned_up();
}
