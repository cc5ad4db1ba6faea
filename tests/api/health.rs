//! Health, and the settings that it reports or that stop start-up.

use std::{fs, io::ErrorKind, net::TcpListener};

use crate::support::{BUSYBOX_IMAGE, Engine, Fault, SANDBOX_IMAGE, Server, eventually, json, text};

#[track_caller]
fn assert_unhealthy(server: &Server, reason: &str) {
    for reply in [server.with_token(None).get("/healthz"), server.get("/v1/health")] {
        let detail = reply.refused(503, reason);
        assert_eq!(reply.json()["ok"], false);
        assert!(!detail.contains(server.setup.directory().to_str().unwrap()), "{detail}");
    }
    assert_eq!(server.get("/livez").status, 200);
}

#[test]
fn health_describes_the_engine_and_the_default_class() {
    let server = Server::start();
    let expected = json!({
        "ok": true,
        "docker_version": server.engine().call("GET", "/version", None).unwrap()["Version"],
        "image_reference": SANDBOX_IMAGE,
        "image": server.engine().image_id(SANDBOX_IMAGE),
        "image_pinned": false,
        "network": "none",
        "max_containers": 32,
    });
    assert_eq!(server.get("/v1/health").ok(), expected);
    assert_eq!(server.with_token(None).get("/healthz").ok(), expected);
}

#[test]
fn a_missing_image_is_reported_and_never_pulled() {
    let (server, proxy) =
        Server::setup().set("SANDBOX_CONTAINER_IMAGE", "leasebox-absent:dev").start_behind_proxy();
    let _never_sent = proxy.inject(Fault::DropRequest, "/images/create");
    assert_unhealthy(&server, "image_unavailable");

    let run = server.leased(json!({}));
    run.exec(json!({"command": "true"})).refused(503, "image_unavailable");
    eventually("the status says why", || run.readiness()["reason"] == "ImageUnavailable");
    assert_eq!(proxy.requests("/images/create"), [""; 0]);
    assert_eq!(
        server.leased(json!({"class": "busybox"})).output("echo other classes work"),
        "other classes work\n"
    );
}

#[test]
fn a_digest_pins_the_image_with_or_without_its_prefix() {
    let id = Engine::shared().image_id(SANDBOX_IMAGE);
    for digest in [&id, id.trim_start_matches("sha256:")] {
        let setup = Server::setup().set("SANDBOX_CONTAINER_IMAGE_DIGEST", digest).set("SANDBOX_CLASSES", "");
        let health = setup.set("LEASEBOX_ENV", "production").start().get("/healthz").ok();
        assert_eq!((&health["image_pinned"], text(&health["image"])), (&json!(true), id.clone()));
    }
}

#[test]
fn an_image_with_another_digest_runs_nothing() {
    let other = Engine::shared().image_id(BUSYBOX_IMAGE);
    let server = Server::setup().set("SANDBOX_CONTAINER_IMAGE_DIGEST", other).start();
    assert_unhealthy(&server, "image_unavailable");
    server.leased(json!({})).exec(json!({"command": "true"})).refused(503, "image_unavailable");
    assert_eq!(server.containers(), [""; 0]);
}

#[test]
fn an_absent_engine_is_reported_and_docker_host_is_not_tried() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let setup = Server::setup().set("DOCKER_HOST", format!("tcp://{}", listener.local_addr().unwrap()));
    let socket = format!("unix://{}/absent", setup.directory().display());
    let server = setup.set("SANDBOX_CONTAINER_SOCKET", socket).start();
    assert_unhealthy(&server, "daemon_unreachable");

    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_data_root_that_goes_away_is_reported_until_it_is_back() {
    let server = Server::start();
    let (root, aside) = (server.setup.data_root(), server.setup.directory().join("aside"));
    fs::rename(&root, &aside).unwrap();
    fs::write(&root, "").unwrap();
    eventually("health fails", || server.get("/healthz").status == 503);
    assert_unhealthy(&server, "data_root_unusable");

    fs::remove_file(&root).and_then(|()| fs::rename(&aside, &root)).unwrap();
    eventually("health returns", || server.get("/healthz").status == 200);
}

#[test]
fn a_bad_setting_stops_start_up_and_is_named() {
    for (name, value) in [
        ("SANDBOX_RUNNER_TOKEN", "too-short"),
        ("SANDBOX_CONTAINER_SOCKET", "tcp://127.0.0.1:0"),
        ("SANDBOX_CONTAINER_NETWORK", "host"),
        ("SANDBOX_CONTAINER_UID", "0"),
        ("SANDBOX_CONTAINER_GID", "0"),
        ("SANDBOX_CONTAINER_PIDS_LIMIT", "0"),
        ("SANDBOX_CONTAINER_MEMORY_BYTES", "lots"),
        ("SANDBOX_CONTAINER_IMAGE_DIGEST", "abc"),
        ("LEASEBOX_ENV", "production"),
    ] {
        let said = Server::setup().set(name, value).refusal();
        assert!(said.contains(name), "{name}: {said}");
    }
}
