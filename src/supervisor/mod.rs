//! PID 1 of every sandbox. It runs commands, owns their deadlines and the lease's, and remembers
//! results, so that none of this depends on a controller being there.
//!
//! It is one thread, which no command can starve of a process slot.

mod attachment;
mod command;
mod commands;
mod dial;
mod drain;
mod fence;
mod files;
mod input;
mod keeper;
mod keepers;
mod listen;
mod oom;
mod output;
mod ports;
mod program;
mod proxy;
mod stdio;
mod sys;
mod tree;

use std::{cell::Cell, io, os::unix::fs::MetadataExt, process::ExitCode, rc::Rc};

use rustix::process::{DumpableBehavior, getpid, set_dumpable_behavior};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::{LocalSet, spawn_local},
};

use self::{
    attachment::Attachment, commands::Commands, fence::Fence, keepers::Keepers, oom::OomCounter, proxy::Proxy,
};
use crate::channel::{self, Bounds, Broken, Call, FileId, Hello, Reader, Refusal, Reply, Writer};

struct Supervisor {
    fence: Fence,
    commands: Commands,
    keepers: Keepers,
    oom: OomCounter,
    proxy: Option<Proxy>,
    used: Cell<bool>,
}

/// How a supervisor and its controllers find each other.
enum Way {
    Dial(String),
    Listen(channel::tls::Credentials),
}

pub fn main() -> ExitCode {
    let outcome = match std::env::args().nth(1).as_deref() {
        Some(keeper::ARGUMENT) => keeper::run(),
        Some(files::clerk::ARGUMENT) => files::clerk::run(),
        argument => run(argument == Some(channel::tls::LISTEN_ARGUMENT)),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("leasebox supervisor: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(listens: bool) -> io::Result<()> {
    // It signals every process that it can see, and its exit must end them all.
    if !getpid().is_init() {
        return Err(io::Error::other("refusing to run as anything but PID 1 of a container"));
    }
    // Commands share our uid. This hides our memory and descriptors from them.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    sys::ignore_signals_from_inside()?;
    let setting =
        |name| sys::take_variable(name).ok_or_else(|| io::Error::other(format!("{name} is not set")));
    let bounds: Bounds = serde_json::from_str(&setting(channel::BOUNDS_VARIABLE)?)?;
    let way = match listens {
        true => Way::Listen(listen::take_credentials()?),
        false => Way::Dial(setting(channel::SECRET_VARIABLE)?),
    };
    let _ = program::preload_shell();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, async {
        let proxy = bounds.proxy.then(Proxy::start).transpose()?;
        let supervisor = Rc::new(Supervisor {
            fence: Fence::new(bounds),
            commands: Commands::new(bounds),
            keepers: Keepers::new()?,
            oom: OomCounter::open(),
            proxy,
            used: Cell::new(false),
        });
        // The first to finish ends the process, so none needs to be cancel safe.
        tokio::select! {
            () = supervisor.fence.abandoned() => Ok(()),
            failed = supervisor.keepers.reap() => failed,
            failed = supervisor.meet_controllers(way) => failed,
        }
    })
}

impl Supervisor {
    async fn meet_controllers(self: &Rc<Self>, way: Way) -> io::Result<()> {
        match way {
            Way::Dial(secret) => match dial::forever(self, &secret).await {},
            Way::Listen(credentials) => listen::forever(self, credentials).await,
        }
    }

    /// Answers one controller until it leaves. Commands outlive the connection.
    async fn serve(self: &Rc<Self>, connection: impl AsyncRead + AsyncWrite + Unpin) {
        let answer = |writer, reader| drop(spawn_local(self.clone().answer(writer, reader)));
        let _ = channel::accept(connection, answer).await;
    }

    async fn answer(self: Rc<Self>, mut writer: Writer, mut reader: Reader) -> Result<(), Broken> {
        let call = match reader.message().await {
            Err(Broken::Protocol(_)) => return writer.last(&Reply::<()>::Err(Refusal::Unsupported)).await,
            call => call?,
        };
        match call {
            Call::Hello { mounts } => writer.last(&Reply::Ok(self.hello(&mounts))).await,
            Call::Grant(grant) => {
                self.fence.grant(grant);
                writer.last(&Reply::Ok(fence::clock())).await
            }
            Call::Revoke => {
                self.fence.revoke();
                writer.last(&tree::end_all().await).await
            }
            Call::Withdraw => {
                let is_unused = !self.used.get();
                if is_unused {
                    self.fence.revoke();
                }
                writer.last(&Reply::Ok(is_unused)).await
            }
            Call::Probe(address) => writer.last(&listen::reaches(address).await).await,
            Call::Exec(exec) => {
                self.take_up(exec.grant);
                attend(Commands::start_or_join(&self, *exec), writer, reader).await
            }
            Call::Logs { id, offset, follow } => {
                attend(self.commands.logs(&id, offset, follow), writer, reader).await
            }
            Call::Detached { id } => writer.last(&Reply::Ok(self.commands.detached(id.as_deref()))).await,
            Call::Control { id, control } => {
                self.commands.control(&id, control).await;
                writer.last(&Reply::Ok(())).await
            }
            Call::Cancel { id } => writer.last(&self.commands.cancel(&id).await).await,
            Call::File(call) => {
                self.take_up(call.grant);
                files::serve(&self, *call, writer, reader).await
            }
            Call::Connect { grant, port } => {
                self.take_up(grant);
                ports::serve(&self.fence, port, writer, reader).await
            }
            Call::Accept => match &self.proxy {
                Some(proxy) => proxy.hand_over(&self.fence, writer, reader).await,
                None => writer.last(&Reply::<()>::Err(Refusal::Unsupported)).await,
            },
        }
    }

    /// For each call that does work for a run.
    fn take_up(&self, grant: channel::Grant) {
        self.used.set(true);
        self.fence.grant(grant);
    }

    fn hello(&self, mounts: &[String]) -> Hello {
        let identify =
            |path| std::fs::metadata(path).ok().map(|it| FileId { device: it.dev(), inode: it.ino() });
        Hello {
            version: channel::VERSION,
            clock: fence::clock(),
            granted: self.fence.was_granted(),
            revoked: self.fence.was_revoked(),
            used: self.used.get(),
            mounts: mounts.iter().map(identify).collect(),
        }
    }
}

async fn attend(attachment: Reply<Attachment>, mut writer: Writer, reader: Reader) -> Result<(), Broken> {
    match attachment {
        Ok(attachment) => attachment.serve(writer, reader).await,
        Err(refusal) => writer.last(&Reply::<()>::Err(refusal)).await,
    }
}
