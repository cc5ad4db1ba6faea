//! What the routes for files and ports take. Their replies are the channel's own types.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Owner, Result, Uid, Workdir, exec::require};
pub use crate::channel::{FileEntry, FileKind, Listing, Unpacked};

/// On a tree's download: about how many bytes will come.
pub const APPROXIMATE_LENGTH: &str = "leasebox-approximate-length";
/// What a request for a port upgrades to: plain bytes, each direction with an end of its own.
pub const PORT_PROTOCOL: &str = "tcp";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FileQuery {
    pub uid: Uid,
    pub owner: Owner,
    /// As the sandbox sees it. A relative one starts where commands do.
    pub path: String,
    /// By default the run's.
    pub workdir: Option<Workdir>,
    /// Only in this sandbox; if it was replaced, 409.
    pub sandbox_id: Option<String>,
    /// For writing a file: permission bits in octal. By default the old file's, or 644.
    pub mode: Option<String>,
    /// For removing: also a directory that is not empty.
    pub recursive: Option<bool>,
    /// For listing: the `next` of the page before.
    pub after: Option<String>,
}

impl FileQuery {
    pub fn check(&self) -> Result<()> {
        let is_path = (1..4096).contains(&self.path.len()) && !self.path.contains('\0');
        require(is_path, "path must be 1 to 4095 bytes, with no NUL")?;
        require(self.after.as_ref().is_none_or(|name| name.len() < 1024), "after must be a file's name")?;
        require(self.mode.is_none() || self.mode().is_some(), "mode must be octal, from 000 to 777")
    }

    pub fn mode(&self) -> Option<u32> {
        u32::from_str_radix(self.mode.as_ref()?, 8).ok().filter(|mode| *mode <= 0o777)
    }
}
