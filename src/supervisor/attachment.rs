//! One call's place at a command: its input on the way in, and the output on the way out.

use std::{future::pending, rc::Rc};

use tokio::sync::OwnedSemaphorePermit;

use super::{
    command::Command,
    output::{Follower, Next},
};
use crate::channel::{Broken, Delivery, Event, Reader, Reply, Stdin, Writer};

pub struct Attachment {
    pub command: Rc<Command>,
    pub follower: Follower,
    pub stdin: Option<Stdin>,
    /// The call ends at this offset even though the command goes on.
    pub until: Option<u64>,
    /// Held by a call whose reader may stall, so that such calls cannot fill the channel.
    pub _seat: Option<OwnedSemaphorePermit>,
}

impl Attachment {
    pub async fn serve(mut self, mut writer: Writer, mut reader: Reader) -> Result<(), Broken> {
        let (command, stdin) = (self.command.clone(), self.stdin);
        let stdin_offset = if stdin == Some(Stdin::Live) { command.input.delivered() } else { 0 };
        let feed = async {
            if stdin.is_some() {
                // Unlike a pipe, a terminal does not fail a write once its command is gone.
                tokio::select! {
                    () = command.input.feed(&mut reader, stdin_offset) => {}
                    _ = command.output.ended() => {}
                }
            }
        };
        if self.until.is_some() {
            // A detached command needs its input for longer than its caller needs the answer.
            return tokio::join!(self.follow(&mut writer, stdin_offset), feed).0;
        }
        // Only `feed` is ever cancelled, which is safe.
        let followed = tokio::select! {
            biased;
            followed = self.follow(&mut writer, stdin_offset) => followed,
            never = async { feed.await; pending().await } => never,
        };
        if followed.is_err() && command.delivery == Delivery::Stream && command.fingerprint.is_none() {
            // Nobody can come back for it.
            command.cancel();
        }
        followed
    }

    async fn follow(&mut self, writer: &mut Writer, stdin_offset: u64) -> Result<(), Broken> {
        let at = |follower: &Follower| Reply::Ok(Event::At { offset: follower.offset(), stdin_offset });
        if self.command.delivery != Delivery::Whole {
            match self.command.output.begun().await {
                Ok(()) => writer.message(&at(&self.follower)).await?,
                Err(refusal) => return writer.last(&Reply::<Event>::Err(refusal)).await,
            }
        }
        while self.until.is_none_or(|until| self.follower.offset() < until) {
            // Both are cancel safe.
            let next = tokio::select! {
                biased;
                next = self.follower.next() => next,
                () = writer.abandoned() => return Err(Broken::Closed),
            };
            match next {
                Next::Bytes(pipe, bytes) => writer.data(pipe, bytes).await?,
                Next::Gap => writer.message(&at(&self.follower)).await?,
                Next::End(outcome) => return writer.last(&outcome.map(Event::Exit)).await,
            }
        }
        writer.last(&Reply::Ok(Event::CaughtUp)).await
    }
}
