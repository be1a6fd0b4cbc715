//! Reading this machine's threads.

use envlink_api::{
    self as api, ChildTask, FollowThread, ListThreads, ReadThread, ReadThreadEnd, ThreadDetails,
    ThreadFilter, Threads, Transcript,
};
use envlink_lifecycle::{Item, Position, Task, Thread, Usage};
use envlink_policy::{Actor, Caller, Sight, TaskId, ThreadId};
use envlink_store::Window;

use crate::auth::Authenticated;
use crate::failure::Result;
use crate::threads::messages::assignment_for;
use crate::threads::view::view;
use crate::txn::Txn;
use crate::{lookup, page, projects};

/// A page goes into a model's context, so it ends at the item that fills this.
const PAGE_BYTES: usize = 48 << 10;
/// About twenty screens of text.
const END_BYTES: usize = 64 << 10;
const STREAM_BYTES: usize = 512 << 10;
const CHILDREN: usize = 200;

pub fn get(txn: &Txn<'_>, actor: &Actor, typed: &str) -> Result<api::Thread> {
    view(txn, &lookup::thread(txn, actor, typed)?)
}

pub fn list(txn: &Txn<'_>, actor: &Authenticated, request: &ListThreads) -> Result<Threads> {
    let project =
        request.project.as_ref().map(|name| projects::find(txn, actor, name)).transpose()?;
    let filter = ThreadFilter {
        project: project.map(|project| project.name.to_string()),
        ..ThreadFilter::default()
    };
    search(txn, actor, &filter, &request.page)
}

pub fn search(
    txn: &Txn<'_>,
    actor: &Actor,
    filter: &ThreadFilter,
    page: &api::Page,
) -> Result<Threads> {
    let guest = actor.guest();
    let own =
        guest.filter(|guest| guest.grant.see == Sight::Own).map(|own| &own.peer.environment_id);
    let threads = &txn.db.threads;
    let fetch = |before, limit| {
        let rows = match filter.is_for_open_threads() {
            true => threads.page_active(before, limit),
            false if filter.text.is_empty() => threads.page(own, before, limit),
            false => {
                return threads
                    .page_by_title(own, before, limit, |id, title| filter.matches_text(id, title));
            }
        };
        Ok(rows?.into_iter().map(|(place, thread)| (place, Some(thread))).collect())
    };
    let (threads, next_cursor) = page::read(page, fetch, |thread| {
        let Some(thread) = thread else { return Ok(None) };
        let shown = lookup::may_read(txn, actor, thread.facts())?
            .then(|| view(txn, &thread))
            .transpose()?;
        Ok(shown.filter(|own| {
            filter.matches(own.thread_id.as_str(), &own.title, own.status, own.project_id.as_ref())
        }))
    })?;
    Ok(Threads { threads, next_cursor })
}

/// What a drain waits for.
pub fn under_way(txn: &Txn<'_>, actor: &Actor) -> Result<Vec<api::Thread>> {
    actor.owner("drain the node")?;
    let outline = |thread| {
        Ok(api::Thread { pending_approval: None, pending_question: None, ..view(txn, thread)? })
    };
    crate::threads::stop::under_way(txn)?.iter().map(outline).collect()
}

pub fn details(txn: &Txn<'_>, actor: &Actor, typed: &str) -> Result<ThreadDetails> {
    let thread = lookup::thread(txn, actor, typed)?;
    let mut tasks = txn.db.tasks.children_of(&Caller::Thread(thread.id().clone()))?;
    tasks.sort_by_key(|task| task.created_at);
    let mut children = Vec::new();
    for task in tasks.drain(tasks.len().saturating_sub(CHILDREN)..) {
        if may_know_child(txn, actor, &thread, &task)? {
            let (status, Task { id, link, title, created_at, state, .. }) = (task.status(), task);
            let (child, last_activity_at) = (state.child, state.last_activity_at);
            children.push(ChildTask {
                machine: link,
                task_id: id,
                child,
                title,
                status,
                created_at,
                last_activity_at,
            });
        }
    }
    let total = |mut sum: Usage, more| {
        sum.add(more);
        sum
    };
    let latest = txn.db.assignments.latest_of(thread.id())?.filter(|task| !task.is_open());
    Ok(ThreadDetails {
        status: view(txn, &thread)?.status,
        last_position: txn.db.items.last_position(thread.id())?,
        children,
        usage: txn.db.assignments.usage_of(thread.id())?.into_iter().reduce(total),
        has_later_run: latest
            .and_then(|task| task.last_run)
            .is_some_and(|run| run < thread.run().number),
    })
}

