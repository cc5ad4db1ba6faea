//! Drives a cluster as its operator would.

mod cluster;
mod nodes;
mod release;

use std::time::Duration;

pub use cluster::*;
pub use nodes::Nodes;
pub use release::*;

use crate::support::{Value, within};

/// Kubelets and schedulers on a loaded machine take their time.
#[track_caller]
pub fn awaited<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    within(Duration::from_secs(120), what, || {
        find().or_else(|| {
            std::thread::sleep(Duration::from_millis(200));
            None
        })
    })
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    awaited(what, || holds().then_some(()));
}

/// The condition `Ready` of an object, or null.
pub fn ready(object: &Value) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == "Ready").cloned().unwrap_or_default()
}
