//! Where a sandbox may connect, and where it has tried to.

use std::{fmt, net::IpAddr, num::NonZeroU16, str::FromStr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Error, Reason, inline_schema};

pub const MAX_RULES: usize = 256;

/// Leave to connect to one port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rule {
    /// A name, `*.suffix` for every name below it, or an IP address.
    pub host: HostPattern,
    /// A TCP port.
    pub port: NonZeroU16,
    /// Lets the name resolve to a loopback, private or link-local address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_private: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum HostPattern {
    Exactly(Host),
    /// The suffix, with its leading dot.
    Below(String),
}

/// In its one spelling: lower case, with no final dot and no brackets.
#[derive(Clone, Debug, PartialEq)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

/// What one controller knows of a sandbox's egress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EgressStatus {
    /// The rules that the sandbox was created with.
    pub allow: Vec<Rule>,
    /// The latest destinations, oldest first.
    pub attempts: Vec<Attempts>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attempts {
    /// A host and port.
    pub destination: String,
    /// `allowed`, `not_listed`, `private_address`, `name_mismatch` or `unreachable`.
    pub outcome: String,
    /// How many had this outcome.
    pub count: u32,
    /// When the last was made.
    pub time: Time,
}

impl Rule {
    pub fn covers(&self, Destination { host, port }: &Destination) -> bool {
        *port == self.port.get()
            && match (&self.host, host) {
                (HostPattern::Exactly(allowed), host) => allowed == host,
                (HostPattern::Below(suffix), Host::Name(name)) => name.ends_with(suffix),
                (HostPattern::Below(_), Host::Address(_)) => false,
            }
    }
}

impl FromStr for Host {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        // A resolver would read `127.1` or `0x7f000001` as an address.
        let is_number = |label: &str| label.starts_with("0x") || label.chars().all(|c| c.is_ascii_digit());
        if name.len() > 253
            || !name.split('.').all(is_label)
            || name.rsplit('.').next().is_some_and(is_number)
        {
            return Err(Reason::InvalidRequest
                .error("a host is an ASCII name, *.suffix or an IP address, with no scheme, port or path"));
        }
        Ok(Self::Name(name))
    }
}

impl TryFrom<String> for HostPattern {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        let text = text.trim();
        match text.strip_prefix("*.").map(str::parse) {
            Some(Ok(Host::Name(suffix))) => Ok(Self::Below(format!(".{suffix}"))),
            _ => text.parse().map(Self::Exactly),
        }
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        match pattern {
            HostPattern::Exactly(host) => host.to_string(),
            HostPattern::Below(suffix) => format!("*{suffix}"),
        }
    }
}

inline_schema!(HostPattern, {"type": "string", "maxLength": 256, "pattern": r"^((\*\.)?[A-Za-z0-9_.-]+|\[?[0-9A-Fa-f:.]+\]?)$"});

/// As in a URL.
impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let note = if self.allow_private { " (private too)" } else { "" };
        write!(f, "{}:{}{note}", String::from(self.host.clone()), self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(pattern: &str, host: &str) -> bool {
        let (pattern, port) = (pattern.to_owned().try_into().unwrap(), 443.try_into().unwrap());
        let rule = Rule { host: pattern, port, allow_private: false };
        let to = |port| Destination { host: host.parse().unwrap(), port };
        assert!(!rule.covers(&to(444)));
        rule.covers(&to(443))
    }

    #[test]
    fn a_rule_covers_every_spelling_of_its_host_and_no_other() {
        for (pattern, host) in [("A.test.", "a.TEST"), ("*.a.test", "c.b.a.test."), ("::1", "[0::1]")] {
            assert!(covers(pattern, host), "{pattern} {host}");
        }
        for (pattern, host) in [("a.test", "b.a.test"), ("*.a.test", "a.test"), ("*.a.test", "ba.test")] {
            assert!(!covers(pattern, host), "{pattern} {host}");
        }
    }

    #[test]
    fn what_could_be_read_two_ways_is_no_host() {
        for text in [
            "",
            "*",
            "*.",
            "a.*.test",
            "*.0.0.1",
            "127.1",
            "0x7f000001",
            "a..test",
            "a.test:1",
            "http://a.test",
            "é.test",
        ] {
            assert!(HostPattern::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
