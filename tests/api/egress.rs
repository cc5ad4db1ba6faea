//! Egress by allowlist. Every name here is under `.test` and fixed to loopback, and every
//! connection goes to a listener that the test started.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::{Child, Stdio},
    sync::{Arc, Mutex},
};

use crate::{files::head, support::*};

const NAMES: [&str; 5] = ["allowed.test", "other.test", "inner.test", "a.wild.test", "wild.test"];

/// A listener that answers each request with its head, and remembers them.
struct Mirror {
    port: u16,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Mirror {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mirror = Self { port: listener.local_addr().unwrap().port(), heads: Arc::default() };
        let heads = mirror.heads.clone();
        background(move || {
            for mut connection in listener.incoming().flatten() {
                let heads = heads.clone();
                background(move || {
                    while connection.peek(&mut [0]).is_ok_and(|read| read > 0) {
                        let head = head(&mut connection);
                        heads.lock().unwrap().push(head.clone());
                        let body = if head.starts_with("CONNECT") { "" } else { &head };
                        let _ = write!(
                            connection,
                            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
                            body.len()
                        );
                    }
                });
            }
        });
        mirror
    }

    fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}

fn write_classes(setup: &Setup, port: u16) {
    let allow = json!([
        {"host": "Allowed.test", "port": port, "allowPrivate": true},
        {"host": "*.wild.test", "port": port, "allowPrivate": true},
        {"host": "inner.test", "port": port},
        {"host": "127.0.0.1", "port": port},
    ]);
    let network = json!({"mode": "Allowlist", "allow": allow});
    let class = json!({
        "apiVersion": "leasebox.dev/v1alpha1", "kind": "SandboxClass",
        "metadata": {"name": "online"}, "spec": {"network": network},
    });
    fs::write(setup.directory().join("classes.yaml"), class.to_string()).unwrap();
}

fn setup(port: u16) -> Setup {
    let setup = Server::setup();
    write_classes(&setup, port);
    let classes = setup.directory().join("classes.yaml");
    let hosts = NAMES.map(|name| format!("{name}=127.0.0.1")).join(",");
    setup.set("SANDBOX_CLASSES", classes).set("SANDBOX_EGRESS_HOSTS", hosts)
}

fn online(server: &Server) -> Run {
    server.leased(json!({"class": "online"}))
}

fn curl(run: &Run, arguments: &str) -> String {
    run.sh(&format!("curl -sS -m 20 {arguments}")).output
}

fn attempts(run: &Run) -> Vec<String> {
    let attempts = items(&run.sandbox().ok()["status"]["egress"]["attempts"]);
    let host = |it: &Value| text(&it["destination"]).split(':').next().unwrap().to_owned();
    attempts.iter().map(|it| format!("{} {} {}", host(it), text(&it["outcome"]), it["count"])).collect()
}

