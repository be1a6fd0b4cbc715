//! The one line that pairs two machines.
//!
//! It is `envlink1` and then, in lower-case base 32:
//!
//! ```text
//! length (2 bytes) | key hash (32) | code (16) | flags (1) | addresses, joined by commas | checksum (4)
//! ```
//!
//! Letters and digits are all that survives every chat window, so they are all that it uses, and
//! everything else is skipped on reading. The length says where it ends among other words.

use data_encoding::{BASE32_NOPAD, HEXLOWER};
use envlink_policy::{Code, EnvironmentId, Error, Result, Secret};

use crate::Address;
use envlink_crypto::{random, sha256};

const PREFIX: &str = "envlink1";
const CODE: usize = 16;
const CHECKSUM: usize = 4;
/// The flags. A reader skips those that it does not know.
const MUTUAL: u8 = 1;
const WORKERS: u8 = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Invite {
    /// The machine to pin.
    pub environment_id: EnvironmentId,
    /// An OAuth authorization code.
    pub code: Secret,
    pub addresses: Vec<Address>,
    pub kind: InviteKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InviteKind {
    OneWay,
    /// The inviting machine accepts a link in the other direction.
    Mutual,
    /// It accepts only that, from several.
    Workers,
}

/// Why some text is not an invite, from the least specific to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ParseError {
    Absent,
    Mistyped,
    Truncated,
}

impl Invite {
    /// An invite with a fresh code.
    pub fn new(
        environment_id: EnvironmentId,
        addresses: Vec<Address>,
        kind: InviteKind,
    ) -> Result<Self> {
        let code = HEXLOWER.encode(&random::<CODE>()?).into();
        Ok(Self { environment_id, code, addresses, kind })
    }

    pub fn to_line(&self) -> Result<Secret> {
        let unwritable = || Error::new(Code::OrchestrationError, "the invite cannot be written");
        let hex = format!("{}{}", self.environment_id, self.code.expose());

        let mut bytes = vec![0, 0];
        bytes.extend(HEXLOWER.decode(hex.as_bytes()).map_err(|_| unwritable())?);
        bytes.push(match self.kind {
            InviteKind::OneWay => 0,
            InviteKind::Mutual => MUTUAL,
            InviteKind::Workers => WORKERS,
        });
        bytes.extend(Address::to_strings(&self.addresses).join(",").bytes());
        let length = u16::try_from(bytes.len() + CHECKSUM).map_err(|_| unwritable())?;
        bytes[..2].copy_from_slice(&length.to_be_bytes());
        bytes.extend(&sha256(&bytes)[..CHECKSUM]);
        Ok(format!("{PREFIX}{}", BASE32_NOPAD.encode(&bytes).to_ascii_lowercase()).into())
    }

    /// Finds an invite in text that may have been wrapped, quoted, surrounded by other words, or read
    /// as UTF-16.
    pub fn find(text: &str) -> Result<Self> {
        let letters: String = text.chars().filter(char::is_ascii_alphanumeric).collect();
        let letters = letters.to_ascii_uppercase();
        let mut problem = ParseError::Absent;
        // `1` is not a digit of base 32, so the prefix cannot occur inside an invite.
        for candidate in letters.split(&PREFIX.to_ascii_uppercase()).skip(1) {
            match Self::decode(candidate.as_bytes()) {
                Ok(invite) => return Ok(invite),
                Err(other) => problem = problem.max(other),
            }
        }
        let (message, help) = match problem {
            ParseError::Absent => (
                "that is not an invite: an invite begins with envlink1",
                "run `envlink invite --access ACCESS` on the other machine, and pass the line that it prints",
            ),
            ParseError::Mistyped => {
                ("the invite is mistyped or damaged", "copy it again; it has not been used")
            }
            ParseError::Truncated => {
                ("the invite is cut short", "copy the whole line again; it has not been used")
            }
        };
        Err(Error::invalid(message).help(help))
    }

