//! Removing finished tasks when the owner asks. The node looks at their branches and workspaces in between.

use std::collections::HashSet;

use envlink_api::RemoveTasks;
use envlink_lifecycle::Task;
use envlink_policy::text::quoted;
use envlink_policy::{
    Action, Actor, Caller, Code, Error, ForwardPermit, TaskId, ThreadId, WorktreeInfo,
};
use envlink_store::Cursor;

use crate::audit::{self, About};
use crate::effect::{Effect, Topic, WorkerCommand};
use crate::failure::{CatchRefusal, Result, refuse};
use crate::links::Forward;
use crate::txn::Txn;
use crate::{lookup, pruning};

/// A thread's tasks, which share a branch and a workspace, and all that the thread has started.
#[derive(Debug, Clone)]
pub struct Finished {
    /// The latest task of each thread, the top one first, with its link if that is still there.
    pub latest: Vec<(Task, Option<Forward>)>,
    /// The threads that are on this machine, and the worktrees that they made.
    pub threads: Vec<ThreadId>,
    pub worktrees: Vec<WorktreeInfo>,
    tasks: Vec<TaskId>,
}

/// What a request stands for, and where its next page begins.
pub fn find(
    txn: &Txn<'_>,
    actor: &Actor,
    request: &RemoveTasks,
) -> Result<(Vec<Finished>, Option<String>)> {
    actor.owner("remove tasks")?;
    if !request.all {
        return Ok((vec![finished(txn, lookup::task_or_child(txn, actor, &request.task)?)?], None));
    }
    let cursor = request.cursor.as_deref().map_or(Ok(0), |text| {
        text.parse::<Cursor>()
            .map_err(|_| Error::invalid(format!("{} is not a cursor", quoted(text))))
    })?;
    let cutoff = request.older_than.map(|age| txn.engine.clock.cutoff(txn.now, age));
    let (rows, mut all) = (txn.db.history.tasks_after(cursor)?, Vec::new());
    let next = rows.last().map(|(cursor, _)| cursor.to_string());
    for (_, task) in rows {
        let is_old =
            task.ended_at().is_some_and(|ended| cutoff.is_none_or(|cutoff| ended < cutoff));
        // A thread's tasks go with it, and earlier tasks with the latest.
        if is_old && task.caller.thread_id().is_none() {
            let id = task.id.clone();
            all.extend(
                finished(txn, task).catch_refusal()?.ok().filter(|found| found.top().id == id),
            );
        }
    }
    Ok((all, next))
}

/// Ends the agents that these threads keep for a next turn. Returns whether any is still there.
pub fn close_agents(txn: &mut Txn<'_>, threads: &[ThreadId]) -> Result<bool> {
    let mut has_any = false;
    for id in threads.iter().filter(|id| txn.engine.live_threads.lock().contains(id)) {
        let run = lookup::load_thread(txn, id)?.run().clone();
        if run.outcome().is_some() {
            txn.effects.push(Effect::Worker(id.clone(), WorkerCommand::Stop { run: run.number }));
            has_any = true;
        }
    }
    Ok(has_any)
}

/// Removes the records of those that are still as they were found. Returns that for each.
pub fn remove(txn: &mut Txn<'_>, actor: &Actor, all: &[Finished]) -> Result<Vec<bool>> {
    actor.owner("remove tasks")?;
    let mut removed = Vec::new();
    for found in all {
        let now = txn
            .db
            .tasks
            .get(&found.top().id)?
            .map(|task| finished(txn, task).catch_refusal())
            .transpose()?;
        let is_same = now.is_some_and(|now| now.is_ok_and(|now| now.tasks == found.tasks));
        let is_live = found.threads.iter().any(|id| txn.engine.live_threads.lock().contains(id));
        removed.push(is_same && !is_live);
        if is_same && !is_live {
            found.tasks.iter().try_for_each(|task| txn.db.tasks.remove(task))?;
            found.threads.iter().try_for_each(|thread| txn.db.history.remove_thread(thread))?;
        }
    }
    let ids = Vec::from_iter(
        all.iter().zip(&removed).filter(|(_, is)| **is).map(|(own, _)| own.top().id.as_str()),
    );
    if !ids.is_empty() {
        txn.publish(Topic::Work);
        audit::record(
            txn,
            actor,
            Action::Removed,
            About::default(),
            format!("removed the tasks {}", ids.join(", ")),
        )?;
    }
    Ok(removed)
}

impl Finished {
    pub fn top(&self) -> &Task {
        &self.latest[0].0
    }
}

fn finished(txn: &Txn<'_>, task: Task) -> Result<Finished> {
    let mut found = Finished {
        latest: Vec::new(),
        threads: Vec::new(),
        worktrees: Vec::new(),
        tasks: Vec::new(),
    };
    let (mut pending, mut seen) = (vec![task], HashSet::new());
    while let Some(task) = pending.pop() {
        if seen.contains(&task.id) {
            continue;
        }
        let link = task.link.as_ref().map(|peer| &peer.environment_id);
        let mut all = task
            .child_id()
            .map_or(Ok(vec![task.clone()]), |child| txn.db.tasks.given_to(link, child))?;
        if let Some(open) = all.iter().find(|task| task.is_open()) {
            return refuse(still_open(format!("task {} is {}", open.id, open.status())));
        }
        if let Some((peer, child)) = link.zip(task.child_id())
            && txn.db.outbox.has_any_for(peer, child)?
        {
            return refuse(still_open(format!(
                "a message to task {} is still being sent",
                task.id
            )));
        }
        seen.extend(all.iter().map(|task| task.id.clone()));
        found.tasks.extend(all.iter().map(|task| task.id.clone()));

        let local = task
            .child_id()
            .filter(|_| link.is_none())
            .map_or(Ok(None), |id| txn.db.threads.get(id))?;
        if let Some(thread) = local {
            if thread.run().outcome().is_none() || pruning::has_undelivered_state(txn, thread.id())?
            {
                return refuse(still_open(format!("thread {} is still active", thread.id())));
            }
            pending.extend(txn.db.tasks.made_by(&Caller::Thread(thread.id().clone()))?);
            found.worktrees.extend(
                thread.facts().place.worktree.clone().filter(|site| site.owner == *thread.id()),
            );
            found.threads.push(thread.id().clone());
        }
        let record = link.map_or(Ok(None), |peer| txn.db.peers.link(peer))?;
        let forward =
            record.and_then(|link| Forward::new(ForwardPermit::for_own_task(), link).ok());
        found.latest.push((all.pop().unwrap_or(task), forward));
    }
    Ok(found)
}

fn still_open(message: String) -> Error {
    Error::new(Code::RequestConflict, message).help("wait for it to end, or stop it")
}
