//! The contract, tested from outside: the real binary, real containers and real databases.
//!
//! `commands` needs only the HTTP API, so it runs against any deployment.

#[path = "../support/mod.rs"]
mod support;

mod attached;
mod capacity;
mod cli;
mod cli_streams;
mod commands;
mod compose;
mod cp;
mod detached;
mod egress;
mod engine_faults;
mod engines;
mod files;
mod fuzz;
mod guarantees;
mod hardening;
mod health;
mod http;
mod interference;
mod jobs;
mod leases;
mod mounts;
mod pools;
mod ports;
mod pressure;
mod races;
mod replacement;
mod routes;
mod rows;
mod runtime;
mod scope;
mod streams;
mod stuck;
mod telemetry;
mod terminals;
