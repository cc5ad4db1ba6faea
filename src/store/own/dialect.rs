//! All that differs between SQLite and PostgreSQL.

use sqlx::migrate::Migrator;

use crate::store::postgres;

pub struct Dialect {
    /// Selects what [`check`](super::Own::check) reports.
    pub describe: &'static str,
    /// Runs on each new connection.
    pub setup: &'static str,
    pub begin: &'static str,
    /// Holds a name in a numbered space until the transaction ends, where `begin` does not hold all.
    pub lock: Option<&'static str>,
    /// How many transactions may write at once.
    pub writers: usize,
    pub migrator: fn() -> Migrator,
    /// Opens the transaction that migrates, and keeps other processes out of theirs.
    pub begin_migration: &'static str,
    /// The time at which it is evaluated, and not that at which the transaction began.
    pub now: &'static str,
    /// What a number is multiplied by to be added to a time as seconds.
    pub second: &'static str,
    /// Turns a time into microseconds since 1970.
    pub micros: fn(&str) -> String,
}

pub const SQLITE: Dialect = Dialect {
    describe: "SELECT 'SQLite ' || sqlite_version()",
    setup: "PRAGMA busy_timeout = 2800",
    begin: "BEGIN IMMEDIATE",
    lock: None,
    // More would only poll for SQLite's one lock, in no fair order.
    writers: 1,
    migrator: || sqlx::migrate!("migrations/sqlite"),
    begin_migration: "PRAGMA journal_mode = WAL; BEGIN IMMEDIATE",
    now: "(CAST(round(unixepoch('subsec') * 1000) AS integer) * 1000)",
    second: "1000000",
    micros: str::to_owned,
};

pub const POSTGRES: Dialect = Dialect {
    describe: "SELECT 'PostgreSQL ' || current_setting('server_version')",
    // The timeouts keep a controller that gave up or froze from queueing for, or holding, a lock.
    setup: "SET search_path = leasebox; SET default_transaction_isolation = 'read committed'; \
            SET lock_timeout = '2800ms'; SET idle_in_transaction_session_timeout = '5s'; \
            SET client_min_messages = warning",
    begin: "BEGIN",
    lock: Some("SELECT 1 FROM pg_advisory_xact_lock($1, hashtext($2))"),
    writers: 4,
    migrator: || sqlx::migrate!("migrations/postgres"),
    // The key spells "leasebox". IF NOT EXISTS would need the right to create schemas either way.
    begin_migration: "BEGIN; SELECT 1 FROM pg_advisory_xact_lock(x'6c65617365626f78'::bigint); \
                      DO $$ BEGIN \
                          IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'leasebox') THEN \
                              CREATE SCHEMA leasebox; \
                          END IF; \
                      END $$",
    now: "clock_timestamp()",
    second: "interval '1 second'",
    micros: postgres::micros,
};
