//! Text from elsewhere: reading it, bounding it, and keeping it from acting on whatever displays it.

use encoding_rs::{Encoding, UTF_8};

/// Writes out, as escapes, the characters that could move a cursor, reorder text or hide it.
/// Line breaks and tabs stay.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_hidden(c) && !matches!(c, '\n' | '\t') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// [`printable`] on one line of at most `max` characters, with an ellipsis where it was cut.
pub fn one_line(text: &str, max: usize) -> String {
    let head: String = text.trim().chars().take(max + 1).collect();
    let line = printable(&head.replace(['\n', '\t'], " "));
    if line.chars().count() <= max {
        return line;
    }
    line.chars().take(max.saturating_sub(1)).chain(['…']).collect()
}

/// `text` in at most `max` characters: its beginning and its end, with `mark` for what lay between.
pub fn abridged(text: &str, max: usize, mark: &str) -> String {
    if text.chars().nth(max).is_none() {
        return text.to_owned();
    }
    ends(text, text, max, mark)
}

/// The beginning of `head` and the end of `tail`, joined by `mark`, in at most `max` characters.
/// The end gets most of the room, because that is where verdicts are.
pub fn ends(head: &str, tail: &str, max: usize, mark: &str) -> String {
    let room = max.saturating_sub(mark.chars().count());
    let skipped = tail.chars().count().saturating_sub(room - room / 4);
    head.chars().take(room / 4).chain(mark.chars()).chain(tail.chars().skip(skipped)).collect()
}

/// Something that was typed, fit to be repeated inside a message.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", one_line(text, 80))
}

/// Reads text as editors and shells write it: UTF-8, or UTF-16 with a byte-order mark.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]).map(Into::into)
}

/// Whether a character could move a cursor, reorder text or hide it.
pub fn is_hidden(c: char) -> bool {
    c.is_control()
        || matches!(c,
            '\u{ad}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{feff}' | '\u{ffa0}'
            | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_shown_and_not_obeyed() {
        assert_eq!(printable("ls\r\u{1b}[2Krm\u{202e}\n"), "ls\\r\\u{1b}[2Krm\\u{202e}\n");
    }

    #[test]
    fn a_long_text_keeps_both_ends() {
        assert_eq!(abridged("abcdefghijklmnop", 9, "…"), "ab…klmnop");
        assert_eq!(abridged("abcdefghi", 9, "…"), "abcdefghi");
    }

    #[test]
    fn a_long_line_is_cut_visibly() {
        assert_eq!(one_line("one\ntwo three", 8), "one two…");
        assert_eq!(one_line("één twee", 8), "één twee");
    }
}
