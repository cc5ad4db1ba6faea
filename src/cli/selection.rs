//! Which objects a verb is about: `TYPE [NAME…]`, or `TYPE/NAME…`.

use std::{error::Error, str::FromStr};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use crate::model::RunId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    #[value(aliases = ["sandbox", "sbx"])]
    Sandboxes,
    #[value(aliases = ["run", "leases", "lease"])]
    Runs,
    #[value(aliases = ["class", "sandboxclasses", "sandboxclass"])]
    Classes,
    #[value(alias = "job")]
    Jobs,
    #[value(alias = "proposal")]
    Proposals,
}

impl Kind {
    fn parse(word: &str) -> Result<Self> {
        let kind = Self::from_str(word.trim_end_matches(".leasebox.dev"), true).ok();
        kind.with_context(|| {
            format!("there is no resource type {word:?}; use sandboxes, runs, classes, jobs or proposals")
        })
    }

    pub fn singular(self) -> &'static str {
        match self {
            Self::Sandboxes => "sandbox",
            Self::Runs => "run",
            Self::Classes => "class",
            Self::Jobs => "job",
            Self::Proposals => "proposal",
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Selection {
    pub kind: Kind,
    /// Empty for all of the kind.
    pub names: Vec<String>,
}

impl Selection {
    pub fn parse(words: &[String]) -> Result<Self> {
        let (first, rest) = words.split_first().context("name a resource type")?;
        let Some((kind, _)) = first.split_once('/') else {
            return Ok(Self { kind: Kind::parse(first)?, names: rest.to_vec() });
        };
        let kind = Kind::parse(kind)?;
        let name = |word: &String| match word.split_once('/') {
            Some((other, name)) if Kind::parse(other)? == kind => Ok(name.to_string()),
            _ => bail!("write {word:?} as {}/NAME, like the first argument", kind.singular()),
        };
        Ok(Self { kind, names: words.iter().map(name).collect::<Result<_>>()? })
    }

    /// The runs named, for a `verb` that knows sandboxes only.
    pub fn sandboxes(words: &[String], verb: &str) -> Result<Vec<RunId>> {
        let kind = words.first().and_then(|word| Kind::parse(word.split('/').next()?).ok());
        ensure!(kind == Some(Kind::Sandboxes), "{verb} works on sandboxes only: leasebox {verb} sandbox RUN");
        let names = Self::parse(words)?.names;
        names.iter().map(|name| run_id(name)).collect()
    }
}

pub fn run_id(name: &str) -> Result<RunId> {
    name.parse().with_context(|| format!("{name:?}"))
}

/// `RUN`, `sandbox/RUN` or `run/RUN`.
pub fn one_run(word: &str) -> Result<RunId> {
    match word.split_once('/') {
        Some((kind, name)) if matches!(Kind::parse(kind)?, Kind::Sandboxes | Kind::Runs) => run_id(name),
        _ => run_id(word),
    }
}

/// `ID`, or `job/ID` or `proposal/ID` as `get -o name` prints it.
pub fn ledger_id<T: FromStr<Err: Error + Send + Sync + 'static>>(word: &str) -> Result<T> {
    match word.split_once('/') {
        Some((kind, id)) if matches!(Kind::parse(kind)?, Kind::Jobs | Kind::Proposals) => Ok(id.parse()?),
        _ => Ok(word.parse()?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Selection> {
        Selection::parse(&line.split(' ').map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn every_spelling_selects_the_same() {
        let wanted = Selection { kind: Kind::Sandboxes, names: vec!["a".into(), "b".into()] };
        for line in ["sandboxes a b", "Sandbox a b", "sbx/a sandbox.leasebox.dev/b"] {
            assert_eq!(parse(line).unwrap(), wanted, "{line}");
        }
    }

    #[test]
    fn an_id_of_the_ledger_may_have_its_type() {
        for word in ["job-1", "job/job-1", "proposal/job-1"] {
            assert_eq!(ledger_id::<String>(word).unwrap(), "job-1");
        }
    }

    #[test]
    fn one_selection_has_one_kind() {
        for line in ["pods", "sbx/a b", "sbx/a run/b"] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
