//! Logs, metrics and traces: what they say, and what they never do.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use parking_lot::Mutex;

use crate::support::*;

/// Takes OTLP over HTTP, and keeps each request whole.
struct Collector {
    url: String,
    received: Arc<Mutex<Vec<u8>>>,
}

impl Collector {
    fn answering(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, received) = (format!("http://{}", listener.local_addr().unwrap()), Arc::default());
        let kept: Arc<Mutex<Vec<u8>>> = Arc::clone(&received);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                kept.lock().extend(read_request(&stream));
                let _ =
                    write!(stream, "HTTP/1.1 {status} -\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
            }
        });
        Self { url, received }
    }

    fn setup(&self) -> Setup {
        busybox().set("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url).set("OTEL_BSP_SCHEDULE_DELAY", "50")
    }

    /// Protocol buffers hold text and ids as they are.
    fn has(&self, bytes: impl AsRef<[u8]>) -> bool {
        self.received.lock().windows(bytes.as_ref().len()).any(|window| window == bytes.as_ref())
    }
}

fn read_request(stream: &TcpStream) -> Vec<u8> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head).is_ok_and(|length| length > 2) {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut request = head.into_bytes();
    let _ = reader.take(length.unwrap_or(0)).read_to_end(&mut request);
    request
}

fn busybox() -> Setup {
    Server::setup().set("SANDBOX_CONTAINER_IMAGE", BUSYBOX_IMAGE)
}

fn exec_within(run: &Run, traceparent: &str) {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let request = agent.post(format!("{}{}", run.api.url, run.path("/exec")));
    let request =
        request.header("authorization", format!("Bearer {TOKEN}")).header("traceparent", traceparent);
    request.send(run.body(json!({"command": "true"})).to_string()).unwrap();
}

#[test]
fn a_callers_trace_is_continued_unless_it_is_not_sampled() {
    let collector = Collector::answering(200);
    let mut server = collector.setup().set("OTEL_EXPORTER_OTLP_HEADERS", "x-team=agents").start();
    let run = server.leased(json!({}));
    let (sampled, unsampled, parent) = ([0xa1; 16], [0xb2; 16], [0xc3; 8]);
    exec_within(&run, &format!("00-{}-{}-01", hex::encode(sampled), hex::encode(parent)));
    exec_within(&run, &format!("00-{}-{}-00", hex::encode(unsampled), hex::encode(parent)));
    exec_within(&run, "malformed");
    assert!(server.terminate().success());

    // A span's field 1 is its trace, and field 4 its parent.
    assert!(collector.has([&[1 << 3 | 2, 16], &sampled[..]].concat()));
    assert!(collector.has([&[4 << 3 | 2, 8], &parent[..]].concat()));
    assert!(!collector.has(unsampled));
    for text in
        ["POST /v1/traces ", "x-team: agents", "leasebox", "POST /v1/runs/{run}/exec", "admit", &run.id]
    {
        assert!(collector.has(text), "{text}");
    }
}

