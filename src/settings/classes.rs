//! The classes file: `SandboxClass` documents in YAML.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::{read_text, yaml_error};
use crate::model::{Class, ClassName, Classes, SandboxClassSpec};

const MAX_FILE: usize = 1 << 20;

/// Stricter than the CRD's own type, which leaves unknown fields to the API server.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Document {
    #[serde(rename = "apiVersion")]
    _version: Version,
    #[serde(rename = "kind")]
    _kind: Kind,
    metadata: Metadata,
    spec: Option<SandboxClassSpec>,
}

#[derive(Deserialize)]
enum Version {
    #[serde(rename = "leasebox.dev/v1alpha1")]
    V1alpha1,
}

#[derive(Deserialize)]
enum Kind {
    SandboxClass,
}

/// All but the name is allowed and ignored, so that one file also serves `kubectl apply`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Metadata {
    name: Spanned<ClassName>,
    #[serde(rename = "namespace")]
    _namespace: Option<String>,
    #[serde(rename = "labels")]
    _labels: Option<BTreeMap<String, String>>,
    #[serde(rename = "annotations")]
    _annotations: Option<BTreeMap<String, String>>,
}

pub fn load(file: &Path, default: Class) -> Result<Classes> {
    let classes = read_text(file, MAX_FILE).map_err(Into::into).and_then(|text| parse(&text, default));
    classes.with_context(|| file.display().to_string())
}

fn parse(text: &str, default: Class) -> Result<Classes> {
    let mut documents: Vec<Document> = serde_saphyr::from_multiple(text).map_err(yaml_error)?;
    // The others derive from `default`, wherever in the file it stands.
    documents.sort_by_key(|document| document.metadata.name.value != default.name);

    let classes = Classes::new(default);
    let mut lines = BTreeMap::new();
    for Document { metadata, spec, .. } in documents {
        let (line, name) = (metadata.name.referenced.line(), metadata.name.value);
        if let Some(first) = lines.insert(name.clone(), line) {
            bail!("line {line}: metadata.name: the class {name} is already defined on line {first}");
        }
        let class = classes.default_class().derive(name.clone(), spec.unwrap_or_default());
        classes.insert(class.with_context(|| format!("line {line}: class {name}"))?);
    }
    Ok(classes)
}
