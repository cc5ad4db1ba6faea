//! The Compose files in `docker/`, run for real with the controller in its own image.

use std::{fs, path::Path, process::Command, thread, time::Duration};

use tempfile::TempDir;

use crate::support::{
    postgres::{free_port, succeed},
    *,
};

struct Stack {
    api: Api,
    project: String,
    files: &'static [&'static str],
    settings: Vec<(&'static str, String)>,
    directory: TempDir,
}

fn docker(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env_clear()
        .envs(std::env::vars().filter(|(name, _)| name == "PATH" || name == "HOME"));
    command.env("DOCKER_HOST", format!("unix://{}", Engine::shared().socket.display()));
    command
}

impl Stack {
    fn new(files: &'static [&'static str]) -> Self {
        let (project, port, directory) = (unique("leasebox-test"), free_port(), TempDir::new().unwrap());
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/controller-image");
        succeed(docker(script).args([env!("CARGO_BIN_EXE_leasebox"), &project]));
        let settings = vec![
            ("LEASEBOX_IMAGE", project.clone()),
            ("LEASEBOX_PORT", port.to_string()),
            ("POSTGRES_IMAGE", "leasebox-postgres:dev".into()),
            ("POSTGRES_PASSWORD", "p@ss/word#1".into()),
            ("SANDBOX_RUNNER_TOKEN", TOKEN.into()),
            ("SANDBOX_CONTAINER_IMAGE", SANDBOX_IMAGE.into()),
            ("DOCKER_SOCKET", Engine::shared().socket.display().to_string()),
            ("TEST_DIRECTORY", directory.path().display().to_string()),
        ];
        Self {
            api: Api::new(&format!("http://127.0.0.1:{port}"), TOKEN),
            project,
            files,
            settings,
            directory,
        }
    }

    fn compose(&self, words: &str) -> Command {
        let has_plugin = docker("docker").args(["compose", "version"]).output().unwrap().status.success();
        let mut command = docker(if has_plugin { "docker" } else { "docker-compose" });
        command.args(has_plugin.then_some("compose")).args(["-p", &self.project, "--profile", "container"]);
        command.args(self.files.iter().flat_map(|file| ["-f", file])).args(words.split(' '));
        command.envs(self.settings.iter().cloned());
        command
    }

    /// The engine's description of each of the project's containers.
    fn containers(&self) -> Vec<Value> {
        let ids = Engine::shared().labelled(&format!("com.docker.compose.project={}", self.project));
        ids.iter().filter_map(|id| Engine::shared().inspect(id)).collect()
    }

    fn service(&self, name: &str) -> Value {
        self.containers().into_iter().find(|it| service_of(it) == name).expect("the service has a container")
    }

    fn wait_until_healthy(&self, name: &str) {
        let is_healthy = || (self.service(name)["State"]["Health"]["Status"] == "healthy").then_some(());
        within(Duration::from_secs(90), "its health check passes", is_healthy);
    }

    fn sql(&self, text: &str) -> String {
        let postgres = crate::support::text(&self.service("postgres")["Id"]);
        succeed(docker("docker").args(["exec", &postgres, "psql", "-U", "postgres", "-Atc", text]))
            .trim()
            .into()
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", String::from_utf8_lossy(&self.compose("logs").output().unwrap().stdout));
        }
        let _ = self.compose("kill").output();
        for container in ["leasebox", "yuxi"]
            .iter()
            .flat_map(|prefix| Engine::shared().labelled(&format!("{prefix}.owner={}", self.project)))
        {
            Engine::shared().remove(&container);
        }
        let _ = self.compose("down --volumes").output();
        let _ = docker("docker").args(["rmi", &self.project]).output();
    }
}

fn service_of(container: &Value) -> String {
    text(&container["Config"]["Labels"]["com.docker.compose.service"])
}

fn source_of(container: &Value, target: &str) -> Option<String> {
    items(&container["Mounts"]).iter().find(|it| it["Destination"] == target).map(|it| text(&it["Source"]))
}

