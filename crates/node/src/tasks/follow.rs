//! A task's changes and its child's output, as one stream that outlasts outages.

use std::time::Duration;

use async_stream::try_stream;
use envlink_api::{FollowTask, FollowThread, Replies, TaskProgress, Transcript};
use envlink_lifecycle::{Position, Task};
use envlink_policy::{Class, Error, Result};
use futures::{Stream, StreamExt};
use tokio::time::{Instant, timeout_at};

use super::{read, view};
use crate::credentials::Credentials;
use crate::node::Node;
use crate::signals::Topic;
use crate::{lookup, service};

/// How soon the output is asked for again after its connection failed, if nothing else happens.
const PAUSE: Duration = Duration::from_secs(2);
/// Work that is over this soon has its output fetched once, at its end. Nobody notices the delay.
const HEAD_START: Duration = Duration::from_millis(20);

/// The child's transcript, read by position so that a new connection goes on where the last stopped.
struct Output {
    after: Position,
    stream: Option<Replies<Transcript, Error>>,
    is_unwanted: bool,
}

pub(crate) fn follow(
    node: Node,
    who: Credentials,
    request: FollowTask,
) -> impl Stream<Item = Result<TaskProgress>> {
    try_stream! {
        let (id, changes) = node.ask(&who, move |step, asker| {
            let task = lookup::task(step, &asker.actor, &request.task)?;
            let link = task.link.map(|peer| Topic::Link(peer.environment_id));
            Ok((task.id.clone(), step.node.signals.subscribe(link.into_iter().chain([Topic::Task(task.id)]))))
        }).await?;
        let mut output = Output { after: request.after_position, stream: None, is_unwanted: request.without_output };
        let (mut told, live_from) = (None, Instant::now() + HEAD_START);

        let (task, mut ended) = loop {
            let id = id.clone();
            let (task, shown) = node.step(move |step| {
                let task = read::load(step, &id)?;
                view(step, &task).map(|shown| (task, shown))
            }).await?;
            if !task.is_open() {
                break (task, shown);
            }
            if told.replace(shown.clone()).as_ref() != Some(&shown) {
                yield TaskProgress { task: Some(shown), items: Vec::new() };
            }
            if Instant::now() < live_from && timeout_at(live_from, changes.changed()).await.is_ok() {
                continue;
            }
            output.open(&node, &who, &task);
            while let Some(items) = output.next_unless(changes.changed()).await {
                yield TaskProgress { task: None, items };
            }
        };

        // The end comes last, after the output that led to it.
        output.stream = None;
        output.open(&node, &who, &task);
        while let Some(transcript) = output.next().await {
            match transcript {
                Ok(items) => yield TaskProgress { task: None, items },
                Err(error) => ended.note = Some(format!("Not all of its output could be fetched: {}", error.message)),
            }
        }
        // The caller has it now, whether or not the note of that can be written.
        let _ = node.ask(&who, move |step, asker| read::mark_seen(step, &asker.actor, read::load(step, &id)?)).await;
        yield TaskProgress { task: Some(ended), items: Vec::new() };
    }
}

impl Output {
    fn open(&mut self, node: &Node, who: &Credentials, task: &Task) {
        let state = task.state();
        let Some(child) = task.child_id().filter(|_| state.first_position > 0) else { return };
        self.after = self.after.max(state.first_position.saturating_sub(1));
        // A task that was ended from this side has no last position, and no link to ask.
        let is_read = !task.is_open() && state.last_position.is_none_or(|last| last <= self.after);
        if self.is_unwanted || self.stream.is_some() || is_read {
            return;
        }
        let request = FollowThread {
            environment: task.link.as_ref().map(|peer| peer.environment_id.to_string()),
            thread: child.to_string(),
            after_position: self.after,
            through_position: state.last_position,
        };
        self.stream = Some(service::follow_thread(node.clone(), who.clone(), request).boxed());
    }

    /// More output, or `None` when the task should be looked at again.
    async fn next_unless(
        &mut self,
        changed: impl Future<Output = ()>,
    ) -> Option<Vec<envlink_lifecycle::Item>> {
        let mut changed = std::pin::pin!(changed);
        let next = tokio::select! {
            next = self.next() => next,
            () = &mut changed => return None,
        };
        match next {
            Some(Ok(items)) => return Some(items),
            Some(Err(error)) if error.code.class() == Class::Unreachable => {
                drop(tokio::time::timeout(PAUSE, changed).await)
            }
            Some(Err(_)) | None => changed.await,
        }
        None
    }

    async fn next(&mut self) -> Option<Result<Vec<envlink_lifecycle::Item>>> {
        let next = self.stream.as_mut()?.next().await;
        match &next {
            Some(Ok(transcript)) => self.after = transcript.next_position.unwrap_or(self.after),
            Some(Err(_)) | None => self.stream = None,
        }
        next.map(|transcript| transcript.map(|transcript| transcript.items))
    }
}
