//! Messages to a thread, and reports from one.

use envlink_lifecycle::{
    Assignment, Attachment, Delivery, ItemKind, Letter, Receipt, Report, SendMode, check_message,
};
use envlink_policy::text::one_line;
use envlink_policy::{Actor, Code, EnvironmentId, Error, Passage, Reach, Result, TaskId, ThreadId};
use envlink_store::Action;

use super::{runs, start, transcript};
use crate::lookup;
use crate::signals::Topic;
use crate::step::{About, Step};
use crate::tasks::results;

/// What a thread is told of a send to it that was refused: who tried and why, and not the text.
pub(crate) struct RefusedSend {
    target: ThreadId,
    sender: Option<ThreadId>,
    text: String,
}

pub(super) fn send(
    step: &mut Step<'_>,
    actor: &Actor,
    from: &EnvironmentId,
    letter: Letter,
) -> Result<Receipt> {
    let Letter { thread, message, mode, attachments, hold } = letter;
    check_message(&message)?;
    Attachment::check_all(&attachments)?;
    let is_reportable = attachments.is_empty() && Letter::is_reportable(mode, &message);
    let mut thread = match actor.starter_named(&thread) {
        Some(starter) if starter.environment_id == step.node.host.environment_id => {
            super::load(step, &starter.thread_id)?
        }
        Some(starter) if is_reportable => {
            return as_report(step, actor, &starter.thread_id, &message);
        }
        Some(_) => {
            return Err(Error::denied(
                "cannot send files, a steer, a restart or a slash command to a parent on another machine",
            )
            .help("send plain text, which arrives as a report"));
        }
        None => lookup::thread(step, actor, &thread)?,
    };
    let thread_id = thread.id().clone();
    let held = held(step, from, hold.as_ref().map(|hold| &hold.task_id), &thread_id)?;
    if hold.is_some() && held.is_none() {
        return Err(Error::new(
            Code::TaskNotFound,
            "the sender's task for that thread is not known",
        ));
    }

    let reach = Reach { holds_task: held.is_some(), ..lookup::reach(step, actor, thread.facts())? };
    let permit = match reach.send(is_reportable) {
        Ok(Passage::Message(permit)) => permit,
        Ok(Passage::Report) => return as_report(step, actor, &thread_id, &message),
        Err(error) => {
            let sender = actor.thread_ref(&step.node.host).map(|sender| sender.thread_id);
            let text = format!("A send from {actor} was refused: {}", error.message);
            step.refused_send = Some(RefusedSend { target: thread_id, sender, text });
            return Err(error);
        }
    };
    if mode == SendMode::Steer {
        let message = format!(
            "the provider \"{}\" cannot be steered in the middle of a turn",
            thread.facts().provider
        );
        return Err(Error::new(Code::ThreadNotSendable, message)
            .help("send with mode queue, or with restart to cut the turn short"));
    }
    // The sender hears now what would otherwise fail the run.
    runs::held(step, &thread).map_err(|error| match error.code {
        Code::OrchestrationError => error,
        _ => Error { code: Code::ThreadNotSendable, ..error },
    })?;

    let sender = permit.sender().map(|sender| &sender.thread_id);
    let position = transcript::message(step, &thread, &message, sender, from, &attachments)?;
    let (delivery, effect) = match mode {
        SendMode::Restart => thread.restart(&permit, position)?,
        _ => (thread.enqueue(&permit, position)?, None),
    };
    super::save(step, &mut thread, effect)?;
    step.audit(
        actor,
        Action::Sent,
        About::thread(&thread_id),
        format!("sent: {}", one_line(&message, 80)),
    )?;

    let task_id = match hold.zip(held) {
        Some((hold, mut held)) if hold.join && held.takes_messages() => {
            held.join(position);
            step.tx.assignments.put(&held)?;
            Some(hold.task_id)
        }
        Some((hold, _)) => start::assign(step, from, &hold.next_task_id, &thread_id, position)
            .map(|()| Some(hold.next_task_id))?,
        None => None,
    };
    Ok(Receipt { thread_id, delivery: Some(delivery), task_id, state: None })
}

fn as_report(step: &mut Step<'_>, actor: &Actor, to: &ThreadId, text: &str) -> Result<Receipt> {
    report(step, actor, text)?;
    let delivery = Some(Delivery::Reported);
    Ok(Receipt { thread_id: to.clone(), delivery, task_id: None, state: None })
}

/// The assignment that bears out a caller's word that it holds `task` for `thread`.
pub(super) fn held(
    step: &Step<'_>,
    from: &EnvironmentId,
    task: Option<&TaskId>,
    thread: &ThreadId,
) -> Result<Option<Assignment>> {
    let assignment = task.map(|task| step.tx.assignments.get(from, task)).transpose()?.flatten();
    Ok(assignment.filter(|assignment| assignment.thread_id == *thread))
}

/// A report goes to the thread's latest task, which is how it finds whoever started the thread.
pub(crate) fn report(step: &mut Step<'_>, actor: &Actor, text: &str) -> Result<()> {
    actor.may_write()?;
    let caller = actor.caller();
    let assignment =
        caller.thread_id().map(|id| step.tx.assignments.latest_of(id)).transpose()?.flatten();
    let Some(mut assignment) = assignment else {
        return Err(Error::denied(
            "only a thread that was delegated or launched has someone to report to",
        )
        .help("tell your user directly"));
    };
    assignment.reports += 1;
    step.tx.assignments.put(&assignment)?;
    let Assignment { from, task_id, thread_id, reports: number, .. } = assignment;
    let mut thread = super::load(step, &thread_id)?;
    thread.count_report()?;
    transcript::add_from(step, &thread, ItemKind::Report, text, Some(&thread_id))?;
    super::save(step, &mut thread, None)?;

    let report = Report { number, text: text.to_owned(), at: step.now };
    if from == step.node.host.environment_id {
        return results::report(step, None, &task_id, &report);
    }
    step.tx.events.add(&from, &task_id, Some(&report))?;
    step.publish(Topic::Events(from));
    Ok(())
}

impl RefusedSend {
    /// A sender that keeps trying leaves one note.
    pub(crate) fn note(self, step: &mut Step<'_>) -> Result<()> {
        let last = step.tx.items.get(&self.target, step.tx.items.last_position(&self.target)?)?;
        if last.is_none_or(|last| last.content != self.text.as_bytes()) {
            let target = super::load(step, &self.target)?;
            transcript::add_from(
                step,
                &target,
                ItemKind::RefusedSend,
                &self.text,
                self.sender.as_ref(),
            )?;
        }
        Ok(())
    }
}
