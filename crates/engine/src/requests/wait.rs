//! Waiting for tasks, and handing them to their caller.

use envlink_api as api;
use envlink_lifecycle::Task;
use envlink_policy::{Actor, TaskId};

use crate::auth::Authenticated;
use crate::effect::Topic;
use crate::failure::Result;
use crate::tasks::view;
use crate::txn::Txn;
use crate::{lookup, notifications};

#[derive(Clone)]
pub struct Wait {
    /// Each with the latest report that the caller has seen. `None` is whatever the task says.
    tasks: Vec<(TaskId, Option<u64>)>,
    /// How many of them, from the first, may not be ready.
    unready: usize,
    any: bool,
    /// Otherwise a report or an approval ends the wait too.
    until_ended: bool,
}

impl Wait {
    /// For all or `any` of the tasks that a caller has named.
    pub fn named(txn: &Txn<'_>, actor: &Actor, typed: &[String], any: bool) -> Result<Self> {
        let find = |typed: &String| {
            let task = lookup::task_or_child(txn, actor, typed)?;
            // Someone else's task has reports for this caller only from now on.
            let seen = if task.caller == actor.caller() {
                task.last_report_seen
            } else {
                task.latest_report()
            };
            Ok((task.id, Some(seen)))
        };
        let tasks = typed.iter().map(find).collect::<Result<Vec<_>>>()?;
        Ok(Self { unready: tasks.len(), tasks, any, until_ended: false })
    }

    /// For a task that the caller has just made or stopped.
    pub fn single(task: TaskId, until_ended: bool) -> Self {
        Self { tasks: vec![(task, None)], unready: 1, any: false, until_ended }
    }

    pub fn topics(&self) -> impl Iterator<Item = Topic> {
        self.tasks.iter().map(|(id, _)| Topic::Attention(id.clone()))
    }

    /// Whether the wait is over. When it is for all, one task that is not ready decides that, so a
    /// long list is not read at every change.
    pub fn is_over(&mut self, txn: &Txn<'_>) -> Result<bool> {
        for index in (0..self.unready).rev() {
            let (id, seen) = &self.tasks[index];
            match (self.is_ready(&lookup::load_task(txn, id)?, *seen), self.any) {
                (true, true) => return Ok(true),
                (true, false) => self.unready = index,
                (false, false) => break,
                (false, true) => {}
            }
        }
        Ok(self.unready == 0)
    }

    /// The tasks as they are now.
    pub fn finish(
        &self,
        txn: &mut Txn<'_>,
        caller: &Authenticated,
        timed_out: bool,
    ) -> Result<Vec<api::Task>> {
        let finish = |(id, seen): &(TaskId, Option<u64>)| {
            let task = lookup::load_task(txn, id)?;
            let wait_timed_out = timed_out && !self.is_ready(&task, *seen);
            let shown = api::Task { wait_timed_out, ..view::view(txn, &task)? };
            mark(txn, caller, task).map(|()| shown)
        };
        self.tasks.iter().map(finish).collect()
    }

    fn is_ready(&self, task: &Task, seen: Option<u64>) -> bool {
        !task.is_open()
            || (!self.until_ended && task.needs_attention(seen.unwrap_or(task.last_report_seen)))
    }
}

/// What a task's own caller has been handed does not wake it again, provided that its run completes.
pub fn mark_seen(txn: &mut Txn<'_>, caller: &Authenticated, id: &TaskId) -> Result<()> {
    mark(txn, caller, lookup::load_task(txn, id)?)
}

fn mark(txn: &mut Txn<'_>, caller: &Authenticated, mut task: Task) -> Result<()> {
    let actor = &caller.actor;
    if task.caller != actor.caller() {
        return Ok(());
    }
    if caller.is_attended {
        notifications::end_was_shown(txn, &task.id)?;
    }
    if let Actor::Thread { thread, live: true, .. } = actor {
        txn.db.inbox.receive_task(&thread.id, &task.id)?;
    }
    if task.last_report_seen < task.latest_report() {
        task.last_report_seen = task.latest_report();
        txn.db.tasks.put(&task)?;
    }
    Ok(())
}
