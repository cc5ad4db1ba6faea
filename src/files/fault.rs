//! The sandbox's reasons for refusing a file call, in words.

use crate::{
    channel::FileFault,
    model::{Error, Reason},
};

pub fn explain(fault: FileFault) -> Error {
    use Reason::*;
    let (reason, detail) = match fault {
        FileFault::Missing => (FileNotFound, "there is no such file or directory in the sandbox"),
        FileFault::Forbidden => (FileForbidden, "permission is denied to the sandbox's user"),
        FileFault::ReadOnly => (FileForbidden, "the path is on a read-only file system"),
        FileFault::MountPoint => (FileForbidden, "the path is a mount point"),
        FileFault::Full => (DiskFull, "no space is left on the path's file system: the disk is full"),
        FileFault::IsDirectory => (IsDirectory, "a directory is where a file is needed"),
        FileFault::NotDirectory => (NotDirectory, "a file or link is where a directory is needed"),
        FileFault::NotEmpty => (DirectoryNotEmpty, "the directory is not empty"),
        FileFault::Special => (NotRegularFile, "the path is a pipe, socket or device, not a regular file"),
        FileFault::LinkLoop => (InvalidRequest, "the path leads through too many links"),
        FileFault::NameTooLong => (InvalidRequest, "a name is longer than 255 bytes, or a path than 4095"),
        FileFault::BadArchive => (InvalidRequest, "the body is not a whole, uncompressed tar archive"),
        FileFault::Escapes => (InvalidRequest, "a name in the archive is absolute, or has a '..' segment"),
        FileFault::Changed => (TransferBroken, "a file shrank while it was read"),
        FileFault::Busy => (TooManyTransfers, "the sandbox has 64 file calls under way"),
        FileFault::Killed => (TransferBroken, "the file call was killed, by a command or for lack of memory"),
        FileFault::Errno(code) => {
            let cause = std::io::Error::from_raw_os_error(code);
            return InvalidRequest.error(format!("the sandbox's file system refused: {cause}"));
        }
    };
    reason.error(detail)
}
