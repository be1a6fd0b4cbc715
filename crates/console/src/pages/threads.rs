//! The list of threads.

use envlink_policy::{EnvironmentId, Result};
use maud::{Markup, html};

use super::thread_view::{self, ThreadView};
use super::tree::{self, ListCursor, ThreadPage};
use super::{Page, PageContext};
use crate::fields::address;
use crate::icons::Icon;
use crate::parts::{self, Tone};

/// How many of each machine's threads a page has.
const PAGE: u32 = 50;
/// In a URL, names the list of this machine's tasks in place of a machine.
const TASKS: &str = "tasks";

pub(super) async fn page(cx: &PageContext<'_>) -> Result<Page> {
    let only: Option<EnvironmentId> = cx.query.parsed("machine")?;
    let resumed: Vec<ListCursor> = cx.query.all("after").map(read).collect::<Result<_>>()?;
    let is_first = resumed.is_empty();
    let mut sources = if is_first { ListCursor::all(cx) } else { resumed };
    if let Some(only) = &only {
        sources.retain(|source| match &source.machine {
            Some(machine) => machine == only,
            None => only != cx.here(),
        });
    }
    let mut listing = tree::gather(cx, sources, PAGE).await?;
    listing.work.retain(|work| only.as_ref().is_none_or(|only| work.machine == *only));

    let filter = ("machine", only.as_ref().map(EnvironmentId::as_str));
    let older = Vec::from_iter(listing.older.iter().map(write));
    let older = (!older.is_empty()).then(|| {
        let places = older.iter().map(|place| ("after", Some(place.as_str())));
        address("/threads", places.chain([filter]))
    });
    let body = html! {
        header.page {
            h1 { "Threads" }
            p { "The work on this machine and on those it is linked to, with children under their parents." }
        }
        @if cx.machines().nth(1).is_some() {
            nav.tabs aria-label="Machine" {
                a href="#/threads" aria-current=[only.is_none().then_some("page")] { "All machines" }
                @for machine in cx.machines() {
                    a href=(address("/threads", [("machine", Some(machine.as_str()))]))
                        aria-current=[(only.as_ref() == Some(machine)).then_some("page")] {
                        (cx.name(machine))
                    }
                }
            }
        }
        (list(cx, &listing))
        (parts::pager((!is_first).then(|| address("/threads", [filter])), older))
    };
    Ok(Page { title: "Threads".into(), body })
}

fn write(ListCursor { machine, cursor }: &ListCursor) -> String {
    let machine = machine.as_ref().map_or(TASKS, EnvironmentId::as_str);
    format!("{machine}.{}", cursor.as_deref().unwrap_or_default())
}

fn read(place: &str) -> Result<ListCursor> {
    let (machine, cursor) = place.split_once('.').unwrap_or((place, ""));
    let machine = (machine != TASKS).then(|| machine.parse()).transpose()?;
    Ok(ListCursor { machine, cursor: Some(cursor.to_owned()) })
}

pub(super) fn list(cx: &PageContext<'_>, listing: &ThreadPage) -> Markup {
    html! {
        @for error in &listing.errors {
            (parts::callout(Tone::Attention, html! {
                p { (parts::sentence(&error.message)) " Work that was sent there is shown as it was last known." }
            }))
        }
        @if !listing.work.is_empty() {
            (rows(cx, &listing.work))
        } @else if listing.is_whole() {
            (parts::empty(Icon::Tree, "No threads yet", html! {
                p {
                    "A thread is one conversation with an agent, or one command. "
                    "Start one here, with " code { "envlink run" } ", or from your own agent."
                }
                a.button href="#/threads/new" { "Start a task" }
            }))
        } @else {
            (parts::empty(Icon::Tree, "Nothing in this part of the list", html! {
                p { "What is left out here belongs to another machine or project." }
            }))
        }
    }
}

pub(super) fn rows(cx: &PageContext<'_>, work: &[ThreadView]) -> Markup {
    html! { ol.card.threads { (branches(cx, &tree::arrange(work), 0)) } }
}

/// Those at `depth`, each with all that is below it.
fn branches(cx: &PageContext<'_>, rows: &[(usize, &ThreadView)], depth: usize) -> Markup {
    html! {
        @for branch in rows.chunk_by(|_, (next, _)| *next > depth) {
            @if let [(_, work), below @ ..] = branch {
                li id={ "row-" (work.machine.short()) "-" (work.target()) } {
                    (row(cx, work, depth))
                    @if !below.is_empty() { ol { (branches(cx, below, depth + 1)) } }
                }
            }
        }
    }
}

fn row(cx: &PageContext<'_>, work: &ThreadView, depth: usize) -> Markup {
    let from = work.origin.as_ref().filter(|origin| depth == 0 && *origin != cx.here());
    html! {
        a href=(work.address()) {
            span.what {
                b { (work.title) }
                span.facts {
                    span.machine { (Icon::Machine) (work.machine_name) }
                    @if let Some(provider) = &work.provider {
                        span { (thread_view::place(work.project.as_ref())) }
                        span { (provider) }
                    }
                    @if let Some(origin) = from { span { "from " (cx.name(origin)) } }
                }
            }
            span.how { span { (work.modes()) } small { (work.reason()) } }
            span.state { (parts::status(work.status)) small { (parts::time(work.last_activity_at)) } }
        }
    }
}
