//! leasebox gives each run of an AI agent a hardened, throwaway container for exactly as long as
//! the run holds a lease.
//!
//! The library exists for the binary and its tests, and is no stable interface.
//! `docs/architecture.md` is the map.

pub mod channel;
#[cfg(feature = "controller")]
pub mod cli;
#[cfg(feature = "controller")]
pub mod client;
#[cfg(feature = "controller")]
pub mod model;
#[cfg(feature = "controller")]
pub mod settings;
#[cfg(feature = "controller")]
pub mod store;
#[cfg(feature = "supervisor")]
pub mod supervisor;
