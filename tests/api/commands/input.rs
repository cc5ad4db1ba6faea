//! Standard input, and commands larger than an argument can be.

use sha2::{Digest, Sha256};

use super::{base64, in_both_images, in_default_image};
use crate::support::json;

#[test]
fn absent_input_is_empty_input() {
    in_both_images(|run| {
        assert_eq!(run.output("cat; echo end"), "end\n");
        for stdin in [json!(null), json!("")] {
            let outcome = run.exec(json!({"command": "cat", "stdin_b64": stdin})).outcome();
            assert_eq!((&*outcome.output, outcome.exit_code), ("", 0));
        }
    });
}

#[test]
fn input_arrives_byte_for_byte() {
    let mut random = fastrand::Rng::with_seed(1);
    let input: Vec<u8> = (0..3 << 20).map(|_| random.u8(..)).collect();
    in_both_images(|run| {
        let outcome = run.exec(json!({"command": "sha256sum", "stdin_b64": base64(&input)})).outcome();
        assert_eq!(outcome.output, format!("{}  -\n", hex::encode(Sha256::digest(&input))));
    });
}

#[test]
fn a_command_may_leave_its_input_unread() {
    let input = base64(vec![b'x'; 50 << 20]);
    in_both_images(|run| {
        let outcome = run.exec(json!({"command": "head -c1", "stdin_b64": input})).outcome();
        assert_eq!((&*outcome.output, outcome.ending()), ("x", (0, "exit")));
    });
}

#[test]
fn unread_input_does_not_hold_up_a_timeout() {
    in_default_image(|run| {
        let request =
            json!({"command": "sleep 300", "stdin_b64": base64(vec![0; 8 << 20]), "timeout_seconds": 1});
        assert_eq!(run.exec(request).outcome().ending(), (124, "timeout"));
    });
}

#[test]
fn input_and_output_flow_at_once() {
    let input = "0123456789abcdef".repeat(512 << 10);
    in_default_image(|run| {
        let request = json!({"command": "cat", "stdin_b64": base64(&input), "output_budget": input.len()});
        let outcome = run.exec(request).outcome();
        assert!(outcome.output == input && !outcome.truncated, "{} bytes", outcome.output.len());
    });
}

#[test]
fn input_holds_100_mib_and_no_more() {
    in_default_image(|run| {
        let count = |size| run.exec(json!({"command": "wc -c", "stdin_b64": base64(vec![0; size])}));
        assert_eq!(count(100 << 20).outcome().output, "104857600\n");
        count((100 << 20) + 1).refused(413, "request_too_large");
    });
}

#[test]
fn a_large_here_document_leaves_the_command_its_own_input() {
    let document = format!("{}\n", "x".repeat(1023)).repeat(1024);
    let script = format!("cat >/tmp/document <<'END'\n{document}END\ncat; wc -c </tmp/document; exit 3");
    in_both_images(|run| {
        let outcome = run.exec(json!({"command": script, "stdin_b64": base64("input\n")})).outcome();
        assert_eq!((&*outcome.output, outcome.exit_code), ("input\n1048576\n", 3));
    });
}

#[test]
fn a_command_of_any_size_up_to_4_mib_behaves_alike() {
    let padded = |head: &str, size: usize| format!("{head}\n#{}", "x".repeat(size - head.len() - 2));
    in_default_image(|run| {
        let shell =
            "echo $0 $# $(shopt -q login_shell && echo login) $(ls /proc/self/fd) $(ls -A . /tmp) $(cat)";
        let python = "import sys; print(__name__, sys.argv, repr(sys.path[0]), sys.stdin.read(), dir())";
        for (head, python) in [(shell, false), (python, true)] {
            let output = |size| {
                let request =
                    json!({"command": padded(head, size), "python": python, "stdin_b64": base64("input")});
                run.exec(request).outcome().output
            };
            let small = output(200);
            assert!(small.contains("input"), "{small}");
            // One argument holds 128 KiB, its NUL included.
            for size in [(128 << 10) - 1, 128 << 10, 4 << 20] {
                assert_eq!(output(size), small, "{size} bytes");
            }
        }
        run.exec(json!({"command": padded("true", (4 << 20) + 1)})).refused(413, "request_too_large");
    });
}
