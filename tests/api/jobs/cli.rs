//! `leasebox job`, and `get jobs`.

use std::fs;

use super::desk::*;
use crate::support::*;

const YAML: &str = "\u{feff}protocol_version: sandbox_manifest.v1\r
backend: docker\r
command:\r
  executable: sh\r
  arguments: [-c, \"echo out; echo err >&2; echo kept >'/output/a b' # \\u202E\"]\r
resources: {cpu_quota_millis: 1000, memory_bytes: 268435456, pids: 64}\r
timeout_seconds: 300\r
";

/// The exit code, stdout and stderr, for somebody who has only this token.
fn leasebox(server: &Server, token: &str, line: &str) -> (i32, String, String) {
    let mut command = server.setup.command();
    command.env(if token == APPROVER { "SANDBOX_RUNNER_TOKEN" } else { "SANDBOX_APPROVER_TOKEN" }, "");
    let words = line.split(' ').map(|word| word.replace('+', " "));
    let done = command.current_dir(server.setup.directory()).args(words).output().unwrap();
    let [stdout, stderr] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (done.status.code().unwrap(), stdout, stderr)
}

#[track_caller]
fn ok(server: &Server, token: &str, line: &str) -> String {
    let (code, stdout, stderr) = leasebox(server, token, line);
    assert_eq!(code, 0, "{line}: {stdout}{stderr}");
    stdout.trim_end().into()
}

#[track_caller]
fn fails(server: &Server, token: &str, line: &str, words: &str) {
    let (code, stdout, stderr) = leasebox(server, token, line);
    assert!(code == 1 && format!("{stdout}{stderr}").contains(words), "{line}: {code} {stdout}{stderr}");
}

#[test]
fn a_job_goes_from_a_yaml_file_to_its_artifact() {
    let server = setup().start();
    let run = Desk::at(&server).id.clone();
    fs::write(server.setup.directory().join("job.yaml"), YAML).unwrap();
    assert!(ok(&server, TOKEN, "job readiness -f job.yaml").contains("ready"));
    let proposal = ok(&server, TOKEN, &format!("job propose {run} -f job.yaml -o name"));
    fails(&server, TOKEN, &format!("job admit {proposal}"), "ApprovalRequired");
    fails(&server, TOKEN, &format!("job approve {proposal}"), "SANDBOX_APPROVER_TOKEN");

    assert!(ok(&server, APPROVER, "get proposals").contains("pending"));
    let shown = ok(&server, APPROVER, &format!("job status {proposal}"));
    assert!(shown.contains(r#"["sh", "-c", "echo out;"#) && shown.contains(r"\u{202e}"), "{shown}");
    ok(&server, APPROVER, &format!("job approve {proposal}"));

    let job = ok(&server, TOKEN, &format!("job admit {proposal} -o name"));
    assert!(ok(&server, TOKEN, &format!("job start --wait {job}")).contains("succeeded"));
    assert_eq!(leasebox(&server, APPROVER, &format!("job logs {job}")), (0, "out\n".into(), "err\n".into()));
    assert_eq!(ok(&server, TOKEN, &format!("job artifact {job} a+b")), "kept");
    let row = ok(&server, TOKEN, "get jobs --no-headers");
    assert_eq!(
        row.split_whitespace().take(6).collect::<Vec<_>>(),
        [&job, &run, "finished", "succeeded", "0", "1"]
    );
}

#[test]
fn denials_cancellations_and_bad_files_are_told_with_their_cause() {
    let server = setup().start();
    let desk = Desk::at(&server);
    let write =
        |manifest: Value| fs::write(server.setup.directory().join("job.json"), format!("{manifest:#}"));
    let propose = format!("job propose {} -f job.json -o name", desk.id);
    write(with(manifest("true"), "environment", json!([]))).unwrap();
    fails(&server, TOKEN, &propose, "environment");
    write(with(manifest("true"), "resources.pids", json!(0))).unwrap();
    fails(&server, TOKEN, "job readiness -f job.json", "resources.pids");
    write(manifest("true")).unwrap();
    let proposal = ok(&server, TOKEN, &propose);
    assert!(ok(&server, APPROVER, &format!("job deny {proposal}")).contains("denied"));

    let job = desk.started(manifest("sleep 300")).id;
    assert!(ok(&server, TOKEN, &format!("job cancel --wait {job}")).contains("cancelled"));
    fails(&server, TOKEN, &format!("job status --wait {job}"), "job_cancelled");
    ok(&server, APPROVER, &format!("job permit {} --calls 1 --mode debug", desk.id));
    fails(&server, TOKEN, &format!("job admit {}", desk.approved(manifest("true"))), "BudgetExhausted");
}
