//! The nouns of leasebox. Nothing here does I/O.

mod class;
mod container;
mod decode;
mod detached;
mod egress;
mod error;
mod exec;
mod files;
mod frames;
mod ids;
pub mod job;
mod naming;
mod placement;
mod quantity;
mod run;
mod sandbox;
mod wire;

pub use class::*;
pub use container::*;
pub use detached::*;
pub use egress::*;
pub use error::*;
pub use exec::*;
pub use files::*;
pub use frames::*;
pub use ids::*;
pub use k8s_openapi::jiff::Timestamp;
pub use naming::*;
pub use placement::*;
pub use quantity::*;
pub use run::*;
pub use sandbox::*;
pub use wire::*;
