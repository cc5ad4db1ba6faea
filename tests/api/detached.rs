//! Commands that nobody waits for, and their logs.

use crate::support::*;

#[track_caller]
fn status(run: &Run, id: &str) -> Reply {
    run.api.get(&run.path(&format!("/commands/{id}?{}", run.query())))
}

#[track_caller]
fn list(run: &Run) -> Reply {
    run.api.get(&run.path(&format!("/commands?{}", run.query())))
}

#[track_caller]
fn ended(run: &Run, id: &str) -> Value {
    eventually_some("the command ends", || Some(status(run, id).ok()).filter(|it| it["running"] == false))
}

#[test]
fn a_server_lasts_until_it_is_cancelled() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let request =
        json!({"argv": ["python3", "-um", "http.server", "-b", "127.0.0.1", "8000"], "command_id": "web"});
    let started = run.detach(request.clone()).ok();
    assert_eq!((&started["running"], &started["exit_code"]), (&json!(true), &Value::Null));
    assert_eq!(started["command"], "python3 -um http.server -b 127.0.0.1 8000");
    let mut log = run.logs("web", "follow=true").unwrap();
    log.shows("Serving HTTP");
    run.output("curl -sf 127.0.0.1:8000/");

    run.detach(request).ok();
    run.detach(json!({"command": "true", "command_id": "web"})).refused(409, "command_id_in_use");
    let second = text(&run.detach(json!({"command": "exit 3"})).ok()["command_id"]);
    assert_eq!(ended(&run, &second)["exit_code"], 3);
    let ids: Vec<_> = items(&list(&run).ok()["items"]).iter().map(|it| text(&it["command_id"])).collect();
    assert_eq!(ids, ["web", &second]);

    assert_eq!(run.cancel("web").ok()["cancelled"], true);
    let rest = log.rest();
    assert!(String::from_utf8_lossy(&rest.stderr).contains("GET / HTTP"));
    assert_eq!((rest.ending(), &status(&run, "web").ok()["ended_by"]), ((143, "cancel"), &json!("cancel")));
}

#[test]
fn a_log_resumes_from_an_offset() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let script = "cat; until [ -e /tmp/go ]; do sleep 0.02; done; printf two";
    run.detach(json!({"command": script, "command_id": "steps", "stdin_b64": "b25l"})).ok();
    eventually("it has written", || status(&run, "steps").ok()["output_bytes"] == 3);
    let so_far = run.logs("steps", "offset=1").unwrap().rest();
    assert_eq!((so_far.text(), so_far.offsets, so_far.last), ("ne".into(), vec![1], Value::Null));
    refusal(run.logs("steps", "offset=4")).refused(400, "invalid_request");

    let mut followed = run.logs("steps", "offset=3&follow=true").unwrap();
    run.output(": >/tmp/go");
    assert_eq!(followed.rest().text(), "two");
    let whole = run.logs("steps", "").unwrap().rest();
    assert_eq!((&*whole.text(), whole.ending()), ("onetwo", (0, "exit")));
}

#[test]
fn a_log_is_bounded_and_no_reader_holds_its_command_back() {
    let service = Service::start();
    let run = service.leased(json!({"class": "small"}));
    let script = "until [ -e /tmp/go ]; do sleep 0.02; done; head -c 100M /dev/zero; printf end";
    run.detach(json!({"command": script, "command_id": "noisy"})).ok();
    let mut stalled = run.logs("noisy", "follow=true").unwrap();
    run.output(": >/tmp/go");
    let written = (100 << 20) + 3;
    assert_eq!(ended(&run, "noisy")["output_bytes"], written);

    let late = run.logs("noisy", "").unwrap().rest();
    assert!((1 << 20..2 << 20).contains(&late.stdout.len()) && late.stdout.ends_with(b"end"));
    assert_eq!(late.offsets, [written - late.stdout.len() as u64]);
    let gappy = stalled.rest();
    assert_eq!((gappy.offsets[0], gappy.offsets.last()), (0, late.offsets.last()));
    assert!(gappy.stdout.ends_with(&late.stdout));
}

#[test]
fn detached_commands_and_their_readers_are_counted() {
    let service = Service::start();
    let run = service.leased(json!({"class": "busybox"}));
    let sleeper = |id: usize| run.detach(json!({"argv": ["sleep", "300"], "command_id": id.to_string()}));
    (0..8).for_each(|id| drop(sleeper(id).ok()));
    sleeper(8).refused(429, "too_many_commands");

    let readers: Vec<_> = (0..40).map(|_| run.logs("0", "follow=true").unwrap()).collect();
    refusal(run.logs("0", "")).refused(429, "sandbox_exhausted");
    assert_eq!(run.cancel("1").ok()["cancelled"], true);
    sleeper(8).ok();
    drop(readers);
    eventually("a reader fits again", || run.logs("0", "").is_ok());
}

#[test]
fn only_the_holder_sees_them_and_they_end_with_the_lease() {
    let service = Service::start();
    let run = service.leased(json!({"class": "busybox"}));
    run.detach(json!({"command": "true", "cwd": "/nowhere"})).refused(400, "invalid_request");
    run.detach(json!({"command": "sleep 300", "command_id": "mine"})).ok();
    status(&run, "unknown").refused(404, "not_found");
    refusal(run.logs("unknown", "")).refused(404, "not_found");
    let stranger = run.with_owner("another");
    for reply in [list(&stranger), status(&stranger, "mine"), refusal(stranger.logs("mine", ""))] {
        reply.refused(409, "owner_changed");
    }

    let mut log = run.logs("mine", "follow=true").unwrap();
    run.release().ok();
    assert_eq!(log.rest().last["reason_code"], "run_terminal");
    list(&run).refused(409, "run_terminal");
}
