//! Names that are checked once, where they enter.

use std::{fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Error, Reason, inline_schema};

macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $rule:literal, $schema:tt, $valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl FromStr for $name {
            type Err = Error;
            fn from_str(text: &str) -> Result<Self, Error> {
                let valid: fn(&str) -> bool = $valid;
                valid(text).then(|| Self(text.into())).ok_or_else(|| Reason::InvalidRequest.error($rule))
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;
            fn try_from(text: String) -> Result<Self, Error> {
                text.parse()
            }
        }

        impl Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        inline_schema!($name, $schema);
    };
}

checked_text!(
    RunId,
    "a run id is 1 to 64 letters, digits, '_', '.' or '-', and starts with a letter or digit",
    {"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"},
    |text| is_name(text, 64, "_.-") && text.starts_with(|c: char| c.is_ascii_alphanumeric())
);

checked_text!(
    CommandId,
    "a command id is 1 to 64 letters, digits, '_' or '-'",
    {"type": "string", "pattern": "^[A-Za-z0-9_-]{1,64}$"},
    |text| is_name(text, 64, "_-")
);

checked_text!(
    ProposalId,
    "a proposal id is 1 to 64 letters, digits, '_' or '-'",
    {"type": "string", "pattern": "^[A-Za-z0-9_-]{1,64}$"},
    |text| is_name(text, 64, "_-")
);

checked_text!(
    /// An admission's id, which is its job's.
    JobId,
    "an admission id is 1 to 64 letters, digits, '_' or '-'",
    {"type": "string", "pattern": "^[A-Za-z0-9_-]{1,64}$"},
    |text| is_name(text, 64, "_-")
);

checked_text!(
    ClassName,
    "a class name is 1 to 63 lower-case letters, digits, '.' or '-'",
    {"type": "string", "pattern": "^[a-z0-9.-]{1,63}$"},
    |text| is_name(text, 63, ".-") && !text.contains(char::is_uppercase)
);

checked_text!(
    /// The user on whose behalf a run works.
    Uid,
    "a uid is 1 to 128 characters, with no NUL",
    {"type": "string", "minLength": 1, "maxLength": 128},
    |text| is_text(text, 128)
);

checked_text!(
    /// The worker that holds a lease.
    Owner,
    "an owner is 1 to 256 characters, with no NUL",
    {"type": "string", "minLength": 1, "maxLength": 256},
    |text| is_text(text, 256)
);

checked_text!(
    ThreadId,
    "a thread id is 1 to 256 characters, with no NUL",
    {"type": "string", "minLength": 1, "maxLength": 256},
    |text| is_text(text, 256)
);

checked_text!(
    /// A directory below a user's workspace, which cannot name anything outside it.
    Workdir,
    "a workdir is a relative path of at most 1024 bytes, 255 a segment, with no empty, '.' or '..' segment, backslash, '://' or NUL",
    {"type": "string", "minLength": 1, "maxLength": 1024},
    |text| text.len() <= 1024
        && !text.contains(['\\', '\0'])
        && text.split('/').all(|segment| !matches!(segment, "" | "." | "..") && segment.len() <= 255)
);

fn is_name(text: &str, longest: usize, punctuation: &str) -> bool {
    (1..=longest).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_text(text: &str, longest: usize) -> bool {
    !text.is_empty() && text.chars().nth(longest).is_none() && !text.contains('\0')
}

impl Uid {
    /// One that no request or row can name, so that no user's skills are mounted for it.
    pub fn nobody() -> Self {
        Self("\0".into())
    }

    /// The name of this user's directories, and the value of the `uid` label.
    pub fn directory(&self) -> String {
        if is_name(self, usize::MAX, "_-") {
            self.to_string()
        } else {
            format!("uid-{}", sha256_hex(&**self))
        }
    }
}

impl CommandId {
    pub fn random() -> Self {
        Self(random_hex::<16>().into())
    }
}

impl ProposalId {
    pub const PREFIX: &str = "proposal-";

    pub fn random() -> Self {
        Self(format!("{}{}", Self::PREFIX, random_hex::<10>()).into())
    }
}

impl JobId {
    pub fn random() -> Self {
        Self(format!("job-{}", random_hex::<10>()).into())
    }

    /// Sorts before every other.
    pub fn least() -> Self {
        Self("-".into())
    }
}

impl Default for ClassName {
    fn default() -> Self {
        Self("default".into())
    }
}

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// `N` unguessable bytes, in hex.
pub fn random_hex<const N: usize>() -> String {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel has a random source");
    hex::encode(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workdir_cannot_leave_the_workspace() {
        for bad in ["", "/a", "a/", "a//b", ".", "a/../b", "a\\b", "file://a", "a\0"] {
            assert!(bad.parse::<Workdir>().is_err(), "{bad:?}");
        }
        for good in ["a", "a/b c", "项目/..x", "a:b,c"] {
            assert!(good.parse::<Workdir>().is_ok(), "{good:?}");
        }
    }

    #[test]
    fn only_a_plain_uid_names_its_own_directory() {
        let directory = |uid: &str| uid.parse::<Uid>().unwrap().directory();
        assert_eq!(directory("Ada_1-x"), "Ada_1-x");
        assert_eq!(directory(".."), "uid-5ec1f7e700f37c3d0b2981d04855fc34b94aaa15457b05ca571817442d228f81");
    }

    #[test]
    fn lengths_count_characters() {
        assert!("你".repeat(128).parse::<Uid>().is_ok());
        assert!("a".repeat(129).parse::<Uid>().is_err());
    }
}
