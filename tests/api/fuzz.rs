//! Schemathesis sends whatever the OpenAPI document allows, and much that it does not.

use std::{fs, process::Command};

use crate::support::*;

const SCHEMATHESIS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/venv/bin/schemathesis");
/// No 5xx, and every reply as the document describes it.
const CHECKS: &str =
    "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";

fn start() -> Server {
    Server::setup()
        .set("SANDBOX_CONTAINER_IMAGE", BUSYBOX_IMAGE)
        .set("SANDBOX_CONTAINER_MAX_CONTAINERS", "2")
        .start()
}

#[track_caller]
fn survives(server: &Server, document: &Value, options: impl FnOnce(&mut Command) -> &mut Command) {
    let directory = server.setup.directory();
    // Schemathesis cannot write an archive, so that route gets arbitrary bytes.
    let document = document.to_string().replace("application/x-tar", "application/octet-stream");
    fs::write(directory.join("openapi.json"), document).unwrap();
    let mut command = tethered(SCHEMATHESIS);
    command.current_dir(directory).args(["run", "openapi.json", "--url", &server.url, "--checks", CHECKS]);
    command.args(["--header", &format!("Authorization: Bearer {TOKEN}"), "--max-redirects=0", "--no-color"]);
    command.args(["--seed=1", "--generation-database=none", "--no-shrink", "--suppress-health-check=all"]);
    command.args(["--phases=fuzzing", "--request-timeout=60"]);
    let output = options(&mut command).output().unwrap();

    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "`scripts/ensure python-tools` installs schemathesis\n{said}");
    assert!(!server.setup.log().contains("panicked"));
    assert!(server.peak_memory() < 200, "{} MiB", server.peak_memory());
}

/// Allows just one value for each parameter and property of this name.
fn pin(document: &mut Value, name: &str, value: &str) {
    let only = json!({"type": "string", "enum": [value]});
    if document["name"] == name && document.get("in").is_some() {
        document["schema"] = only;
    } else if let Some(property) = document.pointer_mut(&format!("/properties/{name}")) {
        *property = only;
    }
    match document {
        Value::Object(members) => members.values_mut().for_each(|member| pin(member, name, value)),
        Value::Array(items) => items.iter_mut().for_each(|item| pin(item, name, value)),
        _ => {}
    }
}

#[test]
fn no_request_causes_a_panic_or_a_server_error() {
    let server = start();
    survives(&server, &server.get("/openapi.json").ok(), |command| command.arg("--max-examples=10"));
}

#[test]
fn no_request_of_a_leases_holder_causes_a_panic_or_a_server_error() {
    let server = start();
    let run = server.leased(json!({"ttl_seconds": 3600}));
    let mut document = server.get("/openapi.json").ok();
    for (name, value) in [("run", &run.id), ("uid", &run.uid), ("owner", &run.owner)] {
        pin(&mut document, name, value);
    }
    // The schema cannot say that a request needs something to run.
    let request = &mut document["components"]["schemas"]["ExecRequest"];
    request["properties"]["command"]["type"] = json!("string");
    request["required"].as_array_mut().expect("it has required fields").push(json!("command"));
    // The lease's own routes would end it.
    let routes = ["--include-path-regex=^/v1/runs/.+/", "--exclude-path-regex=/lease$"];
    survives(&server, &document, |command| command.args(routes).arg("--max-examples=25"));

    let metrics = server.get("/metrics").text();
    assert!(metrics.contains(r#"outcome="exit""#), "no command got as far as the sandbox:\n{metrics}");
    assert_eq!(run.output("echo well"), "well\n");
}
