//! An installation of the chart.

use std::{
    io::{BufRead, BufReader},
    ops::Deref,
    process::{Child, Stdio},
    sync::{Mutex, MutexGuard},
    thread,
};

use super::{CHART, Namespace, Nodes, attempt, awaited, given, ready, until};
use crate::support::{Api, Run, Value, text};

/// A small image keeps starts short.
pub const BUSYBOX: &str = "sandbox.image=leasebox-busybox:dev";

pub struct Release {
    pub name: String,
    namespace: Namespace,
    owns_namespace: bool,
    forwarders: Mutex<Vec<Child>>,
    _database: Option<MutexGuard<'static, ()>>,
}

impl Release {
    /// The one of `scripts/cluster/install`, with default values. Tests share it.
    pub fn shared() -> Self {
        Self::named("leasebox", Namespace("leasebox-test".into()))
    }

    /// In a namespace of its own, and not yet installed.
    pub fn prepare(namespace_prefix: &str) -> Self {
        let mut release = Self::named("leasebox", Namespace::create(namespace_prefix));
        release.owns_namespace = true;
        release
    }

    #[track_caller]
    pub fn install(namespace_prefix: &str, values: &str) -> Self {
        let release = Self::prepare(namespace_prefix);
        release.set(values);
        release
    }

    /// Two replicas on PostgreSQL. There is one database, so such releases take turns.
    #[track_caller]
    pub fn replicated(values: &str) -> Self {
        static DATABASE: Mutex<()> = Mutex::new(());
        let turn = DATABASE.lock().unwrap_or_else(|failed| failed.into_inner());
        let mut release = Self::prepare("replicas");
        release._database = Some(turn);
        release.kubectl(&format!("create secret generic db --from-literal url={}", given("DATABASE_URL")));
        release.set(&format!("replicaCount=2,database.mode=postgres,database.existingSecret=db,{values}"));
        release
    }

    /// Another release in the same namespace.
    #[track_caller]
    pub fn beside(&self, name: &str, values: &str) -> Self {
        let release = Self::named(name, self.namespace.clone());
        release.set(values);
        release
    }

    fn named(name: &str, namespace: Namespace) -> Self {
        Self {
            name: name.into(),
            namespace,
            owns_namespace: false,
            forwarders: Mutex::default(),
            _database: None,
        }
    }

    #[track_caller]
    pub fn helm(&self, arguments: &str) -> String {
        attempt(&mut self.command("helm", arguments), "").unwrap()
    }

    /// Installs or upgrades, and waits until the Service leads to a ready controller.
    #[track_caller]
    pub fn set(&self, values: &str) {
        let arguments = format!("upgrade {} --install --reuse-values --wait --timeout 3m", self.name);
        let mut helm = self.command("helm", &arguments);
        helm.args([CHART, "--values", &given("VALUES"), "--set", &format!("{BUSYBOX},{values}")]);
        attempt(&mut helm, "").unwrap();
        until("the Service answers", || self.api().try_send("GET", "/healthz", b"").is_ok());
    }

    #[track_caller]
    pub fn token(&self) -> String {
        let encoded = text(&self.get(&format!("secrets/{}-token", self.name))["data"]["token"]);
        String::from_utf8(base64_simd::STANDARD.decode_to_vec(encoded).unwrap()).unwrap()
    }

    /// Through the Service. A forwarded port stays with one replica, so ask again after a failure.
    #[track_caller]
    pub fn api(&self) -> Api {
        let service = format!("services/{}", self.name);
        self.reach(&service, &self.get(&service)["spec"]["clusterIP"])
    }

    #[track_caller]
    pub fn replica(&self, pod: &Value) -> Api {
        self.reach(&format!("pods/{}", name(pod)), &pod["status"]["podIP"])
    }

    fn reach(&self, resource: &str, ip: &Value) -> Api {
        if Nodes::if_ours().is_some() {
            return Api::new(&format!("http://{}:8090", text(ip)), &self.token());
        }
        let mut forward = self.command("kubectl", &format!("port-forward {resource} :8090"));
        let mut child =
            forward.env("KUBECONFIG", given("KUBECONFIG")).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        self.forwarders.lock().unwrap().push(child);
        let announcement = lines.next().expect("kubectl forwards a port");
        thread::spawn(|| lines.for_each(drop));
        Api::new(&format!("http://{}", announcement.split(' ').nth(2).unwrap()), &self.token())
    }

    /// The controllers' Pods that are ready.
    pub fn controllers(&self) -> Vec<Value> {
        let labels = format!("app.kubernetes.io/instance%3D{},app.kubernetes.io/component", self.name);
        let mut pods = self.list(&format!("pods?labelSelector={labels}"));
        pods.retain(|pod| ready(pod)["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    /// The leader's Pod, and then the others.
    #[track_caller]
    pub fn by_rank(&self) -> Vec<Value> {
        awaited("a replica leads", || {
            let lease = self.get(&format!("leases/{}", self.name));
            let follows = |pod: &Value| pod["metadata"]["name"] != lease["spec"]["holderIdentity"];
            let mut pods = self.controllers();
            pods.sort_by_key(follows);
            pods.first().is_some_and(|first| !follows(first)).then_some(pods)
        })
    }

    /// The sandboxes' Pods.
    pub fn pods(&self) -> Vec<Value> {
        self.list(&format!("pods?labelSelector=leasebox.dev/release%3D{}", self.name))
    }

    pub fn pod(&self, run: &Run) -> Option<Value> {
        self.pods().into_iter().find(|pod| pod["metadata"]["annotations"]["leasebox.run_id"] == *run.id)
    }

    /// The run's `Sandbox` object, once its condition has this reason.
    #[track_caller]
    pub fn shows(&self, run: &Run, reason: &str) -> Value {
        let objects = format!("sandboxes?labelSelector=leasebox.dev/release%3D{}", self.name);
        awaited(&format!("its Sandbox says {reason}"), || {
            let is_it = |it: &Value| it["spec"]["runId"] == *run.id && ready(it)["reason"] == reason;
            self.list(&objects).into_iter().find(is_it)
        })
    }

    /// Waits for an Event of the run's Sandbox, and gives its message.
    #[track_caller]
    pub fn announces(&self, run: &Run, reason: &str) -> String {
        let events = format!("events?fieldSelector=involvedObject.name%3D{},reason%3D{reason}", run.id);
        text(&awaited(&format!("an Event says {reason}"), || self.list(&events).pop())["message"])
    }
}

#[track_caller]
pub fn name(object: &Value) -> String {
    text(&object["metadata"]["name"])
}

impl Deref for Release {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        for mut forwarder in self.forwarders.get_mut().unwrap().drain(..) {
            let _ = (forwarder.kill(), forwarder.wait());
        }
        let kubectl =
            |arguments: &str| attempt(&mut self.command("kubectl", arguments), "").unwrap_or_else(|it| it);
        if thread::panicking() {
            eprintln!("{}", kubectl("get pods,sandboxes --output wide"));
            eprintln!("{}", kubectl("logs --selector app.kubernetes.io/name=leasebox --tail 40 --prefix"));
        }
        if self.owns_namespace {
            kubectl("delete deployments --all --cascade=foreground");
            kubectl(&format!("delete namespace {} --wait=false", self.namespace.0));
        }
    }
}
