//! Saying what is wrong in a config file, on which line, and what was probably meant.

use envlink_policy::text::{one_line, quoted};
use envlink_policy::{Error, words};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use toml::de::DeTable;

/// The parser's words for what it expected, and a person's.
const PLAIN_WORDS: &[(&str, &str)] = &[
    ("invalid type: ", "found "),
    ("invalid value: ", "found "),
    ("a nonzero u32", "a whole number above zero"),
    ("u32", "a whole number"),
    ("a boolean", "true or false"),
    ("a string", "text in quotes"),
    ("a sequence", "a list in [brackets]"),
    ("a map", "a table"),
    ("struct Settings", "a table, such as [providers.claude]"),
];

/// A value with or without its quotes, so that its own type gets to say what is wrong with it.
pub(super) fn as_typed<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    })
}

/// A mistake that was met while reading the file as a `T`.
pub(super) fn unreadable<T: DeserializeOwned>(text: &str, error: &toml::de::Error) -> Error {
    let number = line_at(text, error.span().map_or(0, |span| span.start));
    let line = text.lines().nth(number - 1).unwrap_or_default();
    let message = error.message();
    let error = match message.split_once("; ") {
        _ if message.starts_with("unknown field") => unknown_key::<T>(message),
        Some((problem, help)) => Error::invalid(plain(problem)).help(help),
        None => Error::invalid(plain(message)).help(advice(line)),
    };
    on_line(number, error)
}

/// A value that can be read and makes no sense. `keys` lead to it, or as far towards it as they exist.
pub(super) fn invalid(text: &str, keys: &[&str], error: Error) -> Error {
    let Ok(document) = DeTable::parse(text) else { return error };
    let (mut table, mut offset) = (Some(document.get_ref()), 0);
    for wanted in keys {
        let mut entries = table.into_iter().flatten();
        let Some((key, value)) = entries.find(|(key, _)| key.get_ref() == wanted) else { break };
        (table, offset) = (value.get_ref().as_table(), key.span().start);
    }
    on_line(line_at(text, offset), error)
}

fn unknown_key<T: DeserializeOwned>(message: &str) -> Error {
    let (key, mut known) = names_in(message);
    known.sort_unstable();
    let help = match words::nearest(known.iter().copied(), key) {
        // In TOML, a key that is added at the end of the file lands in the last table.
        _ if is_top_level::<T>(key) => "move it above the first [table]".to_owned(),
        Some(nearest) => format!("did you mean {nearest}?"),
        None => format!("the valid keys there are {}", words::list(known, "and")),
    };
    let place = if is_top_level::<T>(key) { "a key of that table" } else { "a known key" };
    Error::invalid(format!("{} is not {place}", quoted(key))).help(help)
}

/// The unknown key and the known ones, from "unknown field `a`, expected one of `b`, `c`".
fn names_in(message: &str) -> (&str, Vec<&str>) {
    let (key, known) = message.rsplit_once("`, expected").unwrap_or_default();
    (key.trim_start_matches("unknown field `"), known.split('`').skip(1).step_by(2).collect())
}

fn is_top_level<T: DeserializeOwned>(key: &str) -> bool {
    let refusal = toml::from_str::<T>("'?' = 0").err();
    refusal.is_some_and(|refusal| names_in(refusal.message()).1.contains(&key))
}

fn plain(message: &str) -> String {
    if !message.starts_with("invalid ") {
        return message.to_owned();
    }
    PLAIN_WORDS.iter().fold(message.to_owned(), |message, (from, to)| message.replace(from, to))
}

fn advice(line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        "use straight quotes: \" or '"
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        "that line contains a non-ASCII space, such as a non-breaking one; retype it"
    } else if line.contains('\\') {
        r"put a path with backslashes in single quotes, such as 'C:\Users\me'"
    } else if !line.contains(['=', '[']) {
        r#"write `key = "value"`, and begin a comment with #"#
    } else {
        "fix that line and try again"
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

fn on_line(number: usize, error: Error) -> Error {
    Error { message: format!("line {number}: {}", one_line(&error.message, 300)), ..error }
}
