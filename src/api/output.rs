//! A command's output as the JSON of the buffered reply.

use std::{io, time::Duration};

use axum::{
    Json,
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use tokio::{sync::mpsc, time::timeout};

use super::allowance::{Held, OUTPUT};
use crate::{
    exec::Running,
    model::{Buffer, Ending, ExecReply, HUGE_PAGE, Progress, Reason, Result},
};

/// Output up to this size needs no allowance, and is sent in one piece.
const PIECE: usize = 256 << 10;
/// Short, as the wait holds the command back while its timeout runs.
const ALLOWANCE_PATIENCE: Duration = Duration::from_millis(500);
/// A reader that takes nothing for this long loses the reply, and frees its memory.
const STALL: Duration = Duration::from_secs(20);

pub struct Collected {
    output: Buffer,
    pub ending: Ending,
    held: Vec<Held>,
}

/// The allowance grows with the output, so a command pays for what it writes and not for its budget.
pub async fn collect(mut running: Running, budget: u64) -> Result<Collected> {
    let (mut output, mut held) = (Buffer::default(), Vec::new());
    let busy = || {
        Reason::ControllerBusy.error("the command started, but the controller has no room for its output now")
    };
    loop {
        match running.next().await? {
            Progress::Output(_, bytes) => {
                while output.len() + bytes.len() > PIECE.max(held.len() * HUGE_PAGE) {
                    let allowed = timeout(ALLOWANCE_PATIENCE, OUTPUT.take(HUGE_PAGE as u64)).await;
                    held.push(allowed.map_err(|_| busy())?);
                    output.enlarge(budget as usize).map_err(|_| busy())?;
                }
                output.push(&bytes);
            }
            Progress::At(_) | Progress::CaughtUp => {}
            Progress::Ended(ending) => return Ok(Collected { output, ending, held }),
        }
    }
}

impl IntoResponse for Collected {
    fn into_response(self) -> Response {
        if self.held.is_empty() {
            let output = String::from_utf8_lossy(self.kept()).into_owned();
            return Json(ExecReply { output, ending: self.ending }).into_response();
        }
        // Escaping can multiply the size by six, so it is done a piece at a time.
        let (pieces, mut receiver) = mpsc::channel(2);
        tokio::spawn(async move {
            for piece in self.pieces() {
                if !matches!(timeout(STALL, pieces.send(Some(piece))).await, Ok(Ok(()))) {
                    return;
                }
            }
            let _ = timeout(STALL, pieces.send(None)).await;
        });
        let body = futures::stream::poll_fn(move |cx| {
            receiver
                .poll_recv(cx)
                .map(|piece| piece.ok_or(io::Error::from(io::ErrorKind::TimedOut)).transpose())
        });
        ([(header::CONTENT_TYPE, "application/json")], Body::from_stream(body)).into_response()
    }
}

impl Collected {
    fn kept(&self) -> &[u8] {
        if self.ending.truncated { &self.output[..whole_characters(&self.output)] } else { &self.output }
    }

    fn pieces(&self) -> impl Iterator<Item = Bytes> {
        let mut rest = self.kept();
        let escaped = std::iter::from_fn(move || {
            let length = rest.get(..PIECE).map_or(rest.len(), whole_characters);
            let piece = rest.split_off(..length).filter(|piece| !piece.is_empty())?;
            let mut quoted = Vec::with_capacity(length + length / 8);
            // Checking alone is many times faster than the lossy conversion.
            let text = str::from_utf8(piece).map_or_else(|_| String::from_utf8_lossy(piece), Into::into);
            serde_json::to_writer(&mut quoted, &text).expect("text is plain data");
            let end = quoted.len() - 1;
            Some(Bytes::from(quoted).slice(1..end))
        });
        let ending = serde_json::to_string(&self.ending).expect("an ending is plain data");
        let (open, close) = (Bytes::from(r#"{"output":""#), Bytes::from(ending.replacen('{', "\",", 1)));
        [open].into_iter().chain(escaped).chain([close])
    }
}

/// The length of `bytes` without a character that their end cuts in two.
fn whole_characters(bytes: &[u8]) -> usize {
    let is_unfinished = |start: &usize| {
        str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(is_unfinished).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::EndedBy;

    #[test]
    fn pieces_join_to_the_reply_wherever_a_boundary_falls() {
        for lead in PIECE - 5..=PIECE {
            let output = [&vec![b'a'; lead][..], "🦀\"\0你".as_bytes(), b"\xff\xe4\xbd"].concat();
            let ending = Ending {
                exit_code: 3,
                truncated: false,
                ended_by: EndedBy::Exit,
                duration_ms: 1,
                sandbox_id: "s".into(),
            };
            let collected = Collected { output: Buffer::Small(output), ending, held: Vec::new() };

            let reply: ExecReply =
                serde_json::from_slice(&collected.pieces().collect::<Vec<_>>().concat()).unwrap();
            assert!(reply.output == String::from_utf8_lossy(&collected.output));
            assert_eq!(reply.ending.exit_code, 3);
        }
    }
}