#[test]
fn only_what_a_rule_names_is_reached_and_a_refusal_says_what_is_missing() {
    let (mirror, unlisted) = (Mirror::start(), Mirror::start());
    let (server, port) = (setup(mirror.port).start(), mirror.port);
    let run = online(&server);
    for host in ["ALLOWED.test.", "a.wild.test", "127.0.0.1"] {
        let head = curl(&run, &format!("--noproxy '' -U me:secret 'http://{host}:{port}/a?b'"));
        assert!(head.starts_with("GET /a?b HTTP/1.1\r\n") && !head.contains("Proxy-"), "{head}");
    }
    for (to, why) in [
        (format!("other.test:{port}"), "is not in network.allow"),
        (format!("wild.test:{port}"), "is not in network.allow"),
        (format!("allowed.test:{}", unlisted.port), "is not in network.allow"),
        (format!("inner.test:{port}"), "resolves to a private address"),
    ] {
        let tunnel = format!("python3 -c 'import urllib.request as r; r.urlopen(\"https://{to}\")'");
        let upload = format!("head -c 3M /dev/zero | curl -sS -H Expect: --data-binary @- {to}");
        for said in [run.sh(&upload).output, run.sh(&tunnel).output] {
            assert!(said.contains(&format!("{to} {why}")), "{said}");
        }
    }
    assert_eq!((mirror.heads().len(), unlisted.heads().len()), (3, 0));

    let described = server.setup.command().args(["describe", "sandbox", &run.id]).output().unwrap();
    let described =
        String::from_utf8(described.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        format!("*.wild.test:{port}"),
        format!("a.wild.test:{port} allowed 1"),
        format!("other.test:{port} not_listed 2"),
    ] {
        assert!(described.contains(&expected), "{described}");
    }
    let metrics = server.get("/metrics").text();
    for line in
        [r#"{outcome="allowed"} 3"#, r#"{outcome="not_listed"} 6"#, r#"{outcome="private_address"} 2"#]
    {
        assert!(metrics.contains(&format!("leasebox_egress_attempts_total{line}")), "{metrics}");
    }
}

#[test]
fn the_sandbox_still_has_no_network_and_keeps_its_localhost() {
    let mirror = Mirror::start();
    let server = setup(mirror.port).start();
    let run = online(&server);
    run.ready();
    assert_eq!(server.container(&run).unwrap()["HostConfig"]["NetworkMode"], "none");
    assert_eq!(run.sh(&format!("curl -s --noproxy '*' 127.0.0.1:{}", mirror.port)).exit_code, 7);
    let own = "echo mine >f; python3 -m http.server -b 127.0.0.1 8000 2>/dev/null >&2 &
               until curl -sf localhost:8000/f; do sleep 0.05; done";
    assert_eq!(run.output(own), "mine\n");
    assert!(mirror.heads().is_empty() && attempts(&run).is_empty());
    assert_eq!(server.leased(json!({})).output("env | grep -ci ^https_proxy; true"), "0\n");
}

#[test]
fn another_name_is_refused_in_any_request_and_in_a_tls_hello() {
    let mirror = Mirror::start();
    let (server, port) = (setup(mirror.port).start(), mirror.port);
    let run = online(&server);
    for mode in ["", "--proxytunnel"] {
        let url = format!("{mode} allowed.test:{port}");
        let said = curl(&run, &format!("{url} --next {url} -H 'Host: other.test'"));
        assert!(
            said.starts_with("GET / ") && said.ends_with("is not what the Host header names\n"),
            "{said}"
        );
    }
    let said = curl(&run, &format!("--connect-to ::allowed.test: https://other.test:{port}"));
    assert!(said.contains("access denied"), "{said}");
    assert_eq!(mirror.heads().len(), 2);
    assert_eq!(attempts(&run), ["allowed.test allowed 2", "allowed.test name_mismatch 3"]);
}

#[test]
fn a_protocol_in_which_the_server_speaks_first_passes_a_tunnel() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    background(move || {
        let (mut connection, _) = listener.accept().unwrap();
        connection.write_all(b"banner\n").unwrap();
        let heard = std::io::copy(&mut connection, &mut std::io::sink()).unwrap();
        write!(connection, "{heard}").unwrap();
    });
    let script = format!(
        "import socket; s = socket.create_connection(('127.0.0.1', 3128)); f = s.makefile()
s.sendall(b'CONNECT allowed.test:{port} HTTP/1.0\\r\\n\\r\\n')
while f.readline() != 'banner\\n': pass
s.sendall(bytes(5000000)); s.shutdown(socket.SHUT_WR); print(f.read())"
    );
    let server = setup(port).start();
    assert_eq!(
        online(&server).exec(json!({"command": script, "python": true})).outcome().output,
        "5000000\n"
    );
}

