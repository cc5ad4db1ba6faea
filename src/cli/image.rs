//! `leasebox image build`: the default sandbox image, from the Dockerfile in this binary.

use std::{collections::VecDeque, io, pin::pin};

use anyhow::{Context, Result, bail, ensure};
use bollard::{
    Docker, body_full,
    errors::Error,
    query_parameters::{BuildImageOptions, InspectImageOptions},
};
use futures::TryStreamExt;
use indicatif::ProgressBar;

use super::output::{note, print, spinner, visible};
use crate::{runtime::docker::Engine, settings::ImageArgs};

const DOCKERFILE: &str = include_str!("../../docker/sandbox/Dockerfile");
const LINES_KEPT: usize = 20;

#[derive(clap::Args)]
pub struct Build {
    /// A Debian image to build on; the engine pulls it if it is missing
    #[arg(long, value_name = "IMAGE", default_value = default_base())]
    base: String,
    #[command(flatten)]
    target: ImageArgs,
}

fn default_base() -> &'static str {
    DOCKERFILE.lines().find_map(|line| line.strip_prefix("ARG BASE=")).expect("the Dockerfile has a base")
}

impl Build {
    pub async fn perform(self) -> Result<()> {
        let (base, tag) = (self.base.trim(), self.target.default_image()?);
        ensure!(!base.is_empty(), "--base must name an image");
        ensure!(
            !tag.contains("sha256:"),
            "a digest cannot be built: give a tag with --image, in place of {tag}"
        );
        let socket = self.target.engine_socket()?;
        let engine = Engine::at(&socket).client().await.with_context(|| socket.display().to_string())?;

        let mut log = Log { spinner: spinner("Building"), tail: VecDeque::new() };
        let built = build(&engine, base, &tag, &mut log).await;
        log.close(built.is_err());
        if let Err(error) = built {
            let base_is_missing = matches!(
                image_id(&engine, base).await,
                Err(Error::DockerResponseServerError { status_code: 404, .. })
            );
            match error.downcast_ref() {
                Some(Error::DockerStreamError { error }) if base_is_missing => bail!(
                    "the base image {base} is not here, and the engine could not pull it: {error}\n\
                     Pull or load it yourself (`docker pull`, `docker load`), or name a Debian image \
                     that is here with --base."
                ),
                Some(Error::DockerStreamError { error }) => bail!("the build failed: {error}"),
                _ => return Err(error.context("the build failed")),
            }
        }
        let id = image_id(&engine, &tag).await.context("the build ended without an image")?;
        Ok(print(format!("image {tag} built: {id}\n"))?)
    }
}

async fn image_id(engine: &Docker, name: &str) -> Result<String, Error> {
    Ok(engine.inspect_image(name, None::<InspectImageOptions>).await?.id.unwrap_or_default())
}

async fn build(engine: &Docker, base: &str, tag: &str, log: &mut Log) -> Result<()> {
    let options = BuildImageOptions {
        t: Some(tag.into()),
        buildargs: Some([("BASE".into(), base.into())].into()),
        // Whatever mirror or resolver works for the host then works for the build.
        networkmode: Some("host".into()),
        forcerm: true,
        ..Default::default()
    };
    let mut messages = pin!(engine.build_image(options, None, Some(body_full(context()?.into()))));
    while let Some(message) = messages.try_next().await? {
        message.stream.iter().flat_map(|text| text.split(['\n', '\r'])).for_each(|line| log.push(line));
        // A pull reports many times a second, which suits only a terminal.
        if let Some(status) = message.status {
            log.spinner.set_message(visible(&status));
        }
    }
    Ok(())
}

/// An archive of the Dockerfile alone.
fn context() -> io::Result<Vec<u8>> {
    let mut header = tar::Header::new_gnu();
    header.set_size(DOCKERFILE.len() as u64);
    header.set_mode(0o644);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, "Dockerfile", DOCKERFILE.as_bytes())?;
    archive.into_inner()
}

/// The build's output: its latest line on a terminal, and all of it anywhere else.
struct Log {
    spinner: ProgressBar,
    tail: VecDeque<String>,
}

impl Log {
    fn push(&mut self, line: &str) {
        // The engine paints what a step writes to stderr red.
        let line = visible(line.replace("\x1b[91m", "").replace("\x1b[0m", "").trim_end());
        if line.is_empty() {
            return;
        }
        if self.spinner.is_hidden() {
            return note(line);
        }
        let step = line.split_once(':').filter(|_| line.to_lowercase().starts_with("step "));
        if let Some((step, _)) = step {
            self.spinner.set_prefix(format!("{}  ", step.trim_end()));
        }
        self.spinner.set_message(step.map_or(&*line, |(_, instruction)| instruction).trim().to_string());
        if self.tail.len() == LINES_KEPT {
            self.tail.pop_front();
        }
        self.tail.push_back(line);
    }

    fn close(self, failed: bool) {
        self.spinner.finish_and_clear();
        if failed {
            self.tail.into_iter().for_each(note);
        }
    }
}
