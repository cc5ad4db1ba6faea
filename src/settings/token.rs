//! The bearer token, and the file in which a generated one is kept.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, Result, ensure};

use super::read_text;
use crate::model::random_hex;

const FILE: &str = "token";
const MAX_LENGTH: usize = 4096;

pub fn parse(text: &str) -> Result<String> {
    ensure!(text.bytes().all(|byte| matches!(byte, b' '..=b'~')), "a token is one line of printable ASCII");
    ensure!(
        (32..=MAX_LENGTH).contains(&text.len()),
        "a token has 32 to {MAX_LENGTH} characters; `openssl rand -hex 32` makes one"
    );
    Ok(text.into())
}

/// The token that a server left in `state_dir`, if any.
pub fn stored(state_dir: &Path) -> Result<Option<String>> {
    let file = state_dir.join(FILE);
    let token = match read_text(&file, 2 * MAX_LENGTH) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.map_err(Into::into).and_then(|text| parse(text.trim())),
    };
    token.map(Some).with_context(|| format!("cannot use the token in {}", file.display()))
}

pub fn stored_or_new(state_dir: &Path) -> Result<String> {
    if let Some(token) = stored(state_dir)? {
        return Ok(token);
    }
    generate(state_dir)
        .with_context(|| format!("cannot write a token in SANDBOX_STATE_DIR, {}", state_dir.display()))?;
    stored(state_dir)?.context("the token file in SANDBOX_STATE_DIR is a link to nothing")
}

/// Linking never replaces, so the file appears whole and racing servers agree on one token.
fn generate(state_dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(state_dir)?;
    let draft = state_dir.join(format!(".{FILE}.{}", random_hex::<8>()));
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let linked = writeln!(file, "{}", random_hex::<32>())
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::hard_link(&draft, state_dir.join(FILE)));
    fs::remove_file(draft)?;
    linked.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
