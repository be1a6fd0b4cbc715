//! Looking at tasks, and waiting for them.

use std::time::Duration;

use envlink_api::{GetTask, ListTasks, Tasks, WaitTasks};
use envlink_lifecycle::Task;
use envlink_policy::{Actor, Result, TaskId};
use tokio::time::{Instant, timeout_at};

use super::view;
use crate::credentials::{Asker, Credentials};
use crate::node::Node;
use crate::signals::Topic;
use crate::step::Step;
use crate::{lookup, page};

pub(crate) async fn get(
    node: &Node,
    who: &Credentials,
    request: GetTask,
) -> Result<envlink_api::Task> {
    node.ask(who, move |step, asker| view(step, &lookup::task(step, &asker.actor, &request.task)?))
        .await
}

pub(crate) async fn list(node: &Node, who: &Credentials, request: ListTasks) -> Result<Tasks> {
    node.ask(who, move |step, Asker { actor, .. }| {
        let caller =
            (!(request.everyones && matches!(actor, Actor::Owner))).then(|| actor.caller());
        let fetch = |before, limit| step.tx.tasks.page(caller.as_ref(), before, limit);
        let (tasks, next_cursor) =
            page::read(&request.page, fetch, |task| view(step, &task).map(Some))?;
        Ok(Tasks { tasks, next_cursor })
    })
    .await
}

pub(crate) async fn wait(node: &Node, who: &Credentials, request: WaitTasks) -> Result<Tasks> {
    let WaitTasks { tasks: typed, any, timeout } = request;
    let ids = node.ask(who, move |step, asker| {
        let start = |typed: &String| {
            let task = lookup::task_or_child(step, &asker.actor, typed)?;
            // Someone else's task has news for this caller only from now on.
            let heard =
                if task.caller == asker.actor.caller() { task.heard } else { task.latest_report() };
            Ok((task.id, heard))
        };
        typed.iter().map(start).collect()
    });
    let tasks = wait_for(node, who, ids.await?, any, timeout, Task::needs_attention).await?;
    Ok(Tasks { tasks, next_cursor: None })
}

/// Waits until all or any of the tasks are `ready`, and hands them to the caller as they are then.
/// Each comes with the latest report that is no news to the caller.
pub(super) async fn wait_for(
    node: &Node,
    who: &Credentials,
    ids: Vec<(TaskId, u64)>,
    any: bool,
    timeout: Option<Duration>,
    ready: fn(&Task, u64) -> bool,
) -> Result<Vec<envlink_api::Task>> {
    let changes = node.signals.subscribe(ids.iter().map(|(id, _)| Topic::Task(id.clone())));
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let mut awaited = ids.clone();
    let timed_out = loop {
        awaited = node.step(move |step| still_awaited(step, awaited, any, ready)).await?;
        match deadline {
            _ if awaited.is_empty() => break false,
            Some(deadline) if timeout_at(deadline, changes.changed()).await.is_err() => break true,
            Some(_) => {}
            None => changes.changed().await,
        }
    };
    let waited_in_vain = timed_out && timeout.is_some_and(|timeout| !timeout.is_zero());
    node.ask(who, move |step, asker| {
        let hand_over = |(id, heard): &(TaskId, u64)| {
            let task = load(step, id)?;
            let shown = envlink_api::Task {
                wait_timed_out: waited_in_vain && !ready(&task, *heard),
                ..view(step, &task)?
            };
            mark_seen(step, &asker.actor, task).map(|()| shown)
        };
        ids.iter().map(hand_over).collect()
    })
    .await
}

/// When all are awaited, one that is not ready settles it, so a long list is not read at every change.
fn still_awaited(
    step: &Step<'_>,
    mut ids: Vec<(TaskId, u64)>,
    any: bool,
    ready: fn(&Task, u64) -> bool,
) -> Result<Vec<(TaskId, u64)>> {
    for index in (0..ids.len()).rev() {
        match (ready(&load(step, &ids[index].0)?, ids[index].1), any) {
            (true, true) => return Ok(Vec::new()),
            (true, false) => ids.truncate(index),
            (false, false) => break,
            (false, true) => {}
        }
    }
    Ok(ids)
}

/// What a task's own caller has been handed needs no wake, provided that its run completes.
pub(super) fn mark_seen(step: &Step<'_>, actor: &Actor, mut task: Task) -> Result<()> {
    if task.caller != actor.caller() {
        return Ok(());
    }
    if let Actor::Thread { thread, live: true, .. } = actor {
        step.tx.inbox.receive_task(&thread.id, &task.id)?;
    }
    if task.heard < task.latest_report() {
        task.heard = task.latest_report();
        step.tx.tasks.put(&task)?;
    }
    Ok(())
}

pub(super) fn load(step: &Step<'_>, id: &TaskId) -> Result<Task> {
    step.tx.tasks.get(id)?.ok_or_else(|| lookup::no_task(id.as_str()))
}
