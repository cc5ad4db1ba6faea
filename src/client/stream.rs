//! A command's output, exactly once across dropped connections and restarts.

use backon::BackoffBuilder;
use bytes::BytesMut;
use http::StatusCode;
use http_body_util::BodyExt;

use super::{Call, Error, ReplyBody, Result, call::PATIENCE};
use crate::model::{Frame, Progress, Reason};

/// Far more than a server puts in one.
const MAX_FRAME: usize = 8 << 20;

pub struct Stream<'a> {
    call_from: Box<dyn Fn(u64) -> Call<'a> + Send + Sync + 'a>,
    offset: u64,
    connection: Option<(ReplyBody, BytesMut)>,
}

impl<'a> Stream<'a> {
    pub(super) fn new(offset: u64, call_from: impl Fn(u64) -> Call<'a> + Send + Sync + 'a) -> Self {
        Self { call_from: Box::new(call_from), offset, connection: None }
    }

    /// Gives a position only where a log has a gap.
    pub async fn next(&mut self) -> Result<Progress> {
        let mut delays = PATIENCE.build();
        loop {
            let outcome = self.attempt().await;
            match outcome.as_ref().is_err_and(Error::is_transient).then(|| delays.next()).flatten() {
                Some(delay) => tokio::time::sleep(delay).await,
                None => return outcome,
            }
        }
    }

    async fn attempt(&mut self) -> Result<Progress> {
        let (mut body, mut unread) = match self.connection.take() {
            Some(connection) => connection,
            None => ((self.call_from)(self.offset).open().await?.into_body(), BytesMut::new()),
        };
        loop {
            let progress = progress(read_frame(&mut body, &mut unread).await?)?;
            match &progress {
                Progress::At(position) if position.offset == self.offset => continue,
                Progress::At(position) => self.offset = position.offset,
                Progress::Output(_, bytes) => self.offset += bytes.len() as u64,
                Progress::CaughtUp | Progress::Ended(_) => {}
            }
            self.connection = Some((body, unread));
            return Ok(progress);
        }
    }
}

/// `None` for what cannot be a frame.
async fn read_frame(body: &mut ReplyBody, unread: &mut BytesMut) -> Result<Option<Frame>> {
    loop {
        match Frame::size(unread) {
            Some(size) if size > MAX_FRAME => return Ok(None),
            Some(size) if size <= unread.len() => {
                return Ok(Frame::from_bytes(unread.split_to(size).freeze()));
            }
            _ => {}
        }
        let piece = body.frame().await.unwrap_or_else(|| Err("the stream was cut short".into()));
        unread.extend_from_slice(&piece.map_err(Error::Dropped)?.into_data().unwrap_or_default());
    }
}

/// A problem becomes the error that it would have been before the reply began.
pub(super) fn progress(frame: Option<Frame>) -> Result<Progress> {
    frame.and_then(Frame::into_progress).ok_or(Error::Foreign(StatusCode::OK))?.map_err(|problem| {
        let status = Reason::from_code(&problem.reason_code).map_or(500, Reason::http_status);
        Error::Refused { status: status.try_into().unwrap_or_default(), problem }
    })
}
