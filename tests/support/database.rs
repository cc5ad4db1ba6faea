//! PostgreSQL for a server: as its own store, or as an application's that it follows.

use std::sync::{Arc, LazyLock};

use super::{Run, Setup, postgres::Postgres, unique};

/// An empty database, as its superuser.
#[derive(Clone)]
pub struct Database {
    pub cluster: Arc<Postgres>,
    pub url: String,
}

impl Database {
    /// In the cluster that tests share, and so never stop.
    pub fn shared() -> Self {
        static CLUSTER: LazyLock<Arc<Postgres>> = LazyLock::new(|| Postgres::start().into());
        Self { cluster: CLUSTER.clone(), url: CLUSTER.create_database() }
    }

    /// In a cluster of its own.
    pub fn private() -> Self {
        let cluster = Arc::new(Postgres::start());
        Self { url: cluster.url(), cluster }
    }

    /// `agent_runs` is leasebox's own table or, without one, the application's.
    #[track_caller]
    pub fn sql(&self, text: &str) -> String {
        self.cluster
            .sql(&self.url, &format!("SET search_path = public, leasebox; SET TIME ZONE 'UTC'; {text}"))
    }

    /// Writes a running row with two minutes of lease, as a worker would.
    #[track_caller]
    pub fn insert(&self, Run { id, uid, owner, .. }: &Run) {
        self.sql(&format!(
            "INSERT INTO agent_runs (id, uid, status, worker_id, lease_expires_at) \
             VALUES ('{id}', '{uid}', 'running', '{owner}', now() + interval '2 minutes')"
        ));
    }

    #[track_caller]
    pub fn update(&self, run: &Run, assignments: &str) {
        self.sql(&format!("UPDATE agent_runs SET {assignments} WHERE id = '{}'", run.id));
    }

    /// Makes an application's table, and gives the URL of a role that can only read it.
    pub fn application(&self, time_type: &str) -> String {
        let role = unique("reader").replace('-', "_");
        self.sql(&format!(
            "CREATE TABLE agent_runs (
                 id varchar(64) PRIMARY KEY, uid varchar(128) NOT NULL, status varchar(32) NOT NULL,
                 worker_id varchar(256), lease_expires_at {time_type},
                 runtime_cleanup_pending boolean NOT NULL DEFAULT false, prompt text);
             CREATE ROLE {role} LOGIN;
             ALTER ROLE {role} SET timezone = 'Asia/Shanghai';
             GRANT SELECT ON agent_runs TO {role}"
        ));
        self.url.replace("postgres@", &format!("{role}@"))
    }
}

impl Setup {
    pub fn storing_in(self, database: &Database) -> Self {
        self.set("SANDBOX_DATABASE_URL", &database.url)
    }

    pub fn attached_to(self, url: &str) -> Self {
        self.set("SANDBOX_DATABASE_URL", "").set("POSTGRES_URL", url)
    }
}
