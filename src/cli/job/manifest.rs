//! A manifest's file.

use std::path::Path;

use anyhow::{Context, Result};

use crate::{
    model::job::Manifest,
    settings::{read_text, yaml_error},
};

/// Room for indentation and comments around the 64 KiB that count.
const MAX_FILE: usize = 1 << 20;

/// YAML's parser reads JSON too.
pub fn read(file: &Path) -> Result<Manifest> {
    let parse = || {
        let text = read_text(if file == "-" { Path::new("/dev/stdin") } else { file }, MAX_FILE)?;
        serde_saphyr::from_str(&text).map_err(yaml_error)
    };
    parse().with_context(|| file.display().to_string())
}
