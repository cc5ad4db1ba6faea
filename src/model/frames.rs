//! A command as it goes on, in frames: a kind, a big-endian length of four bytes, and a payload.

use bytes::{Buf, BufMut, Bytes};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{CommandId, Ending, Problem, Reason, Result};
pub use crate::channel::{Control, Pipe, Signal, TerminalSize};

pub const FRAMES_MEDIA_TYPE: &str = "application/vnd.leasebox.frames";
pub const FRAME_HEAD: usize = 5;

const POSITION: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const ENDING: u8 = 3;
const PROBLEM: u8 = 4;
const CAUGHT_UP: u8 = 5;

const STDIN: u8 = 16;
const STDIN_END: u8 = 17;
const RESIZE: u8 = 18;
const SIGNAL: u8 = 19;

/// What a command's reader gets, unless it gets a [`Problem`].
#[derive(Debug)]
pub enum Progress {
    /// Comes first, once the command has started, and again after a gap in a log.
    At(Position),
    Output(Pipe, Bytes),
    /// Ends the log of a command that still runs, for a reader who does not follow it.
    CaughtUp,
    Ended(Ending),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Position {
    pub command_id: CommandId,
    pub sandbox_id: String,
    /// Of the next byte of output, counting stdout and stderr together.
    pub offset: u64,
    /// Where the input of this connection starts.
    pub stdin_offset: u64,
}

/// What a WebSocket's client sends after its request.
#[derive(Debug, PartialEq)]
pub enum Input {
    Bytes(Bytes),
    End,
    Control(Control),
}

#[derive(Debug)]
pub struct Frame {
    kind: u8,
    pub payload: Bytes,
}

impl Frame {
    fn json(kind: u8, value: &impl Serialize) -> Self {
        Self { kind, payload: serde_json::to_vec(value).expect("a payload is plain data").into() }
    }

    fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&self.payload).ok()
    }

    pub fn head(&self) -> [u8; FRAME_HEAD] {
        let mut head = [self.kind; FRAME_HEAD];
        (&mut head[1..]).put_u32(self.payload.len() as u32);
        head
    }

    pub fn to_bytes(&self) -> Bytes {
        [&self.head()[..], &self.payload].concat().into()
    }

    /// The whole size of the frame that `bytes` start with, if its head is there.
    pub fn size(bytes: &[u8]) -> Option<usize> {
        Some(FRAME_HEAD + bytes.get(1..FRAME_HEAD)?.get_u32() as usize)
    }

    /// `None` unless `bytes` are exactly one frame.
    pub fn from_bytes(bytes: Bytes) -> Option<Self> {
        (Self::size(&bytes)? == bytes.len())
            .then(|| Self { kind: bytes[0], payload: bytes.slice(FRAME_HEAD..) })
    }

    /// `None` if it is no frame of a server's.
    pub fn into_progress(self) -> Option<Result<Progress, Problem>> {
        Some(Ok(match self.kind {
            POSITION => Progress::At(self.parse()?),
            STDOUT => Progress::Output(Pipe::Main, self.payload),
            STDERR => Progress::Output(Pipe::Stderr, self.payload),
            CAUGHT_UP => Progress::CaughtUp,
            ENDING => Progress::Ended(self.parse()?),
            PROBLEM => return self.parse().map(Err),
            _ => return None,
        }))
    }

    pub fn into_input(self) -> Result<Input> {
        let (input, rule) = match self.kind {
            STDIN => return Ok(Input::Bytes(self.payload)),
            STDIN_END => return Ok(Input::End),
            RESIZE => (self.parse().map(Control::Resize), r#"a resize is like {"rows": 24, "columns": 80}"#),
            SIGNAL => (
                self.parse().map(Control::Signal),
                r#"a signal is a JSON string: "HUP", "INT", "QUIT", "KILL", "USR1", "USR2", "TERM", "CONT" or "STOP""#,
            ),
            _ => (None, "a client sends frames of the kinds 16 to 19"),
        };
        input.map(Input::Control).ok_or_else(|| Reason::InvalidRequest.error(rule))
    }
}

impl From<Result<Progress>> for Frame {
    fn from(progress: Result<Progress>) -> Self {
        match progress {
            Ok(Progress::At(position)) => Self::json(POSITION, &position),
            Ok(Progress::Output(Pipe::Main, payload)) => Self { kind: STDOUT, payload },
            Ok(Progress::Output(Pipe::Stderr, payload)) => Self { kind: STDERR, payload },
            Ok(Progress::CaughtUp) => Self { kind: CAUGHT_UP, payload: Bytes::new() },
            Ok(Progress::Ended(ending)) => Self::json(ENDING, &ending),
            Err(error) => Self::json(PROBLEM, &Problem::from(error)),
        }
    }
}

impl From<Input> for Frame {
    fn from(input: Input) -> Self {
        match input {
            Input::Bytes(payload) => Self { kind: STDIN, payload },
            Input::End => Self { kind: STDIN_END, payload: Bytes::new() },
            Input::Control(Control::Resize(size)) => Self::json(RESIZE, &size),
            Input::Control(Control::Signal(signal)) => Self::json(SIGNAL, &signal),
        }
    }
}
