//! The contract, tested from outside: the real binary, real containers and real databases.
//!
//! `commands` needs only the HTTP API, so it runs against any deployment.

#[path = "../support/mod.rs"]
mod support;

mod cli;
