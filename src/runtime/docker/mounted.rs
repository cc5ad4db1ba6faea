//! Proves that what the engine mounted is what was checked. The engine resolves each path again,
//! by name, and another sandbox of the same user may swap a directory for a link in between.
//!
//! The proof is the directory's inode number, as the supervisor sees it. Under gVisor those numbers
//! are made up, and the proof is that no directory on the way was moved until the start was over.

use std::{
    mem::MaybeUninit,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use rustix::{
    fs::inotify::{self, CreateFlags, WatchFlags},
    io::Errno,
};

use super::config::Bind;
use crate::{
    channel::{FileId, MOUNT},
    model::{Reason, Result},
};

pub struct Expected {
    binds: Vec<Bind>,
    /// The sandbox's rendezvous directory, which nobody can swap, shows whether numbers are real.
    yardstick: FileId,
    watch: Option<Watch>,
}

impl Expected {
    /// To be made before the container is. `watch` is for a runtime that may be gVisor.
    pub fn new(binds: Vec<Bind>, yardstick: FileId, watch: bool) -> Result<Self> {
        let unwatchable = |errno| {
            Reason::DataRootUnusable
                .error(format!("cannot watch the directories to mount ({errno}); see fs.inotify.max_user_*"))
        };
        let segments = binds.iter().flat_map(|bind| segments(&bind.root, &bind.checked.path));
        let watch = (watch && !binds.is_empty()).then(|| Watch::begin(segments.collect()));
        let watch = watch.transpose().map_err(|errno| match errno {
            Errno::NOENT | Errno::NOTDIR => swapped(),
            errno => unwatchable(errno),
        })?;
        Ok(Self { binds, yardstick, watch })
    }

    /// The paths that the supervisor is to identify.
    pub fn targets(&self) -> Vec<String> {
        [MOUNT.into()].into_iter().chain(self.binds.iter().map(|bind| bind.target.clone())).collect()
    }

    pub fn confirm(&self, seen: &[Option<FileId>]) -> Result<()> {
        let holds = match (seen.split_first(), &self.watch) {
            _ if self.binds.is_empty() => true,
            (Some((yardstick, seen)), _) if *yardstick == Some(self.yardstick) => {
                self.binds.iter().map(|bind| Some(bind.checked.id)).eq(seen.iter().copied())
            }
            (_, Some(watch)) => watch.is_undisturbed(),
            (_, None) => {
                return Err(Reason::SandboxUnverified.error(
                    "the engine's default runtime hides what it mounts; name it in SANDBOX_CONTAINER_RUNTIME",
                ));
            }
        };
        if holds { Ok(()) } else { Err(swapped()) }
    }
}

fn swapped() -> crate::model::Error {
    Reason::SandboxUnverified.error("what was mounted is not the directory that was checked")
}

/// Each directory on the way from `root` down to `path`, outermost first.
fn segments(root: &Path, path: &Path) -> impl Iterator<Item = PathBuf> {
    path.iter().scan(root.to_owned(), |reached, segment| {
        reached.push(segment);
        Some(reached.clone())
    })
}

struct Watch {
    inotify: OwnedFd,
    paths: Vec<PathBuf>,
    /// inotify gives each directory one number, however often it is asked.
    directories: Vec<i32>,
}

impl Watch {
    fn begin(paths: Vec<PathBuf>) -> Result<Self, Errno> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let mut watch = Self { inotify, paths, directories: Vec::new() };
        watch.directories = watch.look()?;
        Ok(watch)
    }

    fn look(&self) -> Result<Vec<i32>, Errno> {
        let flags =
            WatchFlags::MOVE_SELF | WatchFlags::DELETE_SELF | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
        self.paths.iter().map(|path| inotify::add_watch(&self.inotify, path, flags)).collect()
    }

    /// Whether each path has named one real directory all along. The second look finds one that is
    /// gone, which has no event while it is open; the events find one that went and came back.
    fn is_undisturbed(&self) -> bool {
        let mut space = [MaybeUninit::uninit(); 512];
        self.look().as_ref() == Ok(&self.directories)
            && matches!(inotify::Reader::new(&self.inotify, &mut space).next(), Err(Errno::AGAIN))
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    fn is_undisturbed_by(change: impl FnOnce(&Path) -> std::io::Result<()>) -> bool {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("a/b")).unwrap();
        let _open = fs::File::open(root.path().join("a/b")).unwrap();
        let watch = Watch::begin(segments(root.path(), Path::new("a/b")).collect()).unwrap();
        change(root.path()).unwrap();
        watch.is_undisturbed()
    }

    #[test]
    fn work_inside_the_directories_disturbs_nothing() {
        assert!(is_undisturbed_by(|root| {
            fs::create_dir(root.join("a/b/c"))?;
            fs::rename(root.join("a/b/c"), root.join("a/d"))?;
            fs::remove_dir(root.join("a/d"))
        }));
    }

    #[test]
    fn a_swap_of_any_segment_is_seen_even_once_undone() {
        for segment in ["a", "a/b"] {
            assert!(!is_undisturbed_by(|root| {
                let (path, aside) = (root.join(segment), root.join("aside"));
                fs::rename(&path, &aside)?;
                symlink(&aside, &path)?;
                fs::remove_file(&path)?;
                fs::rename(&aside, &path)
            }));
        }
    }

    #[test]
    fn a_directory_that_is_made_anew_is_seen() {
        assert!(!is_undisturbed_by(|root| {
            fs::remove_dir(root.join("a/b"))?;
            fs::create_dir(root.join("a/b"))
        }));
    }
}
