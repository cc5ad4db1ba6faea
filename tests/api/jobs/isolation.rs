//! What a job cannot reach. Every attempt is aimed at a listener that the test started.

use std::{
    io::ErrorKind::WouldBlock,
    net::{TcpListener, UdpSocket},
};

use super::desk::*;
use crate::support::*;

#[test]
fn a_job_reaches_nothing_by_ipv4_ipv6_dns_or_the_gateway_even_in_a_class_with_a_network() {
    let server = setup().set("SANDBOX_CONTAINER_NETWORK", "bridge").start();
    let desk = Desk::at(&server);
    desk.output("true");
    let gateway = text(&server.container(&desk).unwrap()["NetworkSettings"]["Networks"]["bridge"]["Gateway"]);
    let tcp = ["127.0.0.1", "::1", &gateway].map(|host| TcpListener::bind((host, 0)).unwrap());
    let resolver = UdpSocket::bind((&*gateway, 0)).unwrap();

    let mut script = String::new();
    for address in tcp.iter().map(|listener| listener.local_addr().unwrap()) {
        script +=
            &format!("(: >/dev/tcp/{}/{}) && echo reached || echo failed\n", address.ip(), address.port());
    }
    let query = r"\0\1\1\0\0\1\0\0\0\0\0\0\4test\0\0\1\0\1";
    let port = resolver.local_addr().unwrap().port();
    script += &format!("(printf '{query}' >/dev/udp/{gateway}/{port}) && echo reached || echo failed\n");

    let job = desk.finished(with(manifest(&script), "command.executable", json!("bash"))).0;
    assert_eq!(job.stdout(), "failed\n".repeat(4));
    resolver.set_nonblocking(true).unwrap();
    assert_eq!(resolver.recv(&mut [0; 64]).unwrap_err().kind(), WouldBlock);
    for listener in &tcp {
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), WouldBlock);
    }

    // The run's own sandbox shows that those on the gateway were there to be reached.
    assert_eq!(desk.output(&format!("exec 2>/dev/null\n{script}")), "failed\nfailed\nreached\nreached\n");
    eventually("the query arrives", || resolver.recv(&mut [0; 64]).is_ok());
}

#[test]
fn a_job_has_the_manifests_limits_only_loopback_and_no_proxy_of_its_images() {
    let (engine, image) = (Engine::shared(), unique("leasebox-proxied"));
    let base = engine.plant(&unique("base"), json!({}));
    let config =
        json!({"Env": ["HTTPS_PROXY=http://proxy.test", "http_proxy=http://proxy.test", "KEPT=yes"]});
    engine.call("POST", &format!("/commit?container={}&repo={image}", base.id), Some(config));
    let server = setup().set("SANDBOX_CONTAINER_IMAGE", &image).start();
    let job = Desk::at(&server).started(manifest("env; ls /sys/class/net >&2; exec sleep 300"));
    let found = engine.inspect(&job.asleep(&engine)).unwrap();
    job.cancel().ok();
    job.receipt();
    engine.call("DELETE", &format!("/images/{image}?force=true"), None);

    let logs = job.get("/logs").ok();
    assert!(job.stdout().contains("KEPT=yes") && !job.stdout().contains("proxy.test"), "{logs}");
    assert_eq!(logs["stderr"], "lo\n");
    let limits =
        ["NetworkMode", "Memory", "PidsLimit", "ReadonlyRootfs"].map(|it| found["HostConfig"][it].clone());
    assert_eq!(limits, [json!("none"), json!(260 << 20), json!(66), json!(true)]);
}

#[test]
fn a_container_that_inspection_finds_with_more_than_was_asked_never_gets_the_command() {
    let (server, proxy) = setup().start_behind_proxy();
    let desk = Desk::at(&server);
    // Each takes the place of something that the request can do without.
    let (logging, unset) = (r#""LogConfig":{"Type":"none"}"#, r#""HTTPS_PROXY","FTP_PROXY""#);
    for (from, to, property) in [
        (unset, r#""HTTPS_PROXY=a.test""#, "proxy variables"),
        (logging, r#""Dns":["127.0.0.9"]"#, "name resolution"),
        (logging, r#""ExtraHosts":["a:::1"]"#, "name resolution"),
        (logging, r#""PortBindings":{"1/tcp":[]}"#, "network"),
    ] {
        proxy.rewrite(from, &format!("{to:0$}", from.len()));
        let (job, receipt) = desk.finished(manifest("echo ran"));
        assert_eq!(ending(&receipt), ("failed", "sandbox_unverified"), "{to}: {receipt}");
        assert!(text(&receipt["output_withheld"]["detail"]).contains(property), "{receipt}");
        assert_eq!(job.steps(), ["admitted", "started", "ended", "finished"]);
    }
}

#[test]
fn an_allowlist_lies_within_the_classs_and_the_job_reaches_only_the_targets_that_were_approved() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    background(move || {
        for mut connection in listener.incoming().flatten() {
            crate::files::head(&mut connection);
            let _ = std::io::Write::write_all(&mut connection, b"HTTP/1.1 204 No Content\r\n\r\n");
        }
    });
    let network =
        json!({"mode": "Allowlist", "allow": [{"host": "*.wild.test", "port": port, "allowPrivate": true}]});
    let setup = setup().set("SANDBOX_EGRESS_HOSTS", "a.wild.test=127.0.0.1,b.wild.test=127.0.0.1");
    let server = with_classes(setup, &[("online", json!({"network": network}))]).start();
    let desk = Desk::on_terms(&server, json!({"class": "online"}));
    let script = format!(
        "for name in a b; do curl -s -o /dev/null -w '%{{http_code}} ' http://$name.wild.test:{port}; done"
    );
    let allowing = |host: &str, port: u16| {
        with(
            manifest(&script),
            "network",
            json!({"mode": "allowlist", "allow": [{"host": host, "port": port}]}),
        )
    };
    for outside in [allowing("wild.test", port), allowing("a.wild.test", port - 1)] {
        assert_eq!(desk.verdict(&desk.approved(outside)), "policy_denied");
    }
    let (job, receipt) = desk.finished(allowing("a.wild.test", port));
    assert_eq!(job.stdout(), "204 403 ");
    assert_eq!(
        receipt["proposal"]["manifest"]["network"]["allow"],
        json!([{"host": "a.wild.test", "port": port}])
    );
    assert_eq!(desk.finished(manifest("env | grep -i '_proxy=.'")).0.stdout(), "");
}
