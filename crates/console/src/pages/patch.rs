//! A patch of git's, file by file and a page at a time.

use envlink_policy::text::printable;
use maud::{Markup, html};

use crate::icons::Icon;
use crate::parts;

/// About ten thousand lines, past which a browser is slow.
const PAGE_BYTES: usize = 400 << 10;
const FILE: &str = "diff --git ";

/// The page that begins at the line `from`. `address` is that of the first.
pub(super) fn page(patch: &str, from: usize, address: &str) -> Markup {
    let (lines, mut spent) = (Vec::from_iter(patch.split_terminator('\n')), 0);
    let fits = |line: &&&str| {
        let fits = spent < PAGE_BYTES;
        spent += line.len() + 1;
        fits
    };
    let until = from.saturating_add(lines.iter().skip(from).take_while(fits).count());
    let mut start = 0;
    let files = lines.chunk_by(|_, next| !next.starts_with(FILE)).filter_map(|own| {
        let shown =
            from.saturating_sub(start).min(own.len())..until.saturating_sub(start).min(own.len());
        start += own.len();
        (!shown.is_empty()).then(|| file(own, shown))
    });
    html! {
        @for file in files { (file) }
        @if from > 0 || until < lines.len() {
            nav.pager aria-label="Parts of the diff" {
                @if from > 0 { a.button href=(address) { "From the start" } }
                @if until < lines.len() {
                    a.button rel="next" href={ (address) "?from=" (until) } { "Next page (" (lines.len() - until) " more lines)" }
                }
            }
        }
    }
}

fn file(lines: &[&str], shown: std::ops::Range<usize>) -> Markup {
    let body = lines.iter().position(|line| line.starts_with("@@")).unwrap_or(lines.len());
    let (heading, hunks) = lines.split_at(body);
    let count = |sign| hunks.iter().filter(|line| line.starts_with(sign)).count();
    // What the name and the counts do not say: a new mode, or that the file is binary.
    let known = [FILE, "index ", "--- ", "+++ ", "rename ", "similarity "];
    let details = Vec::from_iter(
        heading.iter().copied().filter(|line| !known.iter().any(|own| line.starts_with(own))),
    );
    let shown = &lines[shown.start.max(body)..shown.end.max(body)];
    html! {
        details.card.file open {
            summary {
                (Icon::File) b { (printable(&name(heading))) }
                span.added { "+" (count('+')) } span.removed { "−" (count('-')) }
            }
            @if !details.is_empty() { p.hint { (printable(&details.join(", "))) } }
            @if !shown.is_empty() { (parts::hunks(shown)) }
        }
    }
}

/// Its path, or both if it has moved. Git quotes a path that has a control character, a quote or a backslash.
fn name(heading: &[&str]) -> String {
    let after = |mark| heading.iter().find_map(|line| line.strip_prefix(mark));
    if let Some((old, new)) = after("rename from ").zip(after("rename to ")) {
        return format!("{old} → {new}");
    }
    // The path is there twice, as a/PATH and b/PATH.
    let paths = after(FILE).unwrap_or_default();
    paths[..paths.floor_char_boundary(paths.len() / 2)].replacen("a/", "", 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_patch_is_shown_as_text_from_any_line() {
        let patch = r#"((diff --git a/|rename from |rename to |@@|@@ -1|\+|-| )[aé"\x1b\u{202e}]{0,4}(<q>)?\n){1,8}"#;
        envlink_fuzz::holds((patch, 0..3_usize), |(patch, from)| {
            let shown = page(&patch, from, "/changes").into_string();
            assert!(!shown.contains("<q>") && !shown.contains(['\x1b', '\u{202e}']), "{shown}");
            shown.contains("<pre")
        });
    }
}
