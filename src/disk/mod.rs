//! Files and trees on the local disk, for both ends of a copy. All of it blocks.

mod draft;
mod pack;
#[cfg(test)]
mod tests;
mod unpack;

use std::{io, os::fd::OwnedFd, path::Path};

use rustix::fs::{Mode, OFlags};

pub use self::{
    draft::Draft,
    pack::{measure, pack},
    unpack::{Links, enter, unpack},
};

/// Large enough that system calls are a small share of a copy.
pub const BUFFER: usize = 256 << 10;

/// A handle for naming things in a directory, which need not be readable.
pub fn open_directory(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}
