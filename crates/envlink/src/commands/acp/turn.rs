//! One prompt: sending it, showing the agent's work, passing requests to the editor, and applying the changes.

use envlink_api::{AnswerApproval, AnswerQuestion, Task};
use envlink_lifecycle::{Approval, Question, Status};
use envlink_policy::{Code, Error, Result};
use envlink_worktree::Checkout;
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use serde_json::{Value, json};

use super::editor::respond;
use super::session::{Command, Session};
use super::{content, updates};
use crate::commands::changes::{self, Found};
use crate::commands::conversation::{Message, failure_of};
use crate::commands::prompt::{Open, Reply};

const LEFT_CHANGES: &str =
    "they include changes from an earlier turn, which were not applied or were undone";

/// What the editor's user has been asked in this turn.
#[derive(Default)]
struct Asked {
    /// The id of the latest request, which an update may still show after its answer.
    id: Option<String>,
    /// Resolves to nothing if the editor gives no answer.
    reply: Option<BoxFuture<'static, Option<Reply>>>,
    note: Option<String>,
}

impl Session {
    pub(super) async fn take_turn(&mut self, blocks: &Value) -> Result<Value> {
        let unusable = |cause| {
            Error::new(Code::OrchestrationError, format!("cannot make a temporary folder: {cause}"))
        };
        let scratch = tempfile::tempdir().map_err(unusable)?;
        let message = content::message(blocks, &self.editor.folder, scratch.path())?;
        if !self.conversation.is_working() {
            self.has_left_changes = self.unapplied().is_some();
        }
        let answered = self.send(message).await?;
        self.save()?;
        let followed = self.follow(Asked { id: answered, ..Asked::default() }).await;
        self.save()?;
        self.update_pickers().await;
        followed.map(|reason| json!({ "stopReason": reason }))
    }

    /// A question that was shown as text takes the message as its answer. Returns the id of that question.
    async fn send(&mut self, message: Message) -> Result<Option<String>> {
        let open =
            self.conversation.task().and_then(Open::of).filter(|open| self.is_asked_in_text(open));
        if let Some(open @ Open::Question(question, _)) = &open {
            let answers = match question.form.fields.len() {
                1 => vec![message.text.clone()],
                _ => message.text.lines().map(str::to_owned).collect(),
            };
            match answer_to(question, Some(answers)).send(&self.conversation.client).await {
                Err(error) if error.code == Code::QuestionNotFound => {}
                answered => return answered.map(|()| Some(open.id())),
            }
        }
        let note = self.conversation.say(Message { proceed: self.proceeds, ..message }).await?;
        self.proceeds = false;
        note.inspect(|note| self.editor.tell(note));
        Ok(None)
    }

