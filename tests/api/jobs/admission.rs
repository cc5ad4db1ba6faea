//! What admits a job, what starts it, and what each key means.

use super::desk::*;
use crate::support::*;

fn at_once<T: Send + 'static>(work: impl Iterator<Item = impl FnOnce() -> T + Send + 'static>) -> Vec<T> {
    work.map(background).collect::<Vec<_>>().into_iter().map(Background::join).collect()
}

#[test]
fn no_mode_replaces_the_approval_and_one_approval_admits_one_job() {
    let server = setup().start();
    let desk = Desk::at(&server);
    for mode in ["approval", "full_access", "debug"] {
        desk.permit(json!({"permission_mode": mode}));
        let (proposal, twin) = (desk.proposed(manifest("true")), desk.proposed(manifest("true")));
        assert_eq!(desk.verdict(&proposal), "approval_required");
        desk.decide(&proposal, "approve").ok();
        assert_eq!(desk.verdict(&twin), "approval_required");
        let verdicts =
            at_once((0..6).map(|_| (desk.clone(), proposal.clone())).map(|(d, p)| move || d.verdict(&p)));
        assert_eq!(verdicts.iter().filter(|code| *code == "none").count(), 1, "{verdicts:?}");
    }
}

#[test]
fn the_first_decision_stands() {
    let server = setup().start();
    let desk = Desk::at(&server);
    let proposal = desk.proposed(manifest("true"));
    assert_eq!(desk.decide(&proposal, "deny").ok(), desk.decide(&proposal, "deny").ok());
    desk.decide(&proposal, "approve").refused(409, "already_decided");
    assert_eq!(desk.verdict(&proposal), "approval_required");
    desk.decide("proposal-0", "approve").refused(404, "not_found");
}

#[test]
fn a_denial_replays_the_same_and_never_becomes_a_grant() {
    let mut server = setup().start();
    let desk = Desk::at(&server);
    let proposal = desk.proposed(manifest("true"));
    let key = unique("key");
    let denial = desk.admit_as(&key, &proposal).ok();
    assert_eq!((&denial["allowed"], &denial["replayed"]), (&json!(false), &json!(false)));
    desk.decide(&proposal, "approve").ok();
    server.restart();
    assert_eq!(desk.admit_as(&key, &proposal).ok(), with(denial, "replayed", json!(true)));
    assert_eq!(desk.verdict(&proposal), "none");
}

#[test]
fn admit_start_and_cancel_each_have_their_own_keys() {
    let (server, proxy) = setup().start_behind_proxy();
    let desk = Desk::at(&server);
    let (proposal, other) = (desk.approved(manifest("sleep 300")), desk.admitted(manifest("true")));
    let key = format!("{:k<255}", unique("key"));
    server.post("/v1/jobs/admissions", &json!({"proposal_id": proposal})).refused(400, "invalid_request");
    desk.admit_as(&format!("{key}k"), &proposal).refused(400, "invalid_request");

    let admission = desk.admit_as(&key, &proposal).ok();
    assert_eq!(desk.admit_as(&key, &proposal).ok(), with(admission.clone(), "replayed", json!(true)));
    desk.admit_as(&key, &desk.approved(manifest("true"))).refused(409, "idempotency_conflict");

    let job = Job { api: server.api.clone(), id: text(&admission["admission_id"]) };
    for route in ["starts", "cancellations"] {
        let replies = at_once(
            (0..4).map(|_| (job.clone(), key.clone())).map(|(job, key)| move || job.post(route, &key).ok()),
        );
        assert_eq!(replies.iter().filter(|reply| reply["replayed"] == false).count(), 1, "{route}");
        other.post(route, &key).refused(409, "idempotency_conflict");
        job.post("starts", &unique("key")).refused(409, "already_started");
        eventually("the container is asked for", || !proxy.requests("POST /containers/create").is_empty());
    }
    let receipt = job.receipt();
    assert_eq!(job.post("starts", &key).ok(), with(receipt, "replayed", json!(true)));
    assert_eq!(proxy.requests("POST /containers/create").len(), 1);
    assert_eq!(other.status()["state"], "admitted");
}

#[test]
fn policy_limits_executables_and_resources() {
    let spec =
        json!({"resources": {"memory": "256Mi", "cpu": "1", "pids": 64}, "jobs": {"executables": ["sh"]}});
    let server = with_classes(setup(), &[("strict", spec)]).start();
    let desk = Desk::on_terms(&server, json!({"class": "strict"}));
    assert_eq!(desk.verdict(&desk.approved(manifest("true"))), "none");
    for (path, value) in [
        ("command.executable", json!("/workspace/sh")),
        ("resources.cpu_quota_millis", json!(1001)),
        ("resources.memory_bytes", json!((256 << 20) + 1)),
        ("resources.pids", json!(65)),
    ] {
        assert_eq!(
            desk.verdict(&desk.approved(with(manifest("true"), path, value))),
            "policy_denied",
            "{path}"
        );
    }
}

