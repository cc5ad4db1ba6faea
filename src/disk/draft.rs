//! A file that appears whole or not at all.

use std::{
    ffi::OsStr,
    fs::File,
    hash::{BuildHasher, RandomState},
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

use rustix::{
    fs::{AtFlags, CWD, Mode, OFlags, linkat, openat, renameat, unlinkat},
    io::Errno,
};

/// Where the file system allows, it has no name, so that not even a kill leaves it behind.
pub struct Draft<'a> {
    pub file: File,
    directory: BorrowedFd<'a>,
    name: Option<String>,
}

impl<'a> Draft<'a> {
    /// The umask applies to `mode`.
    pub fn new(directory: &'a impl AsFd, mode: u32) -> io::Result<Self> {
        let (directory, mode) = (directory.as_fd(), Mode::from_raw_mode(mode & 0o777));
        let open =
            |name: &str, flags| openat(directory, name, flags | OFlags::WRONLY | OFlags::CLOEXEC, mode);
        let (file, name) = match open(".", OFlags::TMPFILE) {
            Err(Errno::OPNOTSUPP) => {
                let name = unused_name();
                (open(&name, OFlags::CREATE | OFlags::EXCL)?, Some(name))
            }
            file => (file?, None),
        };
        Ok(Self { file: file.into(), directory, name })
    }

    /// Takes the place of whatever has the name, a link included, in a directory of the same mount.
    pub fn publish(mut self, directory: impl AsFd, name: &OsStr) -> io::Result<()> {
        let own = match &mut self.name {
            Some(own) => own,
            unnamed => {
                let (itself, own) = (format!("/proc/self/fd/{}", self.file.as_raw_fd()), unused_name());
                match linkat(CWD, &itself, &directory, name, AtFlags::SYMLINK_FOLLOW) {
                    Err(Errno::EXIST) => linkat(CWD, &itself, self.directory, &own, AtFlags::SYMLINK_FOLLOW)?,
                    linked => return Ok(linked?),
                }
                unnamed.insert(own)
            }
        };
        renameat(self.directory, own.as_str(), directory, name)?;
        self.name = None;
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = unlinkat(self.directory, name, AtFlags::empty());
        }
    }
}

pub(super) fn unused_name() -> String {
    format!(".leasebox-{:016x}", RandomState::new().hash_one(()))
}
