//! What an I/O error means to a caller.

use std::io::{self, ErrorKind};

use rustix::io::Errno;

use crate::channel::FileFault;

impl From<Errno> for FileFault {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::NOENT => Self::Missing,
            Errno::ACCESS | Errno::PERM => Self::Forbidden,
            Errno::ROFS => Self::ReadOnly,
            Errno::NOSPC | Errno::DQUOT | Errno::FBIG => Self::Full,
            Errno::ISDIR => Self::IsDirectory,
            // Making a directory where a file is gives the second.
            Errno::NOTDIR | Errno::EXIST => Self::NotDirectory,
            Errno::NOTEMPTY => Self::NotEmpty,
            Errno::NXIO | Errno::NODEV => Self::Special,
            Errno::BUSY | Errno::XDEV => Self::MountPoint,
            Errno::LOOP => Self::LinkLoop,
            Errno::NAMETOOLONG => Self::NameTooLong,
            other => Self::Errno(other.raw_os_error()),
        }
    }
}

impl From<io::Error> for FileFault {
    fn from(error: io::Error) -> Self {
        match (Errno::from_io_error(&error), error.kind()) {
            (Some(errno), _) => errno.into(),
            (None, ErrorKind::UnexpectedEof) => Self::Changed,
            (None, ErrorKind::InvalidData) => Self::BadArchive,
            (None, ErrorKind::InvalidInput) => Self::Escapes,
            (None, _) => Errno::IO.into(),
        }
    }
}
