//! A worker that keeps to the protocol, and tries again whenever it may.

use std::{
    sync::mpsc::{RecvTimeoutError, channel},
    time::Duration,
};

use fastrand::Rng;

use crate::{
    evidence::{self, Home},
    support::{Engine, Reply, Run, Value, background, json, within},
};

/// Short, so that many a fault outlasts it.
const LEASE_SECONDS: u64 = 3;
const RENEWAL: Duration = Duration::from_millis(700);
/// Longer than any run of faults keeps a request from an answer.
const PATIENCE: Duration = Duration::from_secs(180);
const COMMANDS: usize = 3;

pub struct Worker {
    engine: Engine,
    /// Those of the runs with no workdir, which are the ones that a pool serves.
    pub homes: Vec<Home>,
    /// The ids of the commands that got a result.
    pub answered: Vec<String>,
    /// How often a command was sent again because its fate was unknown.
    pub resent: usize,
}

impl Worker {
    pub fn new(engine: Engine) -> Self {
        Self { engine, homes: Vec::new(), answered: Vec::new(), resent: 0 }
    }

    /// Takes a run to one of its ends, and says whether it got as far as a sandbox.
    pub fn carry_out(&mut self, run: &Run, rng: &mut Rng) -> bool {
        let workdir = (rng.u8(..3) > 0).then_some(&*run.id);
        let had_sandbox = self.work(run, workdir);
        match rng.u8(..4) {
            // The worker dies.
            0 => {}
            // The worker dies, and another is after its run at once.
            1 => {
                let heir = run.with_owner("worker-2");
                self.work(&heir, workdir);
                release(&heir);
            }
            _ => release(run),
        }
        had_sandbox
    }

    /// Holds the lease while it runs some commands, and leaves one behind that never ends.
    fn work(&mut self, run: &Run, workdir: Option<&str>) -> bool {
        let terms = run.body(json!({"ttl_seconds": LEASE_SECONDS, "workdir": workdir}));
        if insist(run, "PUT", "/lease", &terms, &["owner_changed", "cleanup_pending"]).0.status != 200 {
            return false;
        }
        let ((_holding, stopped), renewer) = (channel::<()>(), run.clone());
        background(move || {
            while stopped.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                let _ = renewer.api.try_send("PUT", &renewer.path("/lease"), terms.to_string().as_bytes());
            }
        });

        let mut current = None;
        for number in 0..COMMANDS {
            let (started, _) = insist(run, "POST", "/sandbox", &run.body(json!({})), &[]);
            if started.status != 200 {
                break;
            }
            let sandbox = started.json()["sandbox_id"].clone();
            if current.replace(sandbox.clone()).as_ref() != Some(&sandbox) {
                if workdir.is_none() {
                    // Nothing may run where its traces would be lost.
                    let Some(home) = Home::keep(&self.engine, run, &sandbox) else { break };
                    self.homes.push(home);
                }
                let script = evidence::writer(&run.owner);
                run.send(json!({"command": script, "sandbox_id": sandbox, "timeout_seconds": 600}));
            }
            self.command(run, format!("{}-{}-{number}", run.id, run.owner), &sandbox);
        }
        current.is_some()
    }

    /// Asks twice, as one does who has lost the first answer.
    fn command(&mut self, run: &Run, id: String, sandbox: &Value) {
        let script = format!("{}; sleep 0.2", evidence::execution(&id));
        let request = run.body(json!({"command": script, "command_id": id, "sandbox_id": sandbox}));
        let mut is_answered = false;
        for _ in 0..2 {
            let (reply, resent) = insist(run, "POST", "/exec", &request, &[]);
            self.resent += resent;
            is_answered |= reply.status == 200 && reply.outcome().exit_code == 0;
        }
        self.answered.extend(is_answered.then_some(id));
    }
}

fn release(run: &Run) {
    insist(run, "DELETE", &format!("/lease?{}", run.query()), &Value::Null, &[]);
}

/// The first final reply, and how many tries came before it. A 409 is final unless its reason is `passing`.
fn insist(run: &Run, method: &str, route: &str, body: &Value, passing: &[&str]) -> (Reply, usize) {
    let (path, body) = (run.path(route), if body.is_null() { String::new() } else { body.to_string() });
    let mut tries = 0..;
    within(PATIENCE, &format!("{method} {path} is answered"), || {
        let earlier = tries.next()?;
        let reply = run.api.try_send(method, &path, body.as_bytes()).ok()?;
        assert!([200, 409, 429, 503].contains(&reply.status), "{method} {path}: {reply:?}");
        let is_passing = passing.iter().any(|reason| reply.json()["reason_code"] == *reason);
        (reply.status == 200 || reply.status == 409 && !is_passing).then_some((reply, earlier))
    })
}
