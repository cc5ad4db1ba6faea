//! leasebox gives each run of an AI agent a hardened, throwaway container for exactly as long as
//! the run holds a lease.
//!
//! The library exists for the binary and its tests, and is no stable interface.
//! `docs/architecture.md` is the map.

pub mod channel;
pub mod disk;
#[cfg(feature = "supervisor")]
pub mod supervisor;

#[cfg(feature = "controller")]
pub mod api;
#[cfg(feature = "controller")]
pub mod cli;
#[cfg(feature = "controller")]
pub mod client;
#[cfg(feature = "controller")]
pub mod cluster;
#[cfg(feature = "controller")]
pub mod egress;
#[cfg(feature = "controller")]
pub mod exec;
#[cfg(feature = "controller")]
pub mod files;
#[cfg(feature = "controller")]
pub mod jobs;
#[cfg(feature = "controller")]
pub mod leases;
#[cfg(feature = "controller")]
pub mod mcp;
#[cfg(feature = "controller")]
pub mod model;
#[cfg(feature = "controller")]
pub mod ports;
#[cfg(feature = "controller")]
pub mod reconcile;
#[cfg(feature = "controller")]
pub mod runtime;
#[cfg(feature = "controller")]
pub mod sandboxes;
#[cfg(feature = "controller")]
pub mod server;
#[cfg(feature = "controller")]
pub mod settings;
#[cfg(feature = "controller")]
pub mod store;
#[cfg(feature = "controller")]
pub mod telemetry;
#[cfg(feature = "controller")]
pub mod workspace;
