//! Who may do what: the switch, the two tokens, and classes that run nothing but jobs.

use std::fs;

use super::desk::*;
use crate::support::*;

#[test]
fn jobs_are_off_by_default() {
    let server = Server::setup().set("SANDBOX_APPROVER_TOKEN", APPROVER).start();
    assert_eq!(server.get("/v1/whoami").ok(), json!({"role": "runner", "jobs_enabled": false}));
    let readiness = server.post("/v1/jobs/readiness", &json!({"manifest": manifest("true")})).ok();
    let answer = ["status", "reason_code", "remediation_code"].map(|field| text(&readiness[field]));
    assert_eq!(answer, ["disabled", "feature_disabled", "enable_docker_sandbox"]);

    let desk = Desk(server.run());
    desk.propose(manifest("true")).refused(403, "feature_disabled");
    desk.admit_as("key", "proposal-1").refused(403, "feature_disabled");
    desk.decide("proposal-1", "approve").refused(401, "unauthorized");
}

#[test]
fn jobs_need_an_approver_token_of_their_own() {
    for token in ["", "short", TOKEN, &format!("{TOKEN}\n")] {
        let refusal = setup().set("SANDBOX_APPROVER_TOKEN", token).refusal();
        assert!(refusal.contains("SANDBOX_APPROVER_TOKEN") && !refusal.contains(TOKEN), "{refusal}");
    }
    let generated = setup().set("SANDBOX_RUNNER_TOKEN", "");
    fs::create_dir_all(generated.state()).unwrap();
    fs::write(generated.state().join("token"), APPROVER).unwrap();
    assert!(generated.refusal().contains("must differ"));
}

#[test]
fn only_the_approver_approves_and_it_can_run_nothing() {
    let server = setup().start();
    let desk = Desk::at(&server);
    let approver = desk.approver();
    let approval = json!({"proposal_id": desk.proposed(manifest("true")), "decision": "approve"});
    server.post("/v1/jobs/approvals", &approval).refused(403, "forbidden");
    server.put(&desk.path("/permissions"), &json!({"budget": {"calls": 999}})).refused(403, "forbidden");
    assert_eq!(approver.get("/v1/whoami").ok(), json!({"role": "approver", "jobs_enabled": true}));

    // Whatever routes there are, these are all that the token opens.
    let mut open = Vec::new();
    let document = server.get("/openapi.json").ok();
    for (template, item) in document["paths"].as_object().unwrap() {
        let segments =
            template.split('/').map(|segment| if segment.starts_with('{') { "1" } else { segment });
        let path = segments.collect::<Vec<_>>().join("/");
        for (method, _) in item.as_object().unwrap().iter().filter(|(_, it)| it["security"].is_null()) {
            if approver.send(&method.to_uppercase(), &path, b"").status != 403 {
                open.push(format!("{method} {template}"));
            }
        }
    }
    open.sort();
    let expected = "get /v1/classes, get /v1/health, get /v1/jobs, get /v1/jobs/proposals, \
        get /v1/jobs/proposals/{proposal_id}, get /v1/jobs/{admission_id}, get /v1/jobs/{admission_id}/artifacts, \
        get /v1/jobs/{admission_id}/artifacts/{path}, get /v1/jobs/{admission_id}/logs, get /v1/sandboxes, \
        get /v1/sandboxes/{run}, get /v1/stats, get /v1/whoami, post /v1/jobs/approvals, post /v1/jobs/readiness, \
        put /v1/runs/{run}/permissions";
    assert_eq!(open.join(", "), expected);
}

#[test]
fn an_approver_lists_what_waits_and_sees_exactly_what_will_run() {
    let server = setup().start();
    let (desk, other) = (Desk::at(&server), Desk::at(&server));
    let waiting = desk.proposed(in_workdir("echo \u{202e}\u{1b}"));
    let job = desk.admitted(manifest("true"));
    let denied = other.proposed(manifest("true"));
    other.decide(&denied, "deny").ok();

    let list = |query: &str| items(&desk.approver().get(&format!("/v1/jobs{query}")).ok()["items"]);
    let states = |query: &str| list(query).iter().map(|it| text(&it["state"])).collect::<Vec<_>>();
    assert_eq!(states("/proposals"), ["denied", "admitted", "pending"]);
    assert_eq!(states("/proposals?limit=1&offset=1"), ["admitted"]);
    assert_eq!(states(&format!("/proposals?run_id={}", other.id)), ["denied"]);
    let [pending] = &list("/proposals?pending=true")[..] else { panic!("one is pending") };
    assert_eq!((&pending["proposal_id"], &pending["image"]), (&json!(waiting), &json!(SANDBOX_IMAGE)));
    assert_eq!(pending["manifest"]["command"], in_workdir("echo \u{202e}\u{1b}")["command"]);
    assert_eq!(pending["workdir"], desk.row()["workdir"]);

    assert_eq!(states("?pending=true"), ["admitted"]);
    job.cancel().ok();
    assert_eq!((states(""), states("?pending=true").len()), (vec!["finished".into()], 0));
    server.get("/v1/jobs?limit=201").refused(400, "invalid_request");
    server.get("/v1/jobs/job-0").refused(404, "not_found");
}

#[test]
fn a_class_that_is_gone_still_refuses_commands() {
    let mut server = with_classes(setup(), &[("strict", json!({"jobs": {"allowExec": false}}))]).start();
    let run = server.leased(json!({"class": "strict"}));
    server.kill();
    fs::write(server.setup.setting("SANDBOX_CLASSES").unwrap(), "").unwrap();
    server.restart();
    run.exec(json!({"command": "true"})).refused(403, "policy_denied");
}

#[test]
fn a_class_can_refuse_every_way_round_an_approval() {
    let classes = [("default", json!({"jobs": {"allowExec": false}})), ("heir", json!({}))];
    let server = with_classes(setup(), &classes).start();
    let desk = Desk::on_terms(&server, json!({"workdir": "w", "class": "heir"}));
    fs::write(desk.workdir(&server).join("data"), "kept").unwrap();

    let command = desk.body(json!({"command": "touch made"})).to_string();
    let at = |rest: &str| desk.path(&format!("{rest}?{}&path=data", desk.query()));
    for (method, path) in [
        ("POST", desk.path("/exec")),
        ("POST", desk.path("/stream")),
        ("POST", desk.path("/commands")),
        ("PUT", at("/files")),
        ("PUT", at("/files/tree")),
        ("DELETE", at("/files")),
    ] {
        server.send(method, &path, command.as_bytes()).refused(403, "policy_denied");
    }
    let upgrade = server.with_header("connection", "upgrade").with_header("upgrade", "tcp");
    upgrade.get(&at("/ports/80")).refused(403, "policy_denied");
    assert_eq!(server.containers(), [""; 0]);

    assert_eq!(server.get(&at("/files")).text(), "kept");
    desk.exec(json!({"command": "true"})).refused(403, "policy_denied");
    assert_eq!(desk.finished(in_workdir("ls; cat data")).0.stdout(), "data\nkept");
}
