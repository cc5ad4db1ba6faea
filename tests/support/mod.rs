//! Drives the real `leasebox` binary from outside, as a worker and an operator would.
//!
//! | Variable | Chooses |
//! |---|---|
//! | `LEASEBOX_TEST_SOCKET` | the engine; by default `/var/run/docker.sock` |
//! | `LEASEBOX_TEST_RUNTIME` | the OCI runtime, such as `runsc` |
//! | `LEASEBOX_TEST_STORE` | `sqlite`, the default, or `postgres` |
//! | `LEASEBOX_TEST_URL`, `LEASEBOX_TEST_TOKEN` | a deployment with `classes.yaml`, for tests of a [`Service`] |

// Each test binary uses a part of this.
#![allow(dead_code, unused_imports)]

mod database;
mod engine;
mod frames;
mod http;
pub mod postgres;
mod private_engine;
mod process;
mod proxy;
mod run;
mod server;
mod service;
mod wait;

pub use database::Database;
pub use engine::Engine;
pub use frames::{Frame, Frames, Socket, refusal};
pub use http::{Api, Reply};
pub use private_engine::PrivateEngine;
pub use process::tethered;
pub use proxy::{Fault, Proxy};
pub use run::{Outcome, Run};
pub use serde_json::{Value, json};
pub use server::{Server, Setup, TOKEN};
pub use service::Service;
pub use wait::{Background, background, eventually, eventually_some, throughout, within};

pub const SANDBOX_IMAGE: &str = "leasebox-sandbox:dev";
pub const BUSYBOX_IMAGE: &str = "leasebox-busybox:dev";

/// The value of `LEASEBOX_TEST_<name>`, unless it is empty.
pub fn choice(name: &str) -> Option<String> {
    std::env::var(format!("LEASEBOX_TEST_{name}")).ok().filter(|value| !value.is_empty())
}

/// A name that no other test has.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:010x}", fastrand::u64(..1 << 40))
}

/// The text in a JSON string.
#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}")).into()
}

/// The items of a JSON array.
#[track_caller]
pub fn items(value: &Value) -> Vec<Value> {
    value.as_array().unwrap_or_else(|| panic!("not an array: {value}")).clone()
}
