//! What a clerk does for each [`FileAction`].

use std::{
    collections::BinaryHeap,
    fs::{self, File, Metadata, Permissions},
    io::{self, BufReader, ErrorKind, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};

use super::clerk::Clerk;
use crate::{
    channel::{Begun, FileAction, FileEntry, FileFault, FileKind, Listing, PAGE},
    disk::{self, BUFFER, Draft, Links},
};

type Outcome<T = ()> = Result<T, FileFault>;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;
/// The size of a file up to this is found by reading it, as those in /proc and /sys misstate theirs.
const SMALL: u64 = 64 << 10;

pub fn perform(clerk: &mut Clerk, path: &Path, action: FileAction) -> Outcome {
    match action {
        FileAction::Read => read(clerk, path),
        FileAction::Write { mode } => write(clerk, path, mode),
        FileAction::Stat => {
            clerk.begin(Begun::Unknown)?;
            Ok(clerk.give(&entry(path, &fs::metadata(path)?))?)
        }
        FileAction::List { after } => {
            clerk.begin(Begun::Unknown)?;
            Ok(clerk.give(&list(path, after)?)?)
        }
        FileAction::Remove { recursive } => {
            clerk.begin(Begun::Exactly(0))?;
            remove(path, recursive)
        }
        FileAction::Pack => {
            clerk.begin(Begun::About(disk::measure(path)?))?;
            Ok(disk::pack(path, &clerk.output)?)
        }
        FileAction::Unpack => {
            fs::create_dir_all(path)?;
            clerk.begin(Begun::Unknown)?;
            let unpacked = disk::unpack(&clerk.input, &disk::open_directory(path)?, Links::All, |_| {})?;
            // Archivers pad what they write.
            io::copy(&mut clerk.input, &mut io::sink())?;
            Ok(clerk.give(&unpacked)?)
        }
    }
}

/// Of a file that grows, it gives what was there at the start.
fn read(clerk: &mut Clerk, path: &Path) -> Outcome {
    // Merely opening a pipe would wake its writer.
    regular(fs::metadata(path)?)?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let stated = regular(file.metadata()?)?.len();
    let mut start = Vec::new();
    let size = match (&file).take(SMALL).read_to_end(&mut start)? as u64 {
        whole @ ..SMALL => Some(whole),
        _ => Some(stated).filter(|stated| *stated >= SMALL),
    };
    clerk.begin(size.map_or(Begun::Unknown, Begun::Exactly))?;
    clerk.output.write_all(&start)?;
    let left = size.map(|size| size - start.len() as u64);
    let mut rest = BufReader::with_capacity(BUFFER, file.take(left.unwrap_or(u64::MAX)));
    let copied = io::copy(&mut rest, &mut clerk.output)?;
    if left.is_some_and(|left| copied < left) { Err(FileFault::Changed) } else { Ok(()) }
}

fn write(clerk: &mut Clerk, path: &Path, mode: Option<u32>) -> Outcome {
    let old_mode = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        old => {
            let old = regular(old?)?;
            // Renaming over it would not ask.
            rustix::fs::access(path, Access::WRITE_OK)?;
            Some(old.mode())
        }
    };
    let target = end_of_links(path)?;
    let names_a_directory =
        [&b"/"[..], b"/."].iter().any(|end| target.as_os_str().as_encoded_bytes().ends_with(end));
    let place = target.parent().zip(target.file_name()).filter(|_| !names_a_directory);
    let (parent, name) = place.ok_or(FileFault::IsDirectory)?;
    // Parents are made last, so that a broken upload leaves none.
    let nearest = disk::open_directory(parent.ancestors().find(|it| it.exists()).unwrap_or(parent))?;
    let mut draft = Draft::new(&nearest, 0o666)?;
    if let Some(mode) = mode.or(old_mode) {
        draft.file.set_permissions(Permissions::from_mode(mode & 0o777))?;
    }
    clerk.begin(Begun::Unknown)?;
    // Hiding that it is a pipe rules out `splice`, which would lock out its writer for each write to the file.
    io::copy(&mut BufReader::with_capacity(BUFFER, &mut clerk.input as &mut dyn Read), &mut draft.file)?;
    clerk.confirm_input()?;
    let written = entry(path, &draft.file.metadata()?);
    fs::create_dir_all(parent)?;
    draft.publish(disk::open_directory(parent)?, name)?;
    Ok(clerk.give(&written)?)
}

/// Writing goes through a link, as it does for any program, even if its target is yet to be made.
fn end_of_links(path: &Path) -> Outcome<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.set_file_name(target);
    }
    Err(FileFault::LinkLoop)
}

fn list(path: &Path, after: Option<String>) -> Outcome<Listing> {
    let (mut first, mut has_more) = (BinaryHeap::new(), false);
    for found in fs::read_dir(path)? {
        let name = found?.file_name();
        let shown = name.to_string_lossy().into_owned();
        if after.as_ref().is_none_or(|after| shown > *after) {
            first.push((shown, name));
        }
        has_more |= first.len() > PAGE && first.pop().is_some();
    }
    let next = first.peek().filter(|_| has_more).map(|(shown, _)| shown.clone());
    let mut items = Vec::with_capacity(first.len());
    for path in first.into_sorted_vec().into_iter().map(|(_, name)| path.join(name)) {
        match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            metadata => items.push(entry(&path, &metadata?)),
        }
    }
    Ok(Listing { items, next })
}

fn remove(path: &Path, recursive: bool) -> Outcome {
    // With a final slash, a link would stand for its target.
    let path: PathBuf = path.components().collect();
    if !fs::symlink_metadata(&path)?.is_dir() {
        return Ok(fs::remove_file(path)?);
    }
    // Trying first finds what can never be removed, such as a mount, before it is emptied.
    match rustix::fs::unlinkat(CWD, &path, AtFlags::REMOVEDIR).map_err(FileFault::from) {
        Err(FileFault::NotEmpty) if recursive && holds_mount(&path)? => Err(rustix::io::Errno::BUSY.into()),
        Err(FileFault::NotEmpty) if recursive && path.file_name().is_some() => Ok(fs::remove_dir_all(path)?),
        removed => removed,
    }
}

/// A removal would empty the mount, which may be the workdir, and then fail on it.
fn holds_mount(directory: &Path) -> Outcome<bool> {
    let directory = fs::canonicalize(directory)?;
    let mounts = fs::read("/proc/self/mountinfo")?;
    let mounts = String::from_utf8_lossy(&mounts);
    let unescape = |point: &str| point.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n");
    let mut points = mounts.lines().filter_map(|line| line.split(' ').nth(4));
    Ok(points.any(|point| Path::new(&unescape(point)).starts_with(&directory)))
}

fn regular(metadata: Metadata) -> Outcome<Metadata> {
    match kind(&metadata) {
        FileKind::File => Ok(metadata),
        FileKind::Directory => Err(FileFault::IsDirectory),
        FileKind::Symlink | FileKind::Other => Err(FileFault::Special),
    }
}

fn kind(metadata: &Metadata) -> FileKind {
    match metadata.file_type() {
        it if it.is_file() => FileKind::File,
        it if it.is_dir() => FileKind::Directory,
        it if it.is_symlink() => FileKind::Symlink,
        _ => FileKind::Other,
    }
}

fn entry(path: &Path, metadata: &Metadata) -> FileEntry {
    FileEntry {
        name: path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into(),
        kind: kind(metadata),
        size: metadata.len(),
        mode: format!("{:03o}", metadata.mode() & 0o7777),
        modified: metadata.mtime(),
    }
}
