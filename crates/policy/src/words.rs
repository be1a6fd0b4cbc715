//! Closed sets of words, such as the modes, read as people type them.

use crate::text::quoted;
use crate::{Code, Error};

/// Declares an enum whose variants are spelled as fixed words in text, JSON and the store.
///
/// Variants are ordered as they are written.
#[macro_export]
macro_rules! words {
    ($(#[$doc:meta])* $name:ident, $noun:literal { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];
            pub const WORDS: &[&str] = &[$($word),+];

            pub const fn as_str(self) -> &'static str {
                Self::WORDS[self as usize]
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(typed: &str) -> $crate::Result<Self> {
                $crate::words::position($noun, Self::WORDS, typed).map(|index| Self::ALL[index])
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::Error;

            fn try_from(typed: String) -> $crate::Result<Self> {
                typed.parse()
            }
        }
    };
}

/// Finds `typed` among `words`, ignoring case and the choice between `-`, `_` and a space.
pub fn position(noun: &str, words: &[&str], typed: &str) -> Result<usize, Error> {
    let fold = |word| str::trim(word).bytes().map(fold_byte);
    words.iter().position(|word| fold(word).eq(fold(typed))).ok_or_else(|| {
        let choices = format!("use {}", list(words, "or"));
        let help = match nearest(words.iter().copied(), typed) {
            Some(word) => format!("did you mean {word}? Otherwise {choices}"),
            None => choices,
        };
        Error::new(Code::InvalidRequest, format!("{} is not {noun}", quoted(typed))).help(help)
    })
}

fn fold_byte(byte: u8) -> u8 {
    match byte {
        b'_' | b' ' => b'-',
        other => other.to_ascii_lowercase(),
    }
}

/// The word that `typed` was most likely meant to be, if one is close.
pub fn nearest<'a>(words: impl IntoIterator<Item = &'a str>, typed: &str) -> Option<&'a str> {
    // Long enough for any word, and it keeps the comparison cheap whatever was sent.
    let typed: String = typed.trim().chars().take(64).flat_map(char::to_lowercase).collect();
    words
        .into_iter()
        .map(|word| (strsim::jaro_winkler(word, &typed), word))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, word)| word)
}

/// Joins items as prose: `a, b or c`.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>, conjunction: &str) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.pop() {
        Some(last) if items.is_empty() => last,
        Some(last) => format!("{} {conjunction} {last}", items.join(", ")),
        None => "none".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use crate::RuntimeMode;

    #[test]
    fn a_word_is_read_whatever_its_case_and_separator() {
        for typed in ["full-access", "Full Access", "full_access", " FULL-ACCESS\n"] {
            assert_eq!(typed.parse(), Ok(RuntimeMode::FullAccess), "{typed:?}");
        }
    }

    #[test]
    fn a_misspelled_word_is_refused_with_the_nearest_one() {
        let error = "ful-acess".parse::<RuntimeMode>().unwrap_err();
        assert_eq!(error.message, r#""ful-acess" is not a runtime mode"#);
        assert!(error.help.unwrap().starts_with("did you mean full-access?"));
    }
}
