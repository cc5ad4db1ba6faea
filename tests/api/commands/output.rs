//! What comes back.

use super::{in_both_images, in_default_image};
use crate::support::{json, text};

#[test]
fn output_is_exactly_what_was_written() {
    in_both_images(|run| {
        for (format, expected) in [
            ("hello", "hello"),
            ("", ""),
            (r"\n\na\n\n\nb\n\n", "\n\na\n\n\nb\n\n"),
            (r"  a\r\nb\r \t", "  a\r\nb\r \t"),
            (r"a\000b\033[31m\042\\", "a\0b\x1b[31m\"\\"),
            ("\u{feff}你好 🙂", "\u{feff}你好 🙂"),
        ] {
            let outcome = run.sh(&format!("printf '{format}'"));
            assert_eq!((&*outcome.output, outcome.truncated), (expected, false));
            assert_eq!(outcome.ending(), (0, "exit"));
        }
    });
}

#[test]
fn stdout_and_stderr_keep_the_order_written() {
    in_both_images(|run| {
        let outcome = run.sh("echo a; echo b >&2; echo c; exit 7");
        assert_eq!((&*outcome.output, outcome.exit_code), ("a\nb\nc\n", 7));

        let expected: String = (1..=2000).map(|n| format!("out {n}\nerr {n}\n")).collect();
        assert_eq!(run.output("for n in $(seq 2000); do echo out $n; echo err $n >&2; done"), expected);
    });
}

#[test]
fn the_standard_streams_can_be_opened_by_name() {
    in_both_images(|run| {
        assert_eq!(run.output("echo a >/dev/stdout; echo b >/dev/stderr; cat /dev/stdin"), "a\nb\n");
    });
}

#[test]
fn the_exit_code_is_the_commands_own() {
    in_both_images(|run| {
        for (script, code) in [
            ("exit 255", 255),
            ("exit 124", 124),
            ("exit 137", 137),
            ("no-such-program", 127),
            ("kill -TERM $$", 143),
            ("kill -KILL $$", 137),
            ("kill -SEGV $$", 139),
            ("kill -PIPE $$", 141),
            ("exec >&- 2>&-; sleep 0.1; exit 3", 3),
        ] {
            assert_eq!(run.sh(script).ending(), (code, "exit"), "{script}");
        }
    });
}

#[test]
fn a_budget_never_cuts_a_character_in_half() {
    in_both_images(|run| {
        let written = "你好é🙂";
        for budget in 0..=written.len() + 1 {
            let request = json!({"command": format!("printf '{written}'"), "output_budget": budget});
            let outcome = run.exec(request).outcome();
            assert_eq!(outcome.output, written[..written.floor_char_boundary(budget)], "budget {budget}");
            assert_eq!(outcome.truncated, budget < written.len(), "budget {budget}");
        }
    });
}

#[test]
fn a_character_written_in_pieces_arrives_whole() {
    in_default_image(|run| {
        assert_eq!(run.output(r"printf '\344'; sleep 0.1; printf '\275\240'"), "你");
        assert!(run.output("yes 你 | tr -d '\n' | head -c 240000") == "你".repeat(80_000));
    });
}

#[test]
fn bytes_that_are_not_utf8_become_replacement_characters() {
    in_both_images(|run| {
        assert_eq!(run.output(r"printf 'a\377b\300\200c'"), "a\u{fffd}b\u{fffd}\u{fffd}c");
        // The command cut this one short, not the budget.
        assert_eq!(run.output(r"printf 'a\344\275'"), "a\u{fffd}");
    });
}

#[test]
fn output_past_the_default_budget_is_dropped_and_the_command_goes_on() {
    in_both_images(|run| {
        let outcome = run.sh("head -c 8000000 /dev/zero | tr '\\0' x && exit 5");
        assert_eq!((outcome.output.len(), outcome.truncated, outcome.exit_code), (262_144, true, 5));
    });
}

#[test]
fn large_output_arrives_whole() {
    in_default_image(|run| {
        let reply = run.exec(json!({"command": "seq 3000000", "output_budget": 160 << 20})).ok();
        let output = text(&reply["output"]);
        assert_eq!((output.len(), &reply["truncated"]), (22_888_896, &json!(false)));
        assert!(output.starts_with("1\n2\n") && output.ends_with("\n2999999\n3000000\n"));
    });
}

#[test]
fn the_reply_says_how_long_the_command_took_and_where_it_ran() {
    in_default_image(|run| {
        let outcome = run.sh("sleep 0.3");
        assert!(outcome.duration_ms >= 300, "{outcome:?}");
        assert_eq!(outcome.sandbox_id, run.ready());
    });
}
