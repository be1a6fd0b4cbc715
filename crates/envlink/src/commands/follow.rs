//! Streaming a task to the terminal until it ends.

use std::io::{IsTerminal, stderr, stdout};
use std::time::Duration;

use envlink_api::{FollowTask, Task, TaskCommand, TaskProgress};
use envlink_client::{AttachedTask, Client};
use envlink_lifecycle::{Item, ItemKind, Position, Status, TimeLimit};
use envlink_platform::signal::Interrupts;
use envlink_policy::{Code, Error, Result, TaskId};
use tokio::time::Instant;

use super::items::{missing_output, progress_line};
use super::prompt::{Open, Prompt, Reply};
use crate::output::{self, Exit, Output};

/// For a command, a task's note is printed only once it has lasted this long.
pub(super) const QUIET: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    /// Prints the task's progress, and exits with whether it completed.
    Task,
    /// Prints only unusual events, and exits with the command's status.
    Command,
    /// The same, for a command that draws on this terminal.
    Terminal,
}

pub(super) struct Follower<'a> {
    client: &'a Client,
    attached: AttachedTask,
    output: Output,
    style: Style,
    task: Task,
    tells_changes: bool,
    /// The node chooses its machine, which has not been printed yet.
    tells_machine: bool,
    /// When to tell the task's note, if it is still the same by then.
    note_due: Option<Instant>,
    /// What has been said about it, so that nothing is said twice.
    told: Option<String>,
    after: Position,
    /// The output so far ends in the middle of a line.
    mid_line: bool,
    /// How many line breaks an agent's latest message lacks, to stand apart from its next.
    missing_breaks: usize,
    /// Something has come between that message and whatever the agent writes next.
    is_between_messages: bool,
    latest_note: Option<String>,
    interrupts: Option<Interrupts>,
    /// Ctrl-C was pressed, so the thread's note about the stop is not printed.
    is_stopping: bool,
    /// Whether standard output and standard error were terminals. One that has hung up no longer says so.
    terminals: [bool; 2],
    /// Why some of the output was not written.
    incomplete: Option<Error>,
    prompt: Prompt,
}

impl<'a> Follower<'a> {
    pub(super) fn new(client: &'a Client, output: Output, task: Task) -> Self {
        Self {
            client,
            attached: AttachedTask::follow(client, follow_request(&task, output)),
            output,
            style: Style::Task,
            task,
            tells_changes: true,
            tells_machine: false,
            note_due: None,
            told: None,
            after: 0,
            mid_line: false,
            missing_breaks: 0,
            is_between_messages: false,
            latest_note: None,
            interrupts: None,
            is_stopping: false,
            terminals: [stdout().is_terminal(), stderr().is_terminal()],
            incomplete: None,
            prompt: Prompt::default(),
        }
    }

    /// For the command that started the task. The task then runs no faster than its output is
    /// written, and Ctrl-C or a failed write stops it.
    pub(super) fn started_here(self, attached: AttachedTask, interrupts: Interrupts) -> Self {
        Self { attached, interrupts: Some(interrupts), ..self }
    }

    pub(super) fn style(self, style: Style) -> Self {
        Self { style, ..self }
    }

    pub(super) fn tells_changes(self, tells_changes: bool) -> Self {
        Self { tells_changes, ..self }
    }

    /// Only on a terminal, since a command's standard error is its own.
    pub(super) fn tells_machine(self, is_chosen: bool) -> Self {
        Self { tells_machine: is_chosen && self.terminals[1], ..self }
    }

    /// Leaves out the output up to `after`.
    pub(super) fn after(self, after: Position) -> Self {
        let request =
            FollowTask { after_position: after, ..follow_request(&self.task, self.output) };
        Self { attached: AttachedTask::follow(self.client, request), after, ..self }
    }

    pub(super) fn task_id(&self) -> &TaskId {
        &self.task.task_id
    }

