//! A task that is being followed, and commands for it.

use std::collections::VecDeque;

use envlink_api::{
    Attach, Duplex, FollowTask, StartTask, Stop, Task, TaskCommand, TaskProgress, status,
};
use envlink_policy::{Code, Error, Result};
use futures::{SinkExt, StreamExt};

use crate::{BusyPauses, Client};

pub struct AttachedTask {
    client: Client,
    /// Where a new stream goes on, after the node has ended one because it was busy.
    resume: FollowTask,
    stream: Option<Duplex<TaskCommand, TaskProgress>>,
    /// What arrived ahead of a command's result. The node sends no more once it has the command.
    backlog: VecDeque<Result<TaskProgress>>,
}

impl AttachedTask {
    /// It is tried once, so that no task is started twice.
    pub async fn start(client: &Client, start: StartTask) -> Result<(Task, Self)> {
        let without_output = start.without_output;
        let stream = client.call_once(Attach::Start(start.into())).await?;
        let resume =
            FollowTask { task: String::new(), after_position: 0, without_output, paced: true };
        let mut attached = Self { stream: Some(stream), ..Self::follow(client, resume) };
        let task = attached.receive().await?.task.ok_or_else(ended_early)?;
        attached.resume.task = task.task_id.to_string();
        Ok((task, attached))
    }

    pub fn follow(client: &Client, request: FollowTask) -> Self {
        Self { client: client.clone(), resume: request, stream: None, backlog: VecDeque::new() }
    }

    /// Waits while the node is busy. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<TaskProgress> {
        let mut pauses = BusyPauses::new();
        loop {
            let progress = match self.backlog.pop_front() {
                Some(progress) => progress,
                None => self.receive().await,
            };
            match progress {
                Err(error) if error == status::busy() => pauses.wait().await,
                Err(error) => return Err(error),
                Ok(progress) => {
                    if let Some(item) = progress.items.last() {
                        self.resume.after_position = item.position;
                    }
                    return Ok(progress);
                }
            }
        }
    }

    /// Returns the task, for a stop.
    pub async fn command(&mut self, command: TaskCommand) -> Result<Option<Task>> {
        if let Some(stream) = &mut self.stream {
            // If that fails the stream has ended, as its replies are about to say.
            let _ = stream.commands.send(command.clone()).await;
        }
        while self.stream.is_some() {
            match self.receive().await {
                Ok(TaskProgress { command_result: Some(result), .. }) => {
                    return result.error.map_or(Ok(result.task), Err);
                }
                other => self.backlog.push_back(other),
            }
        }
        // The node is too busy for a stream, or this one ended first. Short calls are still served.
        match command {
            TaskCommand::Stop { reason } => {
                let target = self.resume.task.clone();
                Ok(self
                    .client
                    .call(Stop { environment: None, target, reason, key: None })
                    .await?
                    .task)
            }
            TaskCommand::Answer(answer) => self.client.call(answer).await.map(|_| None),
        }
    }

    async fn receive(&mut self) -> Result<TaskProgress> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => self
                .stream
                .insert(self.client.call_once(Attach::Follow(self.resume.clone())).await?),
        };
        let reply = stream.replies.next().await.ok_or_else(ended_early);
        let reply = reply.and_then(|reply| reply.map_err(|failure| self.client.error(failure)));
        reply.inspect_err(|_| self.stream = None)
    }
}

fn ended_early() -> Error {
    Error::new(Code::NodeUnreachable, "the node stopped before it had answered")
}