#[test]
fn the_stack_runs_commands_keeps_sandboxes_across_an_upgrade_and_can_take_them_down() {
    let mut stack = Stack::new(&["docker/compose.yaml"]);
    succeed(&mut stack.compose("up -d"));
    stack.wait_until_healthy("leasebox");
    let with_socket =
        stack.containers().into_iter().filter(|it| source_of(it, "/var/run/docker.sock").is_some());
    assert_eq!(with_socket.map(|it| service_of(&it)).collect::<Vec<_>>(), ["leasebox"]);

    let run = stack.api.run().with_owner(&stack.project);
    run.lease(json!({"workdir": "a/b", "ttl_seconds": 600})).ok();
    let id = run.sh("echo work >file; echo home >~/file").sandbox_id;
    assert_eq!(stack.sql("SELECT id FROM leasebox.agent_runs"), run.id);
    let data = source_of(&stack.service("leasebox"), "/sandbox-data").unwrap();
    let workdir = source_of(&Engine::shared().inspect(&id).unwrap(), "/home/user/workspace/a/b");
    assert_eq!(workdir, Some(format!("{data}/shared/alice/workspace/a/b")));

    let before = stack.service("leasebox")["Id"].clone();
    stack.settings.push(("SANDBOX_REMOVE_ON_STOP", "true".into()));
    succeed(&mut stack.compose("up -d"));
    assert_ne!(stack.service("leasebox")["Id"], before);
    eventually("it listens", || stack.api.try_send("GET", "/livez", b"").is_ok());
    assert_eq!(run.output("cat file ~/file"), "work\nhome\n");

    succeed(&mut stack.compose("down"));
    assert!(!Engine::shared().exists(&id));
}

#[test]
fn with_the_override_yuxis_workers_get_the_replies_that_they_rely_on() {
    let stack = Stack::new(&["tests/support/yuxi-like.yaml", "docker/compose.yuxi.yaml"]);
    let workdir = stack.directory.path().join("data/shared/alice/workspace/projects/演示");
    let skills = stack.directory.path().join("skills/alice");
    succeed(Command::new("mkdir").args(["-p", "--mode=777"]).args([&workdir, &skills]));
    fs::write(skills.join("SKILL.md"), "skill ").unwrap();
    succeed(&mut stack.compose("up -d"));
    let run = stack.api.run().with_owner(&stack.project);
    stack.sql(&format!(
        "CREATE TABLE agent_runs AS SELECT '{}'::varchar id, 'alice' uid, 'running' status, '{}' worker_id,
         now() + '10 min' lease_expires_at, false runtime_cleanup_pending",
        run.id, run.owner
    ));
    stack.wait_until_healthy("sandbox-runner");
    let health = stack.api.get("/v1/health").ok();
    assert_eq!(
        (&health["ok"], text(&health["image"])),
        (&json!(true), Engine::shared().image_id(SANDBOX_IMAGE))
    );

    // Its client sends every field each time, and no input as null.
    let request = |id: &str, command: &str, python: bool, input: Option<&str>| {
        json!({
            "command_id": id, "command": command, "python": python, "stdin_b64": input,
            "workdir": "projects/演示", "cwd": "/home/user/workspace/projects/演示",
            "timeout_seconds": 60, "output_budget": 262144, "envs": {"NOTE": "好".repeat(32768), "YUXI_UID": "forged"},
        })
    };
    let shell = run.exec(request(
        "a1",
        "cat ~/skills/SKILL.md; echo $YUXI_UID $YUXI_EXECUTION_ID; exit 3",
        false,
        None,
    ));
    let shell = shell.outcome();
    assert_eq!((shell.output.as_str(), shell.exit_code, shell.truncated), ("skill alice a1\n", 3, false));
    run.exec(request("a2", "open('file', 'w').write(input())", true, Some("aGk="))).outcome();
    assert_eq!(fs::read_to_string(workdir.join("file")).unwrap(), "hi");

    let sleeper = run.begin(request("a3", "sleep 60", false, None));
    assert_eq!(run.cancel("a3").ok()["cancelled"], true);
    assert_eq!(sleeper.reply().outcome().exit_code, 143);

    // Its sweep removes a container whose state or labels differ from these.
    let listed = &stack.api.get("/v1/runs").ok()["containers"][0];
    let labels = ["uid", "run_id", "owner"].map(|name| text(&listed["labels"][format!("yuxi.{name}")]));
    assert_eq!(
        (text(&listed["state"]), labels),
        ("running".into(), [&run.uid, &run.id, &run.owner].map(Clone::clone))
    );
    assert_eq!(stack.api.get("/v1/stats").ok(), json!({"active_containers": 1, "total_containers": 1}));

    assert_eq!(run.with_owner("earlier").delete_sandbox().ok()["reason"], "owner_mismatch");
    assert_eq!(run.delete_sandbox().ok(), json!({"deleted": true}));
    assert_eq!(stack.api.delete(&format!("/v1/containers/{}", shell.sandbox_id)).ok()["reason"], "not_found");
}