#[test]
fn traces_can_be_switched_off_and_a_setting_that_cannot_work_is_named() {
    let collector = Collector::answering(200);
    for (name, value) in [("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none")] {
        let mut server = collector.setup().set(name, value).start();
        server.get("/v1/stats").ok();
        server.terminate();
        assert!(!collector.has("POST"), "{name}");
    }
    for (name, value) in
        [("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "127.0.0.1:0")]
    {
        assert!(collector.setup().set(name, value).refusal().contains(name), "{name}");
    }
}

#[test]
fn a_collector_that_refuses_is_reported_and_stops_nothing() {
    let collector = Collector::answering(400);
    let server = collector.setup().start();
    let run = server.leased(json!({}));
    eventually("the log says so", || server.setup.log().contains("does not take traces"));
    assert_eq!(run.output("echo still"), "still\n");
}

#[test]
fn a_line_about_a_run_has_its_id_at_the_top_at_any_level() {
    let server = busybox().set("RUST_LOG", "debug").start();
    let run = server.leased(json!({}));
    let id = run.sh("true").sandbox_id;
    run.release().ok();
    server.removes(&run, &id, "run_terminal");
    let about_run = server.records().into_iter().filter(|record| record["run_id"] == run.id);
    let messages: Vec<_> = about_run.map(|record| text(&record["message"])).collect();
    for message in ["created the sandbox", "ran a command", "removed the sandbox"] {
        assert!(messages.contains(&message.into()), "{message}");
    }

    let quiet =
        busybox().set("RUST_LOG", "warn").set("SANDBOX_CONTAINER_IMAGE", "leasebox-absent:dev").start();
    let run = quiet.leased(json!({}));
    eventually("the warning names the run", || {
        quiet.records().iter().any(|record| record["run_id"] == run.id)
    });
    assert!(quiet.records().iter().all(|record| record["level"] == "WARN"));
}

#[test]
fn metrics_count_what_happened() {
    let server = busybox().start();
    let value = |series: &str| {
        let metrics = server.with_token(None).get("/metrics").text();
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(&format!("leasebox_{series} "))?.parse::<u64>().ok())
    };
    let run = server.leased(json!({}));
    run.sh("true");
    run.sh("false");
    run.with_owner("another").exec(json!({"command": "true"})).refused(409, "owner_changed");
    assert_eq!(value(r#"command_duration_seconds_count{outcome="exit"}"#), Some(2));
    assert_eq!(value(r#"command_duration_seconds_count{outcome="owner_changed"}"#), Some(1));
    assert_eq!(value("sandbox_start_duration_seconds_count"), Some(1));
    assert_eq!(value(r#"sandboxes{state="Running"}"#), Some(1));

    run.release().ok();
    run.cleaned_up();
    assert_eq!(value(r#"sandbox_removals_total{reason="run_terminal"}"#), Some(1));
    assert_eq!(value(r#"sandboxes{state="Running"}"#), Some(0));
    assert!(value("reconcile_duration_seconds_count") > Some(0));
    eventually("the queue is empty", || value("reconcile_queue_depth") == Some(0));

    let blocked = server.run();
    let _squatter = server.engine().plant(&server.setup.container_name(&blocked), json!({}));
    blocked.lease(json!({})).ok();
    eventually("the obstacle shows", || value(r#"sandboxes{state="NameConflict"}"#) == Some(1));
    assert!(value(r#"reconcile_errors_total{reason="name_conflict"}"#) > Some(0));
}

#[test]
fn no_command_variable_or_token_reaches_logs_metrics_or_traces() {
    const SECRET: &str = "hushhushhush";
    let encoded = base64_simd::STANDARD.encode_to_string(SECRET);
    let url = Database::shared().url.replace("postgres@", &format!("postgres:{SECRET}@"));
    for format in ["json", "text"] {
        let collector = Collector::answering(200);
        let setup = collector.setup().set("RUST_LOG", "trace,bollard=trace,h2=trace,sqlx=trace");
        let mut server = setup.set("SANDBOX_LOG_FORMAT", format).set("SANDBOX_DATABASE_URL", &url).start();
        let run = server.leased(json!({}));
        let request =
            json!({"command": format!("echo {SECRET} $V; cat"), "envs": {"V": SECRET}, "stdin_b64": encoded});
        assert_eq!(run.exec(request).outcome().output.matches(SECRET).count(), 3);
        for awkward in [
            json!({"argv": [SECRET, SECRET]}),
            json!({"argv": SECRET}),
            json!({"command": SECRET, "cwd": SECRET}),
            json!({"command": SECRET, "envs": {"not a name": SECRET}}),
            json!({"command": SECRET, "timeout_seconds": SECRET}),
        ] {
            run.exec(awkward);
        }
        server.with_token(Some(SECRET)).get("/v1/stats").refused(401, "unauthorized");
        server.get(&format!("/v1/stats?token={TOKEN}")).ok();
        server.get(&format!("/{SECRET}")).refused(404, "not_found");
        let environment = items(&server.container(&run).unwrap()["Config"]["Env"]);
        let channel = environment.iter().find_map(|it| it.as_str()?.strip_prefix("LEASEBOX_CHANNEL_SECRET="));
        run.release().ok();
        run.cleaned_up();
        let metrics = server.get("/metrics").text();
        server.terminate();

        let log = server.setup.log();
        assert!(
            log.contains("ran a command") && collector.has("ran a command") && metrics.contains("outcome=")
        );
        for secret in [SECRET, &encoded, TOKEN, channel.unwrap()] {
            assert!(!log.contains(secret) && !metrics.contains(secret) && !collector.has(secret), "{secret}");
        }
    }
}