    pub(super) async fn follow(mut self) -> Result<Exit> {
        while let Err(mut error) = self.listen().await {
            // A failed write is reported as it is, whatever else has gone wrong since.
            output::stdout::check()?;
            if self.client.comes_back_after(&error).await {
                let (after_position, paced) = (self.after, self.has_started_it());
                let request =
                    FollowTask { after_position, paced, ..follow_request(&self.task, self.output) };
                self.attached = AttachedTask::follow(self.client, request);
                continue;
            }
            let id = &self.task.task_id;
            if error.code == Code::NodeUnreachable {
                error = error.help(format!(
                    "start it with `envlink serve`, then resume with `envlink show {id} --follow`"
                ));
            }
            return Err(match self.has_started_it() {
                true => error.after(&format!("task {id} was started")),
                false => error,
            });
        }
        self.conclude()
    }

    fn has_started_it(&self) -> bool {
        self.interrupts.is_some()
    }

    /// Returns when there is nothing more to wait for.
    async fn listen(&mut self) -> Result<()> {
        loop {
            tokio::select! {
                progress = self.attached.next() => {
                    let TaskProgress { task, items, output_error, .. } = progress?;
                    self.tell_machine();
                    // Each write is a trip to another thread.
                    for item in Item::join_replies(items) {
                        if !self.show(item).await? {
                            return Ok(());
                        }
                    }
                    if let Some(error) = output_error {
                        let message = format!("the output is incomplete: {}", error.message);
                        self.incomplete = Some(Error { message, ..error });
                    }
                    let Some(task) = task else { continue };
                    let has_ended = task.status.is_final();
                    self.update(task).await;
                    if has_ended {
                        return Ok(());
                    }
                }
                Some(()) = reached(self.note_due) => self.tell_note(),
                reply = self.prompt.answer() => self.send(reply).await,
                Some(()) = interrupted(&mut self.interrupts) => {
                    if !self.stop().await? {
                        return Ok(());
                    }
                }
            }
        }
    }

    async fn send(&mut self, reply: Reply) {
        let sent = match reply {
            Reply::Approval(answer) => {
                self.attached.command(TaskCommand::Answer(answer)).await.map(drop)
            }
            Reply::Question(answer) => self.client.call(answer).await.map(drop),
        };
        // Someone else may have answered first. The task goes on either way.
        if let Err(error) = sent {
            output::complain(&error);
            // The task has not changed, so no update would put the question again.
            if error.retryable {
                self.ask().await;
            }
        }
    }

    /// For Ctrl-C. Returns whether the rest of the output is worth waiting for: only the first time,
    /// and if the stop was confirmed.
    async fn stop(&mut self) -> Result<bool> {
        if !std::mem::replace(&mut self.is_stopping, true) {
            self.say("Stopping the task.");
            if let Some(task) = self.attached.command(TaskCommand::Stop { reason: None }).await? {
                self.task = task;
            }
            if self.task.status == Status::Cancelled {
                return Ok(true);
            }
        }
        if self.task.status == Status::Completed && !self.output.is_json() {
            let message = "the output is incomplete: the task had ended, and Ctrl-C interrupted printing the rest";
            let help = format!("`envlink show {} --follow` prints it again", self.task.task_id);
            self.incomplete = Some(Error::new(Code::OrchestrationError, message).help(help));
        }
        Ok(false)
    }

    /// Stops a task that this command started and whose output cannot be written, as a failed write
    /// would stop it locally. A closed terminal leaves it running.
    async fn stop_unread(&mut self, stderr: bool) {
        if !self.has_started_it() || self.terminals[usize::from(stderr)] {
            return;
        }
        let reason = Some("its output could no longer be written".to_owned());
        if let Err(error) = self.attached.command(TaskCommand::Stop { reason }).await {
            output::attention("warning", &format!("the task could not be stopped: {error}"));
        }
    }

    /// Returns whether to go on.
    async fn show(&mut self, item: Item) -> Result<bool> {
        self.after = item.position;
        if item.is_gap() {
            self.incomplete = Some(missing_output());
        }
        self.is_between_messages |=
            matches!(item.kind, ItemKind::Tool | ItemKind::Notification | ItemKind::Note);
        if item.kind == ItemKind::Note {
            self.latest_note = Some(item.text().into_owned());
        }
        match item.kind {
            ItemKind::Reply => return self.write(item).await,
            ItemKind::Note if self.is_stopping && !item.is_gap() => {}
            // The task's error is about to say the same.
            ItemKind::Note if TimeLimit::is_note(&item.text()) => {}
            _ => progress_line(&item).iter().for_each(|line| self.say(line)),
        }
        Ok(true)
    }

