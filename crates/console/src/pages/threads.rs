//! The list of threads.

use std::collections::BTreeSet;

use envlink_api::{ListProjects, ThreadFilter};
use envlink_lifecycle::Status;
use envlink_policy::text::printable;
use envlink_policy::{EnvironmentId, Result, limits};
use futures::future::join_all;
use maud::{Markup, html};

use super::thread_view::{self, ThreadView};
use super::tree::{self, ListCursor, ThreadPage};
use super::{Page, PageContext};
use crate::fields::{Fields, address};
use crate::icons::Icon;
use crate::parts::{self, Tone};
use crate::prose;

/// How many of each machine's threads a page has.
const PAGE: u32 = 50;
/// In a URL, names the list of this machine's tasks in place of a machine.
const TASKS: &str = "tasks";
const FILTERS: [&str; 4] = ["text", "status", "machine", "project"];
/// In a URL, stands for every status that is not final.
const OPEN: &str = "open";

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
    let filter = read_filter(cx.query)?;
    let (listing, projects) =
        tokio::join!(tree::gather_open_first(cx, sources, &filter, PAGE), projects(cx));
    let mut listing = listing?;
    listing.work.retain(|work| only.as_ref().is_none_or(|only| work.machine == *only));

    let chosen = FILTERS.map(|name| (name, cx.query.get(name)));
    let older = Vec::from_iter(listing.older.iter().map(write));
    let older = (!older.is_empty()).then(|| {
        let places = older.iter().map(|place| ("after", Some(place.as_str())));
        address("/threads", places.chain(chosen))
    });
    let body = html! {
        header.page {
            h1 { "Threads" }
            p { "The work on this machine and on those it is linked to, with children under their parents." }
        }
        (filter_form(cx, &projects))
        (list(cx, &listing, chosen.iter().any(|(_, value)| value.is_some())))
        (parts::pager((!is_first).then(|| address("/threads", chosen)), older))
    };
    Ok(Page { title: "Threads".into(), body })
}

fn read_filter(query: &Fields) -> Result<ThreadFilter> {
    let statuses = match query.get("status") {
        Some(OPEN) => tree::open_statuses(),
        _ => query.list("status")?,
    };
    let text = query.text("text").unwrap_or_default();
    limits::TITLE.check_text(&text).map(|()| ThreadFilter {
        statuses,
        text,
        project: query.text("project"),
    })
}

/// The names of the projects on every machine that answers.
async fn projects(cx: &PageContext<'_>) -> BTreeSet<String> {
    let ask =
        |machine| cx.ask(machine, cx.call(ListProjects { environment: Some(machine.to_string()) }));
    let found =
        join_all(cx.machines().map(ask)).await.into_iter().flatten().flat_map(|list| list.projects);
    found.map(|project| project.name.to_string()).chain(cx.query.text("project")).collect()
}

fn filter_form(cx: &PageContext<'_>, projects: &BTreeSet<String>) -> Markup {
    let select = |field: &str, name: &str, all: &str, options: Vec<(&str, String)>| {
        html! {
            select name=(field) aria-label=(name) {
                option value="" { (all) }
                @for (value, name) in options {
                    option value=(value) selected[cx.query.get(field) == Some(value)] { (printable(&name)) }
                }
            }
        }
    };
    let named = [
        Status::Waiting,
        Status::Completed,
        Status::Failed,
        Status::Cancelled,
        Status::Interrupted,
    ];
    let statuses = [(OPEN, "under way".to_owned())]
        .into_iter()
        .chain(named.map(|own| (own.as_str(), own.to_string())));
    html! {
        form.filter id="filter" role="search" data-preview=(FILTERS.join(" ")) {
            input type="search" name="text" value=[cx.query.get("text")] autocomplete="off" maxlength="200"
                aria-label="Words to look for" placeholder="Search by title or id";
            (select("status", "Status", "Any status", statuses.collect()))
            (select("machine", "Machine", "All machines", cx.machines().map(|id| (id.as_str(), cx.name(id))).collect()))
            (select("project", "Project", "All projects", projects.iter().map(|name| (name.as_str(), name.clone())).collect()))
        }
    }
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

pub(super) fn list(cx: &PageContext<'_>, listing: &ThreadPage, is_filtered: bool) -> Markup {
    html! {
        @for error in &listing.errors {
            (parts::callout(Tone::Attention, html! {
                p { (prose::sentence(&error.message)) " Work that was sent there is shown as it was last known." }
            }))
        }
        @if !listing.work.is_empty() {
            (rows(cx, &listing.work))
        } @else if listing.is_whole() && is_filtered {
            (parts::empty(Icon::Tree, "Nothing matches", html! { p { "Try fewer words, or other filters." } }))
        } @else if listing.is_whole() {
            (parts::empty(Icon::Tree, "No threads yet", html! {
                p {
                    "A thread is one conversation with an agent, or one command. "
                    "Start one here, with " code { "envlink run" } ", or from your own agent."
                }
                @if cx.may_start() { a.button href="#/threads/new" { "Start a task" } }
            }))
        } @else {
            (parts::empty(Icon::Tree, "Nothing in this part of the list", html! {
                p { "Choose Older to look further back." }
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
        a href=[work.opens.then(|| work.address())] {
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