    /// Returns why the prompt has ended.
    async fn follow(&mut self, mut asked: Asked) -> Result<&'static str> {
        loop {
            tokio::select! {
                biased;
                command = self.commands.recv() => match command {
                    Some(Command::Cancel) => return self.cancel().await,
                    // The editor has loaded the session again, and the turn goes on there.
                    None => return Ok("cancelled"),
                    Some(Command::Pick(params, responder)) => respond(responder, self.pick(&params).await),
                    Some(Command::Prompt(_, responder)) => respond(responder, Err(Error::invalid("a turn is already running"))),
                },
                Some(reply) = OptionFuture::from(asked.reply.as_mut()) => self.on_reply(reply, &mut asked).await,
                progress = self.conversation.next() => {
                    let progress = progress?;
                    let shown = progress.items.iter().filter_map(|item| updates::of_item(item, &self.editor.folder));
                    shown.for_each(|update| self.editor.update(update));
                    progress.output_error.inspect(|error| self.editor.tell(&format!("The output is incomplete: {error}")));
                    match progress.task {
                        Some(task) if !self.conversation.is_working() => return self.finish(task).await,
                        Some(task) if self.on_update(&task, &mut asked) => return Ok("end_turn"),
                        _ => {}
                    }
                }
            }
        }
    }

    /// Returns whether the task waits for the editor's next message.
    fn on_update(&mut self, task: &Task, asked: &mut Asked) -> bool {
        let note = task.note.clone().filter(|_| task.status == Status::Queued);
        if std::mem::replace(&mut asked.note, note.clone()) != note {
            note.inspect(|note| self.editor.tell(note));
        }
        let open = Open::of(task);
        let id = open.as_ref().map(Open::id);
        if id == asked.id {
            return false;
        }
        if let Some((earlier, _)) = std::mem::replace(&mut asked.id, id).zip(asked.reply.take()) {
            self.editor.end_call(&earlier, false);
        }
        match &open {
            None => {}
            Some(open) if !open.can_be_typed() => self.editor.tell(&format!(
                "The agent is waiting for {}\n{}",
                open.describe().1,
                open.how_to_answer()
            )),
            Some(Open::Approval(approval)) => asked.reply = Some(self.ask_approval(approval)),
            Some(Open::Question(question, _)) if self.editor.shows_forms => {
                asked.reply = Some(self.ask_question(question.clone()))
            }
            Some(Open::Question(Question { form, .. }, _)) => {
                let lines = if form.fields.len() > 1 { ", one line for each" } else { "" };
                self.editor
                    .tell(&format!("{}\nYour next message is the answer{lines}.", form.describe()));
                return true;
            }
        }
        false
    }

    fn is_asked_in_text(&self, open: &Open) -> bool {
        !self.editor.shows_forms && open.can_be_typed()
    }

    fn ask_approval(&self, approval: &Approval) -> BoxFuture<'static, Option<Reply>> {
        let always =
            approval.kind.for_thread().map(|what| format!("Always allow {what} in this thread"));
        let options = [
            Some(("allow_once", "Allow")),
            always.as_deref().map(|name| ("allow_always", name)),
            Some(("reject_once", "Deny")),
        ];
        let call = updates::of_approval(approval, &self.editor.folder);
        let chosen =
            self.editor.ask_permission(call, &Vec::from_iter(options.into_iter().flatten()));
        let approval = approval.approval_id.to_string();
        let reply = |kind: String| {
            let for_thread = kind == "allow_always";
            Reply::Approval(AnswerApproval {
                approval,
                allow: for_thread || kind == "allow_once",
                for_thread,
                message: None,
            })
        };
        chosen.map(|kind| kind.map(reply)).boxed()
    }

    fn ask_question(&self, question: Question) -> BoxFuture<'static, Option<Reply>> {
        let filled = self.editor.request("elicitation/create", updates::of_form(&question.form));
        let reply = move |filled: Value| {
            let answers = (filled["action"].as_str()? == "accept")
                .then(|| updates::answers_in(&filled["content"], &question.form));
            Some(answer_to(&question, answers))
        };
        filled.map(reply).boxed()
    }

    async fn on_reply(&mut self, reply: Option<Reply>, asked: &mut Asked) {
        asked.reply = None;
        if let Some(Reply::Approval(answer)) = &reply {
            self.editor.end_call(&answer.approval, answer.allow);
        }
        let Some(task) = self.conversation.task().cloned() else { return };
        let Some(reply) = reply else {
            return Open::of(&task).iter().for_each(|open| {
                self.editor.tell(&format!("The task is still waiting. {}", open.how_to_answer()))
            });
        };
        let is_form = matches!(reply, Reply::Question(_));
        if let Err(error) = reply.send(&self.conversation.client).await {
            self.editor.tell(&error.to_string());
            if error.retryable || (is_form && error.code == Code::InvalidRequest) {
                asked.id = None;
                self.on_update(&task, asked);
            }
        }
    }

    /// Waits for the end, unless the link is down: the stop then follows when it is back.
    async fn cancel(&mut self) -> Result<&'static str> {
        self.conversation.stop().await?;
        let ended = async {
            while self.conversation.is_working() && self.conversation.next().await.is_ok() {}
        };
        if tokio::time::timeout(envlink_policy::limits::LINK_PATIENCE, ended).await.is_ok() {
            self.tell_unapplied();
        }
        Ok("cancelled")
    }

    async fn finish(&mut self, task: Task) -> Result<&'static str> {
        // A turn that was cut short may have left a file half written.
        if let Some(error) = failure_of(&task) {
            self.tell_unapplied();
            return Err(error);
        }
        task.note.as_ref().inspect(|note| self.editor.tell(note));
        if task.changes.as_ref().is_none_or(|changes| changes.branch.is_none()) {
            return Ok("end_turn");
        }
        let id = format!("apply-{}", task.task_id);
        let found = self.changes_of(task)?;
        let left = self.has_left_changes.then(|| LEFT_CHANGES.to_owned());
        let agrees = match found
            .warning()?
            .into_iter()
            .chain(left)
            .reduce(|one, other| format!("{one}, and {other}"))
        {
            None => true,
            Some(warning) => {
                let call = json!({ "toolCallId": id, "title": format!("Apply its changes? Note that {warning}"), "kind": "edit" });
                let chosen = self.editor.ask_permission(
                    call,
                    &[("allow_once", "Apply"), ("reject_once", "Do not apply")],
                );
                let agrees = chosen.await.is_some_and(|kind| kind == "allow_once");
                self.editor.end_call(&id, agrees);
                agrees
            }
        };
        if !agrees && self.has_left_changes {
            self.tell_unapplied();
            return Ok("end_turn");
        }
        let home = self.home.clone();
        let applied = tokio::task::spawn_blocking(move || found.apply_unread(&home, agrees)).await;
        let (_, text) =
            applied.map_err(|cause| Error::new(Code::OrchestrationError, cause.to_string()))??;
        self.editor.tell(&text);
        Ok("end_turn")
    }

    fn changes_of(&self, task: Task) -> Result<Found> {
        Found::seen_from(Checkout::containing(&self.editor.folder).ok(), task)
    }

    fn unapplied(&self) -> Option<Found> {
        let found = self.changes_of(self.conversation.task()?.clone()).ok()?;
        found.are_unapplied().unwrap_or(true).then_some(found)
    }

    pub(super) fn tell_unapplied(&self) {
        self.unapplied().inspect(|found| self.editor.tell(&changes::describe(&found.changes)));
    }
}

/// Without `answers`, it is declined.
fn answer_to(question: &Question, answers: Option<Vec<String>>) -> Reply {
    Reply::Question(AnswerQuestion {
        target: question.thread_id.to_string(),
        position: Some(question.position),
        decline: answers.is_none(),
        answers: answers.unwrap_or_default(),
        by_person: true,
    })
}
