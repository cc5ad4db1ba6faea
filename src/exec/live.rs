//! The way to a command that takes its input as it comes.

use super::gate::ANSWER_PATIENCE;
use crate::{
    channel::{Call, Caller, Pipe, Writer},
    model::{CommandId, Input, Reason, Result},
};

pub struct Live {
    pub(super) caller: Caller,
    pub(super) id: CommandId,
    pub(super) stdin: Option<Writer>,
    pub(super) ended: bool,
}

impl Live {
    /// Waits for as long as the command does not read. What cannot be delivered is dropped, as the
    /// command's own progress tells why.
    pub async fn send(&mut self, input: Input) -> Result<()> {
        match (input, &mut self.stdin) {
            (Input::Bytes(_), _) if self.ended => {
                return Err(Reason::InvalidRequest.error("input was sent after its end"));
            }
            (Input::Bytes(bytes), Some(stdin)) => drop(stdin.data(Pipe::Main, bytes).await),
            (Input::End, Some(stdin)) if !self.ended => {
                self.ended = true;
                drop(stdin.end());
            }
            // A call of its own, so that it overtakes input that the command has not read.
            (Input::Control(control), _) => {
                let call = Call::Control { id: self.id.to_string(), control };
                drop(tokio::time::timeout(ANSWER_PATIENCE, self.caller.ask::<()>(&call)).await);
            }
            _ => {}
        }
        Ok(())
    }
}
