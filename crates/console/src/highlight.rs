//! Colours for code: comments, strings, numbers and the keywords that most languages share.

use maud::{Markup, html};

/// How a line comment begins, and in which languages.
const COMMENTS: [(&str, &str); 3] = [
    (
        "//",
        "c c++ cpp cs csharp css go java javascript js json jsonc jsx kotlin php proto rs rust scala swift ts tsx typescript zig",
    ),
    ("#", "bash dockerfile makefile nix perl py python r rb ruby sh shell toml yaml yml zsh"),
    ("--", "haskell lua sql"),
];
const KEYWORDS: &str = "and as async await break case catch class const continue def defer do done elif else end \
    enum esac except export extends false False fi finally fn for from func function if impl import in interface \
    let loop match mod mut new nil None not null or package pub raise return self static struct switch then this \
    throw trait true True try type use var void where while with yield";

/// Code in a language that is not known gets no colours.
pub(crate) fn render(code: &str, language: &str) -> Markup {
    let Some((comment, _)) =
        COMMENTS.iter().find(|(_, all)| all.split(' ').any(|own| own == language))
    else {
        return html! { (code) };
    };
    // In Rust, one begins a lifetime.
    let quotes = if matches!(language, "rs" | "rust") { "\"" } else { "\"'`" };
    let (mut rest, mut follows_space) = (code, true);
    let tokens = std::iter::from_fn(|| {
        let (length, class) = token(rest, Some(*comment).filter(|_| follows_space), quotes)?;
        let text;
        (text, rest) = rest.split_at(length);
        follows_space = text.ends_with(char::is_whitespace);
        Some((text, class))
    });
    html! {
        @for (text, class) in tokens {
            @if let Some(class) = class { span.(class) { (text) } } @else { (text) }
        }
    }
}

/// The length of the token that `code` begins with, and its class if it has a colour.
fn token(code: &str, comment: Option<&str>, quotes: &str) -> Option<(usize, Option<&'static str>)> {
    let first = code.chars().next()?;
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    Some(if comment.is_some_and(|mark| code.starts_with(mark)) {
        (code.find('\n').unwrap_or(code.len()), Some("comment"))
    } else if quotes.contains(first) {
        (string_length(code, first), Some("string"))
    } else if is_in_word(first) {
        let word = code.split(|c| !is_in_word(c)).next()?;
        let keyword = KEYWORDS.split(' ').any(|own| own == word).then_some("keyword");
        (word.len(), first.is_ascii_digit().then_some("number").or(keyword))
    } else {
        (first.len_utf8(), None)
    })
}

/// Up to its closing quote, or else to the end of its line.
fn string_length(code: &str, quote: char) -> usize {
    let mut is_escaped = false;
    for (at, c) in code.char_indices().skip(1) {
        match c {
            '\n' => return at,
            _ if c == quote && !is_escaped => return at + 1,
            _ => is_escaped = c == '\\' && !is_escaped,
        }
    }
    code.len()
}

#[cfg(test)]
mod tests {
    #[test]
    fn code_keeps_its_text_and_gains_colours() {
        assert_eq!(
            super::render(r#"let é = "a\"//<" + 1; // if"#, "rust").into_string(),
            r#"<span class="keyword">let</span> é = <span class="string">&quot;a\&quot;//&lt;&quot;</span> + <span class="number">1</span>; <span class="comment">// if</span>"#
        );
    }

    #[test]
    fn colours_change_no_text() {
        let code = r#"(//|--|if|[#"'`\\<&é1 \n]|.){0,6}"#;
        envlink_fuzz::holds((code, "rust|sh|sql|other"), |(code, language)| {
            let page = super::render(&code, &language).into_string();
            let text = String::from_iter(page.split(['<', '>']).step_by(2));
            assert_eq!(text, maud::html! { (code) }.into_string());
            page.contains("<span")
        });
    }
}
