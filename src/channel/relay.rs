//! Carries a byte stream over a call, with back-pressure both ways.

use std::io;

use bytes::BytesMut;
use serde::de::IgnoredAny;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Frame, Pipe, Reader, Writer};

/// Reads start at the first size, and grow to the second for a source that fills them.
const SMALL_READ: usize = 8 << 10;
const LARGE_READ: usize = 256 << 10;

impl Writer {
    /// Sends all of `source`, and leaves the stream open.
    pub async fn copy_from(&mut self, mut source: impl AsyncRead + Unpin) -> io::Result<()> {
        let (mut buffer, mut size) = (BytesMut::new(), SMALL_READ);
        loop {
            if buffer.capacity() < size / 2 {
                buffer.reserve(size);
            }
            // Both are cancel safe.
            let read = tokio::select! {
                biased;
                read = source.read_buf(&mut buffer) => read?,
                () = self.abandoned() => return Err(io::ErrorKind::ConnectionReset.into()),
            };
            if read == 0 {
                return Ok(());
            }
            size = size.max(LARGE_READ.min(2 * read));
            self.data(Pipe::Main, buffer.split().freeze()).await.map_err(io::Error::other)?;
        }
    }
}

impl Reader {
    /// Passes data on, and succeeds only at a clean end.
    pub async fn copy_to(&mut self, mut sink: impl AsyncWrite + Unpin) -> io::Result<()> {
        while let Some(frame) = self.next::<IgnoredAny>().await.map_err(io::Error::other)? {
            let Frame::Data(_, bytes) = frame else { return Err(io::ErrorKind::InvalidData.into()) };
            sink.write_all(&bytes).await?;
            sink.flush().await?;
        }
        Ok(())
    }
}

/// Joins a connection to a call until both directions have ended, each by itself, or one breaks.
pub async fn splice(
    connection: impl AsyncRead + AsyncWrite,
    writer: &mut Writer,
    reader: &mut Reader,
) -> io::Result<()> {
    let (source, mut sink) = tokio::io::split(connection);
    let outward = async {
        writer.copy_from(source).await?;
        writer.end().map_err(io::Error::other)
    };
    let inward = async {
        reader.copy_to(&mut sink).await?;
        // The peer may have closed already, with its last bytes still to be read.
        let _ = sink.shutdown().await;
        Ok(())
    };
    tokio::try_join!(outward, inward).map(drop)
}
