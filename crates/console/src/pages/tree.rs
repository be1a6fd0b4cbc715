//! One page of the threads of several machines, with children under their parents.
//!
//! Each machine pages through its own list, so a page is the next few of each.

use std::collections::HashSet;

use envlink_api::{
    ListRemoteTasks, Page, ReadThreadEnd, RemoteTask, ThreadFilter, Threads, WatchThreads,
};
use envlink_lifecycle::Status;
use envlink_policy::{EnvironmentId, Error, Result, ThreadRef, limits};
use futures::StreamExt;
use futures::future::join_all;

use super::PageContext;
use super::thread_view::ThreadView;

/// How often to go up for parents that are on other pages. No tree is deeper.
const MAX_DEPTH: usize = limits::DEPTH.max;
const FILTERED_TASKS: u32 = 500;

/// One list that contributes to a page, and the position in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct ListCursor {
    /// `None` is this machine's tasks, which stand in for the threads that no machine can list.
    pub(super) machine: Option<EnvironmentId>,
    pub(super) cursor: Option<String>,
}

#[derive(Default)]
pub(super) struct ThreadPage {
    pub(super) work: Vec<ThreadView>,
    /// The sources that have older threads.
    pub(super) older: Vec<ListCursor>,
    /// Why some machines could not be asked.
    pub(super) errors: Vec<Error>,
    has_newer: bool,
}

impl ListCursor {
    pub(super) fn all(cx: &PageContext<'_>) -> Vec<Self> {
        let machines = cx.machines().cloned().map(Some).chain([None]);
        machines.map(|machine| Self { machine, cursor: None }).collect()
    }
}

/// As [`gather`]. A first page also has what is under way, however long ago it began.
pub(super) async fn gather_open_first(
    cx: &PageContext<'_>,
    sources: Vec<ListCursor>,
    filter: &ThreadFilter,
    limit: u32,
) -> Result<ThreadPage> {
    let is_first =
        sources.iter().all(|source| source.cursor.is_none()) && filter.statuses.is_empty();
    let open = ThreadFilter { statuses: open_statuses(), ..filter.clone() };
    let (mut listing, open) = tokio::try_join!(
        gather(cx, if is_first { sources.clone() } else { Vec::new() }, &open, limit),
        gather(cx, sources, filter, limit),
    )
    .map(|(open, latest)| (latest, open.work))?;
    let known: HashSet<_> = listing.work.iter().map(|work| work.address()).collect();
    listing.work.extend(open.into_iter().filter(|work| !known.contains(&work.address())));
    add_parents(cx, &mut listing.work).await;
    Ok(listing)
}

pub(super) fn open_statuses() -> Vec<Status> {
    Status::ALL.iter().copied().filter(|status| !status.is_final()).collect()
}

async fn gather(
    cx: &PageContext<'_>,
    sources: Vec<ListCursor>,
    filter: &ThreadFilter,
    limit: u32,
) -> Result<ThreadPage> {
    let page = |source: &ListCursor| Page { cursor: source.cursor.clone(), limit: Some(limit) };
    let machines = Vec::from_iter(
        sources.iter().filter_map(|source| Some((source.machine.as_ref()?, page(source)))),
    );
    let answers = machines
        .iter()
        .map(|(machine, page)| cx.ask(machine, watch(cx, machine, filter, page.clone())));
    let answers = join_all(answers).await;

    let has_newer = sources.iter().any(|source| source.cursor.is_some());
    let mut listing = ThreadPage { has_newer, ..ThreadPage::default() };
    let mut listed = Vec::from_iter(
        cx.machines()
            .filter(|machine| cx.link(machine).is_none_or(|link| link.last_error.is_none()))
            .cloned(),
    );
    for ((machine, _), answer) in machines.into_iter().zip(answers) {
        match answer {
            Ok(Threads { threads, next_cursor }) => {
                listing.work.extend(
                    threads
                        .into_iter()
                        .take(limit as usize)
                        .map(|thread| ThreadView::of_thread(cx, thread)),
                );
                listing.continues_at(Some(machine.clone()), next_cursor);
            }
            Err(error) => {
                listed.retain(|other| other != machine);
                listing.errors.push(error);
            }
        }
    }
    if let Some(source) = sources.iter().find(|source| source.machine.is_none()) {
        // These are filtered here, so more of them are read.
        let limit = Some(if *filter == ThreadFilter::default() { limit } else { FILTERED_TASKS });
        let request = ListRemoteTasks {
            except_environment_ids: listed,
            page: Page { limit, ..page(source) },
        };
        let known = cx.call(request).await?;
        listing.work.extend(known.tasks.into_iter().map(|task| stand_in(cx, task)));
        listing.continues_at(None, known.next_cursor);
    }
    listing.work.retain(|work| work.matches(filter));
    Ok(listing)
}