    /// Puts a blank line between an agent's messages. A command's output stays exactly as it is.
    fn separate(&mut self, content: &mut Vec<u8>) {
        let is_agent = self.task.provider_instance_id.as_ref().is_some_and(|id| !id.is_shell());
        let is_break = |byte: &&u8| **byte == b'\n';
        // On a terminal, the line about what came between them already does that.
        let is_apart = self.terminals[0] && !self.mid_line;
        if std::mem::take(&mut self.is_between_messages) && is_agent && !is_apart {
            let breaks =
                self.missing_breaks.saturating_sub(content.iter().take_while(is_break).count());
            content.splice(..0, std::iter::repeat_n(b'\n', breaks));
        }
        self.missing_breaks = 2 - content.iter().rev().take(2).take_while(is_break).count();
    }

    /// Writes on another thread, so that Ctrl-C still works while a full pipe blocks the write.
    async fn write(&mut self, Item { mut content, stderr, .. }: Item) -> Result<bool> {
        self.separate(&mut content);
        self.mid_line = !content.ends_with(b"\n");
        let relay = match stderr {
            true => output::relay_stderr,
            false if self.style == Style::Terminal => output::relay_raw,
            false => output::relay,
        };
        let mut writing = tokio::task::spawn_blocking(move || relay(&content));
        let written = loop {
            tokio::select! {
                written = &mut writing => break written,
                Some(()) = interrupted(&mut self.interrupts) => {
                    if !self.stop().await? {
                        return Ok(false);
                    }
                }
            }
        };
        let written = written
            .unwrap_or_else(|cause| Err(output::stdout::fail("standard output", &cause.into())));
        if written.is_err() {
            self.stop_unread(stderr).await;
        }
        written.map(|()| true)
    }

    async fn update(&mut self, task: Task) {
        let is_drawn = self.terminals[1] && !self.output.is_json();
        if is_drawn && self.task.transfer.is_some() {
            output::transfer(None);
        }
        let has_same_note = task.note == self.task.note;
        self.task = task;
        self.tell_machine();
        let (is_open, due) = (!self.task.status.is_final(), self.note_due.take());
        match Open::of(&self.task) {
            Some(open) => {
                if self.told.replace(open.id()) != Some(open.id()) {
                    let (heading, text) = open.describe();
                    self.end_line();
                    output::attention(heading, &text);
                    self.ask().await;
                }
            }
            None => {
                self.prompt.withdraw();
                let is_routine = self
                    .task
                    .note
                    .as_ref()
                    .is_some_and(|note| note.contains(envlink_lifecycle::Task::FETCHING));
                if is_open && !is_routine && (self.style == Style::Task || self.task.note.is_none())
                {
                    self.tell_note();
                } else if is_open {
                    self.note_due = due.filter(|_| has_same_note).or(Some(Instant::now() + QUIET));
                }
            }
        }
        if is_drawn && self.task.transfer.is_some() {
            self.end_line();
            output::transfer(self.task.transfer.as_ref());
        }
    }

    fn tell_machine(&mut self) {
        let child = self.task.remote_child.as_ref().filter(|child| child.thread_id.is_some());
        if let Some(label) = child.filter(|_| self.tells_machine).map(|child| child.label.clone()) {
            self.tells_machine = false;
            self.say(&format!("It runs on \"{label}\"."));
        }
    }

    fn tell_note(&mut self) {
        self.note_due = None;
        let earlier = std::mem::replace(&mut self.told, self.task.note.clone());
        let untold = self.told.as_ref().and_then(|note| untold(note, earlier.as_deref()));
        untold.iter().for_each(|note| self.say(note));
    }