    fn decode(letters: &[u8]) -> std::result::Result<Self, ParseError> {
        let decode = |length: usize| {
            let letters =
                letters.get(..BASE32_NOPAD.encode_len(length)).ok_or(ParseError::Truncated)?;
            BASE32_NOPAD.decode(letters).map_err(|_| ParseError::Mistyped)
        };
        // Five bytes are a whole number of letters.
        let length = decode(5)?.first_chunk().copied().map_or(0, u16::from_be_bytes);
        let bytes = decode(length.into())?;

        let parse = || {
            let (body, checksum) = bytes.split_last_chunk::<CHECKSUM>()?;
            sha256(body).starts_with(checksum).then_some(())?;
            let (key_hash, rest) = body.get(2..)?.split_first_chunk::<32>()?;
            let (code, rest) = rest.split_first_chunk::<CODE>()?;
            let (flags, addresses) = rest.split_first()?;
            Some(Self {
                environment_id: (*key_hash).into(),
                code: HEXLOWER.encode(code).into(),
                addresses: Address::parse_known(str::from_utf8(addresses).ok()?.split(',')),
                kind: match (flags & WORKERS, flags & MUTUAL) {
                    (0, 0) => InviteKind::OneWay,
                    (0, _) => InviteKind::Mutual,
                    _ => InviteKind::Workers,
                },
            })
        };
        parse().ok_or(ParseError::Mistyped)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::address::tests::{seeded, typed};

    fn invite() -> (Invite, String) {
        let addresses = ["192.0.2.7:7341", "[2001:db8::1]:9", "box.example:7341"];
        let invite =
            Invite::new([7; 32].into(), Address::parse_known(addresses), InviteKind::OneWay)
                .unwrap();
        let line = invite.to_line().unwrap().expose().to_owned();
        (invite, line)
    }

    #[test]
    fn an_invite_survives_its_trip() {
        let (invite, line) = invite();
        let pieces: Vec<&str> = line.as_bytes().chunks(37).flat_map(str::from_utf8).collect();
        let utf16: Vec<u8> =
            format!("\u{feff}{line}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for arrived in [
            line.clone(),
            line.to_uppercase(),
            format!("\u{feff}{line}\r\n"),
            String::from_utf8_lossy(&utf16).into_owned(),
            format!("Sam, 10:31: try envlink 1.0 with \u{201c}`{line}`\u{201d}. Thanks!"),
            format!("```text\n{line}\n```"),
            pieces.join("\r\n    "),
            pieces.join("-\n> "),
            pieces.join("\u{200b}\u{ad}\u{a0}"),
        ] {
            assert_eq!(Invite::find(&arrived).as_ref(), Ok(&invite), "{arrived:?}");
        }
    }

    #[test]
    fn an_invite_cut_anywhere_is_said_to_be_cut() {
        let (_, line) = invite();
        for end in PREFIX.len()..line.len() {
            assert_eq!(Invite::find(&line[..end]).unwrap_err().message, "the invite is cut short");
        }
    }

    #[test]
    fn no_wrong_letter_goes_unnoticed() {
        let (_, line) = invite();
        for (index, letter) in line.char_indices() {
            let mut typed = line.clone();
            typed.replace_range(index..=index, if letter == 'a' { "b" } else { "a" });
            assert!(Invite::find(&typed).is_err(), "{typed}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_invite_is_found_whole_among_other_words(
            key: [u8; 32],
            addresses in prop::collection::vec(typed(), 0..=Address::MAX_COUNT),
            kind in prop::sample::select(&[InviteKind::OneWay, InviteKind::Mutual, InviteKind::Workers][..]),
            before in ".{0,20}",
            after in ".{0,20}",
        ) {
            let invite = Invite::new(key.into(), Address::parse_known(addresses), kind).unwrap();
            let text = format!("{before}{}{after}", invite.to_line().unwrap().expose());
            prop_assert_eq!(Invite::find(&text), Ok(invite));
        }

        /// The checksum is no secret, so the parser also meets bodies that it did not write.
        #[test]
        fn any_body_with_a_right_checksum_is_read_without_a_panic(body in prop::collection::vec(0..128u8, 0..200)) {
            let mut bytes = u16::try_from(2 + body.len() + CHECKSUM).unwrap().to_be_bytes().to_vec();
            bytes.extend(&body);
            bytes.extend(&sha256(&bytes)[..CHECKSUM]);
            let found = Invite::find(&format!("{PREFIX}{}", BASE32_NOPAD.encode(&bytes)));
            prop_assert_eq!(found.is_ok(), body.len() > 32 + CODE);
        }

        #[test]
        fn arbitrary_text_is_refused_without_a_panic(text in "envlink1a{0,4}[a-z2-7]{0,120}.{0,20}") {
            prop_assert_eq!(Invite::find(&text).unwrap_err().code, Code::InvalidRequest);
        }
    }
}
