//! The real reconciler in a simulated world, on a paused clock: seeded faults, then quiet.
//!
//! | Variable | Chooses |
//! |---|---|
//! | `LEASEBOX_TEST_SEEDS` | how many seeds to run |
//! | `LEASEBOX_TEST_SEED` | one seed, whose every step is printed |
//!
//! Something new to happen goes in `events`, and something new to hold in `invariants`.

mod controller;
mod engine;
mod events;
mod invariants;
mod paused;
mod process;
mod scenario;
mod supervisor;
mod table;
mod weather;
mod world;

mod channel;
mod contracts;
mod places;
mod planner;
#[path = "../support/runs_contract.rs"]
mod runs_contract;
#[path = "../support/runtime_contract.rs"]
mod runtime_contract;
mod seeds;
