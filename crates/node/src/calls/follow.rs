//! A task's changes and its child's output, as one stream that outlasts outages.

use std::time::Duration;

use async_stream::try_stream;
use envlink_api::{FollowTask, FollowThread, Replies, TaskProgress, Transcript};
use envlink_engine::auth::Credentials;
use envlink_engine::notifications::Shown;
use envlink_engine::queries::tasks;
use envlink_engine::{Topic, requests};
use envlink_lifecycle::{Item, Position, Status, Task};
use envlink_policy::{Class, Code, Error, PeerRef, Result, TaskId};
use futures::{Stream, StreamExt};
use tokio::time::{Instant, timeout_at};

use super::threads;
use super::waiting::Blocked;
use crate::node::Node;
use crate::signals::Subscription;

/// How soon the output is asked for again after its stream failed, if nothing else happens. The pause
/// doubles with each failure in a row.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How often in a row an ended task's output is asked for, when the trouble is not an outage.
const TRIES: u32 = 4;
/// A reader is told that it waits for the link after this many failures, which is about a second.
const QUIET_FAILURES: u32 = 4;
/// Work that is over this soon has its output fetched once, at its end. Nobody notices the delay.
const HEAD_START: Duration = Duration::from_millis(20);

/// The child's transcript, read by position so that a new connection goes on where the last stopped.
struct Output {
    after: Position,
    stream: Option<Replies<Transcript, Error>>,
    is_unwanted: bool,
    paced: bool,
    attended: bool,
    /// Since output last came.
    failures: u32,
}

pub(crate) fn follow(
    node: Node,
    who: Credentials,
    request: FollowTask,
) -> impl Stream<Item = Result<TaskProgress>> {
    try_stream! {
        let FollowTask { task, after_position: after, without_output, paced } = request;
        let found = node.read_as(&who, move |txn, caller| Ok((tasks::find(txn, caller, &task)?, caller.is_attended)));
        let (Task { id, link, .. }, attended) = found.await?;
        let _showing = attended.then(|| node.terminals.show(Shown::Task(id.clone())));
        let (mut changes, mut watched) = (subscribe(&node, &id, link.as_ref()), link);
        let mut blocked = None;
        let mut output = Output { after, stream: None, is_unwanted: without_output, paced, attended, failures: 0 };
        let (mut told, live_from) = (None, Instant::now() + HEAD_START);

        let (task, mut ended) = loop {
            let id = id.clone();
            let (task, shown) = node.read(move |txn| tasks::reload(txn, &id)).await?;
            // A task that names no machine can move from one to another.
            if task.link != watched {
                (changes, watched) = (subscribe(&node, &task.id, task.link.as_ref()), task.link);
                continue;
            }
            if !task.is_open() {
                break (task, shown);
            }
            if told.replace(shown.clone()).as_ref() != Some(&shown) {
                yield TaskProgress { task: Some(shown), ..TaskProgress::default() };
            }
            if Instant::now() < live_from && timeout_at(live_from, changes.changed()).await.is_ok() {
                continue;
            }
            if blocked.is_none() {
                blocked = Blocked::begin(&node, &who).await;
            }
            output.open(&node, &who, &task);
            while let Some(items) = output.next_unless(changes.changed()).await {
                yield TaskProgress { items, ..TaskProgress::default() };
            }
        };

        // The end comes last, after the output that led to it. Someone who only asks about a task that
        // is over is not kept waiting through an outage.
        let outlasts_outages = paced || told.is_some();
        let mut output_error = None;
        (output.stream, output.failures) = (None, 0);
        while output.is_wanted(&task) {
            output.open(&node, &who, &task);
            let error = match output.next().await {
                Some(Ok(items)) => {
                    yield TaskProgress { items, ..TaskProgress::default() };
                    continue;
                }
                Some(Err(error)) => error,
                None => Error::new(Code::OrchestrationError, "its transcript ends too early"),
            };
            let is_outage = outlasts_outages && error.code.class() == Class::Unreachable;
            if !is_outage && (!error.retryable || output.failures >= TRIES) {
                let note = format!("Not all of its output could be fetched: {}.", error.message);
                ended.note = Some(Vec::from_iter(ended.note.take().into_iter().chain([note])).join(" "));
                output_error = Some(error);
                break;
            }
            if output.failures == QUIET_FAILURES {
                yield TaskProgress { task: Some(waiting(&ended, &error)), ..TaskProgress::default() };
            }
            output.pause(changes.changed()).await;
        }
        Blocked::end(blocked).await;
        // The caller has it now, whether or not the note of that can be written.
        let _ = node.write_as(&who, move |txn, caller| requests::mark_seen(txn, caller, &id)).await;
        yield TaskProgress { task: Some(ended), output_error, ..TaskProgress::default() };
    }
}

