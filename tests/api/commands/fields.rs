//! Each field of the exec request.

use serde_json::Map;

use super::{base64, in_both_images, in_default_image};
use crate::support::{Service, Value, json};

#[test]
fn a_command_runs_in_a_login_bash_or_else_in_sh() {
    in_default_image(|run| {
        run.output("echo 'export FROM_PROFILE=yes' >~/.profile");
        assert_eq!(run.output("[[ $BASH_VERSION ]] && shopt -q login_shell && echo $FROM_PROFILE"), "yes\n");
        assert_eq!(run.output(""), "");
    });
    let service = Service::start();
    let run = service.leased(json!({"class": "busybox"}));
    assert_eq!(run.output("command -v bash python3 || echo neither"), "neither\n");
    assert_eq!(run.exec(json!({"command": "print(1)", "python": true})).outcome().exit_code, 127);
}

#[test]
fn python_runs_as_python3_dash_c_would() {
    in_default_image(|run| {
        run.output("echo 'value = 42' >beside.py");
        let source =
            "import sys, beside\nprint(__name__, sys.argv, beside.value, input(), '你好')\nsys.exit(3)";
        let outcome =
            run.exec(json!({"command": source, "python": true, "stdin_b64": base64("in\n")})).outcome();
        assert_eq!((&*outcome.output, outcome.exit_code), ("__main__ ['-c'] 42 in 你好\n", 3));

        let outcome = run.exec(json!({"command": "\n1 / 0", "python": true})).outcome();
        assert!(outcome.output.contains("\"<string>\", line 2") && outcome.exit_code == 1, "{outcome:?}");
    });
}

#[test]
fn argv_meets_no_shell() {
    in_both_images(|run| {
        let outcome = |argv: Value| run.exec(json!({"argv": argv})).outcome();
        assert_eq!(
            outcome(json!(["printf", "[%s]", "$HOME; *", "", "a 'b'\n"])).output,
            "[$HOME; *][][a 'b'\n]"
        );
        assert_eq!(outcome(json!(["no-such-program"])).exit_code, 127);
        assert_eq!(outcome(json!(["/etc/passwd"])).exit_code, 126);
        run.exec(json!({"argv": ["echo", "x".repeat(200 << 10)]})).refused(413, "request_too_large");
    });
}

#[test]
fn a_command_starts_in_its_cwd_or_else_the_workdir_or_else_the_home() {
    let service = Service::start();
    assert_eq!(service.leased(json!({})).output("pwd"), "/home/user\n");

    let run = service.leased(json!({"workdir": "cwd/项目 1"}));
    let mount = "/home/user/workspace/cwd/项目 1";
    assert_eq!(run.output("mkdir -p below; pwd"), format!("{mount}\n"));
    let pwd = |cwd| run.exec(json!({"command": "pwd", "cwd": cwd})).outcome().output;
    assert_eq!(pwd("/tmp"), "/tmp\n");
    assert_eq!([pwd("~"), pwd("~/workspace")], ["/home/user\n", "/home/user/workspace\n"]);
    assert_eq!(pwd("below"), format!("{mount}/below\n"));
}

#[test]
fn a_cwd_that_cannot_be_entered_is_refused_and_nothing_runs() {
    in_both_images(|run| {
        run.output("mkdir -m 0 /tmp/locked");
        for cwd in ["/no/such/directory", "missing", "/etc/passwd", "/tmp/locked"] {
            let detail =
                run.exec(json!({"command": "touch /tmp/ran", "cwd": cwd})).refused(400, "invalid_request");
            assert!(detail.contains("cwd"), "{detail}");
        }
        assert_eq!(run.output("ls /tmp"), "locked\n");
    });
}

