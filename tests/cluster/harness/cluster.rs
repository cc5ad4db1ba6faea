//! A namespace of the cluster whose kubeconfig the tests were given.

use std::{
    io::Write,
    process::{Command, Stdio},
    sync::LazyLock,
};

use kube::{Client, Config, config::Kubeconfig};
use tokio::runtime::Runtime;

use crate::support::{Value, choice, items, json, unique};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/leasebox");

/// For polling, where a kubectl for each look would cost more than all that is tested.
static CLIENT: LazyLock<(Runtime, Client)> = LazyLock::new(|| {
    let runtime = Runtime::new().unwrap();
    let client = runtime.block_on(async {
        let file = Kubeconfig::read_from(given("KUBECONFIG")).unwrap();
        Client::try_from(Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap()).unwrap()
    });
    (runtime, client)
});

#[track_caller]
pub fn given(name: &str) -> String {
    choice(name).unwrap_or_else(|| panic!("LEASEBOX_TEST_{name} is not set: use scripts/cluster/with"))
}

/// What a program printed, or what it said as it failed.
pub fn attempt(command: &mut Command, input: &str) -> Result<String, String> {
    command.env("KUBECONFIG", given("KUBECONFIG"));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let done = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if done.status.success() { Ok(text(&done.stdout)) } else { Err(text(&done.stdout) + &text(&done.stderr)) }
}

#[derive(Clone)]
pub struct Namespace(pub String);

impl Namespace {
    /// It enforces Pod Security `restricted`.
    pub fn create(prefix: &str) -> Self {
        let namespace = Self(unique(prefix));
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let metadata = json!({"name": namespace.0, "labels": labels});
        namespace.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).unwrap();
        namespace
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(["--namespace", &self.0]).args(arguments.split_whitespace());
        command
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        attempt(&mut self.command("kubectl", arguments), "").unwrap()
    }

    pub fn apply(&self, object: Value) -> Result<String, String> {
        attempt(&mut self.command("kubectl", "apply --filename -"), &object.to_string())
    }

    pub fn apply_class(&self, name: &str, spec: Value) -> Result<String, String> {
        let version = "leasebox.dev/v1alpha1";
        self.apply(
            json!({"apiVersion": version, "kind": "SandboxClass", "metadata": {"name": name}, "spec": spec}),
        )
    }

    /// An object such as `pods/NAME`, or null if there is none or the API server is away.
    pub fn get(&self, resource: &str) -> Value {
        self.try_get(resource).unwrap_or_default()
    }

    /// The items of a listing such as `pods?labelSelector=a%3Db`.
    #[track_caller]
    pub fn list(&self, resource: &str) -> Vec<Value> {
        items(&self.try_get(resource).unwrap()["items"])
    }

    fn try_get(&self, resource: &str) -> kube::Result<Value> {
        let group = match resource {
            _ if resource.starts_with("sandbox") => "apis/leasebox.dev/v1alpha1",
            _ if resource.starts_with("leases") => "apis/coordination.k8s.io/v1",
            _ => "api/v1",
        };
        let request = http::Request::get(format!("/{group}/namespaces/{}/{resource}", self.0));
        CLIENT.0.block_on(CLIENT.1.request(request.body(Vec::new()).unwrap()))
    }
}
