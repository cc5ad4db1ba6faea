//! Copies out of a sandbox, which chooses no name but those below the destination.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, BufReader, Read},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use tokio::task::spawn_blocking;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{Remote, own_name, progress};
use crate::{
    cli::output::{note, visible},
    disk::{self, BUFFER, Draft, Links},
    model::FileKind,
};

pub async fn copy(Remote { client, run, query }: Remote, to: &Path) -> Result<()> {
    let found = client.stat(&run, &query).await?;
    let is_tree = found.kind == FileKind::Directory;
    let download =
        if is_tree { client.read_tree(&run, &query).await? } else { client.read_file(&run, &query).await? };
    let bar = progress(download.length);
    let content = bar.wrap_read(SyncIoBridge::new(StreamReader::new(download.content)));
    let goes_inside = to.is_dir() || (!is_tree && to.to_string_lossy().ends_with('/'));
    let to = to.to_owned();
    let save = move || {
        let inside = own_name(Path::new(&query.path)).filter(|_| goes_inside);
        if is_tree {
            return save_tree(content, &to, inside, &bar);
        }
        save_file(content, &to, inside, u32::from_str_radix(&found.mode, 8).unwrap_or(0o666))
    };
    spawn_blocking(save).await?
}

fn save_tree(mut archive: impl Read, to: &Path, inside: Option<&OsStr>, bar: &ProgressBar) -> Result<()> {
    fs::create_dir_all(to)?;
    let mut root = disk::open_directory(to)?;
    if let Some(name) = inside {
        root = disk::enter(root, name, 0o777)?;
    }
    disk::unpack(&mut archive, &root, Links::Inward, |path| {
        let path = visible(&path.to_string_lossy());
        bar.suspend(|| {
            note(format_args!("warning: skipped {path}: a pipe, a device or a link that leads outside"))
        });
    })?;
    // Only the end of the reply says that the sandbox met no error.
    io::copy(&mut archive.take(BUFFER as u64), &mut io::sink())?;
    Ok(())
}

fn save_file(content: impl Read, to: &Path, inside: Option<&OsStr>, mode: u32) -> Result<()> {
    let mut content = BufReader::with_capacity(BUFFER, content);
    let target = match (inside, fs::metadata(to)) {
        (Some(name), _) => std::path::absolute(to)?.join(name),
        // It may be a file that the shell has opened for appending.
        (None, Ok(old)) if is_stdout(&old) => {
            return Ok(io::copy(&mut content, &mut io::stdout().lock()).map(drop)?);
        }
        // Such as a pipe or a device, which must not be replaced.
        (None, Ok(old)) if !old.is_file() => {
            return Ok(io::copy(&mut content, &mut File::options().write(true).open(to)?).map(drop)?);
        }
        (None, Ok(_)) => fs::canonicalize(to)?,
        (None, Err(_)) => std::path::absolute(to)?,
    };
    let (parent, name) = target.parent().zip(target.file_name()).context("the destination names no file")?;
    fs::create_dir_all(parent)?;
    let directory = disk::open_directory(parent)?;
    let mut draft = Draft::new(&directory, mode)?;
    if let Some(old) = fs::symlink_metadata(&target).ok().filter(fs::Metadata::is_file) {
        draft.file.set_permissions(fs::Permissions::from_mode(old.mode() & 0o777))?;
    }
    io::copy(&mut content, &mut draft.file)?;
    Ok(draft.publish(&directory, name)?)
}

fn is_stdout(file: &fs::Metadata) -> bool {
    rustix::fs::fstat(io::stdout()).is_ok_and(|it| (it.st_dev, it.st_ino) == (file.dev(), file.ino()))
}
