//! The name of an application's table, safe to put into SQL.

use std::{fmt, str::FromStr};

use crate::model::{Error, Reason};

/// `table` or `schema.table`, written as in SQL: a part is lower-cased unless it is in double quotes.
#[derive(Debug)]
pub struct Table(String);

impl FromStr for Table {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut in_quotes = false;
        let parts = text.trim().split(|c| {
            in_quotes ^= c == '"';
            c == '.' && !in_quotes
        });
        let parts: Option<Vec<_>> = parts.map(quoted).collect();
        parts.filter(|parts| parts.len() <= 2).map(|parts| Self(parts.join("."))).ok_or_else(|| {
            Reason::InvalidRequest.error(
                "a table is named `table` or `schema.table`, each part of 1 to 63 bytes, \
                 and in double quotes unless it is all letters, digits, '_' and '$'",
            )
        })
    }
}

fn quoted(part: &str) -> Option<String> {
    let name = match part.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if !inner.replace("\"\"", "").contains(['"', '\0']) => inner.replace("\"\"", "\""),
        None if part.chars().all(|c| c.is_alphanumeric() || "_$".contains(c)) => part.to_ascii_lowercase(),
        _ => return None,
    };
    (1..=63).contains(&name.len()).then(|| format!("\"{}\"", name.replace('"', "\"\"")))
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
