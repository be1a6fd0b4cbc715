//! The node's texts, as the console shows them: with local times, and with fields in place of flags.

use envlink_policy::text::printable;
use jiff::Timestamp;
use maud::{Markup, html};

/// The field that does what a flag does.
const FIELDS: &[(&str, &str)] = &[
    ("--address", "“Its addresses”"),
    ("--as", "“Call it”"),
    ("--for-thread", "“Always in this thread”"),
    ("--fresh", "“In a new workspace”"),
    ("--grant", "“Also let that machine in here”"),
    ("--sandbox", "“All their work runs in a sandbox”"),
    ("--shared", "“In the project's folder”"),
    ("--valid-for", "time under “The invite is good for”"),
    ("--worktree", "“In a worktree”"),
];
/// Advice that reads differently where there are boxes to tick.
const PHRASES: &[(&str, &str)] = &[
    ("add --no-sandbox", "untick --sandbox"),
    ("add --sandbox", "tick --sandbox"),
    ("leave --grant out", "untick --grant"),
];

/// A text in which a command stands between backticks.
pub(crate) fn text(text: &str) -> Markup {
    render(text, &[])
}

/// As [`text`], for one that was written to follow "error:" or "help:".
pub(crate) fn sentence(text: &str) -> Markup {
    let text = PHRASES.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
    let mut letters = text.chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    let stop = (!text.ends_with(['.', '?', '!'])).then_some('.');
    render(&first.chain(letters).chain(stop).collect::<String>(), FIELDS)
}

/// For a text that may quote a command, whose backticks have to stay.
pub(crate) fn with_local_times(text: &str) -> Markup {
    html! { @for word in printable(text).split_inclusive(' ') { (reworded(word, &[])) } }
}

/// The page's script shows it in the reader's time zone.
pub(crate) fn local_time(at: Timestamp) -> Markup {
    html! { time datetime=(format!("{at:.0}")) data-exact { (format!("{at:.0}")) } }
}

fn render(text: &str, fields: &[(&str, &str)]) -> Markup {
    html! {
        @for (index, piece) in printable(text).split('`').enumerate() {
            @if index % 2 == 1 {
                code { (piece) }
            } @else {
                @for word in piece.split_inclusive(' ') { (reworded(word, fields)) }
            }
        }
    }
}

fn reworded(spaced: &str, fields: &[(&str, &str)]) -> Markup {
    let (word, rest) =
        spaced.split_at(spaced.trim_end_matches([' ', '.', ',', ';', ':', ')']).len());
    let time = Some(word).filter(|word| word.ends_with('Z')).and_then(|word| word.parse().ok());
    match (time, fields.iter().find(|(flag, _)| *flag == word)) {
        (Some(time), _) => html! { (local_time(time)) (rest) },
        (None, Some((_, field))) => html! { (field) (rest) },
        (None, None) => html! { (spaced) },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_becomes_its_field_except_in_a_command() {
        assert_eq!(
            sentence("leave --grant out, or run `envlink link --as x`").into_string(),
            "Untick “Also let that machine in here”, or run <code>envlink link --as x</code>."
        );
    }

    #[test]
    fn a_time_is_marked_for_the_page_to_show_as_local() {
        assert_eq!(
            text("at 2026-01-02T03:04:05Z.").into_string(),
            r#"at <time datetime="2026-01-02T03:04:05Z" data-exact>2026-01-02T03:04:05Z</time>."#
        );
    }

    #[test]
    fn any_sentence_gains_no_tag_but_for_code_and_times() {
        envlink_fuzz::holds(r"(`|<q>| |--as|2026-01-02T03:04:05Z|\x1b|.){0,8}", |typed| {
            let page = sentence(&typed).into_string();
            let is_known = |tag: &str| {
                ["code>", "time"].iter().any(|own| tag.trim_start_matches('/').starts_with(own))
            };
            assert!(page.split('<').skip(1).all(is_known) && printable(&page) == page, "{page}");
            page.contains('<')
        });
    }
}
