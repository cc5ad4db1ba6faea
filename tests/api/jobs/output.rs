//! Logs and artifacts.

use std::fs;

use sha2::{Digest, Sha256};

use super::desk::*;
use crate::support::*;

const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.05; done";

#[test]
fn artifacts_are_listed_with_their_hashes_and_download_byte_for_byte() {
    let server = setup().start();
    let desk = Desk::at(&server);
    let content: Vec<u8> = (0..4 << 20).map(|index: u32| (index % 251) as u8).collect();
    fs::write(desk.workdir(&server).join("data"), &content).unwrap();
    let (job, receipt) =
        desk.finished(in_workdir("mkdir /output/a; cp data '/output/a/报告 1'; : >/output/empty"));

    let entry = |path, bytes: &[u8]| json!({"path": path, "size": bytes.len(), "sha256": hex::encode(Sha256::digest(bytes))});
    assert_eq!(receipt["artifacts"], json!([entry("a/报告 1", &content), entry("empty", b"")]));
    let job = job.through(&desk.approver());
    assert_eq!(job.get("/artifacts").ok()["items"], receipt["artifacts"]);
    let download = job.get("/artifacts/a/%E6%8A%A5%E5%91%8A%201");
    assert!(download.body == content && download.header("content-disposition") == Some("attachment"));
    assert_eq!((job.get("/artifacts/empty").status, job.get("/artifacts/stdout").status), (200, 404));
}

#[test]
fn output_within_every_limit_is_committed_whole() {
    let server = setup().start();
    let script =
        "cd /output; for n in $(seq 60); do : >$n; done; for n in a b c d; do yes $n | head -c 4M >$n; done";
    let receipt = Desk::at(&server).finished(manifest(script)).1;
    assert_eq!((ending(&receipt), items(&receipt["artifacts"]).len()), (("succeeded", "none"), 64));
}

#[test]
fn any_other_output_commits_nothing_and_says_why() {
    let server = setup().start();
    let desk = Desk::at(&server);
    let writing = |script: &str| manifest(&format!("cd /output; echo fine >a; {script}"));
    for (manifest, why) in [
        (writing("ln -s /etc/passwd link"), "a link"),
        (writing("mkdir d; mkfifo d/pipe"), "pipe"),
        (writing("for n in $(seq 64); do : >$n; done"), "64 files"),
        (writing("mkdir $(seq 257)"), "256 directories"),
        (writing("head -c 4194305 /dev/zero >big"), "4 MiB"),
        (writing("for n in b c d e; do head -c 4M /dev/zero >$n; done"), "16777216 bytes"),
        (with(writing(""), "resources.max_output_bytes", json!(4)), "4 bytes"),
        (writing(": >'two\nlines'"), "not clean"),
        (writing(": >'\u{202e}txt.exe'"), "not clean"),
        (writing(r#": >"$(printf '\377')""#), "not clean"),
    ] {
        let (job, receipt) = desk.finished(manifest);
        assert_eq!(ending(&receipt), ("succeeded", "output_refused"), "{why}");
        assert!(text(&receipt["output_withheld"]["detail"]).contains(why), "{receipt}");
        job.get("/artifacts/a").refused(404, "not_found");
    }
}

#[test]
fn output_is_withheld_if_authority_changed_while_the_job_ran() {
    let server = setup().start();
    let desk = Desk::at(&server);
    let job = desk.started(in_workdir(&format!("echo x >/output/file; {UNTIL_GO}")));
    desk.permit(json!({"permission_mode": "debug"}));
    fs::write(desk.workdir(&server).join("go"), "").unwrap();
    assert_eq!(ending(&job.receipt()), ("succeeded", "authority_changed"));
}

#[test]
fn each_stream_keeps_its_first_256_kib_and_4096_lines() {
    let server = setup().start();
    let desk = Desk::at(&server);
    let logs = |manifest| {
        let logs = desk.finished(manifest).0.get("/logs").ok();
        ["stdout", "stderr"].map(|name| (text(&logs[name]), logs[format!("{name}_truncated")] == true))
    };
    let [stdout, stderr] = logs(manifest("yes 你 | tr -d '\\n' | head -c 20M; yes | head -n 4097 >&2"));
    assert!(stdout == ("你".repeat((256 << 10) / 3), true) && stderr == ("y\n".repeat(4096), true));
    let [stdout, stderr] = logs(manifest("head -c 256K /dev/zero; yes | head -n 4096 >&2"));
    assert!(stdout == ("\0".repeat(256 << 10), false) && stderr == ("y\n".repeat(4096), false));
    let muted = with(manifest("echo out; printf 'err\\377' >&2"), "output.capture_stdout", json!(false));
    assert_eq!(logs(muted), [(String::new(), false), ("err\u{fffd}".into(), false)]);
}

#[test]
fn output_is_checked_on_its_way_out_of_the_store_and_deleted_after_its_retention() {
    let database = Database::shared();
    let mut server = setup().storing_in(&database).start();
    let (job, receipt) = Desk::at(&server).finished(manifest("echo x >/output/file"));
    database.sql("UPDATE output_blobs SET content = 'y'");
    job.get("/artifacts/file").refused(409, "output_corrupt");

    server.setup.change("SANDBOX_JOBS_RETENTION_SECONDS", "1");
    server.restart();
    eventually("the bytes are deleted", || database.sql("SELECT count(*) FROM output_blobs") == "0");
    job.get("/artifacts/file").refused(404, "output_expired");
    job.get("/logs").refused(404, "output_expired");
    assert_eq!(job.receipt(), receipt);
}

#[test]
fn a_file_that_the_store_does_not_give_back_is_not_committed() {
    let database = Database::shared();
    let server = setup().storing_in(&database).start();
    let job = Desk::at(&server).admitted(manifest("echo x >/output/file"));
    database.sql(
        "CREATE FUNCTION rot() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.content := ''y''; RETURN NEW; END';
         CREATE TRIGGER rot BEFORE INSERT ON output_blobs FOR EACH ROW EXECUTE FUNCTION rot()",
    );
    job.start().ok();
    assert_eq!(ending(&job.receipt()), ("succeeded", "output_corrupt"));
    assert_eq!(database.sql("SELECT count(*) FROM output_blobs WHERE name NOT LIKE 'std%'"), "0");
}
