//! A command's three descriptors: pipes, or a terminal.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::{
    fs::{Mode, OFlags},
    process::Pid,
    pty::{self, OpenptFlags},
    termios::{self, InputModes, OptionalActions, Winsize},
};
use tokio::net::unix::pipe::{Receiver, Sender};

use super::drain::Source;
use crate::channel::{Delivery, Exec, Pipe, TerminalSize};

/// A pipe starts at the kernel's size, and grows to the second for a command that fills it.
pub const SMALL_PIPE: usize = 64 << 10;
pub const LARGE_PIPE: usize = 256 << 10;

pub fn enlarge(pipe: impl AsFd) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, LARGE_PIPE);
}

pub struct Stdio {
    pub theirs: Descriptors,
    pub stdin: Option<Sender>,
    pub stdout: Source,
    pub stderr: Option<Source>,
    pub terminal: Option<Terminal>,
}

/// The command's ends.
pub struct Descriptors {
    pub stdin: Option<OwnedFd>,
    pub stdout: OwnedFd,
    /// Without its own, it shares stdout's, which keeps the two in the order written.
    pub stderr: Option<OwnedFd>,
}

impl Descriptors {
    /// As a keeper expects them.
    pub fn in_order(&self) -> Vec<BorrowedFd<'_>> {
        let outputs = [&self.stdout, self.stderr.as_ref().unwrap_or(&self.stdout)];
        outputs.into_iter().chain(&self.stdin).map(AsFd::as_fd).collect()
    }
}

impl Stdio {
    pub fn open(exec: &Exec) -> io::Result<Self> {
        match exec.terminal {
            Some(size) => Self::terminal(size),
            None => Self::pipes(exec.stdin.is_some(), exec.delivery != Delivery::Whole),
        }
    }

    fn pipes(has_input: bool, apart: bool) -> io::Result<Self> {
        let output = |name| -> io::Result<(Source, OwnedFd)> {
            let (ours, theirs) = io::pipe()?;
            Ok((Source::new(name, Receiver::from_owned_fd(ours.into())?), theirs.into()))
        };
        let (their_stdin, stdin) = has_input.then(io::pipe).transpose()?.unzip();
        let (stdout, their_stdout) = output(Pipe::Main)?;
        let (stderr, their_stderr) = apart.then(|| output(Pipe::Stderr)).transpose()?.unzip();
        Ok(Self {
            theirs: Descriptors {
                stdin: their_stdin.map(Into::into),
                stdout: their_stdout,
                stderr: their_stderr,
            },
            stdin: stdin.map(|pipe| Sender::from_owned_fd(pipe.into())).transpose()?,
            stdout,
            stderr,
            terminal: None,
        })
    }

    fn terminal(size: TerminalSize) -> io::Result<Self> {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        pty::unlockpt(&master)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = rustix::fs::open(pty::ptsname(&master, [])?, flags, Mode::empty())?;
        // So that backspace erases a whole character.
        let mut modes = termios::tcgetattr(&slave)?;
        modes.input_modes |= InputModes::IUTF8;
        termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;

        let terminal = Terminal(master.try_clone()?);
        terminal.resize(size);
        Ok(Self {
            theirs: Descriptors { stdin: Some(slave.try_clone()?), stdout: slave, stderr: None },
            stdin: Some(Sender::from_owned_fd_unchecked(master.try_clone()?)?),
            stdout: Source::new(Pipe::Main, Receiver::from_owned_fd_unchecked(master)?),
            stderr: None,
            terminal: Some(terminal),
        })
    }
}

pub struct Terminal(OwnedFd);

impl Terminal {
    pub fn resize(&self, TerminalSize { rows, columns }: TerminalSize) {
        let _ = termios::tcsetwinsize(
            &self.0,
            Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 },
        );
    }

    /// The process group that a key such as Ctrl-C would signal.
    pub fn foreground(&self) -> Option<Pid> {
        termios::tcgetpgrp(&self.0).ok()
    }
}
