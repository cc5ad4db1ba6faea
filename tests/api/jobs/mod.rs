//! Admitted jobs.

mod access;
mod admission;
mod cli;
pub mod desk;
mod endings;
mod isolation;
mod manifests;
mod output;
mod readiness;
mod recovery;
mod replicas;