    async fn ask(&mut self) {
        let Some(open) = Open::of(&self.task) else { return };
        let elsewhere = open.how_to_answer();
        if !self.prompt.ask(open).await {
            output::progress(&elsewhere);
        }
    }

    fn conclude(mut self) -> Result<Exit> {
        let (is_task, status) = (self.style == Style::Task, self.command_status());
        let changes =
            self.task.changes.clone().filter(|changes| is_task || changes.branch.is_some());
        if is_task || status.is_none() || changes.is_some() || self.task.note.is_some() {
            self.end_line();
        }
        let task = &self.task;
        if self.output.is_json() {
            self.output.result(task, |_| String::new())?;
        } else if !is_task && status.is_some() {
            let help = task.error.iter().filter_map(|error| error.help.as_ref());
            help.for_each(|help| output::attention("help", help));
        } else if let Some(error) = &task.error {
            output::complain(error);
            // A command's standard error has just been shown.
            let unseen = error.stderr.iter().filter(|_| error.code != Code::CommandFailed);
            unseen.for_each(|stderr| output::progress(stderr.trim_end()));
        } else if task.status != Status::Completed
            && (is_task || !self.is_stopping || task.status != Status::Cancelled)
        {
            let note = task.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
            output::complain(&Error::invalid(format!(
                "task {} is {}{note}",
                task.task_id, task.status
            )));
        }
        let is_told =
            self.output.is_json() || (task.error.is_none() && task.status != Status::Completed);
        let is_error =
            |note: &str| task.error.as_ref().is_some_and(|error| error.message.ends_with(note));
        let note = task.note.as_ref().filter(|note| !is_told && !is_error(note));
        if let Some(note) = note.and_then(|note| untold(note, self.told.as_deref()))
            && self.latest_note.as_ref().is_none_or(|shown| !note.ends_with(shown))
        {
            output::attention("note", &note);
        }
        if let Some(changes) =
            changes.as_ref().filter(|_| self.tells_changes && !self.output.is_json())
        {
            output::progress(&super::changes::describe(changes));
        }
        self.incomplete.iter().for_each(output::complain);
        let timed_out = task.error.as_ref().is_some_and(|error| error.code == Code::TimedOut);
        Ok(match (task.status, &self.incomplete) {
            _ if !is_task => match status.filter(|_| self.incomplete.is_none()) {
                Some(status) => Exit::Status(status),
                None if timed_out => Exit::TIMED_OUT,
                None if self.is_stopping => Exit::INTERRUPTED,
                None => Exit::OWN_FAILURE,
            },
            (Status::Completed, None) => Exit::Done,
            (Status::Completed, Some(error)) => error.code.class().into(),
            _ => Exit::NotCompleted,
        })
    }

    /// The status that the command exited with, unless something else went wrong as well.
    fn command_status(&self) -> Option<u8> {
        match (self.task.status, &self.task.error) {
            (Status::Completed, _) => Some(0),
            (Status::Failed, Some(error)) if error.code == Code::CommandFailed => {
                // Windows has statuses that do not fit, and none of them may read as success.
                let status = u8::try_from(self.task.exit_code?).ok();
                Some(status.filter(|status| *status != 0).unwrap_or(1))
            }
            _ => None,
        }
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

fn follow_request(task: &Task, output: Output) -> FollowTask {
    let (task, without_output) = (task.task_id.to_string(), output.is_json());
    FollowTask { task, after_position: 0, without_output, paced: false }
}

/// The sentences of `note` that the one before it did not have.
fn untold(note: &str, earlier: Option<&str>) -> Option<String> {
    let is_new = |sentence: &&str| earlier.is_none_or(|told| !told.contains(sentence.trim_end()));
    let sentences: String = note.split_inclusive(". ").filter(is_new).collect();
    Some(sentences.trim_end().to_owned()).filter(|rest| !rest.is_empty())
}

async fn reached(time: Option<Instant>) -> Option<()> {
    tokio::time::sleep_until(time?).await;
    Some(())
}

async fn interrupted(interrupts: &mut Option<Interrupts>) -> Option<()> {
    interrupts.as_mut()?.recv().await
}
