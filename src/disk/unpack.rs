//! Unpacks a tar archive that nobody vouches for. Each name is opened a segment at a time from
//! the destination, and no link is followed, so nothing outside the destination is touched.

use std::{
    cell::Cell,
    ffi::OsStr,
    io::{self, BufReader, ErrorKind, Read},
    os::fd::{AsFd, OwnedFd},
    path::{Component, Path},
    time::{Duration, UNIX_EPOCH},
};

use rustix::{
    fs::{AtFlags, Mode, OFlags, linkat, mkdirat, openat, renameat, symlinkat, unlinkat},
    io::Errno,
};
use tar::{Archive, Entry, EntryType};

use super::{BUFFER, Draft, draft::unused_name};
use crate::channel::Unpacked;

/// What may come between two files' contents. The tar crate holds all of it in memory.
const MAX_HEADERS: u64 = 1 << 20;
const MAX_PATH: usize = 4096;

/// Which symbolic links are made.
#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    All,
    /// Only those that cannot lead out of the destination.
    Inward,
}

/// Each file appears whole or not at all, and `on_skip` hears of what is left out. A malformed
/// archive is `InvalidData`, and a name that leads outside is `InvalidInput`.
pub fn unpack(
    source: impl Read,
    root: &OwnedFd,
    links: Links,
    mut on_skip: impl FnMut(&Path),
) -> io::Result<Unpacked> {
    let allowed = Cell::new(MAX_HEADERS);
    let mut archive =
        Archive::new(Metered { source: BufReader::with_capacity(BUFFER, source), allowed: &allowed });
    let mut tally = Unpacked::default();
    for entry in archive.entries()? {
        let mut entry = entry.map_err(malformed)?;
        let path = entry.path()?.into_owned();
        allowed.set(u64::MAX);
        if !place(&mut entry, &path, root, links, &mut tally)? {
            tally.skipped += 1;
            on_skip(&path);
        }
        allowed.set(MAX_HEADERS);
    }
    Ok(tally)
}

/// Says whether the entry is of a kind that is unpacked.
fn place(
    entry: &mut Entry<impl Read>,
    path: &Path,
    root: &OwnedFd,
    links: Links,
    tally: &mut Unpacked,
) -> io::Result<bool> {
    let (kind, segments) = (entry.header().entry_type(), segments(path)?);
    let Some((name, parents)) = segments.split_last().filter(|_| kind != EntryType::XGlobalHeader) else {
        return Ok(true);
    };
    let mode = entry.header().mode().map_err(malformed)?;
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    match kind {
        // Its owner must be able to fill it.
        EntryType::Directory => return enter(descend(root, parents)?, name, mode | 0o700).map(|_| true),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            let directory = descend(root, parents)?;
            let mut draft = Draft::new(&directory, mode)?;
            let buffer = BUFFER.min(entry.size() as usize);
            tally.bytes += io::copy(&mut BufReader::with_capacity(buffer, &mut *entry), &mut draft.file)?;
            let seconds = Duration::from_secs(entry.header().mtime().map_err(malformed)?);
            UNIX_EPOCH.checked_add(seconds).map_or(Ok(()), |time| draft.file.set_modified(time))?;
            draft.publish(&directory, name)?;
        }
        EntryType::Symlink if links == Links::All || leads_inward(&target, parents.len()) => {
            replace(&descend(root, parents)?, name, |directory, own| symlinkat(&target, directory, own))?;
        }
        EntryType::Link => {
            let original = self::segments(&target)?;
            let (original, above) = original.split_last().ok_or(ErrorKind::InvalidData)?;
            let above = descend(root, above)?;
            // A link that led inward from one place may not from another.
            if links == Links::Inward && rustix::fs::readlinkat(&above, *original, []).is_ok() {
                return Ok(false);
            }
            replace(&descend(root, parents)?, name, |directory, own| {
                linkat(&above, *original, directory, own, AtFlags::empty())
            })?;
        }
        _ => return Ok(false),
    }
    tally.files += 1;
    Ok(true)
}

fn segments(path: &Path) -> io::Result<Vec<&OsStr>> {
    if path.as_os_str().len() > MAX_PATH {
        return Err(Errno::NAMETOOLONG.into());
    }
    let segments = path.components().filter(|it| *it != Component::CurDir).map(|component| match component {
        Component::Normal(segment) => Ok(segment),
        _ => Err(io::Error::new(ErrorKind::InvalidInput, "the archive names a path outside its destination")),
    });
    segments.collect()
}

/// `..` is exact only at the start: after a name, it is the parent of wherever that name led.
fn leads_inward(target: &Path, depth: usize) -> bool {
    let components = || target.components().filter(|it| *it != Component::CurDir);
    let up = components().take_while(|it| *it == Component::ParentDir).count();
    up <= depth && components().skip(up).all(|it| matches!(it, Component::Normal(_)))
}

fn descend(root: &OwnedFd, segments: &[&OsStr]) -> io::Result<OwnedFd> {
    segments.iter().try_fold(root.try_clone()?, |directory, segment| enter(directory, segment, 0o777))
}

/// Opens a real directory in `parent`, and makes it if the name is free.
pub fn enter(parent: impl AsFd, name: &OsStr, mode: u32) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match openat(&parent, name, flags, Mode::empty()) {
        Err(Errno::NOENT) => match mkdirat(&parent, name, Mode::from_raw_mode(mode & 0o777)) {
            Ok(()) | Err(Errno::EXIST) => Ok(openat(&parent, name, flags, Mode::empty())?),
            Err(error) => Err(error.into()),
        },
        opened => Ok(opened?),
    }
}

/// Has `make` create something under a free name, which then takes the place of `name`.
fn replace(
    directory: &OwnedFd,
    name: &OsStr,
    make: impl FnOnce(&OwnedFd, &str) -> rustix::io::Result<()>,
) -> io::Result<()> {
    let own = unused_name();
    make(directory, &own)?;
    let renamed = renameat(directory, &own, directory, name);
    // Also after a success: renaming one hard link over another does nothing.
    let _ = unlinkat(directory, &own, AtFlags::empty());
    Ok(renamed?)
}

/// The tar crate's complaints quote the archive.
fn malformed(error: io::Error) -> io::Error {
    let is_the_crates = error.kind() == ErrorKind::Other;
    if is_the_crates { io::Error::new(ErrorKind::InvalidData, "this is no tar archive") } else { error }
}

/// Bounds what is read. The end of the source is an error too, as a whole archive stops at its
/// marker, and the tar crate would take one that was cut between two entries for whole.
struct Metered<'a, R> {
    source: R,
    allowed: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.source.read(buffer)?;
        let complaint = match self.allowed.get().checked_sub(read as u64) {
            None => "the archive has more than 1 MiB of headers for one entry",
            Some(_) if read == 0 && !buffer.is_empty() => "the archive was cut short",
            Some(left) => {
                self.allowed.set(left);
                return Ok(read);
            }
        };
        Err(io::Error::new(ErrorKind::InvalidData, complaint))
    }
}
