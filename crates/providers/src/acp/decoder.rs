//! Finds the JSON-RPC messages in a line of an agent's output, whatever else the line contains.

use std::borrow::Cow;
use std::fmt::Write;

use agent_client_protocol::TransportFrame;
use serde_json::{Deserializer, Value, json};

/// Bounds the work on a line that is full of braces.
const MAX_FALSE_STARTS: usize = 16;
/// How much of an unreadable line is searched for what it was.
pub(super) const HEAD: usize = 4096;
/// The methods that an agent sends. A log line that quotes any other quotes envlink.
const FROM_AGENT: [&str; 3] =
    ["session/update", "session/request_permission", "elicitation/create"];

#[derive(Default)]
pub(super) struct Decoder {
    /// The first half of a character that a piece of the reply ended in.
    high_surrogate: Option<u16>,
    /// The latest message, and whether it followed other text on its line.
    latest: Option<(String, bool)>,
}

/// What a line was that has no readable message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unreadable {
    /// Nothing that the turn depends on.
    Noise,
    Reply,
    ToolUpdate,
    /// A response or a request: without it, one side would wait for ever.
    Essential,
}

impl Decoder {
    /// The messages in `line`, each as valid JSON-RPC. `None` if it has none, not even a repeated one.
    pub(super) fn messages(&mut self, line: &str) -> Option<Vec<String>> {
        let line = self.fix_surrogates(line);
        let is_quoted = begins_with_words(&line);
        let (mut rest, mut messages, mut false_starts) = (&*line, None, 0);
        while let Some(start) = rest.find('{').filter(|_| false_starts < MAX_FALSE_STARTS) {
            let mut values = Deserializer::from_str(&rest[start..]).into_iter::<Value>();
            let Some(Ok(value)) = values.next() else {
                (rest, false_starts) = (&rest[start + 1..], false_starts + 1);
                continue;
            };
            rest = &rest[start + values.byte_offset()..];
            if is_quoted && value["method"].as_str().is_some_and(|name| !FROM_AGENT.contains(&name))
            {
                continue;
            }
            let Some(message) = normalize(value) else { continue };
            let messages: &mut Vec<_> = messages.get_or_insert_default();
            // An agent that logs what it sends has each message twice.
            match self.latest.take() {
                Some((latest, was_quoted)) if latest == message && was_quoted != is_quoted => {}
                _ => {
                    self.latest =
                        (message.len() <= 16 * HEAD).then(|| (message.clone(), is_quoted));
                    messages.push(message);
                }
            }
        }
        messages
    }

    /// JavaScript can cut a string inside a character, and writes each half as an escape that is not
    /// valid alone. Halves in consecutive pieces of a reply are joined, and any other is replaced.
    fn fix_surrogates<'a>(&mut self, line: &'a str) -> Cow<'a, str> {
        if !line.contains("\\ud") && !line.contains("\\uD") {
            return line.into();
        }
        let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
        let is_reply = line.contains("\"agent_message_chunk\"");
        let (mut fixed, mut rest) = (String::with_capacity(line.len()), line);
        while let Some(start) = rest.find('\\') {
            fixed.push_str(&rest[..start]);
            rest = &rest[start..];
            let after = rest.get(6..).unwrap_or_default();
            let length = match (unit(rest), unit(after)) {
                (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => 12,
                (Some(high @ 0xd800..=0xdbff), _) if is_reply && after.starts_with('"') => {
                    (self.high_surrogate, rest) = (Some(high), after);
                    continue;
                }
                (Some(half @ 0xd800..=0xdfff), _) => {
                    // Writing to a string cannot fail.
                    let _ = match self.high_surrogate.take_if(|_| is_reply && half >= 0xdc00) {
                        Some(high) => write!(fixed, "\\u{high:x}\\u{half:x}"),
                        None => write!(fixed, "{}", char::REPLACEMENT_CHARACTER),
                    };
                    rest = after;
                    continue;
                }
                _ if rest.starts_with("\\\\") => 2,
                _ => 1,
            };
            fixed.push_str(&rest[..length]);
            rest = &rest[length..];
        }
        (fixed + rest).into()
    }
}

impl Unreadable {
    pub(super) fn of(line: &str) -> Self {
        let head = &line[..line.floor_char_boundary(HEAD)];
        let has = |name: &str| head.contains(&format!("\"{name}\""));
        if begins_with_words(head) {
            Self::Noise
        } else if has("agent_message_chunk") {
            Self::Reply
        } else if has("tool_call_update") {
            Self::ToolUpdate
        } else if has("session/request_permission")
            || has("elicitation/create")
            || has("jsonrpc") && has("id") && !has("method") && (has("result") || has("error"))
        {
            Self::Essential
        } else {
            Self::Noise
        }
    }
}

