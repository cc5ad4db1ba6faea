//! A controller with an engine and a database of its own, and what can befall them.

use std::{fs, thread::sleep, time::Duration};

use crate::{
    evidence,
    support::{Database, PrivateEngine, Server, eventually},
};

pub const POOL: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillController,
    FreezeController,
    RestartEngine,
    RestartDatabase,
    KillContainers,
}

impl Fault {
    pub const ALL: [Self; 5] = [
        Self::KillController,
        Self::FreezeController,
        Self::RestartEngine,
        Self::RestartDatabase,
        Self::KillContainers,
    ];
}

/// The server comes first, so that it is dropped while its engine still runs.
pub struct Site {
    pub server: Server,
    pub engine: PrivateEngine,
    pub database: Database,
}

impl Site {
    pub fn start() -> Self {
        let (engine, database) = (PrivateEngine::docker(), Database::private());
        let setup = Server::setup().on_private(&engine).storing_in(&database);
        let (classes, spec) = (setup.directory().join("classes.yaml"), format!("{{pool: {{size: {POOL}}}}}"));
        let head = "apiVersion: leasebox.dev/v1alpha1\nkind: SandboxClass\nmetadata: {name: default}";
        fs::write(&classes, format!("{head}\nspec: {spec}\n")).unwrap();
        let server = setup.set("SANDBOX_CLASSES", classes).start();
        // The first read makes the table.
        server.get("/v1/leases").ok();
        database.sql(evidence::HISTORY);
        Self { server, engine, database }
    }

    #[track_caller]
    pub fn wait_for_pool(&self) {
        let full = format!("leasebox_pool_ready{{class=\"default\"}} {POOL}\n");
        eventually("the pool is full", || self.server.get("/metrics").text().contains(&full));
    }

    /// Returns once whatever it stopped runs again.
    pub fn suffer(&mut self, fault: Fault, length: Duration) {
        match fault {
            Fault::KillController => {
                self.server.kill();
                sleep(length);
                self.server.restart();
            }
            Fault::FreezeController => {
                self.server.freeze();
                sleep(length);
                self.server.thaw();
            }
            Fault::RestartEngine => {
                self.engine.stop();
                self.engine.start();
            }
            Fault::RestartDatabase => {
                self.database.cluster.stop();
                sleep(length);
                self.database.cluster.restart();
            }
            Fault::KillContainers => {
                for container in self.server.containers().iter().step_by(2) {
                    // It may have gone by itself.
                    let _ = self.engine.send("POST", &format!("/containers/{container}/kill"), b"");
                }
            }
        }
    }
}
