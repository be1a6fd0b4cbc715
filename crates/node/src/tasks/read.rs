//! Looking at tasks, and waiting for them.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use envlink_api::{GetTask, ListTasks, Tasks, WaitTasks};
use envlink_lifecycle::Task;
use envlink_policy::{Actor, Result, TaskId};
use tokio::time::{Instant, timeout_at};

use super::view;
use crate::credentials::{Asker, Credentials};
use crate::node::Node;
use crate::signals::{Subscription, Topic};
use crate::step::Step;
use crate::{lookup, page};

pub(crate) async fn get(
    node: &Node,
    who: &Credentials,
    request: GetTask,
) -> Result<envlink_api::Task> {
    node.ask(who, move |step, Asker { actor, .. }| {
        let task = match request.or_child {
            true => lookup::task_or_child(step, actor, &request.task)?,
            false => lookup::task(step, actor, &request.task)?,
        };
        view(step, &task)
    })
    .await
}

pub(crate) async fn list(node: &Node, who: &Credentials, request: ListTasks) -> Result<Tasks> {
    node.ask(who, move |step, Asker { actor, .. }| {
        let caller =
            (!(request.all_callers && matches!(actor, Actor::Owner))).then(|| actor.caller());
        let fetch = |before, limit| step.tx.tasks.page(caller.as_ref(), before, limit);
        let (tasks, next_cursor) =
            page::read(&request.page, fetch, |task| view(step, &task).map(Some))?;
        Ok(Tasks { tasks, next_cursor })
    })
    .await
}

pub(crate) async fn wait(node: &Node, who: &Credentials, request: WaitTasks) -> Result<Tasks> {
    let WaitTasks { tasks: typed, any, timeout } = request;
    let find = move |step: &Step<'_>, actor: &Actor| {
        let start = |typed: &String| {
            let task = lookup::task_or_child(step, actor, typed)?;
            // Someone else's task has news for this caller only from now on.
            let heard =
                if task.caller == actor.caller() { task.heard } else { task.latest_report() };
            Ok((task.id, heard))
        };
        typed.iter().map(start).collect()
    };
    let tasks = wait_for(node, who, find, any, timeout, Task::needs_attention).await?;
    Ok(Tasks { tasks, next_cursor: None })
}

/// Tasks, each with the latest report that is no news to the caller.
type Awaited = Vec<(TaskId, u64)>;

struct Wait {
    all: Awaited,
    /// How many of them, from the first, may not be ready.
    unready: usize,
    any: bool,
    ready: fn(&Task, u64) -> bool,
    changes: Subscription,
}

/// Waits until all or any of the tasks that it is to `find` are `ready`, and hands them to the caller as
/// they are then.
pub(super) async fn wait_for(
    node: &Node,
    who: &Credentials,
    find: impl FnOnce(&Step<'_>, &Actor) -> Result<Awaited> + Send + 'static,
    any: bool,
    timeout: Option<Duration>,
    ready: fn(&Task, u64) -> bool,
) -> Result<Vec<envlink_api::Task>> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let first = node.ask(who, move |step, Asker { actor, .. }| {
        let all = find(step, actor)?;
        let changes =
            step.node.signals.subscribe(all.iter().map(|(id, _)| Topic::Task(id.clone())));
        let wait = Wait { unready: all.len(), all, any, ready, changes };
        match timeout {
            Some(Duration::ZERO) => wait.hand_over(step, actor, false).map(Break),
            _ => wait.look(step, actor),
        }
    });
    let mut outcome = first.await?;
    loop {
        let wait = match outcome {
            Break(tasks) => return Ok(tasks),
            Continue(wait) => wait,
        };
        let changed = wait.changes.changed();
        if let Some(deadline) = deadline {
            if timeout_at(deadline, changed).await.is_err() {
                return node
                    .ask(who, move |step, asker| wait.hand_over(step, &asker.actor, true))
                    .await;
            }
        } else {
            changed.await;
        }
        outcome = node.ask(who, move |step, asker| wait.look(step, &asker.actor)).await?;
    }
}

impl Wait {
    /// When all are awaited, one that is not ready settles it, so a long list is not read at every change.
    fn look(
        mut self,
        step: &Step<'_>,
        actor: &Actor,
    ) -> Result<ControlFlow<Vec<envlink_api::Task>, Self>> {
        for (index, (id, heard)) in self.all[..self.unready].iter().enumerate().rev() {
            match ((self.ready)(&load(step, id)?, *heard), self.any) {
                (true, true) => self.unready = 0,
                (true, false) => self.unready = index,
                (false, false) => break,
                (false, true) => {}
            }
            if self.unready == 0 {
                break;
            }
        }
        if self.unready > 0 {
            Ok(Continue(self))
        } else {
            self.hand_over(step, actor, false).map(Break)
        }
    }

    fn hand_over(
        &self,
        step: &Step<'_>,
        actor: &Actor,
        timed_out: bool,
    ) -> Result<Vec<envlink_api::Task>> {
        let hand_over = |(id, heard): &(TaskId, u64)| {
            let task = load(step, id)?;
            let wait_timed_out = timed_out && !(self.ready)(&task, *heard);
            let shown = envlink_api::Task { wait_timed_out, ..view(step, &task)? };
            mark_seen(step, actor, task).map(|()| shown)
        };
        self.all.iter().map(hand_over).collect()
    }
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
