//! Users' directories on the host, reached one segment at a time and never through a link.
//!
//! Nothing here removes anything.

use std::{
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, Gid, Mode, OFlags, Uid, chownat, fstat, mkdirat, open, openat},
    io::Errno,
    process::geteuid,
};

use crate::{
    channel::FileId,
    model::{Error, Reason, Result, Workdir},
};

const DIRECTORY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// The user that commands run as. Never root.
#[derive(Clone, Copy, Debug)]
pub struct SandboxUser {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Debug)]
pub struct Workspace {
    pub data_root: PathBuf,
    pub skill_root: PathBuf,
    pub user: SandboxUser,
    /// False when the directories are another application's to create.
    pub creates_workdirs: bool,
}

/// A directory that was reached safely. It is held open, so its identity cannot pass to another.
#[derive(Debug)]
pub struct Checked {
    /// Relative to its root.
    pub path: PathBuf,
    pub id: FileId,
    _open: OwnedFd,
}

impl Workspace {
    pub fn workdir(&self, uid_directory: &str, workdir: &Workdir) -> Result<Checked> {
        self.reach("the workdir", uid_directory, workdir, self.creates_workdirs.then_some(self.user))
    }

    /// A directory of the user's workspace for a job to mount, which is never created.
    pub fn mount_source(&self, uid_directory: &str, directory: &Workdir) -> Result<Checked> {
        self.reach("a mount's source", uid_directory, directory, None)
    }

    fn reach(
        &self,
        what: &str,
        uid_directory: &str,
        directory: &Workdir,
        create_for: Option<SandboxUser>,
    ) -> Result<Checked> {
        let path = ["shared", uid_directory, "workspace", directory].iter().collect();
        walk(&self.data_root, path, create_for).map_err(|errno| match errno {
            Errno::NOENT => Reason::WorkdirMissing.error(format!("{what} does not exist")),
            errno => explain(what, errno),
        })
    }

    /// Fails if the workdir is unsafe, and creates nothing.
    pub fn vet(&self, uid_directory: &str, workdir: &Workdir) -> Result<()> {
        match (Self { creates_workdirs: false, ..self.clone() }).workdir(uid_directory, workdir) {
            Err(error) if error.reason != Reason::WorkdirMissing => Err(error),
            _ => Ok(()),
        }
    }

    /// The user's skills, if there are any.
    pub fn skills(&self, uid_directory: &str) -> Result<Option<Checked>> {
        match walk(&self.skill_root, uid_directory.into(), None) {
            Ok(checked) => Ok(Some(checked)),
            Err(Errno::NOENT) => Ok(None),
            Err(errno) => Err(explain("the skills directory", errno)),
        }
    }
}

fn explain(what: &str, errno: Errno) -> Error {
    match errno {
        Errno::NOTDIR | Errno::LOOP => {
            Reason::WorkdirUnsafe.error(format!("part of {what} is a link or a file"))
        }
        errno => Reason::DataRootUnusable.error(format!("cannot open {what}: {errno}")),
    }
}

fn walk(root: &Path, path: PathBuf, create_for: Option<SandboxUser>) -> Result<Checked, Errno> {
    let mut directory = open(root, DIRECTORY, Mode::empty())?;
    for segment in &path {
        let enter = || openat(&directory, segment, DIRECTORY | OFlags::NOFOLLOW, Mode::empty());
        directory = match (enter(), create_for) {
            (Err(Errno::NOENT), Some(user)) => match mkdirat(&directory, segment, Mode::from(0o755)) {
                Ok(()) => give(enter()?, user)?,
                Err(Errno::EXIST) => enter()?,
                Err(errno) => return Err(errno),
            },
            (entered, _) => entered?,
        };
    }
    let stat = fstat(&directory)?;
    Ok(Checked { path, id: FileId { device: stat.st_dev, inode: stat.st_ino }, _open: directory })
}

/// A controller that is not root shares its uid, or its group, with the sandbox.
fn give(directory: OwnedFd, SandboxUser { uid, gid }: SandboxUser) -> Result<OwnedFd, Errno> {
    if geteuid().is_root() {
        chownat(&directory, "", Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), AtFlags::EMPTY_PATH)?;
    }
    Ok(directory)
}
