//! What the two ends say to each other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Milliseconds on the supervisor's own clock, which never steps and runs through a suspend.
pub type Millis = u64;

/// The first message of each stream. The last one back is a [`Reply`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// Answered by [`Hello`], with the identity of each of these directories.
    Hello { mounts: Vec<String> },
    /// Answered by the supervisor's clock, as [`Millis`].
    Grant(Grant),
    /// Stops every process and refuses commands for good. Answered by `()` once none is left.
    Revoke,
    /// Revokes a sandbox that was never used. Answered by whether it did.
    Withdraw,
    /// Answered by whether a TCP connection from the sandbox to this address gets through.
    Probe(std::net::SocketAddr),
    /// Followed by the input, if there is one. Answered by the output and [`Event`]s.
    Exec(Box<Exec>),
    /// Answered as a detached command's [`Call::Exec`] would be, if it stayed for the output.
    Logs { id: String, offset: u64, follow: bool },
    /// Answered by the [`Status`] of each detached command, or of this one.
    Detached { id: Option<String> },
    /// Answered by `()`, whether or not the command still runs.
    Control { id: String, control: Control },
    /// Answered by `true` once the command was stopped and no process of it is left, and by
    /// `false` if it is unknown or had finished.
    Cancel { id: String },
    /// Reads, writes, lists or removes something in the sandbox.
    File(Box<super::FileCall>),
    /// Answered by a [`PortReply`](super::PortReply). After a success, data flows both ways.
    Connect { grant: Grant, port: u16 },
    /// Answered by `()` when a command connects to the proxy. The controller claims the connection
    /// with a `()` of its own, and then data flows both ways.
    Accept,
}

pub type Reply<T> = Result<T, Refusal>;

/// What a supervisor is told once, when its container is created.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bounds {
    /// It exits this long after its start, whatever it was granted.
    pub lifetime_ms: Millis,
    /// It exits this long after its last grant ran out or, without any, after its start.
    pub grace_ms: Millis,
    /// Commands that may run at once.
    pub max_commands: usize,
    /// Output that it may hold for replays, over all commands.
    pub kept_bytes: u64,
    /// Whether it offers commands a proxy.
    pub proxy: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    pub clock: Millis,
    /// Whether it had a grant, which a controller gives only after checking the container.
    pub granted: bool,
    pub revoked: bool,
    /// Whether it ever had a call that does work for a run.
    pub used: bool,
    pub mounts: Vec<Option<FileId>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

/// Leave to run commands until a deadline, at which the supervisor stops them by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// When the read of the lease began. Grants may overtake each other; the latest read stands,
    /// even if its deadline is sooner.
    pub as_of: Millis,
    pub until: Millis,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Exec {
    pub id: String,
    /// A digest of the request. With one, the id is remembered for the sandbox's life and a
    /// second call joins or replays the first. Without, nobody can ask again, so nothing is kept.
    pub fingerprint: Option<String>,
    pub grant: Grant,
    pub program: Program,
    pub cwd: String,
    /// Laid over the image's environment.
    pub env: BTreeMap<String, String>,
    pub timeout_ms: Option<Millis>,
    /// The time between TERM and KILL.
    pub grace_ms: Millis,
    /// Output past this is drained and dropped.
    pub output_budget: Option<u64>,
    /// The same, for stdout and for stderr each.
    #[serde(default)]
    pub pipe_budget: Option<u64>,
    pub delivery: Delivery,
    /// Where the output is to start. Past 0 it joins a command, and never starts one.
    pub offset: u64,
    /// Whether input follows. It ends only with a clean end of the stream.
    pub stdin: Option<Stdin>,
    pub terminal: Option<TerminalSize>,
    /// Cancelled before it could be sent: it is recorded as such and never runs.
    pub cancelled: bool,
}

/// How a command's output reaches those who want it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delivery {
    /// Stdout and stderr in one pipe, and no [`Event`] but the exit.
    Whole,
    /// At its reader's pace. Without a fingerprint, the command is cancelled when the reader leaves.
    Stream,
    /// Into a log. The call ends once the command has started.
    Detached,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stdin {
    /// A call that joins sends it again from the start, and what the command has is skipped.
    Resent,
    /// A call that joins goes on from what the command has.
    Live,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "controller", derive(schemars::JsonSchema))]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    Resize(TerminalSize),
    /// To the command's process group or, on a terminal, to the one in the foreground.
    Signal(Signal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Signal {
    Hup,
    Int,
    Quit,
    Kill,
    Usr1,
    Usr2,
    Term,
    Cont,
    Stop,
}

/// Comes between a command's output. Any but `At` is the last.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Event {
    /// Where output and input go on: once the command has started, and after a gap in a log.
    At {
        offset: u64,
        stdin_offset: u64,
    },
    /// The command goes on without this call.
    CaughtUp,
    Exit(Exit),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub id: String,
    /// How its command line starts.
    pub summary: String,
    pub age_ms: Millis,
    pub output_bytes: u64,
    pub running: bool,
    /// Absent also for one that a lapse of the lease stopped.
    pub exit: Option<Exit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Program {
    /// As `bash -lc`, or `sh -lc` in an image without bash.
    Shell(String),
    /// As `python3 -c`.
    Python(String),
    Argv(Vec<String>),
}

/// How a command ended. Sent only once none of its processes is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub code: i32,
    pub ended_by: EndedBy,
    pub truncated: bool,
    pub duration_ms: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "controller", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum EndedBy {
    Exit,
    Timeout,
    Cancel,
    Oom,
}

impl EndedBy {
    pub fn code(self) -> &'static str {
        match self {
            Self::Exit => "exit",
            Self::Timeout => "timeout",
            Self::Cancel => "cancel",
            Self::Oom => "oom",
        }
    }
}

/// Why a supervisor has no result. It carries no text: nothing from a sandbox reaches an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// The grant ran out or was revoked, before the command or during it.
    LeaseEnded,
    /// The id belongs to another request.
    IdInUse,
    /// The command ran, and its output is no longer kept.
    ResultExpired,
    UnknownCommand,
    /// The command has not written that much.
    BadOffset,
    TooManyCommands,
    TooManyReaders,
    /// No more ids can be remembered.
    TooManyIds,
    /// The working directory is missing or cannot be entered.
    BadDirectory,
    /// The arguments and environment are more than the kernel passes to a program.
    ArgumentsTooLong,
    /// The sandbox has no process, descriptor or memory left to start the command with.
    Exhausted,
    /// Processes of the command may still run.
    KillUnconfirmed,
    /// A call of a later release.
    Unsupported,
}
