//! What a sandbox is as a Pod.

use crate::{
    classes::run_in,
    harness::{Release, name, until},
    support::{Run, Value, json, text, unique},
};

fn reaches(run: &Run, ip: &Value, port: u16) -> bool {
    run.sh(&format!("nc -w 1 {} {port} -e true", text(ip))).exit_code == 0
}

#[test]
fn a_sandbox_gets_nothing_of_the_cluster_and_leaves_nothing_on_its_node() {
    let release = Release::shared();
    let run = release.api().leased(json!({"class": "busybox"}));
    let seen = run.output("env; ls -A /tmp /home/user; cat /proc/mounts; cat /proc/1/environ; true");
    for word in ["KUBERNETES", "_SERVICE_", "serviceaccount", "credentials", "BOUNDS"] {
        assert!(!seen.contains(word), "{word} in {seen}");
    }
    let pod = release.pod(&run).unwrap();
    let report = text(&pod["spec"]["containers"][0]["terminationMessagePath"]);
    for file in ["/proc/1/fd/1", "/dev/termination-log", "/.leasebox/supervisor", &report] {
        let outcome = run.sh(&format!("test -e {file} && echo output >{file}"));
        assert_ne!(outcome.exit_code, 0, "{file}");
    }
    assert_eq!(release.kubectl(&format!("logs {} --all-containers", name(&pod))), "");

    let status = run.output("cat /proc/1/status");
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"));
    assert!(resident.unwrap().parse::<u32>().unwrap() < 4096, "{status}");
    run.release().ok();
}

#[test]
fn none_reaches_nothing_where_bridge_does_and_no_command_is_served_by_a_supervisor() {
    let release = Release::shared();
    let (online, _) = run_in(&release, json!({"network": {"mode": "Bridge"}}));
    let offline = release.api().leased(json!({"class": "busybox"}));
    let controller = &release.controllers()[0]["status"]["podIP"];
    assert!(reaches(&online, controller, 8090));
    assert!(!reaches(&offline, controller, 8090));

    // A supervisor that served this would answer with an HTTP/2 SETTINGS frame: type 4.
    let greet = |ip: &str| {
        let preface = r"printf 'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n'";
        online.output(&format!(
            "{preface} | nc -w 1 {ip} 61090 2>/dev/null | od -An -tx1 -j3 -N1 2>/dev/null; true"
        ))
    };
    assert_eq!(greet("127.0.0.1"), "");
    assert_ne!(greet(&text(&release.pod(&offline).unwrap()["status"]["podIP"])).trim(), "04");
    for run in [online, offline] {
        assert_eq!(run.output("echo unharmed"), "unharmed\n");
        run.release().ok();
    }
}

#[test]
fn an_allowlist_is_kept_by_the_controller_and_the_pod_stays_offline() {
    let release = Release::shared();
    let controller = &release.controllers()[0]["status"]["podIP"];
    let allow = json!([{"host": controller, "port": 8090}]);
    let (run, _) = run_in(&release, json!({"network": {"mode": "Allowlist", "allow": allow}}));
    let fetch = |port| run.sh(&format!("wget -qO- http://{}:{port}/livez", text(controller))).output;

    assert_eq!(fetch(8090), "ok\n");
    assert!(fetch(8091).contains("403"));
    assert!(!reaches(&run, controller, 8090));
    run.release().ok();
}

#[test]
fn a_workdir_outlives_its_sandbox_on_the_node_that_can_mount_it() {
    let (release, workdir) = (Release::shared(), format!("{}/a b", unique("project")));
    let node = &release.controllers()[0]["spec"]["nodeName"];
    let terms = json!({"class": "busybox", "workdir": workdir});
    let (writer, reader, stranger) =
        (release.api().run(), release.api().run(), release.api().run().with_uid("bob"));
    for run in [&writer, &reader, &stranger] {
        run.lease(terms.clone()).ok();
    }
    writer.output("echo kept >file");
    writer.release().ok();
    until("the Pod is gone", || release.pod(&writer).is_none());

    assert_eq!((reader.output("cat file"), stranger.output("ls")), ("kept\n".into(), "".into()));
    for run in [reader, stranger] {
        let pod = release.pod(&run).unwrap();
        assert_eq!(&pod["spec"]["nodeName"], node);
        assert!(pod["spec"]["affinity"].to_string().contains(&node.to_string()));
        run.release().ok();
    }
}

#[test]
fn a_pod_of_the_same_name_and_another_uid_is_not_adopted() {
    let release = Release::shared();
    let (run, _) = run_in(&release, json!({"start": "OnFirstCommand"}));
    run.sh("true");
    let original = release.pod(&run).unwrap();
    let copy = |labels: &Value| {
        let metadata = json!({"name": name(&original), "labels": labels, "annotations": original["metadata"]["annotations"]});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": original["spec"]});
        release.apply(pod).unwrap();
    };
    let resource = format!("pods/{}", name(&original));

    run.delete_sandbox().ok();
    copy(&original["metadata"]["labels"]);
    until("the copy is removed", || release.get(&resource).is_null());

    copy(&json!({}));
    run.exec(json!({"command": "true"})).refused(409, "name_conflict");
    run.release().ok();
    run.cleaned_up();
    let foreign = release.get(&resource);
    assert!(foreign["metadata"].is_object() && foreign["metadata"]["deletionTimestamp"].is_null());
    release.kubectl(&format!("delete {resource} --wait=false"));
}