/// Whether `line` has letters or digits before its first brace, other than in terminal escapes.
fn begins_with_words(line: &str) -> bool {
    let text = line.split('{').next().unwrap_or_default();
    anstream::adapter::strip_str(text).any(|part| part.chars().any(char::is_alphanumeric))
}

/// `value` as the protocol library takes it, if it is a message at all.
fn normalize(mut value: Value) -> Option<String> {
    let fields = value.as_object_mut().filter(|fields| fields.contains_key("jsonrpc"))?;
    if !fields.contains_key("method") {
        // Some agents send both members, one of them null.
        match fields.shift_remove("error").filter(|error| !error.is_null()) {
            Some(error) => {
                let text = error.as_str().or(error["message"].as_str());
                let error = json!({
                    "code": error["code"].as_i64().and_then(|code| i32::try_from(code).ok()).unwrap_or(-32603),
                    "message": text.map_or_else(|| error.to_string(), str::to_owned),
                    "data": error["data"],
                });
                fields.shift_remove("result");
                fields.insert("error".to_owned(), error);
            }
            None => drop(fields.entry("result").or_insert(Value::Null)),
        }
    }
    let message = value.to_string();
    matches!(TransportFrame::parse_json(&message), TransportFrame::Single(_)).then_some(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunk(text: &str) -> String {
        format!(
            r#"{{"jsonrpc":"2.0","method":"session/update","params":{{"kind":"agent_message_chunk","text":"{text}"}}}}"#
        )
    }

    fn texts(lines: &[String]) -> Vec<String> {
        let mut decoder = Decoder::default();
        let messages = lines.iter().flat_map(|line| decoder.messages(line).unwrap_or_default());
        let text = |message: Value| message["params"]["text"].as_str().unwrap().to_owned();
        messages.map(|message| text(serde_json::from_str(&message).unwrap())).collect()
    }

    #[test]
    fn a_message_that_is_also_logged_counts_once_and_a_repeated_one_twice() {
        let logged = format!("[debug] sending {}", chunk("a"));
        assert_eq!(texts(&[logged.clone(), chunk("a"), logged, chunk("a")]), ["a", "a"]);
        assert_eq!(texts(&[chunk("a"), format!("\u{1b}[0m{}", chunk("a"))]), ["a", "a"]);
        let echo = r#"got {"jsonrpc":"2.0","id":1,"method":"session/prompt","params":{}}"#;
        assert_eq!(texts(&[echo.to_owned(), format!(r#"{{"log":{}}}"#, chunk("a"))]), [""; 0]);
    }

    #[test]
    fn half_a_character_is_joined_to_its_other_half_or_replaced() {
        let pieces = [r"a\ud83d", r"\ude00b", r"\ud83d\ude00", r"\ude00 \ud83d.", r"\\ud83d\\"];
        let expected = ["a", "😀b", "😀", "\u{fffd} \u{fffd}.", r"\ud83d\"];
        assert_eq!(texts(&pieces.map(chunk)), expected);
    }

    #[test]
    fn an_error_of_any_shape_answers_its_request() {
        for error in [r#""broke""#, r#"{"message":"broke","code":"E"}"#] {
            let line = format!(r#"{{"jsonrpc":"2.0","id":1,"result":null,"error":{error}}}"#);
            let message: Value = Decoder::default().messages(&line).unwrap()[0].parse().unwrap();
            assert_eq!(message["error"]["message"], "broke");
        }
    }

    #[test]
    fn a_message_is_found_whatever_surrounds_it_and_however_its_characters_are_cut() {
        let (noise, text) =
            (r"(\x1b\[0m|log |[{}é\\]){0,4}", r"(\\ud83d|\\ude00|\\\\|\\n|ud83d|é){0,4}");
        envlink_fuzz::holds((noise, text, noise, 0..2_usize), |(before, text, after, cut)| {
            let message = chunk(&text);
            let line = format!("{before}{}{after}", &message[..message.len() - cut]);
            let found = Decoder::default().messages(&line).unwrap_or_default();
            assert!(found.iter().all(|own| serde_json::from_str::<Value>(own).is_ok()));
            assert!(found.len() == 1 || cut > 0, "{found:?}");
            !found.is_empty()
        });
    }
}
