//! A run, as its worker sees it. Nothing here needs more than the HTTP API.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, Background, Reply, background, eventually, eventually_some, text, unique};

#[derive(Clone)]
pub struct Run {
    pub api: Api,
    pub id: String,
    pub uid: String,
    pub owner: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Outcome {
    pub output: String,
    pub exit_code: i32,
    pub truncated: bool,
    pub ended_by: String,
    pub duration_ms: u64,
    pub sandbox_id: String,
}

impl Outcome {
    pub fn ending(&self) -> (i32, &str) {
        (self.exit_code, &self.ended_by)
    }
}

impl Reply {
    #[track_caller]
    pub fn outcome(&self) -> Outcome {
        serde_json::from_value(self.ok()).expect("the reply to a command has every field")
    }
}

impl Run {
    pub fn with_id(&self, id: &str) -> Self {
        Self { id: id.into(), ..self.clone() }
    }

    pub fn with_uid(&self, uid: &str) -> Self {
        Self { uid: uid.into(), ..self.clone() }
    }

    pub fn with_owner(&self, owner: &str) -> Self {
        Self { owner: owner.into(), ..self.clone() }
    }

    pub fn path(&self, rest: &str) -> String {
        format!("/v1/runs/{}{rest}", self.id)
    }

    /// `fields`, with this run's uid and owner unless they are given.
    pub fn body(&self, mut fields: Value) -> Value {
        let object = fields.as_object_mut().expect("a body is an object");
        object.entry("uid").or_insert(json!(self.uid));
        object.entry("owner").or_insert(json!(self.owner));
        fields
    }

    pub fn query(&self) -> String {
        serde_urlencoded::to_string([("uid", &self.uid), ("owner", &self.owner)]).unwrap()
    }

    #[track_caller]
    pub fn lease(&self, terms: Value) -> Reply {
        self.api.put(&self.path("/lease"), &self.body(terms))
    }

    #[track_caller]
    pub fn release(&self) -> Reply {
        self.api.delete(&self.path(&format!("/lease?{}", self.query())))
    }

    #[track_caller]
    pub fn release_as(&self, status: &str) -> Reply {
        self.api.delete(&self.path(&format!("/lease?{}&status={status}", self.query())))
    }

    /// The run's row.
    #[track_caller]
    pub fn row(&self) -> Value {
        self.api.get(&format!("/v1/leases/{}", self.id)).ok()
    }

    #[track_caller]
    pub fn exec(&self, fields: Value) -> Reply {
        self.api.post(&self.path("/exec"), &self.body(fields))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        self.exec(json!({"command": script})).outcome()
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn output(&self, script: &str) -> String {
        let outcome = self.sh(script);
        assert_eq!(outcome.exit_code, 0, "{script}: {outcome:?}");
        outcome.output
    }

    /// Sends a command and does not wait for it.
    pub fn send(&self, fields: Value) -> Background<Result<Reply, ureq::Error>> {
        let (run, body) = (self.clone(), self.body(fields).to_string());
        background(move || run.api.try_send("POST", &run.path("/exec"), body.as_bytes()))
    }

    /// Sends a shell command and waits until it has begun.
    #[track_caller]
    pub fn begin(&self, mut fields: Value) -> Background<Result<Reply, ureq::Error>> {
        let mark = unique("/tmp/begun");
        fields["command"] = json!(format!(": >{mark}; {}", text(&fields["command"])));
        let command = self.send(fields);
        self.wait_for_file(&mark);
        command
    }

    #[track_caller]
    pub fn wait_for_file(&self, path: &str) {
        let script = format!("until [ -e {path} ]; do sleep 0.02; done");
        let wait = self.exec(json!({"command": script, "timeout_seconds": 25})).outcome();
        assert_eq!(wait.exit_code, 0, "waited for {path}");
    }

    /// The command lines of the sandbox's processes, apart from leasebox's and the listing's own.
    #[track_caller]
    pub fn processes(&self) -> Vec<String> {
        let script = r#"for p in /proc/[0-9]*; do
            [ $p = /proc/$$ ] || { tr '\0\n' '  ' <$p/cmdline && echo; }
        done 2>/dev/null; true"#;
        let listing = self.output(script);
        listing
            .lines()
            .filter(|line| !line.starts_with("/.leasebox/"))
            .map(|line| line.trim().into())
            .collect()
    }

    #[track_caller]
    pub fn cancel(&self, command_id: &str) -> Reply {
        self.api.post(&self.path(&format!("/exec/{command_id}/cancel")), &self.body(json!({})))
    }

    #[track_caller]
    pub fn delete_sandbox(&self) -> Reply {
        self.api.delete(&self.path(&format!("?{}", self.query())))
    }

    #[track_caller]
    pub fn sandbox(&self) -> Reply {
        self.api.get(&format!("/v1/sandboxes/{}", self.id))
    }

    /// The condition `Ready` of the run's Sandbox, or null.
    #[track_caller]
    pub fn readiness(&self) -> Value {
        ready_condition(&self.sandbox().json())
    }

    /// Waits for a sandbox without using it, and gives its id.
    #[track_caller]
    pub fn ready(&self) -> String {
        eventually_some("the sandbox is ready", || self.ready_id())
    }

    #[track_caller]
    pub fn replaced(&self, old: &str) -> String {
        eventually_some("the sandbox is replaced", || self.ready_id().filter(|id| id != old))
    }

    #[track_caller]
    pub fn cleaned_up(&self) {
        eventually("cleanup is confirmed", || self.row()["runtime_cleanup_pending"] == false);
    }

    fn ready_id(&self) -> Option<String> {
        let sandbox = self.sandbox().json();
        (ready_condition(&sandbox)["status"] == "True").then(|| text(&sandbox["status"]["sandboxId"]))
    }
}

fn ready_condition(sandbox: &Value) -> Value {
    let mut conditions = sandbox["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == "Ready").cloned().unwrap_or_default()
}

impl Background<Result<Reply, ureq::Error>> {
    #[track_caller]
    pub fn reply(self) -> Reply {
        self.join().expect("the server answers")
    }
}
