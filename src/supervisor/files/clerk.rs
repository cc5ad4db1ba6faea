//! A clerk: the process that does one file call and exits.
//!
//! Data comes on stdin and leaves on stdout. Stderr is a socket, on which the clerk gives its two
//! answers as lines of JSON, and on which PID 1 confirms with one byte that the input was whole.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    os::fd::AsFd,
    path::Path,
};

use serde::Serialize;

use super::actions;
use crate::channel::{Begun, FileCall, FileFault};

pub const ARGUMENT: &str = "file";
/// More bytes than both answers have.
pub(super) const MAX_ANSWERS: u64 = 1024;

pub(super) struct Clerk {
    pub input: File,
    pub output: File,
    control: File,
}

pub fn run() -> io::Result<()> {
    let call: FileCall = serde_json::from_str(&std::env::args().nth(2).unwrap_or_default())?;
    // Std's own handles would buffer by lines.
    let unbuffered = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
    let mut clerk = Clerk {
        input: unbuffered(&io::stdin())?,
        output: unbuffered(&io::stdout())?,
        control: unbuffered(&io::stderr())?,
    };
    let outcome = actions::perform(&mut clerk, Path::new(&call.path), call.action);
    clerk.answer(outcome)
}

impl Clerk {
    pub fn begin(&mut self, begun: Begun) -> io::Result<()> {
        self.answer(Ok(begun))
    }

    /// For after the end of the input, which alone does not tell a whole one from a broken one.
    pub fn confirm_input(&mut self) -> io::Result<()> {
        self.control.read_exact(&mut [0])
    }

    pub fn give(&mut self, result: &impl Serialize) -> io::Result<()> {
        let mut output = BufWriter::new(&self.output);
        serde_json::to_writer(&mut output, result)?;
        output.flush()
    }

    fn answer(&mut self, answer: Result<impl Serialize, FileFault>) -> io::Result<()> {
        self.control.write_all((serde_json::to_string(&answer)? + "\n").as_bytes())
    }
}