#[test]
fn variables_arrive_as_given_and_for_one_command() {
    in_both_images(|run| {
        let value = "a b\n'\"$(id)=你好";
        let request =
            json!({"command": r#"printf %s "$_a1" "${EMPTY-unset}""#, "envs": {"_a1": value, "EMPTY": ""}});
        assert_eq!(run.exec(request).outcome().output, value);
        assert_eq!(run.output("export KEPT=1; cd /tmp; echo ${_a1-unset}"), "unset\n");
        assert_eq!(run.output("echo ${KEPT-unset} $PWD"), "unset /home/user\n");
    });
}

#[test]
fn the_runs_own_variables_are_set_and_cannot_be_overridden() {
    in_both_images(|run| {
        assert_eq!(run.output("echo $HOME $TMPDIR $LANG"), "/home/user /tmp C.UTF-8\n");
        let forged = json!({"LEASEBOX_EXECUTION_ID": "x", "LEASEBOX_RUN_ID": "x", "LEASEBOX_UID": "x"});
        let request = json!({"command": "env | grep ^LEASEBOX | sort", "command_id": "c1", "envs": forged});
        let expected = format!("LEASEBOX_EXECUTION_ID=c1\nLEASEBOX_RUN_ID={}\nLEASEBOX_UID=alice\n", run.id);
        assert_eq!(run.exec(request).outcome().output, expected);
    });
}

#[test]
fn variables_hold_32_kib_each_and_1_mib_in_all() {
    let envs = |count, size| -> Map<_, _> {
        (0..count).map(|n| (format!("V{n}"), json!("x".repeat(size)))).collect()
    };
    in_default_image(|run| {
        let exec = |envs| run.exec(json!({"command": "echo ${#V0} ${#V30}", "envs": envs}));
        assert_eq!(exec(envs(31, 32 << 10)).outcome().output, "32768 32768\n");
        exec(envs(1, (32 << 10) + 1)).refused(400, "invalid_request");
        exec(envs(33, 32 << 10)).refused(400, "invalid_request");
    });
}

#[test]
fn a_null_field_counts_as_absent() {
    in_default_image(|run| {
        let mut request = json!({"command": "pwd"});
        let fields =
            "python argv command_id sandbox_id workdir cwd timeout_seconds output_budget stdin_b64 envs";
        for field in fields.split(' ') {
            request[field] = Value::Null;
        }
        assert_eq!(run.exec(request).outcome().output, "/home/user\n");
    });
}

#[test]
fn a_bad_field_is_named_and_nothing_runs() {
    in_default_image(|run| {
        let workdirs = ["/abs", "a//b", "a/", ".", "a/../b", "a\\b", "file://a", "a\0b"];
        let cases = [
            ("uid", json!([null, "", "u".repeat(129), 7])),
            ("owner", json!([null, "", "o".repeat(257)])),
            ("command", json!([null, 7, ["ls"], "a\0b"])),
            ("argv", json!([["true"], "true"])),
            ("python", json!(["yes"])),
            ("command_id", json!(["", "a b", "a.b", "c".repeat(65)])),
            ("workdir", json!(workdirs)),
            ("cwd", json!(["a\0b", 7])),
            ("timeout_seconds", json!([0, -1, 3601, "soon"])),
            ("output_budget", json!([-1, (160 << 20) + 1])),
            ("stdin_b64", json!(["not base64!", 7])),
            ("timeout", json!([1])),
            ("env", json!([{"A": "x"}])),
            (
                "envs",
                json!([{"1A": "x"}, {"A-B": "x"}, {"A=B": "x"}, {"": "x"}, {"A": 7}, {"A": "a\0"}, ["A"]]),
            ),
        ];
        for (field, values) in cases {
            for value in values.as_array().unwrap() {
                eprintln!("{field}: {value}");
                let mut request = json!({"command": "touch /tmp/ran"});
                request[field] = value.clone();
                let detail = run.exec(request).refused(400, "invalid_request");
                assert!(detail.contains(field), "{detail}");
            }
        }
        assert_eq!(run.output("ls /tmp"), "");
    });
}

#[test]
fn the_largest_value_of_each_field_is_accepted() {
    let service = Service::start();
    let run = service.run().with_uid(&"你".repeat(128)).with_owner(&"é/".repeat(128));
    let run = run.with_id(&format!("{:_<64}", format!("{}.A", run.id)));
    run.lease(json!({"ttl_seconds": 3600})).ok();
    let request = json!({
        "command": "printf $LEASEBOX_UID",
        "command_id": "C".repeat(64),
        "timeout_seconds": 3600,
        "output_budget": 160 << 20,
    });
    assert_eq!(run.exec(request).outcome().output, run.uid);
}
