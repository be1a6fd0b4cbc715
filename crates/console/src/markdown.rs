//! An agent's Markdown as markup.
//!
//! Nothing that the text chooses reaches the page as markup: its HTML stays text, its images become links,
//! and a link leads only to the web or to mail.

use envlink_policy::text::printable;
use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Alignment, CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::{highlight, parts};

const SCHEMES: [&str; 3] = ["https://", "http://", "mailto:"];

pub(crate) fn render(text: &str) -> Markup {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let (mut parser, mut events) = (Parser::new_ext(text, options), Vec::new());
    // How each open link or image is closed.
    let mut open = Vec::new();
    while let Some(event) = parser.next() {
        events.push(match event {
            Event::Start(Tag::CodeBlock(kind)) => {
                markup(code_block(&kind, &block_text(&mut parser)))
            }
            Event::Start(Tag::HtmlBlock) => {
                markup(html! { pre.code { (printable(&block_text(&mut parser))) } })
            }
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                let is_link = SCHEMES.iter().any(|scheme| dest_url.starts_with(scheme))
                    && !open.contains(&"</a>");
                let address = html! { (printable(&dest_url)) }.into_string();
                open.push(if is_link { "</a>" } else { "</span>" });
                Event::InlineHtml(match is_link {
                    true => format!(
                        r#"<a href="{address}" title="{address}" target="_blank" rel="noreferrer">"#
                    )
                    .into(),
                    false => format!(r#"<span title="{address}">"#).into(),
                })
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                Event::InlineHtml(open.pop().unwrap_or_default().into())
            }
            // A reply's headings are no part of the page's outline.
            Event::Start(Tag::Heading { .. }) => Event::Html(r#"<p class="heading">"#.into()),
            Event::End(TagEnd::Heading(_)) => Event::Html("</p>".into()),
            // An alignment would be an inline style, which the page does not allow.
            Event::Start(Tag::Table(columns)) => {
                Event::Start(Tag::Table(vec![Alignment::None; columns.len()]))
            }
            Event::TaskListMarker(is_done) => Event::Text(if is_done { "☑ " } else { "☐ " }.into()),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                Event::Text(printable(&text).into())
            }
            Event::Code(text) => Event::Code(printable(&text).into()),
            Event::SoftBreak => Event::HardBreak,
            other => other,
        });
    }
    let mut rendered = String::new();
    pulldown_cmark::html::push_html(&mut rendered, events.into_iter());
    html! { div.markdown { (PreEscaped(rendered)) } }
}

/// The text of the block that has just begun, whose end is consumed.
fn block_text(parser: &mut Parser<'_>) -> String {
    let pieces = parser.map_while(|event| match event {
        Event::Text(text) | Event::Html(text) => Some(text.into_string()),
        _ => None,
    });
    String::from_iter(pieces).trim_end_matches('\n').to_owned()
}

fn code_block(kind: &CodeBlockKind<'_>, code: &str) -> Markup {
    let language = match kind {
        CodeBlockKind::Fenced(info) => {
            info.split([' ', ',']).next().unwrap_or_default().to_lowercase()
        }
        CodeBlockKind::Indented => String::new(),
    };
    match language.as_str() {
        "diff" | "patch" => parts::diff(code.split('\n')),
        language => html! { pre.code { (highlight::render(&printable(code), language)) } },
    }
}

fn markup(markup: Markup) -> Event<'static> {
    Event::Html(markup.into_string().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_in_a_text_becomes_an_element_or_an_attribute_of_its_choice() {
        for hostile in [
            "<script>alert(1)</script>",
            "a <img src=x onerror=alert(1)> b",
            "![a](https://example.com/a.png)",
            "[a](javascript:alert(1)) [b](JAVASCRIPT:x) [c](/do/x) [d](data:text/html,x) <javascript:x>",
            "[a](<https://example.com/\" onclick=\"x>)",
            "```\"><script>\n</pre><script>\n```",
            "|a|\n|:-:|\n|<img>|",
        ] {
            let rendered = render(hostile).into_string();
            let without_links = rendered.replace("href=\"https://", "");
            for forbidden in ["<script", "<img", "href=", "style=", "\" onclick"] {
                assert!(!without_links.contains(forbidden), "{rendered}");
            }
        }
    }

    #[test]
    fn a_hidden_character_is_written_out_even_if_it_came_as_an_entity() {
        assert!(
            render("a&#x202e;b `\u{202e}`")
                .into_string()
                .contains(r"a\u{202e}b <code>\u{202e}</code>")
        );
    }

    #[test]
    fn any_text_renders_with_only_known_tags_and_attributes() {
        const TAGS: &str = "a blockquote br code del div em hr li ol p pre span strong table tbody td th thead tr ul";
        const ATTRIBUTES: &str = "class= href= rel= start= target= title=";
        let pieces = [
            r#"!?\[a\]\((https://|javascript:|/)[a"<>&']{0,3}\)"#,
            "<https://a>",
            "<(script|img src=x|/pre|!--)>",
            r#"\n```(rust|sh|diff|"><b>)?\n"#,
            r"\n(> |- |- \[x\] |2\. |# |    |---|\n)",
            r"\n\n\|a\|\n\|:-:\|\n\|",
            r#"[*_~`\[\]()<>"'\\/#@+ a1]{1,4}"#,
            r"(&#x202e;|&lt;|\x1b\[2J|\r)",
            ".{0,3}",
        ];
        envlink_fuzz::holds(format!("({}){{1,8}}", pieces.join("|")).as_str(), |text| {
            let page = render(&text).into_string();
            assert_eq!(printable(&page), page);
            for tag in page.split('<').skip(1) {
                let tag = tag.split_once('>').unwrap().0.trim_matches(['/', ' ']);
                let (name, attributes) = tag.split_once(' ').unwrap_or((tag, ""));
                assert!(TAGS.split(' ').any(|own| own == name), "{page}");
                let parts = Vec::from_iter(attributes.split_terminator('"'));
                for pair in parts.chunks(2) {
                    let (name, value) = (pair[0].trim(), pair[1]);
                    assert!(ATTRIBUTES.split(' ').any(|own| own == name), "{page}");
                    let is_web = SCHEMES.iter().any(|scheme| value.starts_with(scheme));
                    assert!(name != "href=" || is_web, "{page}");
                }
            }
            page.contains("<a ")
        });
    }
}