impl ThreadPage {
    /// Whether there is no other page. One among others can be empty, since a search is bounded.
    pub(super) fn is_whole(&self) -> bool {
        !self.has_newer && self.older.is_empty()
    }

    fn continues_at(&mut self, machine: Option<EnvironmentId>, cursor: Option<String>) {
        self.older.extend(cursor.map(|cursor| ListCursor { machine, cursor: Some(cursor) }));
    }
}

/// A machine's current list. Its next change renders the page again.
async fn watch(
    cx: &PageContext<'_>,
    machine: &EnvironmentId,
    filter: &ThreadFilter,
    page: Page,
) -> Result<Threads> {
    let filter = Some(filter.clone()).filter(|filter| *filter != ThreadFilter::default());
    let request = WatchThreads { environment: Some(machine.to_string()), page, filter };
    let mut lists = cx.clients.plain.stream(request).await?;
    let list = lists.next().await.transpose()?;
    cx.rerender_on(async move { drop(lists.next().await) });
    Ok(list.unwrap_or(Threads { threads: Vec::new(), next_cursor: None }))
}

fn stand_in(cx: &PageContext<'_>, RemoteTask { task, parent_thread_id }: RemoteTask) -> ThreadView {
    let mut work = ThreadView::of_task(cx, task);
    work.parent = parent_thread_id
        .map(|thread_id| ThreadRef { environment_id: cx.here().clone(), thread_id });
    work
}

async fn add_parents(cx: &PageContext<'_>, work: &mut Vec<ThreadView>) {
    let mut looked_at = 0;
    for _ in 0..MAX_DEPTH {
        let mut missing: Vec<ThreadRef> = Vec::new();
        for child in &work[looked_at..] {
            let Some(parent) = &child.parent else { continue };
            // Any other thread is not this machine's to see.
            let is_ours = parent.environment_id == *cx.here()
                || (parent.environment_id == child.machine
                    && child.origin.as_ref() == Some(cx.here()));
            if is_ours && !missing.contains(parent) && !work.iter().any(|known| known.is(parent)) {
                missing.push(parent.clone());
            }
        }
        looked_at = work.len();
        let parents = join_all(missing.iter().map(|parent| describe(cx, parent))).await;
        work.extend(parents.into_iter().flatten());
    }
}

/// A thread without its transcript.
pub(super) async fn describe(cx: &PageContext<'_>, thread: &ThreadRef) -> Result<ThreadView> {
    let request = ReadThreadEnd {
        environment: Some(thread.environment_id.to_string()),
        thread: thread.thread_id.to_string(),
        through_position: Some(0),
    };
    Ok(ThreadView::of_thread(cx, cx.ask(&thread.environment_id, cx.call(request)).await?.thread))
}

/// Each with its depth, and children after their parent, oldest first. Trees in which something waits come
/// first, then those that are under way, and otherwise the newest.
pub(super) fn arrange(work: &[ThreadView]) -> Vec<(usize, &ThreadView)> {
    let is_child = |child: &ThreadView, of: &ThreadView| {
        child.parent.as_ref().is_some_and(|parent| of.is(parent))
    };
    // The lists come newest first, which has to hold among threads of one instant too.
    let mut left = Vec::from_iter(work.iter().rev());
    left.sort_by_key(|work| work.created_at);
    let roots = left.extract_if(.., |child| !work.iter().any(|other| is_child(child, other)));
    let mut stack = Vec::from_iter(roots.map(|root| (0, root)));
    let mut rows = Vec::new();
    // What is left when the stack is empty are threads that a peer claims to be their own ancestors.
    while let Some((depth, next)) = stack.pop().or_else(|| left.pop().map(|looped| (0, looped))) {
        rows.push((depth, next));
        let children = Vec::from_iter(left.extract_if(.., |child| is_child(child, next)));
        stack.extend(children.into_iter().rev().map(|child| (depth + 1, child)));
    }
    let urgency =
        |(_, work): &(usize, &ThreadView)| (work.status != Status::Waiting, work.status.is_final());
    let mut trees = Vec::from_iter(rows.chunk_by(|_, (depth, _)| *depth > 0));
    trees.sort_by_key(|tree| tree.iter().map(urgency).min());
    trees.concat()
}
