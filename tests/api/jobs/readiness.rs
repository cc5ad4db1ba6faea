//! The probe, and its stable pairs.

use std::{io::ErrorKind, net::TcpListener};

use leasebox::model::Timestamp;

use super::desk::*;
use crate::support::*;

#[track_caller]
fn pair(server: &Server, manifest: Value) -> String {
    let reply = server.post("/v1/jobs/readiness", &json!({"manifest": manifest})).ok();
    assert_eq!(reply["protocol_version"], "sandbox.readiness.v1");
    assert_eq!(reply["status"], if reply["reason_code"] == "none" { "ready" } else { "unavailable" });
    let [checked, expires] =
        ["checked_at", "expires_at"].map(|at| text(&reply[at]).parse::<Timestamp>().unwrap());
    assert_eq!(expires.duration_since(checked).as_millis(), 30_000);
    format!("{}/{}", text(&reply["reason_code"]), text(&reply["remediation_code"]))
}

#[test]
fn each_probe_only_reads_and_finds_the_engine_as_it_is_now() {
    let (mut server, proxy) = setup().start_behind_proxy();
    assert_eq!(pair(&server, manifest("true")), "none/none");
    let cores = server.engine().call("GET", "/info", None).unwrap()["NCPU"].to_string();
    for (from, to, expected) in [
        (r#""OSType":"linux""#, r#""OSType":"plan9""#, "platform_unsupported/use_linux_containers"),
        (r#""PidsLimit":true"#, r#""PidsLimit":null"#, "pids_limit_unavailable/enable_pids_limit"),
        (
            &*format!(r#""NCPU":{cores}"#),
            &*format!(r#""NCPU":{:>1$}"#, 0, cores.len()),
            "resource_capacity_insufficient/reduce_resource_limits",
        ),
    ] {
        proxy.misreport(from, to);
        assert_eq!(pair(&server, manifest("true")), expected);
    }
    let version = server.engine().call("GET", "/version", None).unwrap()["ApiVersion"].to_string();
    proxy.misreport(&format!(r#""ApiVersion":{version}"#), r#""ApiVersion":"1.39""#);
    server.restart();
    assert_eq!(pair(&server, manifest("true")), "api_unsupported/upgrade_docker_engine");
    assert_eq!(proxy.requests("GET "), proxy.requests("HTTP"));
}

#[test]
fn a_bad_request_or_an_allowlist_without_a_guard_is_an_answer_too() {
    let server = setup().start();
    for bad in [with(manifest("true"), "image", json!("other")), manifest(&"x".repeat(64 << 10)), json!(7)] {
        assert_eq!(pair(&server, bad), "invalid_request/correct_sandbox_request");
    }
    let network = json!({"mode": "allowlist", "allow": [{"host": "packages.test", "port": 443}]});
    let online = with(manifest("true"), "network", network);
    assert_eq!(pair(&server, online.clone()), "managed_egress_unavailable/use_network_disabled");
    let desk = Desk::at(&server);
    assert_eq!(desk.verdict(&desk.approved(online)), "managed_egress_unavailable");
}

#[test]
fn a_missing_image_is_never_pulled_and_doctor_says_the_same() {
    let (server, proxy) = setup().set("SANDBOX_CONTAINER_IMAGE", "leasebox-absent:dev").start_behind_proxy();
    let _never_sent = proxy.inject(Fault::DropRequest, "/images/create");
    assert_eq!(pair(&server, manifest("true")), "image_unavailable/provide_compatible_image");
    let desk = Desk::at(&server);
    assert_eq!(desk.verdict(&desk.approved(manifest("true"))), "image_unavailable");
    assert_eq!(proxy.requests("POST"), [""; 0]);

    let detail = text(&server.post("/v1/jobs/readiness", &json!({})).ok()["detail"]);
    let doctor = server.setup.command().arg("doctor").output().unwrap();
    assert!(String::from_utf8_lossy(&doctor.stdout).contains(&detail), "{doctor:?}");
}

#[test]
fn without_an_engine_nothing_runs_over_tcp_or_on_the_host() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let setup = setup().set("DOCKER_HOST", format!("tcp://{}", listener.local_addr().unwrap()));
    let (socket, mark) = (setup.directory().join("absent"), setup.directory().join("mark"));
    let server = setup.set("SANDBOX_CONTAINER_SOCKET", socket).start();
    assert_eq!(pair(&server, manifest("true")), "daemon_unreachable/start_docker_engine");
    let desk = Desk::at(&server);
    assert_eq!(
        desk.verdict(&desk.approved(manifest(&format!(": >{}", mark.display())))),
        "daemon_unreachable"
    );

    listener.set_nonblocking(true).unwrap();
    assert_eq!((listener.accept().unwrap_err().kind(), mark.exists()), (ErrorKind::WouldBlock, false));
}

#[test]
fn a_start_probes_again_and_can_be_sent_again_once_the_engine_is_back() {
    let (server, proxy) = setup().start_behind_proxy();
    let job = Desk::at(&server).admitted(manifest("true"));
    let away = proxy.inject(Fault::DropRequest, "GET /info");
    job.start().refused(409, "daemon_unreachable");
    drop(away);
    assert_eq!(job.start().ok()["replayed"], false);
    assert_eq!(ending(&job.receipt()), ("succeeded", "none"));
}
