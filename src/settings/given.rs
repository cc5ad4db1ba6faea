//! A setting's text, and the ways to read it.
//!
//! clap only collects the text. Its own parsers would refuse an empty variable, name the flag
//! where the user set a variable, and repeat a secret in their errors.

use std::{
    ffi::OsStr,
    fmt::{self, Display},
    ops::RangeInclusive,
    path::{Component, Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{
    builder::{TypedValueParser, ValueParserFactory},
    error::ErrorKind,
};

/// The trimmed text of a flag or variable, which knows its setting's name.
#[derive(Clone)]
pub struct Given {
    name: String,
    text: String,
}

impl fmt::Debug for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<given>")
    }
}

#[derive(Clone)]
pub struct Collect;

impl ValueParserFactory for Given {
    type Parser = Collect;
    fn value_parser() -> Collect {
        Collect
    }
}

impl TypedValueParser for Collect {
    type Value = Given;

    fn parse_ref(
        &self,
        _: &clap::Command,
        arg: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Given, clap::Error> {
        let flag = arg.and_then(clap::Arg::get_long).unwrap_or_default();
        let name = match arg.and_then(clap::Arg::get_env) {
            Some(variable) => format!("{} (--{flag})", variable.display()),
            None => format!("--{flag}"),
        };
        match text.to_str() {
            Some(text) => Ok(Given { name, text: text.trim().into() }),
            None => Err(clap::Error::raw(ErrorKind::InvalidUtf8, format!("{name} is not UTF-8\n"))),
        }
    }
}

/// The setting's value, or `None` if it is unset or empty. An error names the setting.
pub fn read<T>(given: &Option<Given>, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    let given = given.as_ref().filter(|given| !given.text.is_empty());
    given.map(|given| parse(&given.text).with_context(|| given.name.clone())).transpose()
}

pub fn text(text: &str) -> Result<String> {
    Ok(text.into())
}

pub fn within<T>(range: RangeInclusive<T>) -> impl FnOnce(&str) -> Result<T>
where
    T: FromStr + PartialOrd + Display,
{
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.with_context(|| {
            format!("{text:?} is not a whole number from {} to {}", range.start(), range.end())
        })
    }
}

pub fn at_least<T>(least: T) -> impl FnOnce(&str) -> Result<T>
where
    T: FromStr<Err = String> + PartialOrd + Display,
{
    move |text| {
        let quantity: T = text.parse().map_err(anyhow::Error::msg)?;
        ensure!(quantity >= least, "{text:?} is less than the minimum, {least}");
        Ok(quantity)
    }
}

pub fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl FnOnce(&str) -> Result<T> {
    move |text| {
        let choice = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        choice.map(|(_, value)| *value).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            anyhow!("expected {}, not {text:?}", words.join(" or "))
        })
    }
}

pub fn boolean(text: &str) -> Result<bool> {
    #[rustfmt::skip]
    let words = [
        ("true", true), ("false", false), ("1", true), ("0", false),
        ("yes", true), ("no", false), ("on", true), ("off", false),
    ];
    one_of(&words)(text)
}

/// An absolute path with no `.` or `..`. No shell expands the `~` of an env file, so this does.
pub fn path(text: &str) -> Result<PathBuf> {
    let path = match Path::new(text).strip_prefix("~") {
        Ok(rest) => std::env::home_dir().context("there is no home directory for ~")?.join(rest),
        Err(_) => text.into(),
    };
    let mut normal = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        match component {
            Component::ParentDir => _ = normal.pop(),
            component => normal.push(component),
        }
    }
    Ok(normal)
}

/// A path on the engine's machine, where this process's directory and home mean nothing.
pub fn host_path(text: &str) -> Result<PathBuf> {
    ensure!(text.starts_with('/'), "{text:?} is not an absolute path");
    path(text)
}
