//! File calls. Each is answered by a [`FileReply`] of [`Begun`], then data, then one of `()`.
//! Input is sent only after [`Begun`], and counts only if it ends cleanly.

use serde::{Deserialize, Serialize};

use super::{Grant, Reply};

pub type FileReply<T> = Reply<Result<T, FileFault>>;

/// Entries in one [`Listing`].
pub const PAGE: usize = 10_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct FileCall {
    pub grant: Grant,
    /// Absolute, as the sandbox sees it.
    pub path: String,
    pub action: FileAction,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FileAction {
    /// Gives the file's bytes.
    Read,
    /// Takes the file's bytes, and gives a [`FileEntry`].
    Write {
        mode: Option<u32>,
    },
    /// Gives a [`FileEntry`].
    Stat,
    /// Gives a [`Listing`].
    List {
        after: Option<String>,
    },
    Remove {
        recursive: bool,
    },
    /// Gives a tar archive of what the directory holds.
    Pack,
    /// Takes a tar archive, and gives an [`Unpacked`].
    Unpack,
}

/// How much data follows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Begun {
    Exactly(u64),
    About(u64),
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "controller", derive(schemars::JsonSchema))]
pub struct FileEntry {
    /// Bytes that are not UTF-8 show as U+FFFD.
    pub name: String,
    #[serde(rename = "type")]
    pub kind: FileKind,
    pub size: u64,
    /// Permission bits in octal, such as `644`.
    pub mode: String,
    /// Unix seconds.
    pub modified: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "controller", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    Directory,
    Symlink,
    /// A pipe, socket or device.
    Other,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "controller", derive(schemars::JsonSchema))]
pub struct Listing {
    /// By name, 10,000 at most. Links are not followed.
    pub items: Vec<FileEntry>,
    /// If there are more, what to send as `after` to get them.
    pub next: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "controller", derive(schemars::JsonSchema))]
pub struct Unpacked {
    /// Files and links written.
    pub files: u64,
    pub bytes: u64,
    /// Pipes and devices, which are left out.
    pub skipped: u64,
}

/// Why the file system said no. Like a refusal, it carries no text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileFault {
    Missing,
    Forbidden,
    ReadOnly,
    Full,
    IsDirectory,
    NotDirectory,
    NotEmpty,
    /// A pipe, socket or device.
    Special,
    MountPoint,
    LinkLoop,
    NameTooLong,
    /// It shrank while it was read.
    Changed,
    BadArchive,
    /// An archive names something outside its destination.
    Escapes,
    /// The sandbox has as many file calls as it may.
    Busy,
    /// The process that did the work was killed.
    Killed,
    Errno(i32),
}
