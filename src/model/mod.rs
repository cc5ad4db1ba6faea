//! The nouns of leasebox. Nothing here does I/O.

mod bulk;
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

pub use bulk::*;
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

/// Describes a type that is written as one value, wherever it is used.
macro_rules! inline_schema {
    ($name:ident, $schema:tt) => {
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }
            fn inline_schema() -> bool {
                true
            }
            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
use inline_schema;
