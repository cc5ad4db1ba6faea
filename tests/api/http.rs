//! What holds for every route: the token, the shape of errors, and what they keep to themselves.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    os::unix::fs::{MetadataExt, symlink},
    time::Duration,
};

use crate::support::{Server, TOKEN, json};

const GUARDED: [&str; 15] = [
    "GET /v1/health",
    "POST /v1/runs/r/exec",
    "POST /v1/runs/r/exec/c/cancel",
    "POST /v1/runs/r/sandbox",
    "DELETE /v1/runs/r",
    "DELETE /v1/containers/c",
    "GET /v1/runs",
    "GET /v1/stats",
    "PUT /v1/runs/r/lease",
    "DELETE /v1/runs/r/lease",
    "GET /v1/leases",
    "GET /v1/leases/r",
    "GET /v1/sandboxes",
    "GET /v1/sandboxes/r",
    "GET /v1/classes",
];

/// The status that a request gets while all of its body is still to come.
fn status_before_body(server: &Server, token: &str, length: u64) -> String {
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(25))).unwrap();
    let headers = format!("Host: test\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}");
    stream.write_all(format!("POST /v1/runs/r/exec HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
    BufReader::new(stream).lines().next().unwrap().unwrap()[9..12].into()
}

#[test]
fn every_route_but_the_public_ones_needs_the_exact_token() {
    let server = Server::start();
    let (longer, upper) = (format!("{TOKEN}0"), TOKEN.to_uppercase());
    for token in [None, Some(""), Some(&TOKEN[..TOKEN.len() - 1]), Some(&longer), Some(&upper)] {
        for route in GUARDED {
            let (method, path) = route.split_once(' ').unwrap();
            server.with_token(token).send(method, path, b"").refused(401, "unauthorized");
        }
    }
    for path in ["/healthz", "/livez", "/openapi.json"] {
        assert_eq!(server.with_token(None).get(path).status, 200, "{path}");
    }
}

#[test]
fn a_wrong_token_or_an_oversized_body_is_refused_before_the_body_is_read() {
    let server = Server::start();
    assert_eq!(status_before_body(&server, "wrong", 1000), "401");
    assert_eq!(status_before_body(&server, "wrong", 1 << 40), "401");
    assert_eq!(status_before_body(&server, TOKEN, 1 << 40), "413");
}

#[test]
fn without_a_token_one_is_generated_and_kept_private() {
    let mut server = Server::setup().set("SANDBOX_RUNNER_TOKEN", "").start();
    let file = server.setup.state().join("token");
    let token = fs::read_to_string(&file).unwrap().trim().to_owned();
    assert!(token.len() >= 32 && !server.setup.log().contains(&token));
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);

    server.restart();
    server.get("/v1/stats").refused(401, "unauthorized");
    server.with_token(Some(&token)).get("/v1/stats").ok();
}

#[test]
fn every_error_is_json() {
    let server = Server::start();
    for path in ["/v1/nothing", "/v1/runs/r/nothing", "/v1/sandboxes/unknown", "/v1/leases/unknown"] {
        server.get(path).refused(404, "not_found");
    }
    server.get("/v1/runs/r/exec").refused(405, "method_not_allowed");

    let deep = format!(r#"{{"uid": "a", "owner": "b", "command": "c", "envs": {}"#, "[".repeat(100_000));
    for body in [&b""[..], b"{", b"[]", b"null", b"{}", b"\xff\xfe", b"uid=a&owner=b", deep.as_bytes()] {
        for (method, rest) in
            [("POST", "exec"), ("POST", "exec/c/cancel"), ("POST", "sandbox"), ("PUT", "lease")]
        {
            server.send(method, &format!("/v1/runs/r/{rest}"), body).refused(400, "invalid_request");
        }
    }
    for path in ["/v1/runs/r", "/v1/runs/r?uid=", "/v1/runs/r/lease?uid=a", "/v1/runs/r/lease?owner=b"] {
        server.delete(path).refused(400, "invalid_request");
    }
}

#[test]
fn an_id_in_a_path_is_checked() {
    let server = Server::start();
    for id in ["-r", ".r", "_r", "a%2Fb", "a%20b", "a%00", "%FF", "%E4%BD%A0", &"r".repeat(65)] {
        let run = server.run().with_id(id);
        for reply in
            [run.lease(json!({})), run.exec(json!({"command": "true"})), run.delete_sandbox(), run.sandbox()]
        {
            reply.refused(400, "invalid_request");
        }
    }
    server.run().cancel("a.b").refused(400, "invalid_request");
    assert_eq!(server.get("/v1/leases").ok(), json!({"items": []}));
}

#[test]
fn no_error_or_log_holds_a_host_path_a_command_or_a_value() {
    let server = Server::start();
    let run = server.leased(json!({"workdir": "project"}));
    let workspace = server.setup.workspace("alice");
    symlink(server.setup.directory(), workspace.join("link")).unwrap();
    fs::write(workspace.join("file"), "").unwrap();

    run.exec(json!({"command": "echo SECRET; no-such-SECRET", "envs": {"KEY": "SECRET"}})).outcome();
    let refusals = [
        server.run().lease(json!({"workdir": "link/below"})),
        server.run().lease(json!({"workdir": "file/below"})),
        run.exec(json!({"command": "SECRET", "cwd": "/missing"})),
        run.exec(json!({"command": "SECRET\0"})),
        run.exec(json!({"command": "SECRET", "envs": "KEY=SECRET"})),
        run.exec(json!({"command": "SECRET", "envs": {"KEY=SECRET": ""}})),
        run.exec(json!({"command": "SECRET", "envs": {"KEY": ["SECRET"]}})),
        run.exec(json!({"command": "true", "envs": {"KEY": 7310552}})),
        run.exec(json!({"argv": "SECRET"})),
        run.exec(json!({"command": "cat", "stdin_b64": "SECRET!"})),
        server.send("POST", &run.path("/exec"), br#""SECRET""#),
        server.with_token(Some("SECRET")).get("/v1/runs"),
    ];
    assert!(refusals.iter().all(|reply| (400..500).contains(&reply.status)), "{refusals:?}");

    let host_path = server.setup.directory().to_str().unwrap();
    let status = [run.sandbox().text(), server.get("/metrics").text(), server.setup.log()];
    for said in refusals.iter().map(|reply| reply.text()).chain(status) {
        for secret in ["SECRET", "7310552", TOKEN, host_path] {
            assert!(!said.contains(secret), "{secret} is in {said}");
        }
    }
}

#[test]
fn the_openapi_document_has_every_route() {
    let document = Server::start().get("/openapi.json").ok();
    for route in GUARDED {
        let (method, path) = route.split_once(' ').unwrap();
        let fits = |template: &str| {
            let segments =
                template.split('/').map(|segment| if segment.starts_with('{') { "*" } else { segment });
            segments.eq(path.split('/').map(|segment| if segment.len() == 1 { "*" } else { segment }))
        };
        let mut paths = document["paths"].as_object().unwrap().iter();
        assert!(
            paths.any(|(template, item)| fits(template) && item[method.to_lowercase()].is_object()),
            "{route}"
        );
    }
}
