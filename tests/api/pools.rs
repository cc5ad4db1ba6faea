//! Warm pools on Docker.

use std::{collections::BTreeSet, fs};

use crate::support::*;

fn classes(spec: &str) -> String {
    format!("apiVersion: leasebox.dev/v1alpha1\nkind: SandboxClass\nmetadata: {{name: warm}}\nspec: {spec}\n")
}

fn pooled(spec: &str) -> Setup {
    let setup = Server::setup();
    let file = setup.directory().join("pools.yaml");
    fs::write(&file, classes(spec)).unwrap();
    setup.set("SANDBOX_CLASSES", file)
}

/// The containers in the pool, once there are so many and all are ready.
fn pool(server: &Server, size: usize) -> BTreeSet<String> {
    eventually_some("the pool is full", || {
        let is_pooled =
            |id: &String| server.engine().inspect(id).is_some_and(|it| text(&it["Name"]).contains("-pool-"));
        let ids: BTreeSet<_> = server.containers().into_iter().filter(is_pooled).collect();
        let ready = server
            .get("/metrics")
            .text()
            .contains(&format!("leasebox_pool_ready{{class=\"warm\"}} {size}\n"));
        (ready && ids.len() == size).then_some(ids)
    })
}

fn warm(server: &Server) -> Run {
    server.leased(json!({"class": "warm"}))
}

#[test]
fn a_pooled_sandbox_serves_one_run_once_under_its_classs_rules() {
    let setup = pooled("{pool: {size: 2}}");
    fs::create_dir_all(setup.state().join("skills/pool/mine")).unwrap();
    let server = setup.start();
    let before = pool(&server, 2);

    let runs: Vec<_> = (0..4).map(|_| server.run()).collect();
    let uses: Vec<_> = (runs.iter().cloned())
        .map(|run| {
            background(move || {
                (
                    run.lease(json!({"class": "warm"})).ok(),
                    run.sh("ls -AR ~; ls /sys/class/net; touch ~/mine"),
                )
                    .1
            })
        })
        .collect();
    let outcomes: Vec<_> = uses.into_iter().map(Background::join).collect();
    let used: BTreeSet<_> = outcomes.iter().map(|outcome| outcome.sandbox_id.clone()).collect();
    assert_eq!(used.len(), 4);
    assert!(used.is_superset(&before), "the pool was passed over");
    for Outcome { output, .. } in &outcomes {
        assert!(!output.contains("mine") && !output.contains("eth0") && output.contains("lo\n"), "{output}");
    }

    for run in &runs {
        run.release().ok();
        run.cleaned_up();
    }
    assert!(pool(&server, 2).is_disjoint(&used));
    assert_eq!(server.containers().len(), 2);
}

#[test]
fn a_claimed_sandbox_shows_and_reconciles_like_any_other() {
    let mut server = pooled("{pool: {size: 1}}").start();
    let waiting = pool(&server, 1);
    let run = warm(&server);
    let id = run.sh("echo kept > ~/file").sandbox_id;
    assert!(waiting.contains(&id));

    server.kill();
    server.restart();
    assert_eq!((run.ready(), run.output("cat ~/file")), (id.clone(), "kept\n".into()));
    let listed = items(&server.get("/v1/runs").ok()["containers"]);
    let [only] = &listed[..] else { panic!("{listed:?}") };
    let label = |name: &str| text(&only["labels"][format!("leasebox.{name}")]);
    assert_eq!(
        [label("run_id"), label("uid"), label("owner")],
        [run.id.clone(), run.uid.clone(), run.owner.clone()]
    );
    assert_eq!(text(&server.container(&run).unwrap()["Id"]), id);

    run.with_uid("other").delete_sandbox().refused(409, "uid_mismatch");
    run.release().ok();
    server.removes(&run, &id, "run_terminal");
}

#[test]
fn a_run_with_mounts_of_its_own_starts_cold() {
    let server = pooled("{pool: {size: 1}}").start();
    let waiting = pool(&server, 1);
    fs::create_dir_all(server.setup.state().join("skills/skilled")).unwrap();

    let with_workdir = server.leased(json!({"class": "warm", "workdir": "project"}));
    let with_skills = server.run().with_uid("skilled");
    with_skills.lease(json!({"class": "warm"})).ok();

    assert_eq!(with_workdir.output("pwd"), "/home/user/workspace/project\n");
    assert_eq!(with_skills.output("ls ~"), "skills\n");
    assert_eq!(pool(&server, 1), waiting);
}

#[test]
fn a_pool_counts_toward_capacity_and_gives_way_to_runs() {
    let server = pooled("{pool: {size: 3}}").set("SANDBOX_CONTAINER_MAX_CONTAINERS", "2").start();
    pool(&server, 2);

    let runs = [server.leased(json!({})), server.leased(json!({}))];
    let ids: BTreeSet<_> = runs.iter().map(Run::ready).collect();
    assert_eq!(BTreeSet::from_iter(server.containers()), ids);

    runs[0].release().ok();
    pool(&server, 1);
}

#[test]
fn a_pool_outlasts_a_restart_and_follows_its_class() {
    let mut server = pooled("{pool: {size: 2}}").start();
    let mut restart_with = |spec, size| {
        let before = server.containers();
        server.kill();
        fs::write(server.setup.directory().join("pools.yaml"), classes(spec)).unwrap();
        server.restart();
        let now = pool(&server, size);
        (before.iter().filter(|id| now.contains(*id)).count(), now)
    };
    restart_with("{pool: {size: 2}}", 2);

    assert_eq!(restart_with("{pool: {size: 1}}", 1).0, 1);
    let (kept, now) = restart_with("{pool: {size: 1}, resources: {pids: 99}}", 1);
    assert_eq!(kept, 0);
    assert_eq!(server.engine().inspect(now.first().unwrap()).unwrap()["HostConfig"]["PidsLimit"], 99);
}

#[test]
fn a_claim_that_a_crash_cuts_short_is_never_offered_again() {
    let (mut server, proxy) = pooled("{pool: {size: 1}}").start_behind_proxy();
    let half_claimed = pool(&server, 1).pop_first().unwrap();
    let renames = proxy.inject(Fault::HoldRequest, "/rename");
    let run = warm(&server);
    renames.wait_until_caught();
    server.kill();
    proxy.cut();
    drop(renames);

    server.restart();
    let (own, other) = (run.sh("true").sandbox_id, warm(&server).sh("true").sandbox_id);
    assert_ne!(other, half_claimed);
    eventually("it is the run's or gone", || own == half_claimed || !server.engine().exists(&half_claimed));
}
