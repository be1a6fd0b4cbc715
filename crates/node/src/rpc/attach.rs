//! `Attach`: starting or following a task, and taking commands for it, on one stream.

use std::sync::Arc;

use async_stream::try_stream;
use envlink_api::{Attach, FollowTask, Replies, StartTask, Stop, Task, TaskCommand, TaskProgress};
use envlink_engine::auth::Credentials;
use envlink_policy::{Error, Result};
use futures::{Stream, StreamExt};

use super::callers::Caller;
use crate::calls::{approvals, follow, tasks};
use crate::node::Node;

pub(super) fn attach(
    node: Node,
    who: Credentials,
    caller: Option<Arc<Caller>>,
    request: Attach,
    mut commands: Replies<TaskCommand, Error>,
) -> impl Stream<Item = Result<TaskProgress>> {
    try_stream! {
        let follow = match request {
            Attach::Follow(follow) => follow,
            Attach::Start(start) => {
                let StartTask { request, without_output } = *start;
                let task = tasks::delegate(&node, &who, request).await?;
                let id = task.task_id.to_string();
                // Before the node can say that it is busy: a caller that retries must know of its task.
                yield TaskProgress { task: Some(task), ..TaskProgress::default() };
                FollowTask { task: id, after_position: 0, without_output, paced: true }
            }
        };
        let id = follow.task.clone();
        let mut progress = follow::follow(node.clone(), who.clone(), follow).boxed();
        if let Some(caller) = caller {
            progress = caller.follow(progress).await?;
        }
        loop {
            // No output is sent during a command, so a caller that awaits its result buffers little.
            let next = tokio::select! {
                biased;
                Some(command) = commands.next() => {
                    let command_result = Some(execute(&node, &who, &id, command).await.into());
                    Some(Ok(TaskProgress { command_result, ..TaskProgress::default() }))
                }
                next = progress.next() => next,
            };
            let Some(reply) = next else { break };
            yield reply?;
        }
    }
}

async fn execute(
    node: &Node,
    who: &Credentials,
    task: &str,
    command: Result<TaskCommand>,
) -> Result<Option<Task>> {
    match command? {
        TaskCommand::Stop { reason } => {
            let stop = Stop { environment: None, target: task.to_owned(), reason, key: None };
            Ok(tasks::stop(node, who, stop).await?.task)
        }
        TaskCommand::Answer(answer) => approvals::answer(node, who, answer).await.map(|_| None),
    }
}
