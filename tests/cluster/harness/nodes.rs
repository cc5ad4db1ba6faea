//! The inside of the cluster that `scripts/cluster/up` started.

use std::{fs, path::PathBuf, process::Command};

use super::{attempt, given};
use crate::support::{Value, choice, text};

pub struct Nodes(PathBuf);

impl Nodes {
    #[track_caller]
    pub fn ours() -> Self {
        Self(given("NODES").into())
    }

    pub fn if_ours() -> Option<Self> {
        choice("NODES").map(|_| Self::ours())
    }

    #[track_caller]
    pub fn run(&self, node: &str, script: &str) -> String {
        attempt(Command::new(self.0.join(node).join("run")).args(["sh", "-ec", script]), "").unwrap()
    }

    /// Stops a Pod's process where it stands, so that it gets to say no goodbye.
    #[track_caller]
    pub fn freeze(&self, pod: &Value) {
        let node = text(&pod["spec"]["nodeName"]);
        let id = text(&pod["status"]["containerStatuses"][0]["containerID"]).replace("containerd://", "");
        self.run(
            &node,
            &format!("ctr --address {node}/containerd.sock --namespace k8s.io task kill --signal STOP {id}"),
        );
    }

    /// Cuts the second node off until the result is dropped.
    #[track_caller]
    pub fn partition(&self) -> impl Drop {
        self.drop_packets("n2".into(), "-i lan".into())
    }

    /// Cuts one Pod off from PostgreSQL until the result is dropped.
    #[track_caller]
    pub fn hide_database(&self, pod: &Value) -> impl Drop + use<'_> {
        let packets = format!("-s {} -p tcp --dport 5432", text(&pod["status"]["podIP"]));
        self.drop_packets(text(&pod["spec"]["nodeName"]), packets)
    }

    #[track_caller]
    fn drop_packets(&self, node: String, packets: String) -> impl Drop {
        struct Rule<'a>(&'a Nodes, String, String);
        impl Drop for Rule<'_> {
            fn drop(&mut self) {
                self.0.run(&self.1, &format!("iptables -t mangle -D PREROUTING {} -j DROP", self.2));
            }
        }
        self.run(&node, &format!("iptables -t mangle -I PREROUTING {packets} -j DROP"));
        Rule(self, node, packets)
    }

    /// Gives, each time that it is called, the lines that a log has gained.
    pub fn follow(&self, log: &str) -> impl FnMut() -> Vec<String> + use<> {
        let file = self.0.join("log").join(log);
        let mut seen = fs::read_to_string(&file).unwrap().lines().count();
        move || {
            let lines: Vec<_> =
                fs::read_to_string(&file).unwrap().lines().skip(seen).map(String::from).collect();
            seen += lines.len();
            lines
        }
    }
}
