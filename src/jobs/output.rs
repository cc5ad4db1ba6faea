//! Stages /output, through a supervisor whose word is taken for nothing: each name is checked, and
//! each byte is counted as it comes.

use crate::{
    exec::Access,
    files::Place,
    model::{
        Error, FileKind, JobId, Reason, Result,
        job::{Artifact, OUTPUT},
    },
    store::Ledger,
};

const MAX_FILES: usize = 64;
const MAX_DIRECTORIES: usize = 256;
const MAX_FILE: u64 = 4 << 20;
const MAX_PATH: usize = 1024;

/// Every file, or an error that says why there will be none.
pub async fn stage<F: Future<Output = Result<Access>>>(
    enter: impl Fn() -> F,
    ledger: &Ledger,
    id: &JobId,
    limit: u64,
) -> Result<Vec<Artifact>> {
    let (mut artifacts, mut left) = (Vec::new(), limit);
    for path in paths(&enter).await? {
        let mut transfer = Place::new(enter().await?, &format!("{OUTPUT}/{path}")).read().await?;
        let mut content = Vec::new();
        while let Some(bytes) = transfer.next().await? {
            content.extend_from_slice(&bytes);
            if content.len() as u64 > MAX_FILE {
                return Err(refused("a file that is larger than 4 MiB"));
            }
            let too_much = || refused(&format!("more than the {limit} bytes of max_output_bytes"));
            left = left.checked_sub(bytes.len() as u64).ok_or_else(too_much)?;
        }
        artifacts.push(ledger.stage(id, path, &content).await?);
    }
    Ok(artifacts)
}

async fn paths<F: Future<Output = Result<Access>>>(enter: &impl Fn() -> F) -> Result<Vec<String>> {
    let (mut files, mut directories, mut listed) = (Vec::new(), vec![String::new()], 0);
    while let Some(directory) = directories.get(listed).cloned() {
        listed += 1;
        let listing = Place::new(enter().await?, &format!("{OUTPUT}/{directory}")).list(None).await?;
        for entry in listing.items {
            let path = format!("{directory}{}", entry.name);
            if !is_clean(&entry.name) || path.len() > MAX_PATH {
                return Err(refused("a name that is not clean, or a path of over 1024 bytes"));
            }
            match entry.kind {
                FileKind::File => files.push(path),
                FileKind::Directory => directories.push(path + "/"),
                FileKind::Symlink | FileKind::Other => return Err(refused("a link, pipe, socket or device")),
            }
            if files.len() > MAX_FILES || directories.len() > MAX_DIRECTORIES + 1 || listing.next.is_some() {
                return Err(refused("more than 64 files, or 256 directories"));
            }
        }
    }
    files.sort();
    files.dedup();
    Ok(files)
}

/// A name that reads as what it is, and is one segment on any system. U+FFFD stands for bytes that
/// are not UTF-8.
fn is_clean(name: &str) -> bool {
    let is_unseen = |c: char| {
        c.is_control()
            || matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
            || matches!(c, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fffd}' | '\u{e0000}'..='\u{e007f}')
    };
    !matches!(name, "" | "." | "..")
        && name.len() <= 255
        && name.trim() == name
        && !name.contains(|c| matches!(c, '/' | '\\') || is_unseen(c))
}

fn refused(what: &str) -> Error {
    Reason::OutputRefused.error(format!("{OUTPUT} holds {what}"))
}
