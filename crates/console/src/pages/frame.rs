//! The layout around every page.

use maud::{Markup, html};

use super::PageContext;
use crate::icons::Icon;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Section {
    Overview,
    Threads,
    Machines,
    Audit,
}

impl Section {
    pub(super) fn of(steps: &[&str]) -> Self {
        match steps.first().copied() {
            Some("threads" | "tasks") => Self::Threads,
            Some("machines") => Self::Machines,
            Some("audit") => Self::Audit,
            _ => Self::Overview,
        }
    }
}

pub(super) fn around(cx: &PageContext<'_>, section: Section, body: Markup) -> Markup {
    let (node, waiting) = (&cx.overview.environment, cx.waiting());
    let sections = [
        (Section::Overview, "#/", Icon::Home, "Overview"),
        (Section::Threads, "#/threads", Icon::Tree, "Threads"),
        (Section::Machines, "#/machines", Icon::Machine, "Machines"),
        (Section::Audit, "#/audit", Icon::List, "Audit"),
    ];
    html! {
        button.button.skip type="button" data-skip { "Skip to the page" }
        header.bar {
            a.brand href="#/" {
                img src="/assets/icon.svg" alt="" width="24" height="24";
                b { "envlink" }
                span title={ "Version " (node.version) " on " (node.platform) } { (node.label) }
            }
            nav aria-label="Sections" {
                @for (own, address, icon, name) in sections {
                    a href=(address) aria-current=[(own == section).then_some("page")] {
                        (icon) (name)
                        @if own == Section::Overview && waiting > 0 {
                            span.count { (waiting) span.spoken { " waiting" } }
                        }
                    }
                }
            }
            @if cx.may_start() { a.button.primary href="#/threads/new" { (Icon::Plus) "New task" } }
        }
        main id="main" tabindex="-1" { (body) }
    }
}
