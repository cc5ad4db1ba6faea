//! Using up a limit hurts the command, not the sandbox.

use super::{assert_no_process, in_both_images, in_classes, in_default_image};
use crate::support::{Run, eventually_some, json};

/// 64 MiB of memory, 64 processes, 8 MiB of home and 4 MiB of /tmp.
fn in_small_sandboxes(check: impl Fn(&Run)) {
    in_classes(&["small", "small-busybox"], check);
}

#[test]
fn endless_output_is_drained_in_little_memory_until_the_timeout() {
    in_small_sandboxes(|run| {
        let sandbox = run.ready();
        let outcome =
            run.exec(json!({"command": "yes", "timeout_seconds": 2, "output_budget": 1024})).outcome();
        assert_eq!((outcome.ending(), outcome.truncated), ((124, "timeout"), true));
        assert_eq!(outcome.output, "y\n".repeat(512));
        assert_eq!(run.sh("true").sandbox_id, sandbox);
    });
}

#[test]
fn output_may_be_larger_than_the_sandboxs_memory() {
    in_classes(&["small"], |run| {
        let script = "yes 0123456789abcdefghijklmnopqrstuvwxyz | head -c 80000000";
        let outcome = run.exec(json!({"command": script, "output_budget": 160 << 20})).outcome();
        assert_eq!((outcome.output.len(), outcome.ending()), (80_000_000, (0, "exit")));
    });
}

#[test]
fn running_out_of_memory_kills_the_command_and_spares_the_supervisor() {
    in_small_sandboxes(|run| {
        let sandbox = run.sh("echo kept >/tmp/file").sandbox_id;
        assert_eq!(run.sh("dd if=/dev/zero of=/dev/null bs=128M count=1").ending(), (137, "oom"));

        let next = run.sh("cat /tmp/file; kill -9 $$");
        assert_eq!((&*next.output, next.ending()), ("kept\n", (137, "exit")), "not every 137 is an OOM");
        assert_eq!(next.sandbox_id, sandbox);
    });
}

/// Forks until it cannot, says so, and holds on to every process without needing another.
const USE_UP_PIDS: &str = "import os, time
try:
    while os.fork(): pass
except BlockingIOError:
    print('full', flush=True)
    open('/tmp/full', 'w')
time.sleep(300)";

#[test]
fn a_timeout_works_with_no_pid_left() {
    in_default_image(|run| {
        let outcome =
            run.exec(json!({"command": USE_UP_PIDS, "python": true, "timeout_seconds": 3})).outcome();
        assert_eq!((&*outcome.output, outcome.ending()), ("full\n", (124, "timeout")));
        assert_no_process(run);
    });
}

#[test]
fn a_cancel_works_with_no_pid_left() {
    in_default_image(|run| {
        // This shell's loop needs no process, so it can tell when the others are used up.
        let watcher =
            run.begin(json!({"command": "until [ -e /tmp/full ]; do read -t 0.02 <>/dev/ptmx; done"}));
        let hog = run.send(json!({"command": USE_UP_PIDS, "python": true, "command_id": "hog"}));
        watcher.reply().outcome();

        assert_eq!(run.cancel("hog").ok()["cancelled"], true);
        assert_eq!(hog.reply().outcome().ending(), (143, "cancel"));
        assert_no_process(run);
    });
}

#[test]
fn a_fork_bomb_ends_with_its_command() {
    in_small_sandboxes(|run| {
        let sandbox = run.ready();
        let script = "bomb() { bomb | bomb & }; (bomb); exec sleep 300";
        let outcome = run.exec(json!({"command": script, "timeout_seconds": 2})).outcome();
        assert!(outcome.output.contains("fork"), "{outcome:?}");
        assert_no_process(run);
        assert_eq!(run.sh("true").sandbox_id, sandbox);
    });
}

#[test]
fn the_home_and_tmp_hold_their_size_and_no_more() {
    in_small_sandboxes(|run| {
        for (directory, size) in [("/home/user", 8 << 20), ("/tmp", 4 << 20)] {
            let outcome = run.sh(&format!("dd if=/dev/zero of={directory}/fill bs=1M count=16"));
            assert!(outcome.output.contains("No space left"), "{outcome:?}");
            assert_eq!(run.output(&format!("stat -c %s {directory}/fill")), format!("{size}\n"));
        }
        let long = format!("echo still works #{}", "x".repeat(1 << 20));
        assert_eq!(run.output(&long), "still works\n", "a command needs no room in either");
    });
}

#[test]
fn a_script_in_tmp_or_the_home_can_be_executed() {
    in_both_images(|run| {
        for file in ["/tmp/script", "/home/user/script"] {
            let script = format!("printf '#!/bin/sh\\necho ran' >{file}; chmod +x {file}; {file}");
            assert_eq!(run.output(&script), "ran\n");
        }
    });
}

#[test]
fn a_listener_on_localhost_can_be_reached() {
    in_default_image(|run| {
        let source = "import socket
listener = socket.create_server(('localhost', 0))
socket.create_connection(('localhost', listener.getsockname()[1])).sendall(b'hello')
print(listener.accept()[0].recv(5).decode(), bool(socket.gethostbyname(socket.gethostname())))";
        assert_eq!(run.exec(json!({"command": source, "python": true})).outcome().output, "hello True\n");
    });
    in_classes(&["busybox"], |run| {
        let script =
            "echo hello >/tmp/page; httpd -p 127.0.0.1:8000 -h /tmp; wget -qO- http://localhost:8000/page";
        assert_eq!(run.output(script), "hello\n");
    });
}

#[test]
fn a_run_has_eight_commands_at_once_and_no_more() {
    in_default_image(|run| {
        let sleep = |n| json!({"command": "sleep 300", "command_id": format!("sleep-{n}")});
        let mut running: Vec<_> = (0..7).map(|n| run.begin(sleep(n))).collect();
        // Nothing can watch the eighth begin, so of two more, one is refused.
        running.extend([run.send(sleep(7)), run.send(sleep(8))]);
        let refused = eventually_some("one is refused", || running.iter().position(|c| c.is_done()));
        running.remove(refused).reply().refused(429, "too_many_commands");
        assert!(refused >= 7 && !running.iter().any(|command| command.is_done()));

        assert_eq!(run.cancel("sleep-0").ok()["cancelled"], true);
        assert_eq!(run.output("echo room"), "room\n");
    });
}
