//! This process's input, output and terminal, lent to a command.
//!
//! Reads and writes are made on other threads, so that a slow pipe never stops a lease's renewal.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    os::fd::AsFd,
    thread,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use rustix::termios::{self, OptionalActions, Termios};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    task::spawn_blocking,
};

use super::output::note;
use crate::{
    client::{self, SocketInput},
    model::{Control, Ending, Input, Pipe, Progress, TerminalSize},
};

const READ: usize = 256 << 10;

/// Writes each byte to the descriptor that it came from. Only a log can end with no ending.
pub async fn show(mut next: impl AsyncFnMut() -> client::Result<Progress>) -> Result<Option<Ending>> {
    loop {
        match next().await? {
            Progress::Output(pipe, bytes) => {
                spawn_blocking(move || write(pipe, &bytes)).await?.context("cannot write the output")?;
            }
            Progress::At(position) => {
                note(format_args!("warning: output before byte {} is no longer kept", position.offset));
            }
            Progress::CaughtUp => return Ok(None),
            Progress::Ended(ending) => return Ok(Some(ending)),
        }
    }
}

fn write(pipe: Pipe, bytes: &[u8]) -> io::Result<()> {
    match pipe {
        // `Stdout` itself would search for line ends, and write in pieces.
        Pipe::Main => File::from(io::stdout().as_fd().try_clone_to_owned()?).write_all(bytes),
        Pipe::Stderr => io::stderr().write_all(bytes),
    }
}

/// Sends standard input, and a terminal's changes of size. A lost connection is left for the
/// output's reader to report.
pub async fn forward(mut socket: SocketInput, is_terminal: bool) -> Result<()> {
    let mut resizes = signal(SignalKind::window_change())?;
    let resize = || Input::Control(Control::Resize(terminal_size()));
    let mut pieces = read_stdin();
    if is_terminal {
        // The window may have changed since the request.
        _ = socket.send(resize()).await;
    }
    loop {
        // Both are cancel safe.
        let input = tokio::select! {
            Some(piece) = pieces.recv() => piece.context("cannot read standard input")?,
            Some(()) = resizes.recv(), if is_terminal => resize(),
            else => return Ok(()),
        };
        if socket.send(input).await.is_err() {
            return Ok(());
        }
    }
}

fn read_stdin() -> mpsc::Receiver<io::Result<Input>> {
    let (sender, pieces) = mpsc::channel(2);
    thread::spawn(move || {
        let mut buffer = vec![0; READ];
        let last = loop {
            match io::stdin().read(&mut buffer) {
                Ok(0) => break Ok(Input::End),
                Ok(read) => {
                    sender.blocking_send(Ok(Input::Bytes(Bytes::copy_from_slice(&buffer[..read])))).ok()?;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => break Err(error),
            }
        };
        sender.blocking_send(last).ok()
    });
    pieces
}

/// The usual size stands in for that of a terminal that has none, or of no terminal.
pub fn terminal_size() -> TerminalSize {
    let size = termios::tcgetwinsize(io::stdout()).or_else(|_| termios::tcgetwinsize(io::stdin()));
    let size = size.ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    let (rows, columns) = size.map_or((24, 80), |size| (size.ws_row, size.ws_col));
    TerminalSize { rows, columns }
}

/// Until it is dropped, every key goes to the command as it is, Ctrl-C included.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
