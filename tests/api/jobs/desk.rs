//! A server with jobs enabled, as a worker and an approver see it.

use std::{fs, ops::Deref};

use crate::support::*;

pub const APPROVER: &str = "an-approver-for-tests-0123456789abcdef";

pub fn setup() -> Setup {
    let setup = Server::setup().set("SANDBOX_JOBS", "true").set("SANDBOX_APPROVER_TOKEN", APPROVER);
    with_classes(setup, &[])
}

/// `default` makes no sandbox until it is asked for, so that each container is a job's.
pub fn with_classes(setup: Setup, classes: &[(&str, Value)]) -> Setup {
    let default = [("default", json!({"start": "OnFirstCommand"}))];
    let default = default.iter().filter(|_| classes.iter().all(|(name, _)| *name != "default"));
    let document = |(name, spec): &(&str, Value)| {
        let metadata = json!({"name": name});
        json!({"apiVersion": "leasebox.dev/v1alpha1", "kind": "SandboxClass", "metadata": metadata, "spec": spec})
    };
    let documents: Vec<_> = default.chain(classes).map(|class| document(class).to_string()).collect();
    let file = setup.directory().join("classes.yaml");
    fs::write(&file, documents.join("\n---\n")).unwrap();
    setup.set("SANDBOX_CLASSES", file)
}

pub fn manifest(script: &str) -> Value {
    json!({
        "protocol_version": "sandbox_manifest.v1",
        "backend": "docker",
        "command": {"executable": "sh", "arguments": ["-c", script]},
        "resources": {"cpu_quota_millis": 1000, "memory_bytes": 256 << 20, "pids": 64},
        "timeout_seconds": 300,
        "cancellation": {"grace_period_millis": 200},
    })
}

/// `value`, with the field at a dotted path replaced.
pub fn with(mut value: Value, path: &str, field: Value) -> Value {
    *path.split('.').fold(&mut value, |value, name| &mut value[name]) = field;
    value
}

/// A manifest that sees the run's workdir, and starts there.
pub fn in_workdir(script: &str) -> Value {
    let mounts = json!([{"source": ".", "target": "/workspace", "access": "read_only"}]);
    with(with(manifest(script), "mounts", mounts), "command.working_directory", json!("/workspace"))
}

/// One run's way through the routes for jobs.
#[derive(Clone)]
pub struct Desk(pub Run);

#[derive(Clone)]
pub struct Job {
    pub api: Api,
    pub id: String,
}

impl Deref for Desk {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.0
    }
}

impl Desk {
    #[track_caller]
    pub fn at(server: &Server) -> Self {
        Self::on_terms(server, json!({"workdir": unique("work")}))
    }

    #[track_caller]
    pub fn on_terms(server: &Server, mut terms: Value) -> Self {
        terms.as_object_mut().unwrap().entry("ttl_seconds").or_insert(json!(3600));
        Self(server.leased(terms))
    }

    pub fn approver(&self) -> Api {
        self.api.with_token(Some(APPROVER))
    }

    #[track_caller]
    pub fn workdir(&self, server: &Server) -> std::path::PathBuf {
        server.setup.workspace(&self.uid).join(text(&self.row()["workdir"]))
    }

    #[track_caller]
    pub fn propose(&self, manifest: Value) -> Reply {
        self.api.post("/v1/jobs/proposals", &self.body(json!({"run_id": self.id, "manifest": manifest})))
    }

    #[track_caller]
    pub fn proposed(&self, manifest: Value) -> String {
        text(&self.propose(manifest).ok()["proposal_id"])
    }

    #[track_caller]
    pub fn decide(&self, proposal: &str, decision: &str) -> Reply {
        self.approver().post("/v1/jobs/approvals", &json!({"proposal_id": proposal, "decision": decision}))
    }

    #[track_caller]
    pub fn approved(&self, manifest: Value) -> String {
        let proposal = self.proposed(manifest);
        self.decide(&proposal, "approve").ok();
        proposal
    }

    #[track_caller]
    pub fn permit(&self, permissions: Value) -> Value {
        self.approver().put(&self.path("/permissions"), &permissions).ok()
    }

    #[track_caller]
    pub fn admit_as(&self, key: &str, proposal: &str) -> Reply {
        self.api
            .with_header("idempotency-key", key)
            .post("/v1/jobs/admissions", &json!({"proposal_id": proposal}))
    }

    /// The reason code, which is `none` for an admission.
    #[track_caller]
    pub fn verdict(&self, proposal: &str) -> String {
        let reply = self.admit_as(&unique("key"), proposal).ok();
        assert_eq!(reply["allowed"], reply["reason_code"] == "none", "{reply}");
        assert_eq!(reply["allowed"], reply["admission_id"].is_string(), "{reply}");
        text(&reply["reason_code"])
    }

    #[track_caller]
    pub fn admitted(&self, manifest: Value) -> Job {
        let reply = self.admit_as(&unique("key"), &self.approved(manifest)).ok();
        assert_eq!(reply["allowed"], true, "{reply}");
        Job { api: self.api.clone(), id: text(&reply["admission_id"]) }
    }

    #[track_caller]
    pub fn started(&self, manifest: Value) -> Job {
        let job = self.admitted(manifest);
        job.start().ok();
        job
    }

    #[track_caller]
    pub fn finished(&self, manifest: Value) -> (Job, Value) {
        let job = self.started(manifest);
        let receipt = job.receipt();
        (job, receipt)
    }
}

impl Job {
    pub fn through(&self, api: &Api) -> Self {
        Self { api: api.clone(), id: self.id.clone() }
    }

    #[track_caller]
    pub fn post(&self, route: &str, key: &str) -> Reply {
        let api = self.api.with_header("idempotency-key", key);
        api.post(&format!("/v1/jobs/{route}"), &json!({"admission_id": self.id}))
    }

    #[track_caller]
    pub fn start(&self) -> Reply {
        self.post("starts", &self.id)
    }

    #[track_caller]
    pub fn cancel(&self) -> Reply {
        self.post("cancellations", &self.id)
    }

    #[track_caller]
    pub fn get(&self, rest: &str) -> Reply {
        self.api.get(&format!("/v1/jobs/{}{rest}", self.id))
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.get("").ok()
    }

    #[track_caller]
    pub fn receipt(&self) -> Value {
        let status = self.get("?wait=80").ok();
        assert_eq!(status["cleanup_complete"], true, "{status}");
        status
    }

    #[track_caller]
    pub fn stdout(&self) -> String {
        text(&self.get("/logs").ok()["stdout"])
    }

    #[track_caller]
    pub fn steps(&self) -> Vec<String> {
        items(&self.status()["events"]).iter().map(|event| text(&event["step"])).collect()
    }

    /// Waits until a process of the job is `sleep`, and gives its container's id.
    #[track_caller]
    pub fn asleep(&self, engine: &Engine) -> String {
        let id =
            eventually_some("the job is launched", || self.status()["sandbox_id"].as_str().map(String::from));
        eventually("the job sleeps", || {
            let top = engine.call("GET", &format!("/containers/{id}/top"), None).unwrap_or_default();
            top["Processes"].to_string().contains("\"sleep ")
        });
        id
    }
}

/// The outcome, and why nothing was committed: `none` if everything was.
#[track_caller]
pub fn ending(receipt: &Value) -> (&str, &str) {
    let withheld = receipt["output_withheld"]["reason_code"].as_str();
    assert!(withheld.is_none() || receipt["artifacts"] == json!([]), "{receipt}");
    (receipt["outcome"].as_str().expect("an outcome"), withheld.unwrap_or("none"))
}
