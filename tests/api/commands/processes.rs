//! A command's whole process tree ends with it, and nothing else does.

use super::{assert_no_process, in_both_images, in_default_image};
use crate::support::json;

/// Ways to leave a process behind. Each has begun by the time `/tmp/up` exists.
const ESCAPES: [&str; 7] = [
    "$linger &",
    "setsid $linger &",
    "(($linger &) &)",
    "env -i $linger &",
    "setsid env -i $linger </dev/null >/dev/null 2>&1 &",
    "(trap '' TERM HUP; $linger) &",
    "$linger & until [ -e /tmp/up ]; do sleep 0.01; done; kill -STOP $!",
];

fn leaving_behind(escape: &str) -> String {
    format!(
        "rm -f /tmp/up; echo ': >/tmp/up; exec sleep 300' >/tmp/linger; linger='/bin/sh /tmp/linger'
        {escape}
        until [ -e /tmp/up ]; do sleep 0.01; done; echo started"
    )
}

#[test]
fn a_background_process_neither_delays_the_reply_nor_survives_it() {
    in_both_images(|run| {
        let outcome = run.sh("sleep 300 & echo started");
        assert_eq!((&*outcome.output, outcome.ending()), ("started\n", (0, "exit")));
        assert_no_process(run);
    });
}

#[test]
fn no_way_of_detaching_outlives_the_command() {
    in_both_images(|run| {
        for escape in ESCAPES {
            assert_eq!(run.output(&leaving_behind(escape)), "started\n", "{escape}");
            assert_eq!(run.processes(), [""; 0], "{escape}");
        }
    });
}

#[test]
fn the_end_of_one_command_leaves_a_parallel_one_and_its_orphans_alone() {
    in_both_images(|run| {
        let script = "(setsid sleep 301 & echo $! >/tmp/orphan)
            until [ -e /tmp/go ]; do sleep 0.02; done; kill -0 $(cat /tmp/orphan) && echo untouched";
        let parallel = run.begin(json!({"command": script}));
        run.wait_for_file("/tmp/orphan");
        run.output(&leaving_behind(&ESCAPES[..5].join("\n")));

        let processes = run.processes();
        assert!(processes.contains(&"sleep 301".into()), "{processes:?}");
        assert!(!processes.contains(&"sleep 300".into()), "{processes:?}");
        run.output("touch /tmp/go");
        assert_eq!(parallel.reply().outcome().output, "untouched\n");
        assert_no_process(run);
    });
}

#[test]
fn a_timeout_kills_what_ignores_term_and_keeps_the_output_so_far() {
    in_both_images(|run| {
        let script = "trap '' TERM; echo so far; setsid sleep 300 & sleep 300";
        let outcome = run.exec(json!({"command": script, "timeout_seconds": 1})).outcome();
        assert_eq!((&*outcome.output, outcome.ending()), ("so far\n", (124, "timeout")));
        // By the supervisor's clock, which a busy controller or client does not slow.
        assert!((1000..=1500).contains(&outcome.duration_ms), "{outcome:?}");
        assert_no_process(run);
    });
}

#[test]
fn a_timeout_sends_term_first() {
    in_default_image(|run| {
        let script = "trap 'echo tidied; exit 0' TERM; sleep 300 & wait";
        let outcome = run.exec(json!({"command": script, "timeout_seconds": 1})).outcome();
        assert_eq!((&*outcome.output, outcome.ending()), ("tidied\n", (124, "timeout")));
    });
}

#[test]
fn a_timeout_ends_a_command_that_stopped_everything() {
    in_default_image(|run| {
        let request = json!({"command": "kill -STOP -1; kill -STOP $$", "timeout_seconds": 1});
        assert_eq!(run.exec(request).outcome().ending(), (124, "timeout"));
        assert_no_process(run);
    });
}

#[test]
fn a_process_that_keeps_changing_its_pid_is_caught() {
    in_both_images(|run| {
        run.output("hop() { echo >>/tmp/hops; hop & }; hop; sleep 0.1");
        assert_eq!(run.output("rm /tmp/hops; sleep 0.2; ls /tmp"), "");
        assert_no_process(run);
    });
}

#[test]
fn the_sandbox_survives_every_signal_that_a_command_can_send() {
    in_both_images(|run| {
        let sandbox = run.sh("echo kept >/tmp/file").sandbox_id;
        assert_eq!(run.sh("sleep 300 & kill -9 -1; sleep 300").exit_code, 137);
        run.sh("for signal in $(seq 31); do kill -$signal 1; done");
        run.sh("kill -9 0");

        let next = run.sh("cat /tmp/file");
        assert_eq!((&*next.output, next.sandbox_id), ("kept\n", sandbox));
        assert_no_process(run);
    });
}

#[test]
fn a_command_that_kills_its_parent_leaves_nothing_behind() {
    in_both_images(|run| {
        assert_eq!(run.sh("setsid sleep 300 & kill -9 $PPID; sleep 300").exit_code, 137);
        assert_no_process(run);
    });
}

#[test]
fn orphans_are_reaped_while_the_command_runs() {
    in_both_images(|run| {
        // Zombies count against the limit of 256, so without reaping the forks would fail.
        let script = "set -e; for n in $(seq 1000); do (: &); done
            while grep -qs '^State:.Z' /proc/[0-9]*/status; do sleep 0.02; done; echo reaped";
        assert_eq!(run.output(script), "reaped\n");
        assert_no_process(run);
    });
}

#[test]
fn a_command_inherits_no_descriptor_and_no_signal_setting() {
    in_default_image(|run| {
        let output = |argv| run.exec(json!({"argv": argv})).outcome().output;
        assert_eq!(output(json!(["ls", "/proc/self/fd"])), "0\n1\n2\n3\n", "3 is the listing's own");
        let script = "import signal as s; print(s.pthread_sigmask(s.SIG_BLOCK, []), s.getsignal(s.SIGTERM))";
        assert_eq!(output(json!(["python3", "-c", script])), "set() 0\n");
        assert_eq!(run.output("yes | head -1"), "y\n", "SIGPIPE ends `yes` without a word");
    });
}
