//! The stores, against real SQLite, PostgreSQL and PgBouncer.

mod attached;
mod connections;
mod fixture;
#[macro_use]
mod leases;
mod ledger;
mod outages;
mod own_postgres;
mod own_sqlite;
#[path = "../support/postgres.rs"]
mod postgres;
#[path = "../support/runs_contract.rs"]
mod runs_contract;
