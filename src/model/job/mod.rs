//! Admitted jobs: one-shot commands that run only with an approval. `docs/jobs.md` is the manual.

mod manifest;
mod policy;
mod records;
mod wire;

pub use manifest::*;
pub use policy::*;
pub use records::*;
pub use wire::*;
