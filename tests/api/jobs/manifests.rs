//! What a manifest may say.

use std::{fs, os::unix::fs::symlink};

use super::desk::*;
use crate::support::*;

#[test]
fn a_manifest_is_held_to_its_fields_and_limits() {
    let server = setup().start();
    let desk = Desk::at(&server);
    let propose = |path: &str, value: Value| desk.propose(with(manifest("true"), path, value));
    for (path, least, most) in [
        ("resources.cpu_quota_millis", 1_u64, 8000),
        ("resources.memory_bytes", 16 << 20, 8 << 30),
        ("resources.pids", 1, 512),
        ("resources.max_output_bytes", 1, 16 << 20),
        ("timeout_seconds", 1, 3600),
    ] {
        for (within, past) in [(least, least - 1), (most, most + 1)] {
            propose(path, json!(within)).ok();
            assert!(propose(path, json!(past)).refused(400, "invalid_request").contains(path));
        }
    }
    for path in
        ["environment", "secrets", "image", "privileged", "command.env", "network.dns", "resources.gpus"]
    {
        let detail = propose(path, json!("s3cret")).refused(400, "invalid_request");
        assert!(detail.contains("unknown field") && !detail.contains("s3cret"), "{detail}");
    }
    for (path, value) in [
        ("protocol_version", json!("sandbox_manifest.v2")),
        ("backend", json!("local")),
        ("command.executable", json!("")),
        ("command.arguments", json!(["a\0"])),
        ("command.working_directory", json!("relative")),
        ("network", json!({"mode": "bridge"})),
        ("network", json!({"mode": "allowlist"})),
        ("network", json!({"mode": "disabled", "allow": [{"host": "a.test", "port": 1}]})),
        ("network", json!({"mode": "allowlist", "allow": [{"host": "*.test", "port": 1}]})),
    ] {
        propose(path, value).refused(400, "invalid_request");
    }
    desk.propose(manifest(&"x".repeat(63 << 10))).ok();
    desk.propose(manifest(&"x".repeat(64 << 10))).refused(413, "request_too_large");
}

#[test]
fn every_spelling_of_a_manifest_has_one_digest_and_any_change_another() {
    let server = setup().start();
    let desk = Desk::at(&server);
    let digest = |manifest| text(&desk.propose(manifest).ok()["manifest_digest"]);
    let plain = digest(manifest("true"));
    assert_eq!(digest(with(manifest("true"), "mounts", Value::Null)), plain);
    assert_eq!(digest(with(manifest("true"), "network.mode", json!("disabled"))), plain);
    assert_ne!(digest(manifest("true ")), plain);
}

#[test]
fn a_mount_is_a_real_directory_of_the_workdir_and_read_only() {
    let server = setup().start();
    let desk = Desk::at(&server);
    let workdir = desk.workdir(&server);
    fs::create_dir(workdir.join("in")).unwrap();
    fs::write(workdir.join("in/data"), "inside").unwrap();
    symlink("..", workdir.join("link")).unwrap();
    let mounting = |source: &str, target: &str, access: &str| {
        let script = "cat /data/data; touch /data/new || ls -A /home/user";
        with(manifest(script), "mounts", json!([{"source": source, "target": target, "access": access}]))
    };
    for source in ["", "..", "/etc", "in/../..", "in\\x", "file://in"] {
        desk.propose(mounting(source, "/data", "read_only")).refused(400, "invalid_request");
    }
    for target in ["/", "data", "/output", "/usr/bin", "/.leasebox", "/data/../etc", "//usr"] {
        desk.propose(mounting("in", target, "read_only")).refused(400, "invalid_request");
    }
    desk.propose(mounting("in", "/data", "read_write")).refused(400, "invalid_request");
    desk.propose(mounting("link", "/data", "read_only")).refused(400, "workdir_unsafe");
    desk.propose(mounting("absent", "/data", "read_only")).refused(409, "workdir_missing");
    Desk::on_terms(&server, json!({})).propose(in_workdir("true")).refused(400, "invalid_request");

    // Neither the skills nor the workdir's own mount: only what the approver saw.
    fs::create_dir_all(server.setup.state().join("skills/alice")).unwrap();
    assert_eq!(desk.finished(mounting("in", "/data", "read_only")).0.stdout(), "inside");
    assert!(!workdir.join("in/new").exists() && !workdir.join("absent").exists());

    let job = desk.admitted(mounting("in", "/data", "read_only"));
    fs::remove_dir_all(workdir.join("in")).unwrap();
    symlink("..", workdir.join("in")).unwrap();
    job.start().ok();
    assert_eq!(ending(&job.receipt()), ("failed", "workdir_unsafe"));
}
