//! The list of threads.

use envlink_policy::{EnvironmentId, Result};
use maud::{Markup, html};

use super::tree::{self, Listing, Source};
use super::work::{self, Work};
use super::{Page, Visit};
use crate::fields::address;
use crate::icons::Icon;
use crate::parts::{self, Tone};

/// How many of each machine's threads a page has.
const PAGE: u32 = 50;
/// Stands in an address for the source that is no machine.
const TASKS: &str = "tasks";

pub(super) async fn page(visit: &Visit<'_>) -> Result<Page> {
    let only: Option<EnvironmentId> = visit.query.parsed("machine")?;
    let resumed: Vec<Source> = visit.query.all("after").map(read).collect::<Result<_>>()?;
    let is_first = resumed.is_empty();
    let mut sources = if is_first { Source::all(visit) } else { resumed };
    if let Some(only) = &only {
        sources.retain(|source| match &source.machine {
            Some(machine) => machine == only,
            None => only != visit.here(),
        });
    }
    let mut listing = tree::gather(visit, sources, PAGE).await?;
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
        @if visit.machines().nth(1).is_some() {
            nav.tabs aria-label="Machine" {
                a href="#/threads" aria-current=[only.is_none().then_some("page")] { "All machines" }
                @for machine in visit.machines() {
                    a href=(address("/threads", [("machine", Some(machine.as_str()))]))
                        aria-current=[(only.as_ref() == Some(machine)).then_some("page")] {
                        (visit.name(machine))
                    }
                }
            }
        }
        (list(visit, &listing))
        (parts::pager((!is_first).then(|| address("/threads", [filter])), older))
    };
    Ok(Page { title: "Threads".into(), body })
}

fn write(Source { machine, cursor }: &Source) -> String {
    let machine = machine.as_ref().map_or(TASKS, EnvironmentId::as_str);
    format!("{machine}.{}", cursor.as_deref().unwrap_or_default())
}

fn read(place: &str) -> Result<Source> {
    let (machine, cursor) = place.split_once('.').unwrap_or((place, ""));
    let machine = (machine != TASKS).then(|| machine.parse()).transpose()?;
    Ok(Source { machine, cursor: Some(cursor.to_owned()) })
}

pub(super) fn list(visit: &Visit<'_>, listing: &Listing) -> Markup {
    html! {
        @for error in &listing.trouble {
            (parts::callout(Tone::Attention, html! {
                p { (parts::sentence(&error.message)) " Work that was sent there is shown as it was last known." }
            }))
        }
        @if !listing.work.is_empty() {
            (rows(visit, &listing.work))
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

pub(super) fn rows(visit: &Visit<'_>, work: &[Work]) -> Markup {
    html! { ol.card.threads { (branches(visit, &tree::arrange(work), 0)) } }
}

/// Those at `depth`, each with all that is below it.
fn branches(visit: &Visit<'_>, rows: &[(usize, &Work)], depth: usize) -> Markup {
    html! {
        @for branch in rows.chunk_by(|_, (next, _)| *next > depth) {
            @if let [(_, work), below @ ..] = branch {
                li id={ "row-" (work.machine.short()) "-" (work.target()) } {
                    (row(visit, work, depth))
                    @if !below.is_empty() { ol { (branches(visit, below, depth + 1)) } }
                }
            }
        }
    }
}

fn row(visit: &Visit<'_>, work: &Work, depth: usize) -> Markup {
    let from = work.origin.as_ref().filter(|origin| depth == 0 && *origin != visit.here());
    html! {
        a href=(work.address()) {
            span.what {
                b { (work.title) }
                span.facts {
                    span.machine { (Icon::Machine) (work.machine_name) }
                    @if let Some(provider) = &work.provider {
                        span { (work::place(work.project.as_ref())) }
                        span { (provider) }
                    }
                    @if let Some(origin) = from { span { "from " (visit.name(origin)) } }
                }
            }
            span.how { span { (work.modes()) } small { (work.reason()) } }
            span.state { (parts::status(work.status)) small { (parts::time(work.last_activity_at)) } }
        }
    }
}