#[test]
fn only_the_holder_of_the_lease_proposes_and_is_admitted() {
    let server = setup().start();
    let desk = Desk::at(&server);
    Desk(desk.with_owner("another")).propose(manifest("true")).refused(409, "owner_changed");
    let elsewhere = json!({"run_id": desk.id, "manifest": manifest("true"), "workdir": "elsewhere"});
    server.post("/v1/jobs/proposals", &desk.body(elsewhere)).refused(409, "workdir_mismatch");

    let (proposal, job) = (desk.approved(manifest("true")), desk.admitted(manifest("true")));
    desk.release_as("yielded").ok();
    desk.with_owner("another").lease(json!({})).ok();
    assert_eq!(desk.verdict(&proposal), "permission_denied");
    job.start().refused(409, "authority_changed");
}

#[test]
fn an_admission_binds_its_terms_and_a_change_even_undone_refuses_the_start_for_good() {
    let server = setup().start();
    let desk = Desk::at(&server);
    let status = desk.admitted(manifest("true")).status();
    let bound = &status["admission"];
    assert_eq!(bound["image_reference"], server.engine().image_id(SANDBOX_IMAGE));
    assert_eq!(bound["manifest_digest"], status["proposal"]["manifest_digest"]);
    assert_eq!(bound["budget"], json!({"seconds": 3600, "calls": 100}));
    assert_eq!(
        (&bound["permission_mode"], &bound["readiness"]["status"]),
        (&json!("approval"), &json!("ready"))
    );
    assert_eq!(text(&bound["epoch_digest"]).len(), 64);

    for changes in [
        vec![json!({"permission_mode": "debug"}), json!({"permission_mode": "approval"})],
        vec![json!({"budget": {"calls": 50}})],
    ] {
        let job = desk.admitted(manifest("true"));
        changes.into_iter().for_each(|change| drop(desk.permit(change)));
        let refusal = job.start().refused(409, "authority_changed");
        assert_eq!(job.start().refused(409, "authority_changed"), refusal);
        job.post("starts", &unique("key")).refused(409, "authority_changed");
        assert_eq!(job.steps(), ["admitted", "start_refused"]);
    }
    assert_eq!(server.containers(), [""; 0]);
}

#[test]
fn calls_are_charged_atomically_and_never_for_a_denial() {
    let server = setup().start();
    let desk = Desk::at(&server);
    desk.permit(json!({"budget": {"calls": 3}}));
    assert_eq!(desk.permit(json!({"permission_mode": "debug"}))["budget"], json!({"calls": 3}));
    assert_eq!(desk.verdict(&desk.proposed(manifest("true"))), "approval_required");
    let proposals: Vec<_> = (0..8).map(|_| (desk.clone(), desk.approved(manifest("true")))).collect();
    let mut verdicts = at_once(proposals.into_iter().map(|(desk, proposal)| move || desk.verdict(&proposal)));
    verdicts.sort();
    assert_eq!(verdicts, [&["budget_exhausted"; 5][..], &["none"; 3]].concat());
}

#[test]
fn a_timeout_narrows_to_the_seconds_that_are_left() {
    let server = setup().start();
    let desk = Desk::at(&server);
    desk.permit(json!({"budget": {"seconds": 400}}));
    let [first, second, third] = [(); 3].map(|()| desk.admitted(manifest("sleep 300")));
    assert_eq!(first.start().ok()["timeout_seconds"], 300);
    assert_eq!(second.start().ok()["timeout_seconds"], 100);
    third.start().refused(409, "budget_exhausted");
    first.cancel().ok();
    let used = first.receipt()["duration_ms"].as_u64().unwrap();
    assert_eq!(desk.admitted(manifest("true")).status()["timeout_seconds"], 300 - used.div_ceil(1000));

    let desk = Desk::at(&server);
    desk.permit(json!({"budget": {"seconds": 1}}));
    assert_eq!(ending(&desk.finished(manifest("sleep 300")).1), ("timed_out", "job_timed_out"));
    assert_eq!(desk.verdict(&desk.approved(manifest("true"))), "budget_exhausted");
}

#[test]
fn a_job_counts_toward_capacity_and_a_start_without_room_can_be_sent_again() {
    let server = setup().set("SANDBOX_CONTAINER_MAX_CONTAINERS", "1").start();
    let desk = Desk::at(&server);
    let (first, second) = (desk.started(manifest("sleep 300")), desk.admitted(manifest("true")));
    first.asleep(server.engine());
    desk.exec(json!({"command": "true"})).refused(429, "at_capacity");
    second.start().refused(429, "at_capacity");
    first.cancel().ok();
    eventually("there is room", || second.start().status == 200);
    assert_eq!(ending(&second.receipt()), ("succeeded", "none"));
}
