//! Output as it is written, over plain HTTP.

use base64_simd::STANDARD;

use crate::support::*;

/// More than all the buffers between a command and its reader hold.
const LARGE: usize = 40 << 20;

fn numbers(last: u32) -> Vec<u8> {
    (1..=last).map(|number| format!("{number}\n")).collect::<String>().into()
}

#[test]
fn bytes_come_exactly_and_with_stderr_apart() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let input: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    let request = json!({"command": r"cat; printf '\377no newline' >&2; exit 7", "stdin_b64": STANDARD.encode_to_string(&input)});
    let all = run.stream(request).rest();
    assert!(all.stdout == input);
    assert_eq!((&all.stderr[..], all.ending()), (&b"\xffno newline"[..], (7, "exit")));
    assert_eq!((all.offsets, &all.last["truncated"]), (vec![0], &json!(false)));

    let missing = run.stream(json!({"argv": ["no-such-program"]})).rest();
    assert_eq!(
        (missing.ending().0, &missing.stderr[..]),
        (127, &b"no-such-program: command not found\n"[..])
    );
}

#[test]
fn output_comes_while_the_command_runs_and_its_id_cancels_it() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let mut stream = run.stream(json!({"command": "printf ready; sleep 300"}));
    let position = stream.position();
    assert_eq!(position["sandbox_id"], run.ready());
    stream.shows("ready");
    assert_eq!(run.cancel(&text(&position["command_id"])).ok()["cancelled"], true);
    assert_eq!(stream.rest().ending(), (143, "cancel"));
}

#[test]
fn a_budget_and_a_timeout_hold_when_they_are_asked_for() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let request =
        json!({"command": "seq 999; seq 999 >&2; sleep 300", "output_budget": 99, "timeout_seconds": 3});
    let all = run.stream(request).rest();
    assert_eq!((all.stdout.len() + all.stderr.len(), &all.last["truncated"]), (99, &json!(true)));
    assert_eq!(all.ending(), (124, "timeout"));
}

#[test]
fn a_refusal_before_the_start_is_an_http_error_and_one_after_it_a_frame() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let refused = |run: &Run, offset, fields| refusal(run.stream_from(offset, fields));
    refused(&run.with_owner("another"), 0, json!({"command": "true"})).refused(409, "owner_changed");
    refused(&run, 0, json!({"command": "true", "cwd": "/nowhere"})).refused(400, "invalid_request");
    refused(&run, 0, json!({"command": "true", "sandbox_id": "gone"})).refused(409, "command_lost");
    refused(&run, 1, json!({"command": "true"})).refused(400, "invalid_request");
    refused(&run, 1, json!({"command": ": >/tmp/ran", "command_id": "new"})).refused(404, "not_found");
    assert_eq!(run.output("ls /tmp"), "");
    let once = json!({"command": "echo", "command_id": "once"});
    run.stream(once.clone()).rest();
    refused(&run, 2, once.clone()).refused(400, "invalid_request");
    run.exec(once).refused(409, "command_id_in_use");
    service.get(&run.path("/stream")).refused(400, "invalid_request");

    let mut stream = run.stream(json!({"command": "sleep 300"}));
    run.release().ok();
    assert_eq!(stream.rest().last["reason_code"], "run_terminal");
}

#[test]
fn a_stalled_reader_holds_back_its_own_command_and_nothing_else() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let flood = |id| json!({"command": format!("head -c {LARGE} /dev/zero; : >/tmp/done"), "command_id": id});
    let (mut patient, mut cancelled) = (run.stream(flood("patient")), run.stream(flood("cancelled")));
    throughout(1.0, "the floods wait while other commands run", || run.output("ls /tmp").is_empty());
    assert_eq!(run.cancel("cancelled").ok()["cancelled"], true);
    assert_eq!(cancelled.rest().ending(), (143, "cancel"));
    let all = patient.rest();
    assert_eq!((all.stdout.len(), all.ending()), (LARGE, (0, "exit")));
}

#[test]
fn a_stream_resumes_where_its_connection_dropped() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let request = json!({"command": "echo ran >>/tmp/runs; seq 3000000", "command_id": "count"});
    let mut output = Vec::new();
    for wanted in [1, 5 << 20, 20 << 20] {
        let mut stream = run.stream_from(output.len(), request.clone()).unwrap();
        assert_eq!(stream.position()["offset"], output.len());
        while output.len() < wanted {
            let Frame::Stdout(bytes) = stream.frame() else { panic!("the output ended early") };
            output.extend_from_slice(&bytes);
        }
    }
    output.extend(run.stream_from(output.len(), request.clone()).unwrap().rest().stdout);
    assert!(output == numbers(3_000_000));
    assert_eq!(run.output("cat /tmp/runs"), "ran\n");
    refusal(run.stream_from(0, request)).refused(409, "result_expired");
}

#[test]
fn a_stream_that_nobody_can_resume_ends_with_its_connection() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let unread = STANDARD.encode_to_string(vec![0; 4 << 20]);
    let named = run.stream(json!({"argv": ["sleep", "301"], "command_id": "named"}));
    let nameless = run.stream(json!({"argv": ["sleep", "302"], "stdin_b64": unread}));
    assert!(run.runs("sleep 302"));
    drop((named, nameless));
    eventually("the nameless one is gone", || !run.runs("sleep 302"));
    assert!(run.runs("sleep 301"));
}

#[test]
fn output_many_times_the_memory_limit_gets_through() {
    let service = Service::start();
    let run = service.leased(json!({"class": "small"}));
    let mut stream = run.stream(json!({"command": "head -c 200M /dev/zero", "command_id": "large"}));
    stream.position();
    let mut length = 0;
    while let Frame::Stdout(bytes) = stream.frame() {
        length += bytes.len();
    }
    assert_eq!(length, 200 << 20);
}
