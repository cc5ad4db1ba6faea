//! Turns what was asked for into a command line.

use std::{
    env,
    fs::File,
    io::{self, Read, Seek, Write},
    os::{fd::AsRawFd, unix::process::CommandExt},
    path::PathBuf,
    process::Command,
};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::channel::Program;

/// The kernel's limit on one argument, its NUL included.
const MAX_ARGUMENT: usize = 128 << 10;
/// Several times any shell's size.
const MAX_PRELOAD: u64 = 8 << 20;

/// Brings the shell into the page cache, where the first command would otherwise wait for it.
pub fn preload_shell() -> io::Result<u64> {
    io::copy(&mut File::open(shell()?.get_program())?.take(MAX_PRELOAD), &mut io::sink())
}

pub fn name(program: &Program) -> &str {
    match program {
        Program::Shell(_) => "sh",
        Program::Python(_) => "python3",
        Program::Argv(argv) => argv.first().map_or("", String::as_str),
    }
}

/// The file, if there is one, holds source that is too long for an argument. It must stay open
/// until the command has started, and the command closes its own copy first thing.
pub fn prepare(program: &Program) -> io::Result<(Command, Option<File>)> {
    match program {
        Program::Argv(argv) => {
            let mut command = Command::new(name(program));
            command.args(argv.iter().skip(1));
            Ok((command, None))
        }
        Program::Shell(script) => with_source(shell()?, "-lc", script, |fd| {
            (format!(". /proc/self/fd/{fd}"), format!("exec {fd}<&-; "))
        }),
        Program::Python(source) => with_source(interpreter("python3")?, "-c", source, |fd| {
            // One expression, so that the source starts with no name of ours defined.
            let read = format!("(lambda file: (file.read(), file.close())[0])(open({fd}, 'rb'))");
            (format!("exec(compile({read}, '<string>', 'exec'))"), String::new())
        }),
    }
}

/// `indirect` gives, for a descriptor, the source that loads it and a preamble for its content.
fn with_source(
    mut command: Command,
    flag: &str,
    source: &str,
    indirect: fn(i32) -> (String, String),
) -> io::Result<(Command, Option<File>)> {
    command.arg(flag);
    if source.len() < MAX_ARGUMENT {
        command.arg(source);
        return Ok((command, None));
    }
    let mut file = File::from(memfd_create("command", MemfdFlags::empty())?);
    let (loader, preamble) = indirect(file.as_raw_fd());
    write!(file, "{preamble}{source}")?;
    file.rewind()?;
    command.arg(loader);
    Ok((command, Some(file)))
}

fn shell() -> io::Result<Command> {
    interpreter("bash").or_else(|_| interpreter("sh"))
}

/// Looks on the image's PATH, whatever PATH the command is given.
fn interpreter(name: &str) -> io::Result<Command> {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain(["/usr/bin", "/bin"].map(PathBuf::from));
    let found =
        directories.map(|directory| directory.join(name)).find(|file| file.is_absolute() && file.is_file());
    let mut command = Command::new(found.ok_or(rustix::io::Errno::NOENT)?);
    command.arg0(name);
    Ok(command)
}
