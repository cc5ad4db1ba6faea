//! What both stores need to know about PostgreSQL.

use sqlx::{ConnectOptions, any::AnyConnectOptions, postgres::PgConnectOptions};

use crate::model::{Reason, Result};

/// Reads a URL as libpq or SQLAlchemy would write it. No error quotes it: it holds a password.
pub fn parse_url(text: &str) -> Result<(AnyConnectOptions, PgConnectOptions)> {
    let malformed = |why: &str| Reason::InvalidRequest.error(format!("the database's URL {why}"));
    let is_postgres = |scheme: &str| {
        matches!(scheme.to_ascii_lowercase().split('+').next(), Some("postgres" | "postgresql"))
    };
    let (_, rest) = (text.trim().split_once("://"))
        .filter(|(scheme, _)| is_postgres(scheme))
        .ok_or_else(|| malformed("must start with postgres:// or postgresql://"))?;

    // libpq allows a user with no host, which then comes from `?host=`. The URL parser does not.
    let rest = match rest.split_once('/') {
        Some((user, path)) if user.ends_with('@') => format!("{user}localhost/{path}"),
        _ => rest.into(),
    };
    let mut any: AnyConnectOptions = format!("postgres://{rest}").parse().map_err(|_| {
        malformed("has a bad host or port; in a password, write / as %2F, ? as %3F and # as %23")
    })?;

    let url = &mut any.database_url;
    let parameters: Vec<_> = url.query_pairs().into_owned().collect();
    url.set_query(None);
    for (name, value) in &parameters {
        let (name, value) = match (name.as_str(), value.to_ascii_lowercase().as_str()) {
            ("ssl", "true" | "1") => ("sslmode", "require"),
            ("ssl", "false" | "0") => ("sslmode", "disable"),
            ("ssl", _) => ("sslmode", value.as_str()),
            // sqlx would log it as a parameter that it does not know.
            ("sslpassword", _) => return Err(malformed("has sslpassword; give a key that is not encrypted")),
            (name, _) => (name, value.as_str()),
        };
        url.query_pairs_mut().append_pair(name, value);
    }
    if !parameters.iter().any(|(name, _)| name == "application_name") {
        url.query_pairs_mut().append_pair("application_name", "leasebox");
    }
    let native = PgConnectOptions::from_url(url)
        .map_err(|_| malformed("has a bad ssl, sslmode, port or hostaddr, or an escape that is not UTF-8"))?;
    Ok((any, native))
}

/// SQL for `time` as microseconds since 1970, held between then and the year 9999 so that
/// `infinity` is a number too. The epoch of a `timestamp` reads it as UTC in every time zone.
pub fn micros(time: &str) -> String {
    format!(
        "CASE WHEN {time} IS NOT NULL \
         THEN (least(greatest(extract(epoch FROM {time}), 0), 253370764800) * 1000000)::bigint END"
    )
}
