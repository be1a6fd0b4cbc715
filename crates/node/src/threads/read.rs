//! Looking at this machine's threads.

use std::time::Duration;

use async_stream::try_stream;
use envlink_api::{FollowThread, ListThreads, ReadThread, Threads, Transcript, Waited};
use envlink_lifecycle::{Item, Position, Status, Thread};
use envlink_policy::{Actor, Label, PeerRef, Result, Sight, TaskId, ThreadId};
use envlink_store::Window;
use futures::Stream;
use tokio::time::{Instant, timeout_at};

use super::settle;
use crate::credentials::{Asker, Credentials};
use crate::node::Node;
use crate::output::pacing::Pacer;
use crate::output::retention;
use crate::owner::projects;
use crate::signals::{Subscription, Topic};
use crate::step::Step;
use crate::{lookup, page};

/// A page goes into a model's context, so it ends at the item that fills this.
const PAGE_BYTES: usize = 48 << 10;
const STREAM_BYTES: usize = 512 << 10;

pub(crate) fn list(
    step: &Step<'_>,
    Asker { actor, .. }: &Asker,
    request: ListThreads,
) -> Result<Threads> {
    let project = request
        .project
        .map(|name| projects::find(step, actor, &name))
        .transpose()?
        .map(|project| project.name);
    let own = actor
        .guest()
        .filter(|guest| guest.grant.see == Sight::Own)
        .map(|guest| &guest.peer.environment_id);
    let fetch = |before, limit| step.tx.threads.page(own, before, limit);
    let (threads, next_cursor) = page::read(&request.page, fetch, |thread| {
        let in_project = project.is_none() || project == thread.facts().place.project;
        let seen = in_project && lookup::may_read(step, actor, thread.facts())?;
        seen.then(|| view(step, &thread)).transpose()
    })?;
    Ok(Threads { threads, next_cursor })
}

pub(crate) fn page(step: &Step<'_>, actor: &Actor, request: &ReadThread) -> Result<Transcript> {
    let thread = lookup::thread(step, actor, &request.thread)?;
    let window = Window { after: request.after_position, through: None, bytes: PAGE_BYTES };
    let mut items = Item::join_replies(step.tx.items.read(thread.id(), window)?);
    items.truncate(page::size(request.limit) as usize);
    transcript(step, &thread, items, None)
}

/// A slow reader holds nothing but its place in the transcript, unless it is `paced`. The caller has
/// checked that it may be.
pub(crate) fn follow(
    node: Node,
    who: Credentials,
    request: FollowThread,
) -> impl Stream<Item = Result<Transcript>> {
    try_stream! {
        let FollowThread { thread, after_position: mut after, through_position, task_id, paced, .. } = request;
        let (changes, mut told) = (watch(&node, &thread)?, None);
        let whole_id: ThreadId = thread.parse()?;
        let pacer = task_id.clone().filter(|_| paced).map(|task| Pacer::new(&node, whole_id, task, after));
        loop {
            let (id, task, paces) = (thread.clone(), task_id.clone(), pacer.is_some());
            let (transcript, through, delivered) = node.ask(&who, move |step, asker| {
                let thread = lookup::thread(step, &asker.actor, &id)?;
                let end = task.map(|task| end_of(step, &asker.actor, &task, &thread)).transpose()?.flatten();
                let through = through_position.into_iter().chain(end).min();
                let items = step.tx.items.read(thread.id(), Window { after, through, bytes: STREAM_BYTES })?;
                let transcript = transcript(step, &thread, items, through)?;
                let sent = transcript.next_position.unwrap_or(after);
                let delivered = (paces && !transcript.has_more).then(|| retention::delivered(step, thread.id(), sent));
                Ok((transcript, through, delivered.transpose()?.unwrap_or_default()))
            }).await?;

            after = transcript.next_position.unwrap_or(after);
            pacer.iter().for_each(|pacer| pacer.advance(after));
            retention::release(&node, delivered);
            let (status, has_more) = (transcript.thread.status, transcript.has_more);
            if told.replace(status) != Some(status) || !transcript.items.is_empty() {
                yield transcript;
            }
            match has_more {
                true => {}
                false if status.is_final() || through.is_some() => break,
                false => changes.changed().await,
            }
        }
    }
}

