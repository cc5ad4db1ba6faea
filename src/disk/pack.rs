//! Writes what a directory holds as a tar archive. Links are stored, never followed.

use std::{
    fs::{self, File, Metadata},
    io::{self, BufWriter, Read, Write},
    mem::ManuallyDrop,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use rustix::fs::{Access, Mode, OFlags};
use tar::{Builder, Header};

use super::BUFFER;

const BLOCK: u64 = 512;

/// About how long the archive will be. It fails if a file cannot be read, which is better
/// learnt before the first byte is sent.
pub fn measure(root: &Path) -> io::Result<u64> {
    let mut length = 2 * BLOCK;
    walk(root, |name, metadata| {
        length += BLOCK;
        if metadata.is_file() {
            rustix::fs::access(root.join(name), Access::READ_OK)?;
            length = length.saturating_add(metadata.len().next_multiple_of(BLOCK));
        }
        Ok(())
    })?;
    Ok(length)
}

/// Only an archive that is whole gets its end marker. Sockets have no form in tar.
pub fn pack(root: &Path, sink: impl Write) -> io::Result<()> {
    let mut sink = BufWriter::with_capacity(BUFFER, sink);
    // A builder writes the marker when it is dropped.
    let mut archive = ManuallyDrop::new(Builder::new(&mut sink));
    walk(root, |name, metadata| {
        let mut header = Header::new_gnu();
        header.set_metadata(metadata);
        header.set_mtime(metadata.mtime().try_into().unwrap_or_default());
        if metadata.is_file() {
            // By now it may be a link or a pipe.
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = File::from(rustix::fs::open(root.join(name), flags, Mode::empty())?);
            let mut content = file.take(metadata.len());
            archive.append_data(&mut header, name, &mut content)?;
            if content.limit() > 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
        } else if metadata.is_symlink() {
            archive.append_link(&mut header, name, fs::read_link(root.join(name))?)
        } else if metadata.file_type().is_socket() {
            Ok(())
        } else {
            archive.append_data(&mut header, name, io::empty())
        }
    })?;
    archive.finish()?;
    sink.flush()
}

/// Visits each directory before what it holds, with names relative to `root`.
fn walk(root: &Path, mut visit: impl FnMut(&Path, &Metadata) -> io::Result<()>) -> io::Result<()> {
    let mut directories = vec![PathBuf::new()];
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(root.join(&directory))? {
            let entry = entry?;
            let (name, metadata) = (directory.join(entry.file_name()), entry.metadata()?);
            visit(&name, &metadata)?;
            if metadata.is_dir() {
                directories.push(name);
            }
        }
    }
    Ok(())
}
