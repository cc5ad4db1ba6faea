//! File calls. PID 1 only relays them: a [`clerk`] does each, below a keeper like any command.
//! So a call can reach just what a command could, and a slow disk stalls no deadline.

mod actions;
pub mod clerk;
mod fault;

use std::{future::pending, io, os::fd::AsFd, time::Duration};

use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixStream, unix::pipe},
    sync::Semaphore,
    time::timeout,
};

use super::{
    Supervisor,
    keeper::{Order, Report},
    keepers::Keeper,
};
use crate::{
    channel::{Begun, Broken, FileCall, FileFault, FileReply, Program, Reader, Refusal, Writer},
    disk::BUFFER,
};

/// Each takes two of the sandbox's process slots.
static AT_WORK: Semaphore = Semaphore::const_new(8);
/// Those at work and those that wait. Each takes one of the channel's streams.
static ADMITTED: Semaphore = Semaphore::const_new(64);
/// For a clerk that lost its caller to clean up and exit.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

/// PID 1's ends of a clerk's descriptors.
struct Ends {
    input: pipe::Sender,
    output: pipe::Receiver,
    control: UnixStream,
}

pub async fn serve(
    supervisor: &Supervisor,
    call: FileCall,
    mut writer: Writer,
    mut reader: Reader,
) -> Result<(), Broken> {
    let Supervisor { keepers, fence, .. } = supervisor;
    let Ok(_admitted) = ADMITTED.try_acquire() else {
        return writer.last(&FileReply::<()>::Ok(Err(FileFault::Busy))).await;
    };
    // All are cancel safe.
    let turn = tokio::select! {
        biased;
        () = fence.closed() => Err(Refusal::LeaseEnded),
        () = writer.abandoned() => return Err(Broken::Closed),
        turn = AT_WORK.acquire() => keepers.lend().map(|keeper| (keeper, turn)).map_err(|_| Refusal::Exhausted),
    };
    let (mut keeper, _turn) = match turn {
        Ok(turn) => turn,
        Err(refusal) => return writer.last(&FileReply::<()>::Err(refusal)).await,
    };
    let work = async {
        match start(&mut keeper, &call).await {
            Ok(ends) => relay(ends, &mut writer, &mut reader).await,
            Err(_) => Ok(Err(Refusal::Exhausted)),
        }
    };
    // The work may be dropped inside a frame, so nothing more is written: the stream breaks.
    let outcome = tokio::select! {
        biased;
        () = fence.closed() => None,
        outcome = work => Some(outcome),
    };
    let patience = if outcome.is_some() { EXIT_PATIENCE } else { Duration::ZERO };
    let report = timeout(patience, keeper.report()).await.ok().flatten();
    match report {
        Some(Report::Exited { left_others: false, .. }) => keepers.give_back(keeper),
        _ => drop(keepers.discard(keeper).await),
    }
    match (outcome, report) {
        (_, Some(Report::Refused(refusal))) => writer.last(&FileReply::<()>::Err(refusal)).await,
        (Some(Ok(reply)), _) => writer.last(&reply).await,
        _ => Err(Broken::Closed),
    }
}

async fn start(keeper: &mut Keeper, call: &FileCall) -> io::Result<Ends> {
    let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
    for pipe in [input.as_fd(), output.as_fd()] {
        let _ = rustix::pipe::fcntl_setpipe_size(pipe, BUFFER);
    }
    let (control, stderr) = std::os::unix::net::UnixStream::pair()?;
    control.set_nonblocking(true)?;
    // The keeper is this binary too.
    let argv = vec!["/proc/self/exe".into(), clerk::ARGUMENT.into(), serde_json::to_string(call)?];
    let order = Order {
        program: Program::Argv(argv),
        cwd: "/".into(),
        env: <_>::default(),
        terminal: false,
        announce: false,
    };
    keeper.order(&order, &[stdout.as_fd(), stderr.as_fd(), stdin.as_fd()]).await?;
    Ok(Ends {
        input: pipe::Sender::from_owned_fd(input.into())?,
        output: pipe::Receiver::from_owned_fd(output.into())?,
        control: UnixStream::from_std(control)?,
    })
}

/// Passes on all but the last message, which it returns.
async fn relay(ends: Ends, writer: &mut Writer, reader: &mut Reader) -> io::Result<FileReply<()>> {
    let Ends { mut input, output, mut control } = ends;
    let (answers, mut confirmation) = control.split();
    let mut answers = BufReader::with_capacity(128, answers.take(clerk::MAX_ANSWERS));
    let feed = async {
        let whole = reader.copy_to(&mut input).await.is_ok();
        drop(input);
        let _ = if whole { confirmation.write_all(&[0]).await } else { confirmation.shutdown().await };
        pending().await
    };
    let follow = async {
        match answer::<Begun>(&mut answers, writer).await? {
            Ok(begun) => writer.message(&FileReply::Ok(Ok(begun))).await.map_err(io::Error::other)?,
            Err(fault) => return Ok(Ok(Err(fault))),
        }
        writer.copy_from(output).await?;
        answer(&mut answers, writer).await.map(Ok)
    };
    // Only `feed` is ever cancelled, once the clerk has no more use for it.
    tokio::select! { biased; outcome = follow => outcome, never = feed => never }
}

async fn answer<T: DeserializeOwned>(
    answers: impl AsyncBufRead + Unpin,
    writer: &mut Writer,
) -> io::Result<Result<T, FileFault>> {
    let mut lines = answers.lines();
    // Both are cancel safe.
    let line = tokio::select! {
        line = lines.next_line() => line.ok().flatten().unwrap_or_default(),
        () = writer.abandoned() => return Err(io::ErrorKind::ConnectionReset.into()),
    };
    Ok(serde_json::from_str(&line).unwrap_or(Err(FileFault::Killed)))
}
