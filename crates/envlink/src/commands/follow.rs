//! Streaming a task to the terminal until it ends.

use std::io::{IsTerminal, stderr, stdout};

use envlink_api::{AnswerApproval, FollowTask, Stop, Task, TaskProgress};
use envlink_client::Client;
use envlink_lifecycle::{Approval, Item, ItemKind, Position, Status};
use envlink_platform::signal::Interrupts;
use envlink_policy::{Code, Error, Result};
use futures::StreamExt;

use super::approvals;
use super::prompt::Prompt;
use crate::output::{self, Exit, Output};

pub(super) struct Follower<'a> {
    client: &'a Client,
    output: Output,
    task: Task,
    /// What has been said about it, so that nothing is said twice.
    told: Option<String>,
    after: Position,
    /// The output so far ends in the middle of a line.
    mid_line: bool,
    interrupts: Option<Interrupts>,
    /// Ctrl-C was pressed, so the thread's note of the stop is no news.
    is_stopping: bool,
    /// Whether standard output and standard error were terminals. One that has hung up no longer says so.
    terminals: [bool; 2],
    prompt: Prompt,
}

impl<'a> Follower<'a> {
    pub(super) fn new(client: &'a Client, output: Output, task: Task) -> Self {
        Self {
            client,
            output,
            task,
            told: None,
            after: 0,
            mid_line: false,
            interrupts: None,
            is_stopping: false,
            terminals: [stdout().is_terminal(), stderr().is_terminal()],
            prompt: Prompt::default(),
        }
    }

    pub(super) fn stopping_on(self, interrupts: Interrupts) -> Self {
        Self { interrupts: Some(interrupts), ..self }
    }

    pub(super) async fn follow(mut self) -> Result<Exit> {
        while let Err(error) = self.listen().await {
            match self.client.comes_back_after(&error).await {
                true => {}
                false if error.code == Code::NodeUnreachable => {
                    let id = &self.task.task_id;
                    return Err(error.help(format!(
                        "start it with `envlink serve`, then `envlink show {id} --follow` goes on"
                    )));
                }
                false => return Err(error),
            }
        }
        self.conclude()
    }

    /// Returns when there is nothing more to wait for.
    async fn listen(&mut self) -> Result<()> {
        let (task, without_output) = (self.task.task_id.to_string(), self.output.is_json());
        let mut stream = self
            .client
            .stream(FollowTask { task, after_position: self.after, without_output })
            .await?;
        loop {
            tokio::select! {
                progress = stream.next() => {
                    let Some(TaskProgress { task, items }) = progress.transpose()? else { return Ok(()) };
                    for item in items {
                        if let Err(error) = self.show(&item) {
                            self.stop_unread(item.stderr).await;
                            return Err(error);
                        }
                    }
                    if let Some(task) = task {
                        self.update(task).await;
                    }
                }
                (approval, allow) = self.prompt.answer() => {
                    let answer = AnswerApproval { approval: approval.to_string(), allow, for_thread: false, message: None };
                    // Someone else may have answered first. The task goes on either way.
                    if let Err(error) = self.client.call(answer).await {
                        output::complain(&error);
                        // The task has not changed, so no update would put the question again.
                        if let Some(open) = self.task.pending_approval.clone().filter(|_| error.retryable) {
                            self.ask(&open).await;
                        }
                    }
                }
                Some(()) = interrupted(&mut self.interrupts) => {
                    if !self.stop().await? {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Returns whether the stop was confirmed, so that the rest of the output is worth waiting for.
    async fn stop(&mut self) -> Result<bool> {
        self.say("Stopping the task.");
        self.is_stopping = true;
        let request = Stop {
            environment: None,
            target: self.task.task_id.to_string(),
            reason: None,
            key: None,
        };
        if let Some(task) = self.client.call(request).await?.task {
            self.task = task;
        }
        Ok(self.task.status.is_final())
    }

    /// Stops a task that this command started and whose output cannot be written, as a failed write
    /// would stop it locally. A closed terminal leaves it running.
    async fn stop_unread(&self, stderr: bool) {
        if self.interrupts.is_none() || self.terminals[usize::from(stderr)] {
            return;
        }
        let request = Stop {
            environment: None,
            target: self.task.task_id.to_string(),
            reason: Some("its output could no longer be written".into()),
            key: None,
        };
        if let Err(error) = self.client.call(request).await {
            output::attention("warning", &format!("the task could not be stopped: {error}"));
        }
    }

    fn show(&mut self, item: &Item) -> Result<()> {
        self.after = item.position;
        match item.kind {
            ItemKind::Reply => {
                self.mid_line = !item.content.ends_with(b"\n");
                return if item.stderr {
                    output::relay_stderr(&item.content)
                } else {
                    output::relay(&item.content)
                };
            }
            ItemKind::Note if self.is_stopping => {}
            ItemKind::Tool | ItemKind::Report | ItemKind::RefusedSend | ItemKind::Note => {
                self.say(&format!("[{}] {}", item.kind, item.text()));
            }
            ItemKind::Message | ItemKind::Approval | ItemKind::Notification => {}
        }
        Ok(())
    }

    async fn update(&mut self, task: Task) {
        let approval = task.pending_approval.clone();
        let news = approval
            .as_ref()
            .map(|approval| approval.approval_id.to_string())
            .or(task.note.clone());
        let is_new =
            !task.status.is_final() && std::mem::replace(&mut self.told, news.clone()) != news;
        self.task = task;
        match (approval, news) {
            (Some(approval), _) if is_new => {
                self.end_line();
                output::attention("approval needed", &approvals::describe(&approval));
                self.ask(&approval).await;
            }
            (Some(_), _) => {}
            (None, news) => {
                self.prompt.withdraw();
                news.filter(|_| is_new).iter().for_each(|note| self.say(note));
            }
        }
    }

    async fn ask(&mut self, approval: &Approval) {
        if !self.prompt.ask(approval).await {
            output::progress(&approvals::how_to_answer(approval));
        }
    }

    fn conclude(mut self) -> Result<Exit> {
        self.end_line();
        let task = &self.task;
        if self.output.is_json() {
            self.output.result(task, |_| String::new())?;
        } else if let Some(error) = &task.error {
            output::complain(error);
            // A command's standard error has just been shown.
            let unseen = error.stderr.iter().filter(|_| error.code != Code::CommandFailed);
            unseen.for_each(|stderr| output::progress(stderr.trim_end()));
        } else if task.status != Status::Completed {
            let note = task.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
            output::complain(&Error::invalid(format!(
                "task {} is {}{note}",
                task.task_id, task.status
            )));
        } else if let Some(note) = task.note.as_ref().filter(|_| task.note != self.told) {
            output::attention("warning", note);
        }
        if let Some(changes) = task.changes.as_ref().filter(|_| !self.output.is_json()) {
            output::progress(&super::changes::describe(changes));
        }
        Ok(if task.status == Status::Completed { Exit::Done } else { Exit::NotCompleted })
    }

    fn say(&mut self, text: &str) {
        self.end_line();
        output::progress(text);
    }

    /// Standard output stays exactly what the child wrote, so the line is ended on standard error.
    fn end_line(&mut self) {
        if std::mem::take(&mut self.mid_line) && stdout().is_terminal() {
            output::progress("");
        }
    }
}

async fn interrupted(interrupts: &mut Option<Interrupts>) -> Option<()> {
    interrupts.as_mut()?.recv().await
}
