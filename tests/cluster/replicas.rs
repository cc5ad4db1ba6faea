//! Several controllers on one PostgreSQL.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use crate::{
    classes::define,
    harness::{Nodes, Release, awaited, name, until},
    support::{Outcome, Run, Value, json, text, within},
};

/// As a careful worker does: again, under the same ids, until it has the result.
fn persist(release: &Release, run: &mut Run, command: Value) -> Outcome {
    awaited("the command has a result", || match run.send(command.clone()).join() {
        Ok(reply) if reply.status != 503 => Some(reply.outcome()),
        _ => {
            run.api = release.api();
            None
        }
    })
}

#[test]
fn any_replica_serves_any_run_and_killing_the_leader_loses_nothing() {
    let release = Release::replicated("workspaces.enabled=false");
    let [leader, follower] = &release.by_rank()[..] else { panic!("two replicas") };
    let run = release.replica(leader).leased(json!({"ttl_seconds": 300}));
    let through = |pod, run: &Run| Run { api: release.replica(pod), ..run.clone() };
    let other = through(follower, &run);

    // The leader has sent no command, and must not take the sandbox for unused.
    let sandbox = other.sh("echo kept >note").sandbox_id;
    run.exec(json!({"command": "true", "workdir": "another"})).refused(409, "workdir_mismatch");
    let sleeper = run.begin(json!({"command": "sleep 300", "command_id": "sleeper"}));
    assert_eq!(other.cancel("sleeper").ok()["cancelled"], true);
    assert_eq!(sleeper.reply().outcome().ending(), (143, "cancel"));

    let (brief, abandoned) = (other.api.leased(json!({})), other.api.leased(json!({})));
    abandoned.sh("true");
    let renewed = brief.begin(json!({"command": "until [ -e go ]; do sleep 0.1; done"}));
    let script = "echo ran >>log; until [ -e go ]; do sleep 0.1; done; cat log note";
    let command =
        json!({"command": script, "command_id": "once", "sandbox_id": sandbox, "timeout_seconds": 200});
    let _cut_off = run.send(command.clone());
    other.wait_for_file("log");
    let before = release.shows(&run, "Running");

    brief.lease(json!({"ttl_seconds": 5})).ok();
    abandoned.lease(json!({"ttl_seconds": 3})).ok();
    Nodes::if_ours().inspect(|nodes| nodes.freeze(leader));
    let killed = Instant::now();
    release.kubectl(&format!("delete pod {} --force --grace-period 0", name(leader)));
    // Renewals reach their sandbox while nobody leads.
    within(Duration::from_secs(20).saturating_sub(killed.elapsed()), "cleanup resumes", || {
        brief.lease(json!({"ttl_seconds": 5})).ok();
        release
            .pod(&abandoned)
            .is_none_or(|pod| pod["metadata"]["deletionTimestamp"].is_string())
            .then_some(())
    });
    eprintln!("cleanup resumed {:?} after the kill", killed.elapsed());

    brief.output(": >go");
    assert_eq!(renewed.reply().outcome().ending(), (0, "exit"));
    other.output(": >go");
    assert_eq!(other.exec(command).outcome().output, "ran\nkept\n");
    until("the new leader reports", || release.get(&format!("sandboxes/{}", abandoned.id)).is_null());
    assert_eq!(release.shows(&run, "Running"), before);
    for run in [other, brief] {
        run.release().ok();
        run.cleaned_up();
    }
}

#[test]
fn an_upgrade_under_load_loses_and_repeats_no_command_and_an_uninstall_leaves_no_pod() {
    let release = Release::replicated("workspaces.enabled=false");
    let nodes = release.kubectl("get nodes --output jsonpath={..labels.kubernetes\\.io/hostname}");
    let runs: Vec<_> = (nodes.split_whitespace().take(2).enumerate())
        .map(|(number, node)| {
            let class = format!("on-{number}");
            let placement = json!({"kubernetes.io/hostname": node});
            define(
                &release,
                &class,
                json!({"nodeSelector": placement, "tolerations": [{"operator": "Exists"}]}),
            );
            let run = release.api().run();
            until("each replica knows the class", || {
                run.lease(json!({"class": class, "ttl_seconds": 600})).status == 200
            });
            (run.sh("true").sandbox_id, run)
        })
        .collect();
    let used: BTreeSet<_> = release.pods().iter().map(|pod| text(&pod["spec"]["nodeName"])).collect();
    assert_eq!(used.len(), 2, "sandboxes run on two nodes");

    let names = || release.controllers().iter().map(name).collect::<BTreeSet<_>>();
    let (old, is_upgraded) = (names(), AtomicBool::new(false));
    thread::scope(|scope| {
        for (sandbox, run) in &runs {
            let (release, is_upgraded, mut run) = (&release, &is_upgraded, run.clone());
            scope.spawn(move || {
                for count in (1..2000).take_while(|_| !is_upgraded.load(Relaxed)) {
                    let script = "echo >>log; sleep 0.1; wc -l <log";
                    let command =
                        json!({"command": script, "command_id": format!("n{count}"), "sandbox_id": sandbox});
                    assert_eq!(persist(release, &mut run, command).output, format!("{count}\n"));
                }
            });
        }
        release.set("podAnnotations.revision=two");
        until("the old replicas are gone", || {
            old.iter().all(|pod| release.get(&format!("pods/{pod}")).is_null())
        });
        is_upgraded.store(true, Relaxed);
    });
    assert_eq!(names().len(), 2);

    for (_, run) in &runs {
        release.shows(run, "Running");
        Run { api: release.api(), ..run.clone() }.lease(json!({"ttl_seconds": 600})).ok();
    }
    release.helm("uninstall leasebox");
    until("nothing is left", || {
        ["pods", "sandboxes", "leases"].iter().all(|kind| release.list(kind).is_empty())
    });
}