fn subscribe(node: &Node, task: &TaskId, link: Option<&PeerRef>) -> Subscription {
    let link = link.map(|peer| Topic::Link(peer.environment_id.clone()));
    node.signals.subscribe(link.into_iter().chain([Topic::Task(task.clone())]))
}

/// An ended task as it is shown while its output cannot be fetched. To its reader it is not over yet.
fn waiting(ended: &envlink_api::Task, outage: &Error) -> envlink_api::Task {
    let note = format!(
        "{}. The task has ended, and the rest of its output comes when the link is back.",
        outage.message
    );
    envlink_api::Task { status: Status::Running, note: Some(note), ..ended.clone() }
}

impl Output {
    /// Whether there is, or may yet be, more to read.
    fn is_wanted(&self, task: &Task) -> bool {
        let state = task.state();
        // A task that was ended from this side has no last position, and no link to ask.
        let is_read = !task.is_open()
            && state
                .last_position
                .is_none_or(|last| last <= self.after || last < state.first_position);
        !self.is_unwanted && state.first_position > 0 && !is_read
    }

    fn open(&mut self, node: &Node, who: &Credentials, task: &Task) {
        let is_due = self.stream.is_none() && self.is_wanted(task);
        let Some(child) = task.child_id().filter(|_| is_due) else { return };
        self.after = self.after.max(task.state().first_position - 1);
        let request = FollowThread {
            environment: task.link.as_ref().map(|peer| peer.environment_id.to_string()),
            thread: child.to_string(),
            after_position: self.after,
            through_position: task.state().last_position,
            task_id: Some(task.id.clone()),
            paced: self.paced,
            attended: self.attended,
        };
        self.stream = Some(threads::follow(node.clone(), who.clone(), request).boxed());
    }

    /// More output, or `None` when the task should be looked at again.
    async fn next_unless(&mut self, changed: impl Future<Output = ()>) -> Option<Vec<Item>> {
        let mut changed = std::pin::pin!(changed);
        if self.stream.is_none() {
            changed.await;
            return None;
        }
        let next = tokio::select! {
            next = self.next() => next,
            () = &mut changed => return None,
        };
        match next {
            Some(Ok(items)) => return Some(items),
            Some(Err(error)) if error.retryable || error.code.class() == Class::Unreachable => {
                self.pause(changed).await
            }
            Some(Err(_)) | None => changed.await,
        }
        None
    }

    async fn next(&mut self) -> Option<Result<Vec<Item>>> {
        let next = match &mut self.stream {
            Some(stream) => stream.next().await,
            None => None,
        };
        match &next {
            Some(Ok(Transcript { next_position: Some(position), .. }))
                if *position > self.after =>
            {
                (self.after, self.failures) = (*position, 0)
            }
            Some(Ok(_)) => {}
            Some(Err(_)) | None => {
                (self.stream, self.failures) = (None, self.failures.saturating_add(1))
            }
        }
        next.map(|transcript| transcript.map(|transcript| transcript.items))
    }

    async fn pause(&mut self, changed: impl Future<Output = ()>) {
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.failures));
        let _ = tokio::time::timeout(pause.min(LONGEST_PAUSE), changed).await;
    }
}