/// The last position of a task that `actor`'s machine gave to `thread`, once that task has ended.
fn end_of(
    step: &Step<'_>,
    actor: &Actor,
    task: &TaskId,
    thread: &Thread,
) -> Result<Option<Position>> {
    let machine = match actor {
        Actor::Link { guest, .. } => &guest.peer.environment_id,
        _ => &step.node.host.environment_id,
    };
    let assignment = step.tx.assignments.get(machine, task)?;
    Ok(assignment
        .filter(|own| own.thread_id == *thread.id())
        .and_then(|own| own.state.last_position))
}

pub(crate) async fn wait(
    node: &Node,
    who: &Credentials,
    thread: String,
    timeout: Duration,
) -> Result<Waited> {
    let deadline = Instant::now() + timeout;
    let changes = watch(node, &thread)?;
    loop {
        let id = thread.clone();
        let thread = node
            .ask(who, move |step, asker| view(step, &lookup::thread(step, &asker.actor, &id)?))
            .await?;
        let is_over = thread.status.is_final() || thread.status == Status::Waiting;
        if is_over || timeout_at(deadline, changes.changed()).await.is_err() {
            return Ok(Waited {
                status: thread.status,
                timed_out: !is_over,
                pending_approval: thread.pending_approval,
            });
        }
    }
}

/// `thread` is a whole id. A reader also wakes when grants change, so that its stream ends with its access.
fn watch(node: &Node, thread: &str) -> Result<Subscription> {
    Ok(node.signals.subscribe([Topic::Thread(thread.parse()?), Topic::Grants]))
}

pub(crate) fn transcript(
    step: &Step<'_>,
    thread: &Thread,
    items: Vec<Item>,
    through: Option<Position>,
) -> Result<Transcript> {
    let last = step.tx.items.last_position(thread.id())?.min(through.unwrap_or(Position::MAX));
    let next_position = items.last().map(|item| item.position);
    let has_more = next_position.is_some_and(|position| position < last);
    Ok(Transcript { thread: view(step, thread)?, items, next_position, has_more })
}

pub(super) fn view(step: &Step<'_>, thread: &Thread) -> Result<envlink_api::Thread> {
    let (facts, outcome) = (thread.facts(), thread.run().outcome());
    let link_origin = facts.lineage.link_origin.clone().map(|environment_id| {
        let label = step
            .tx
            .peers
            .label(&environment_id)?
            .unwrap_or_else(|| Label::suggest(environment_id.short()));
        Result::<_>::Ok(PeerRef { environment_id, label })
    });
    Ok(envlink_api::Thread {
        thread_id: facts.id.clone(),
        environment_id: step.node.host.environment_id.clone(),
        title: thread.title.clone(),
        project_id: facts.place.project.clone(),
        status: thread.status(&settle::below(step, thread)?),
        runtime_mode: facts.modes.runtime,
        interaction_mode: facts.modes.interaction,
        limited_by: thread.limited_by().to_vec(),
        provider_instance_id: facts.provider.clone(),
        model: thread.model.clone(),
        delegated_from: facts.lineage.delegated_from.clone(),
        launched_by: facts.lineage.launched_by.clone(),
        link_origin: link_origin.transpose()?,
        claimed_path: facts.lineage.path.clone(),
        pending_approval: thread.run().approval().cloned(),
        error: outcome.and_then(|outcome| outcome.error.clone()),
        note: outcome.and_then(|outcome| outcome.note.clone()),
        created_at: thread.created_at,
        last_activity_at: thread.last_activity_at,
        context: None,
    })
}
