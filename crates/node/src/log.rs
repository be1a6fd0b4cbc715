//! The lines that tell a task's story. Both machines write them in a span that holds the task's id
//! and their own name for the link, so that one search finds it in either log.
//!
//! They are written after the commit, so nothing that was refused or undone is logged as done.

use envlink_lifecycle::{Assignment, Task, TaskState};
use envlink_policy::{Code, Label, Result, TaskId, ThreadId};
use tracing::field::display;

use crate::step::{Effect, Step};

pub(crate) struct Line {
    what: &'static str,
    task: TaskId,
    link: Option<Label>,
    thread: Option<ThreadId>,
    status: &'static str,
    code: Option<Code>,
}

/// About a task that was given from here.
pub(crate) fn given(step: &mut Step<'_>, task: &Task, what: &'static str) {
    let link = task.link.as_ref().map(|peer| peer.label.clone());
    let line = Line::new(what, &task.id, link, task.child_id(), task.state());
    step.after_commit(Effect::Log(line));
}

/// About a task that is done here.
pub(crate) fn taken(step: &mut Step<'_>, work: &Assignment, what: &'static str) -> Result<()> {
    let link = step.tx.peers.grant(&work.from)?.map(|record| record.peer.label);
    let line = Line::new(what, &work.task_id, link, Some(&work.thread_id), &work.state);
    step.after_commit(Effect::Log(line));
    Ok(())
}

impl Line {
    fn new(
        what: &'static str,
        task: &TaskId,
        link: Option<Label>,
        thread: Option<&ThreadId>,
        state: &TaskState,
    ) -> Self {
        let (status, code) = (state.status.as_str(), state.error.as_ref().map(|error| error.code));
        Self { what, task: task.clone(), link, thread: thread.cloned(), status, code }
    }

    pub(crate) fn write(self) {
        let Self { what, task, link, thread, status, code } = self;
        let (link, thread, code) = (link.map(display), thread.map(display), code.map(display));
        tracing::info_span!("task", %task, link, thread)
            .in_scope(|| tracing::info!(%status, code, "{what}"));
    }
}
