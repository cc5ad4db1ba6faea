//! The only `unsafe` in leasebox. Each function runs in a process that has one thread.
#![allow(unsafe_code)]

use std::{
    ffi::{CString, c_int, c_void},
    io,
    os::unix::process::CommandExt,
    process::Command,
};

/// Removes a variable, and wipes it from the memory that `/proc/1/environ` shows.
pub fn take_variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    let c_name = CString::new(name).ok()?;
    // SAFETY: no other thread can touch the environment. `getenv` finds the value that was just
    // read, which is `value.len()` bytes of the process's own writable stack.
    unsafe {
        libc::getenv(c_name.as_ptr()).write_bytes(0, value.len());
        std::env::remove_var(name);
    }
    Some(value)
}

/// Makes the command lead a session, whose controlling terminal is its standard input.
pub fn take_terminal(command: &mut Command) {
    let take = || {
        rustix::process::setsid()?;
        Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
    };
    // SAFETY: between fork and exec, `take` makes two system calls and allocates nothing.
    unsafe { command.pre_exec(take) };
}

pub fn set_variable(name: &str, value: &str) {
    // SAFETY: no other thread can touch the environment.
    unsafe { std::env::set_var(name, value) }
}

/// Survives every catchable signal that a command sends, yet exits on the engine's TERM.
/// Handlers, unlike ignored or blocked signals, are not inherited by commands.
pub fn ignore_signals_from_inside() -> io::Result<()> {
    extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel passes a valid `info`, and `_exit` is async-signal-safe.
        unsafe {
            // A sender outside our PID namespace has no pid in it.
            if signal == libc::SIGTERM && (*info).si_code == libc::SI_USER && (*info).si_pid() == 0 {
                libc::_exit(0);
            }
        }
    }
    use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    // Rust handles these on a small stack of its own, which signals that arrive together overflow.
    for signal in [libc::SIGSEGV, libc::SIGBUS] {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM] {
        // SAFETY: all zeroes is a valid `sigaction`, and `handle` has the SA_SIGINFO signature.
        let failed = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = handle as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut()) != 0
        };
        if failed {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}