/// A link knows of what its own work has passed on to other machines, and of no other work there.
fn may_know_child(txn: &Txn<'_>, actor: &Actor, parent: &Thread, task: &Task) -> Result<bool> {
    if let Some(id) = task.child_id().filter(|_| task.link.is_none()) {
        return txn
            .db
            .threads
            .get(id)?
            .map_or(Ok(false), |child| lookup::may_read(txn, actor, child.facts()));
    }
    let origin = parent.facts().lineage.link_origin.clone();
    Ok(origin.is_some_and(|peer| actor.caller() == Caller::Link(peer))
        || lookup::reach_task(txn, actor, task)?.is_some())
}

pub fn page(txn: &Txn<'_>, actor: &Authenticated, request: &ReadThread) -> Result<Transcript> {
    let thread = lookup::thread(txn, actor, &request.thread)?;
    let window = Window { after: request.after_position, through: None, bytes: PAGE_BYTES };
    let mut items = Item::join_replies(txn.db.items.read(thread.id(), window)?);
    items.truncate(api::Page::size(request.limit) as usize);
    transcript(txn, &thread, items, None)
}

pub fn end(txn: &Txn<'_>, actor: &Authenticated, request: &ReadThreadEnd) -> Result<Transcript> {
    let thread = lookup::thread(txn, actor, &request.thread)?;
    let window = Window { after: 0, through: request.through_position, bytes: END_BYTES };
    transcript(txn, &thread, txn.db.items.read_end(thread.id(), window)?, None)
}

/// The next part of a transcript that is being followed, and whether the part to follow has an end.
pub fn next(
    txn: &Txn<'_>,
    caller: &Authenticated,
    request: &FollowThread,
) -> Result<(Transcript, bool)> {
    let thread = lookup::thread(txn, &caller.actor, &request.thread)?;
    let task = assignment_for(txn, caller.machine(txn), request.task_id.as_ref(), thread.id())?;
    let task_end = task.and_then(|task| task.state.last_position);
    let through = request.through_position.into_iter().chain(task_end).min();
    let window = Window { after: request.after_position, through, bytes: STREAM_BYTES };
    let items = txn.db.items.read(thread.id(), window)?;
    Ok((transcript(txn, &thread, items, through)?, through.is_some()))
}

/// Whether `task` is `actor`'s own, and `thread` does it. Only then may its reader slow that thread.
pub fn is_own_task(txn: &Txn<'_>, actor: &Actor, task: &TaskId, thread: &str) -> Result<bool> {
    Ok(match actor {
        Actor::Link { guest, .. } => (txn.db.assignments.get(&guest.peer.environment_id, task)?)
            .is_some_and(|assignment| assignment.thread_id.as_str() == thread),
        _ => txn.db.tasks.get(task)?.is_some_and(|task| {
            task.caller == actor.caller() && task.child_id().map(ThreadId::as_str) == Some(thread)
        }),
    })
}

fn transcript(
    txn: &Txn<'_>,
    thread: &Thread,
    mut items: Vec<Item>,
    through: Option<Position>,
) -> Result<Transcript> {
    items.iter_mut().for_each(|item| item.queued = thread.is_queued(item.position));
    let last = txn.db.items.last_position(thread.id())?.min(through.unwrap_or(Position::MAX));
    let next_position = items.last().map(|item| item.position);
    let has_more = next_position.is_some_and(|position| position < last);
    Ok(Transcript { thread: view(txn, thread)?, items, next_position, has_more })
}
