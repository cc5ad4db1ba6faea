//! The Docker runtime keeps the contract that the simulation's fake keeps.

use std::{any::Any, cell::RefCell, sync::Arc, time::Duration};

use leasebox::{
    channel::{Call, Delivery, Event, Exec, Exit, Program, Refusal},
    model::{Class, Key, Term},
    runtime::{
        Channel, Common, Runtime,
        docker::{self, Docker, HostPaths},
    },
    workspace::{SandboxUser, Workspace},
};

use self::runtime_contract::Subject;
use crate::support::*;

#[path = "../support/runtime_contract.rs"]
mod runtime_contract;

struct Real {
    /// A stopped server, for its scope and its way to the engine. It cleans up when dropped.
    server: Server,
    proxy: Proxy,
    outage: RefCell<Option<Box<dyn Any>>>,
    planted: RefCell<Vec<Box<dyn Any>>>,
}

impl Real {
    fn docker(&self) -> Docker {
        let setup = &self.server.setup;
        let (data_root, skill_root) = (setup.data_root(), setup.state().join("skills"));
        let host = HostPaths { data_root: data_root.clone(), skill_root: skill_root.clone() };
        let user = SandboxUser { uid: 1000, gid: 1000 };
        let workspace = Workspace { data_root, skill_root, user, creates_workdirs: true };
        let engine = docker::Engine::at(setup.setting("SANDBOX_CONTAINER_SOCKET").unwrap().as_ref());
        Docker::new(
            engine,
            setup.prefix(),
            host,
            Common { workspace, max_execs: 8, grace: Duration::from_secs(300) },
        )
    }
}

impl Subject for Real {
    type Link = Channel;

    fn start(&self) -> Arc<dyn Runtime> {
        Arc::new(self.docker())
    }

    fn class(&self) -> Class {
        Class { image: BUSYBOX_IMAGE.into(), runtime_class_name: choice("RUNTIME"), ..Class::default() }
    }

    fn kill(&self, id: &str) {
        self.server.engine().kill(id);
    }

    fn plant_foreign(&self, key: &Key) -> String {
        let planted = self.server.engine().plant(&self.docker().naming().name(key), json!({}));
        let id = planted.id.clone();
        self.planted.borrow_mut().push(Box::new(planted));
        id
    }

    fn exists(&self, id: &str) -> bool {
        self.server.engine().exists(id)
    }

    fn set_broken(&self, broken: bool) {
        self.outage
            .replace(broken.then(|| Box::new(self.proxy.inject(Fault::DropRequest, "/containers")) as _));
    }

    async fn executes(&self, link: &Channel, term: Term) -> bool {
        let exec = Exec {
            id: unique("command"),
            fingerprint: None,
            grant: link.translate(term),
            program: Program::Argv(vec!["true".into()]),
            cwd: "/".into(),
            env: Default::default(),
            timeout_ms: None,
            grace_ms: 0,
            output_budget: Some(0),
            pipe_budget: None,
            delivery: Delivery::Whole,
            offset: 0,
            stdin: None,
            terminal: None,
            cancelled: false,
        };
        match link.caller().ask(&Call::Exec(exec.into())).await.unwrap() {
            Ok(Event::Exit(Exit { code: 0, .. })) => true,
            Err(Refusal::LeaseEnded) => false,
            other => panic!("{other:?}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn docker_keeps_the_contract_of_a_runtime() {
    let (mut server, proxy) = Server::setup().start_behind_proxy();
    server.kill();
    let (outage, planted) = Default::default();
    runtime_contract::any_runtime(&Real { server, proxy, outage, planted }).await;
}
