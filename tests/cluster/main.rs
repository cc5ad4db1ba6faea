//! The chart, on a real cluster. `make test-cluster` runs it; see `scripts/cluster/test`.
//!
//! `nodes` reaches into the nodes of the cluster that `scripts/cluster/up` starts, one test at a
//! time. The rest runs on any cluster, side by side.

#[path = "../support/mod.rs"]
mod support;

mod chart;
mod classes;
mod harness;
mod nodes;
mod obstacles;
mod pods;
mod pools;
mod replicas;
mod reports;
