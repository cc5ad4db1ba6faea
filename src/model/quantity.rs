//! Sizes and CPU shares, written as in Kubernetes.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::inline_schema;

/// `1Gi`, `500M` or a plain number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "String")]
pub struct ByteSize(pub u64);

/// Thousandths of a core: `2`, `0.5` or `500m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "String")]
pub struct Millicores(pub u64);

#[derive(Deserialize)]
#[serde(untagged, expecting = "a quantity such as 2, 500m or 1Gi")]
enum Written {
    Text(String),
    Number(f64),
}

/// Each suffix with its worth, largest first.
type Units = [(&'static str, u64)];

#[rustfmt::skip]
const BYTES: &Units = &[
    ("Ti", 1 << 40), ("T", 1_000_000_000_000), ("Gi", 1 << 30), ("G", 1_000_000_000),
    ("Mi", 1 << 20), ("M", 1_000_000), ("Ki", 1 << 10), ("k", 1000), ("", 1),
];
const CORES: &Units = &[("", 1000), ("m", 1)];

fn parse(text: &str, units: &Units) -> Option<u64> {
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (_, worth) = units.iter().find(|(unit, _)| *unit == suffix)?;
    let amount = (number.parse::<f64>().ok()? * *worth as f64).round();
    (0.0..1e15).contains(&amount).then_some(amount as u64)
}

macro_rules! quantity {
    ($name:ident, $units:ident, $expected:literal, $pattern:literal) => {
        impl FromStr for $name {
            type Err = String;
            fn from_str(text: &str) -> Result<Self, String> {
                parse(text, $units).map(Self).ok_or_else(|| format!("{text:?} is not {}", $expected))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match $units.iter().find(|(_, worth)| self.0 >= *worth && self.0.is_multiple_of(*worth)) {
                    Some((unit, worth)) => write!(f, "{}{unit}", self.0 / worth),
                    None => f.write_str("0"),
                }
            }
        }

        impl TryFrom<Written> for $name {
            type Error = String;
            fn try_from(written: Written) -> Result<Self, String> {
                match written {
                    Written::Text(text) => text.parse(),
                    Written::Number(number) => number.to_string().parse(),
                }
            }
        }

        impl From<$name> for String {
            fn from(quantity: $name) -> Self {
                quantity.to_string()
            }
        }

        inline_schema!($name, {"x-kubernetes-int-or-string": true, "maxLength": 32, "pattern": $pattern});
    };
}

quantity!(ByteSize, BYTES, "a size such as 512Mi or 1Gi", "^[0-9]{1,15}([.][0-9]+)?([KMGT]i|[kMGT])?$");
quantity!(Millicores, CORES, "a number of cores such as 2 or 500m", "^[0-9]{1,9}([.][0-9]+)?m?$");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_and_print_as_in_kubernetes() {
        assert_eq!("1.5Gi".parse(), Ok(ByteSize(3 << 29)));
        assert_eq!(ByteSize(3 << 29).to_string(), "1536Mi");
        assert_eq!("0.5".parse(), Ok(Millicores(500)));
        assert_eq!(Millicores(500).to_string(), "500m");
        assert_eq!(Millicores(2000).to_string(), "2");
    }

    #[test]
    fn an_ambiguous_size_is_refused() {
        for bad in ["512m", "1GB", "1gi", "-1", "", "Gi", "nan"] {
            assert!(bad.parse::<ByteSize>().is_err(), "{bad:?}");
        }
    }
}
