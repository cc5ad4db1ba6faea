//! `leasebox cp`: a file or a tree, into a sandbox or out of it.

mod download;
mod upload;

use std::{ffi::OsStr, path::Path};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{connect, selection::one_run};
use crate::{
    client::Client,
    model::{FileQuery, RunId, expand_home},
    settings::ClientArgs,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  leasebox cp ./src RUN:/tmp\n  leasebox cp RUN:report.pdf .")]
pub struct Cp {
    /// A local path, or RUN:PATH. DIR/. stands for what the directory holds
    source: String,
    /// The same. If it is a directory, the copy goes inside it
    destination: String,
    #[command(flatten)]
    connection: ClientArgs,
}

/// A path in a run's sandbox.
struct Remote {
    client: Client,
    run: RunId,
    query: FileQuery,
}

impl Cp {
    pub async fn perform(self) -> Result<()> {
        let (source, destination) = (&self.source, &self.destination);
        let copied = match (in_sandbox(source), in_sandbox(destination)) {
            (Some(from), None) => download::copy(self.remote(from).await?, Path::new(destination)).await,
            (None, Some(to)) => upload::copy(Path::new(source), self.remote(to).await?).await,
            _ => bail!("write exactly one of the two as RUN:PATH; a local name with a colon starts with ./"),
        };
        copied.with_context(|| format!("cannot copy {source} to {destination}"))
    }

    async fn remote(&self, (run, path): (RunId, &str)) -> Result<Remote> {
        let client = connect(&self.connection)?;
        let spec = client.sandbox(&run).await?.spec;
        let query = FileQuery {
            uid: spec.uid.parse()?,
            owner: spec.owner.parse()?,
            // Expanded here, so that no copy is named `~`.
            path: expand_home(if path.is_empty() { "." } else { path }),
            workdir: spec.workdir,
            sandbox_id: None,
            mode: None,
            recursive: None,
            after: None,
        };
        Ok(Remote { client, run, query })
    }
}

fn in_sandbox(word: &str) -> Option<(RunId, &str)> {
    let (run, path) = word.split_once(':')?;
    Some((one_run(run).ok()?, path))
}

/// The name that a copy of `source` gets inside a directory. `DIR/.` has none.
fn own_name(source: &Path) -> Option<&OsStr> {
    source.file_name().filter(|_| !source.to_string_lossy().trim_end_matches('/').ends_with("/."))
}

/// Drawn only if stderr is a terminal, and wiped when it is dropped.
fn progress(length: Option<u64>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}"),
        None => (ProgressBar::no_length(), "{spinner} {bytes} {bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
