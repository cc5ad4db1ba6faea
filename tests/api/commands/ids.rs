//! Command ids: joining, replaying and cancelling.

use super::{assert_no_process, base64, in_both_images, in_classes, in_default_image};
use crate::support::{eventually, json};

#[test]
fn the_same_id_runs_once_and_every_caller_gets_the_result() {
    in_both_images(|run| {
        let script =
            "echo ran >>/tmp/runs; cat; until [ -e /tmp/go ]; do sleep 0.02; done; echo after; exit 3";
        let request = json!({"command": script, "command_id": "once", "stdin_b64": base64("before\n")});
        let mut callers = vec![run.send(request.clone()), run.send(request.clone())];
        run.wait_for_file("/tmp/runs");
        callers.push(run.send(request.clone()));
        run.output("touch /tmp/go");

        let mut outcomes: Vec<_> = callers.into_iter().map(|caller| caller.reply().outcome()).collect();
        outcomes.push(run.exec(request).outcome());
        assert_eq!((&*outcomes[0].output, outcomes[0].exit_code), ("before\nafter\n", 3));
        assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "{outcomes:?}");
        assert_eq!(run.output("cat /tmp/runs"), "ran\n");
    });
}

#[test]
fn an_id_belongs_to_one_request() {
    in_default_image(|run| {
        let request = json!({"command": "echo ran >>/tmp/runs", "command_id": "taken"});
        run.exec(request.clone()).outcome();
        for (field, value) in [
            ("command", json!("echo other >>/tmp/runs")),
            ("python", json!(true)),
            ("stdin_b64", json!(base64("x"))),
            ("envs", json!({"A": "b"})),
            ("cwd", json!("/tmp")),
        ] {
            let mut other = request.clone();
            other[field] = value;
            run.exec(other).refused(409, "command_id_in_use");
        }
        assert_eq!(run.output("cat /tmp/runs"), "ran\n");
    });
}

#[test]
fn commands_without_an_id_and_ids_of_other_runs_are_distinct() {
    in_default_image(|run| {
        let count = "echo >>/tmp/runs; wc -l </tmp/runs";
        assert_eq!([run.output(count), run.output(count)], ["1\n", "2\n"]);

        let request = json!({"command": count, "command_id": "shared"});
        assert_eq!(run.exec(request.clone()).outcome().output, "3\n");
        assert_eq!(run.api.leased(json!({})).exec(request).outcome().output, "1\n");
    });
}

#[test]
fn a_result_that_is_no_longer_kept_is_an_error_and_never_a_second_execution() {
    in_classes(&["small"], |run| {
        let request = |n| {
            let script = format!("echo {n} >>/tmp/runs; yes 0123456789abcdef | head -c 4000000");
            json!({"command": script, "command_id": format!("large-{n}"), "output_budget": 4 << 20})
        };
        // Together they are more than the sandbox's memory.
        for n in 0..18 {
            assert_eq!(run.exec(request(n)).outcome().output.len(), 4_000_000);
        }
        run.exec(request(0)).refused(409, "result_expired");
        assert_eq!(run.output("grep -cx 0 /tmp/runs"), "1\n");
    });
}

#[test]
fn a_command_bound_to_a_replaced_sandbox_is_reported_lost() {
    in_default_image(|run| {
        let sandbox = run.api.post(&run.path("/sandbox"), &run.body(json!({}))).ok()["sandbox_id"].clone();
        let request = json!({"command": "touch /tmp/ran", "command_id": "bound", "sandbox_id": sandbox});
        assert_eq!(run.exec(request.clone()).ok()["sandbox_id"], sandbox);
        assert_eq!(run.delete_sandbox().ok(), json!({"deleted": true}));

        run.exec(request).refused(409, "command_lost");
        let next = run.sh("ls /tmp");
        assert_eq!(next.output, "");
        assert_ne!(next.sandbox_id, sandbox);
    });
}

#[test]
fn a_cancel_is_true_once_no_process_is_left() {
    in_both_images(|run| {
        let script = "trap '' TERM; echo so far; setsid sleep 300 & touch /tmp/up; sleep 300";
        let request = json!({"command": script, "command_id": "doomed"});
        let command = run.send(request.clone());
        run.wait_for_file("/tmp/up");

        assert_eq!(run.cancel("doomed").ok(), json!({"cancelled": true}));
        assert_no_process(run);
        let outcome = command.reply().outcome();
        assert_eq!((&*outcome.output, outcome.ending()), ("so far\n", (143, "cancel")));
        assert_eq!(run.exec(request).outcome(), outcome, "a retry does not run it again");
    });
}

#[test]
fn a_cancel_is_false_for_an_unknown_or_finished_id() {
    in_default_image(|run| {
        assert_eq!(run.cancel("later").ok(), json!({"cancelled": false}));
        assert_eq!(
            run.exec(json!({"command": "true", "command_id": "later"})).outcome().ending(),
            (0, "exit")
        );
        assert_eq!(run.cancel("later").ok(), json!({"cancelled": false}));
    });
}

#[test]
fn a_cancel_that_is_retried_on_false_stops_a_command_whenever_it_arrives() {
    in_classes(&["lazy"], |run| {
        let command = run.send(json!({"command": "sleep 300", "command_id": "early"}));
        eventually("the cancel takes", || run.cancel("early").ok()["cancelled"] == true);
        assert_eq!(command.reply().outcome().ending(), (143, "cancel"));
        assert_no_process(run);
    });
}

#[test]
fn only_the_holder_cancels_and_only_the_command_it_names() {
    in_default_image(|run| {
        let wait = "until [ -e /tmp/go ]; do sleep 0.02; done";
        let spared = run.begin(json!({"command": wait, "command_id": "spared"}));
        let doomed = run.begin(json!({"command": wait, "command_id": "doomed"}));

        run.with_uid("mallory").cancel("spared").refused(409, "uid_mismatch");
        run.with_owner("worker-2").cancel("spared").refused(409, "owner_changed");
        assert_eq!(run.cancel("doomed").ok()["cancelled"], true);
        run.output("touch /tmp/go");
        assert_eq!(doomed.reply().outcome().ending(), (143, "cancel"));
        assert_eq!(spared.reply().outcome().ending(), (0, "exit"));
    });
}

#[test]
fn a_command_can_be_cancelled_by_its_generated_id() {
    in_default_image(|run| {
        let command =
            run.send(json!({"command": "printf $LEASEBOX_EXECUTION_ID >id; mv id /tmp; sleep 300"}));
        run.wait_for_file("/tmp/id");
        assert_eq!(run.cancel(&run.output("cat /tmp/id")).ok()["cancelled"], true);
        assert_eq!(command.reply().outcome().ending(), (143, "cancel"));
    });
}
