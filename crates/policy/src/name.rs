//! Ids and names. Each is checked when it is made, so any of them is safe to print, to paste into
//! a command and to use as a file name.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::text::quoted;
use crate::{Code, Error, Result};

const MAX_LENGTH: usize = 64;

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $noun:literal, $rule:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                match $rule(&text) {
                    Ok(()) => Ok(Self(text)),
                    Err(help) => Err(Error::new(
                        Code::InvalidRequest,
                        format!("{} is not a valid {}", quoted(&text), $noun),
                    )
                    .help(help)),
                }
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $noun:literal) => {
        name!($(#[$doc])* $name, $noun, opaque);

        /// Makes an id from random bytes.
        impl From<[u8; 10]> for $name {
            fn from(random: [u8; 10]) -> Self {
                Self(hex(&random))
            }
        }
    };
}

id!(ThreadId, "thread id");
id!(TaskId, "task id");
id!(ApprovalId, "approval id");
id!(AttachmentId, "attachment id");
name!(
    /// Names one entry of an outbox, so that its receiver can recognise a repeat.
    CommandId,
    "command id",
    opaque
);
name!(
    /// The SHA-256 of a node's public key, in hexadecimal.
    EnvironmentId,
    "environment id",
    digest
);
name!(
    /// One node's name for itself or for a peer.
    Label,
    "label",
    word
);
name!(
/// A git commit or tree, by its whole hash.
ObjectId, "git object id", object);
name!(ProjectName, "project name", word);
name!(ProviderId, "provider name", word);
name!(
    /// A word by which callers choose machines.
    Tag, "tag", word
);

impl ThreadId {
    /// Whether it is as long as those that nodes make, and so not the beginning of another.
    pub fn is_whole(&self) -> bool {
        self.0.len() >= 20
    }
}

impl CommandId {
    /// It begins with its time, so that a store's index keeps consecutive ids together. Nobody has to
    /// type one.
    pub fn new(now: Timestamp, random: [u8; 10]) -> Self {
        Self(format!("{:012x}{}", now.as_millisecond(), hex(&random)))
    }
}

impl From<[u8; 32]> for EnvironmentId {
    fn from(key_hash: [u8; 32]) -> Self {
        Self(hex(&key_hash))
    }
}

impl EnvironmentId {
    /// Enough of the id to tell machines apart on a screen.
    pub fn short(&self) -> &str {
        &self.0[..12]
    }
}

impl Label {
    /// The nearest label to free text, such as a host name.
    pub fn suggest(text: &str) -> Self {
        Self(nearest_word(text, "node"))
    }

    /// This label, told apart from others like it: `box-2`.
    pub fn numbered(&self, number: u32) -> Self {
        let stem: String = self.0.chars().take(MAX_LENGTH - 11).collect();
        Self(format!("{stem}-{number}"))
    }
}

impl Tag {
    /// The nearest tag to free text, such as a system's name.
    pub fn suggest(text: &str) -> Self {
        Self(nearest_word(text, "unknown"))
    }

    pub fn matches(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl ProjectName {
    const SCRATCH: &str = "scratch";

    /// The built-in project that gives each thread an empty folder.
    pub fn scratch() -> Self {
        Self(Self::SCRATCH.to_owned())
    }

    pub fn is_scratch(&self) -> bool {
        self.0 == Self::SCRATCH
    }

    /// The nearest project name to free text, such as a folder's name.
    pub fn suggest(text: &str) -> Self {
        Self(nearest_word(text, "project"))
    }
}

impl ProviderId {
    const SHELL: &str = "shell";

    /// The built-in provider that runs a task's text as a command.
    pub fn shell() -> Self {
        Self(Self::SHELL.to_owned())
    }

    pub fn is_shell(&self) -> bool {
        self.0 == Self::SHELL
    }
}

type Validation = std::result::Result<(), &'static str>;

fn opaque(text: &str) -> Validation {
    let valid = (1..=MAX_LENGTH).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
    valid.then_some(()).ok_or("an id has lower-case letters and digits only")
}

fn object(text: &str) -> Validation {
    let valid = matches!(text.len(), 40 | 64) && is_hex(text);
    valid.then_some(()).ok_or("a git object id has 40 or 64 hexadecimal digits")
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'a'..=b'f' | b'0'..=b'9'))
}

fn digest(text: &str) -> Validation {
    let valid = text.len() == 64 && is_hex(text);
    valid.then_some(()).ok_or("an environment id has 64 hexadecimal digits")
}

fn word(text: &str) -> Validation {
    let valid = text.starts_with(char::is_alphanumeric)
        && text.chars().count() <= MAX_LENGTH
        && text.chars().all(in_word);
    valid.then_some(()).ok_or(
        "use up to 64 letters, digits, dots, hyphens and underscores, starting with a letter or digit",
    )
}

fn in_word(c: char) -> bool {
    (c.is_alphanumeric() && !crate::text::is_hidden(c)) || matches!(c, '.' | '-' | '_')
}

fn nearest_word(text: &str, fallback: &str) -> String {
    let word: String = text
        .chars()
        .skip_while(|c| !(c.is_alphanumeric() && in_word(*c)))
        .map(|c| if in_word(c) { c } else { '-' })
        .take(MAX_LENGTH)
        .collect();
    if word.is_empty() { fallback.to_owned() } else { word }
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_name_cannot_carry_an_escape_a_path_or_a_flag() {
        for text in ["", "\u{1b}[2J", "../x", "a/b", "-rf", "a b", "a;b", "a\u{202e}b"] {
            assert!(text.parse::<Label>().is_err(), "{text:?}");
            assert!(text.parse::<ThreadId>().is_err(), "{text:?}");
        }
    }

    proptest! {
        #[test]
        fn a_suggested_label_is_always_valid(text in ".{0,100}", number: u32) {
            let label = Label::suggest(&text);
            prop_assert!(label.as_str().parse::<Label>().is_ok());
            prop_assert!(label.numbered(number).as_str().parse::<Label>().is_ok());
        }
    }
}
