//! Copies into a sandbox.

use std::{fs, io::ErrorKind, os::unix::fs::MetadataExt, path::Path};

use anyhow::Result;
use futures::TryStreamExt;
use tokio::{io::AsyncRead, task::spawn_blocking};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::{Remote, own_name, progress};
use crate::{
    cli::output::note,
    client::Upload,
    disk::{self, BUFFER},
    model::{FileKind, Reason},
};

pub async fn copy(from: &Path, Remote { client, run, mut query }: Remote) -> Result<()> {
    let source = fs::metadata(from)?;
    let goes_inside = match client.stat(&run, &query).await {
        Err(error) if error.reason() == Some(Reason::FileNotFound) => {
            !source.is_dir() && query.path.ends_with('/')
        }
        found => found?.kind == FileKind::Directory,
    };
    if let Some(name) = own_name(from).filter(|_| goes_inside) {
        query.path = format!("{}/{}", query.path, name.display());
    }
    if !source.is_dir() {
        query.mode = source.is_file().then(|| format!("{:o}", source.mode() & 0o777));
        let content = shown(tokio::fs::File::open(from).await?, source.is_file().then_some(source.len()));
        return Ok(client.write_file(&run, &query, content).await.map(drop)?);
    }

    let length = disk::measure(from)?;
    let (sink, archive) = tokio::io::duplex(BUFFER);
    let (root, sink) = (from.to_owned(), SyncIoBridge::new(sink));
    let packing = spawn_blocking(move || disk::pack(&root, sink));
    let unpacked = client.write_tree(&run, &query, shown(archive, Some(length))).await;
    // A failure here cuts the archive short, and is then the cause of the server's.
    if unpacked.as_ref().is_err_and(|error| error.reason() == Some(Reason::InvalidRequest))
        && let Err(error) = packing.await?
        && error.kind() != ErrorKind::BrokenPipe
    {
        return Err(error.into());
    }
    if let skipped @ 1.. = unpacked?.skipped {
        note(format_args!("warning: pipes and devices are not copied; skipped {skipped}"));
    }
    Ok(())
}

fn shown(content: impl AsyncRead + Send + 'static, length: Option<u64>) -> impl Upload {
    let bar = progress(length);
    ReaderStream::with_capacity(content, BUFFER).inspect_ok(move |bytes| bar.inc(bytes.len() as u64))
}