#[test]
fn a_sandbox_keeps_its_rules_through_a_restart_with_an_edited_class() {
    let (old, new) = (Mirror::start(), Mirror::start());
    let mut server = setup(old.port).start();
    let before = online(&server);
    before.output("true");
    write_classes(&server.setup, new.port);
    server.restart();
    let reaches =
        |run: &Run| [&old, &new].map(|it| curl(run, &format!("allowed.test:{}", it.port)).starts_with("GET"));
    assert_eq!((reaches(&before), reaches(&online(&server))), ([true, false], [false, true]));
}

#[test]
fn connections_past_the_bound_wait_their_turn() {
    let mirror = Mirror::start();
    let server = setup(mirror.port).start();
    let script = format!(
        "import select, socket
def ask():
    s = socket.create_connection(('127.0.0.1', 3128))
    s.sendall(b'GET http://allowed.test:{}/ HTTP/1.1\\r\\n\\r\\n'); return s
held = [ask() for _ in range(64)]
print(all(s.recv(99) for s in held))
late = ask(); print(select.select([late], [], [], 0.5)[0])
held.pop().close(); print(late.recv(12))",
        mirror.port
    );
    let outcome = online(&server).exec(json!({"command": script, "python": true})).outcome();
    assert_eq!(outcome.output, "True\n[]\nb'HTTP/1.1 200'\n");
}

#[test]
fn what_is_allowed_goes_through_the_operators_proxy() {
    let (origin, upstream) = (Mirror::start(), Mirror::start());
    let (url, port) = (format!("http://me:pw@127.0.0.1:{}", upstream.port), origin.port);
    let server =
        setup(port).set("HTTP_PROXY", &url).set("https_proxy", &url).set("NO_PROXY", "wild.test").start();
    let run = online(&server);
    for host in ["allowed.test", "other.test", "inner.test", "a.wild.test"] {
        curl(&run, &format!("{host}:{port}"));
        curl(&run, &format!("--proxytunnel {host}:{port}"));
    }
    let heads = upstream.heads();
    let lines = heads.iter().map(|head| head.split(" HTTP").next().unwrap()).collect::<Vec<_>>();
    assert_eq!(
        lines,
        [&format!("GET http://allowed.test:{port}/"), &format!("CONNECT allowed.test:{port}"), "GET /"]
    );
    assert_eq!(
        heads.iter().map(|head| head.contains("Basic bWU6cHc=")).collect::<Vec<_>>(),
        [true, true, false]
    );
    assert_eq!(origin.heads().len(), 2);
}

/// Serves a wheel and a Git repository over TLS.
struct Site(Child);

impl Drop for Site {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn pip_git_and_curl_work_over_tls_and_fail_against_a_host_not_listed() {
    let directory = tempfile::TempDir::new().unwrap();
    let mut command = tethered("python3");
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/tls_site.py")).args(NAMES);
    command.env("PATH", "/usr/bin:/bin").current_dir(&directory).stdout(Stdio::piped());
    let mut site = Site(command.spawn().unwrap());
    let port =
        BufReader::new(site.0.stdout.take().unwrap()).lines().next().unwrap().unwrap().parse().unwrap();
    let server = setup(port).start();
    let run = online(&server);
    let certificate = fs::read(directory.path().join("certificate.pem")).unwrap();
    server.send("PUT", &run.path(&format!("/files?{}&path=/tmp/ca.pem", run.query())), &certificate).ok();

    for script in [
        "curl -fsS --cacert /tmp/ca.pem $SITE/repository/greeting",
        "GIT_SSL_CAINFO=/tmp/ca.pem git clone -q $SITE/repository/.git clone && cat clone/greeting",
        "REQUESTS_CA_BUNDLE=/tmp/ca.pem pip -q --isolated install --retries 0 -i $SITE/simple greeter && python3 -m greeter",
    ] {
        let refused = run.sh(&format!("SITE=https://other.test:{port}; {script}"));
        assert!(refused.exit_code != 0, "{refused:?}");
        assert!(attempts(&run).pop().unwrap().starts_with("other.test not_listed"));
        assert_eq!(run.output(&format!("SITE=https://allowed.test:{port}; {script}")), "hello\n");
    }
}
