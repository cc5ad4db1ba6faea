//! Stores on fresh databases, with a way to write their tables directly.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::BoxStream};
use leasebox::{
    model::{LeaseRequest, Run, RunId},
    store::{Attached, Change, Location, Own, Runs},
};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, Row, sqlite::SqliteConnectOptions};
use tempfile::TempDir;

use crate::{
    postgres::Postgres,
    runs_contract::{OWNER, Subject, UID, id},
};

/// For the tests that neither stop nor configure their cluster.
pub static CLUSTER: LazyLock<Postgres> = LazyLock::new(Postgres::start);

pub const PATIENCE: Duration = Duration::from_secs(60);

pub const APPLICATION_TABLE: &str = "CREATE TABLE agent_runs (
    id varchar(64) PRIMARY KEY, uid varchar, status varchar, worker_id varchar,
    lease_expires_at timestamptz, runtime_cleanup_pending boolean, secret text)";

pub struct Fixture<S> {
    pub store: S,
    pub location: Location,
    /// As a worker names it.
    table: &'static str,
    _directory: Option<TempDir>,
}

impl Fixture<Own> {
    pub async fn sqlite() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self::own(Location::Sqlite(directory.path().join("runs.db")), "agent_runs", Some(directory)).await
    }

    pub async fn postgres() -> Self {
        Self::own(Location::Postgres(CLUSTER.create_database()), "leasebox.agent_runs", None).await
    }

    async fn own(location: Location, table: &'static str, _directory: Option<TempDir>) -> Self {
        let store = Own::open(&location).unwrap();
        store.check().await.unwrap();
        Self { store, location, table, _directory }
    }
}

impl Fixture<Attached> {
    /// Attaches, as a role that can read six columns and nothing else, to the table that `ddl` makes.
    pub fn attached(ddl: &str) -> Self {
        let url = CLUSTER.create_database();
        let role = format!("reader_{}", url.rsplit('/').next().unwrap());
        let grants = format!(
            "CREATE ROLE {role} LOGIN; ALTER ROLE {role} SET default_transaction_read_only = on;
             GRANT SELECT (id, uid, status, worker_id, lease_expires_at, runtime_cleanup_pending)
             ON agent_runs TO {role}"
        );
        CLUSTER.sql(&url, &format!("{ddl}; {grants}"));
        let store = Attached::open(&url.replace("postgres@", &format!("{role}@")), "agent_runs").unwrap();
        Self { store, location: Location::Postgres(url), table: "agent_runs", _directory: None }
    }
}

impl<S: Runs> Fixture<S> {
    /// Runs `sql`, in which `{runs}` is the table. Returns each row's last column, which is text on SQLite.
    pub async fn sql(&self, sql: &str) -> String {
        let sql = sql.replace("{runs}", self.table);
        match &self.location {
            Location::Postgres(url) => CLUSTER.sql(url, &sql),
            Location::Sqlite(path) => {
                let mut db = SqliteConnectOptions::new().filename(path).connect().await.unwrap();
                let rows = db.fetch_all(AssertSqlSafe(sql)).await.unwrap();
                rows.iter().map(|row| row.get::<String, _>(row.len() - 1)).collect()
            }
        }
    }

    /// SQL for the time that is `millis` from now.
    pub fn in_millis(&self, millis: i64) -> String {
        match self.location {
            Location::Postgres(_) => format!("clock_timestamp() + {millis} * interval '1 ms'"),
            Location::Sqlite(_) => format!("(CAST(unixepoch('subsec') * 1000 AS integer) + {millis}) * 1000"),
        }
    }

    pub async fn lapse(&self, run: &str) {
        let past = self.in_millis(-1000);
        self.sql(&format!("UPDATE {{runs}} SET lease_expires_at = {past} WHERE id = '{run}'")).await;
    }

    pub async fn get(&self, run: &str) -> Run {
        self.store.get(&id(run)).await.unwrap().expect("the row exists")
    }

    /// Does a run's chores, as the reconciler would.
    pub async fn settle(&self, run: &str) {
        while let Some(chore) = self.get(run).await.chore {
            self.store.complete(&id(run), chore).await.unwrap();
        }
    }

    /// How many rows of the table PostgreSQL reads for `work`, which closes its connections.
    pub async fn rows_read(&self, work: impl Future<Output = ()>) -> u64 {
        // A server hands in its counts as it exits.
        let settled = async || {
            let others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
                          AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
            eventually(async || self.sql(others).await == "0").await;
            let read =
                "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'agent_runs'";
            self.sql(read).await.parse::<u64>().unwrap()
        };
        let before = settled().await;
        work.await;
        settled().await - before
    }

    pub fn url(&self) -> &str {
        let Location::Postgres(url) = &self.location else { panic!("SQLite has no URL") };
        url
    }
}

impl<S: Runs> Subject for Fixture<S> {
    fn runs(&self) -> &dyn Runs {
        &self.store
    }

    async fn write(&self, id: &RunId, status: &str, seconds: i32) {
        let expires = self.in_millis(i64::from(seconds) * 1000);
        self.sql(&format!(
            "INSERT INTO {{runs}} (id, uid, status, worker_id, lease_expires_at)
             VALUES ('{id}', '{UID}', '{status}', '{OWNER}', {expires})
             ON CONFLICT (id) DO UPDATE SET status = excluded.status, lease_expires_at = excluded.lease_expires_at"
        ))
        .await;
    }

    async fn delete(&self, id: &RunId) {
        self.sql(&format!("DELETE FROM {{runs}} WHERE id = '{id}'")).await;
    }

    async fn set_broken(&self, broken: bool) {
        let (from, to) = if broken { ("uid", "hidden") } else { ("hidden", "uid") };
        self.sql(&format!("ALTER TABLE {{runs}} RENAME COLUMN {from} TO {to}")).await;
    }
}

pub fn request(owner: &str) -> LeaseRequest {
    serde_json::from_value(serde_json::json!({"uid": UID, "owner": owner, "ttl_seconds": 600})).unwrap()
}

pub async fn next(changes: &mut BoxStream<'static, Change>) -> Change {
    tokio::time::timeout(PATIENCE, changes.next()).await.expect("a hint arrives").expect("hints never end")
}

pub async fn eventually(condition: impl AsyncFn() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
