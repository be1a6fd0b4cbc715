//! Messages to a thread, and reports from one.

use envlink_lifecycle::{
    Assignment, Attachment, Delivery, ItemKind, Message, Receipt, Report, SendMode, Steer, Thread,
    check_message,
};
use envlink_policy::text::one_line;
use envlink_policy::{
    Action, Actor, Code, EnvironmentId, Error, Offer, Reach, SendAs, SendPermit, TaskId, ThreadId,
};

use super::runs::Authorized;
use super::{events, runs, start};
use crate::audit::{self, About};
use crate::auth::Authenticated;
use crate::effect::{Effect, WorkerCommand};
use crate::failure::{CatchRefusal, Result, refuse};
use crate::settings::ProviderInfo;
use crate::tasks::results;
use crate::txn::{RefusedSend, Txn};
use crate::{lookup, transcript};

const PLAN_HAS_ENDED: &str =
    "\n\n[envlink] Plan mode has ended. You may now edit files and run commands.";

pub(super) fn send(txn: &mut Txn<'_>, caller: &Authenticated, sent: &Message) -> Result<Receipt> {
    let Message { thread, message, mode, attachments, hold, sync, proceed } = sent;
    let (actor, from) = (&caller.actor, caller.machine(txn));
    check_message(message)?;
    Attachment::check_all(attachments)?;
    let is_reportable = attachments.is_empty()
        && sync.is_none()
        && !proceed
        && Message::is_reportable(*mode, message);
    let mut thread = match actor.starter_named(thread) {
        Some(starter) if starter.environment_id == *txn.here() => {
            lookup::load_thread(txn, &starter.thread_id)?
        }
        Some(starter) if is_reportable => {
            return as_report(txn, actor, &starter.thread_id, message);
        }
        Some(_) => {
            let message = "cannot send files, a steer, a restart or a slash command to a parent on another machine";
            return refuse(
                Error::denied(message).help("send plain text, which arrives as a report"),
            );
        }
        None => lookup::thread(txn, actor, thread)?,
    };
    let thread_id = thread.id().clone();
    let current = assignment_for(txn, from, hold.as_ref().map(|hold| &hold.task_id), &thread_id)?;
    if hold.is_some() && current.is_none() {
        let message = "the sender's task for that thread is not known";
        return refuse(Error::new(Code::TaskNotFound, message));
    }

    let has_own_worktree =
        thread.facts().place.worktree.as_ref().is_some_and(|site| site.owner == *thread.id());
    if sync.is_some() && !(has_own_worktree && current.is_some()) {
        return refuse(Error::invalid("only the task that made a worktree can sync it"));
    }

    let reach = Reach { has_task: current.is_some(), ..lookup::reach(txn, actor, thread.facts())? };
    let permit = match reach.send(is_reportable) {
        Ok(SendAs::Message(permit)) => permit,
        Ok(SendAs::Report) => return as_report(txn, actor, &thread_id, message),
        Err(error) => {
            let sender = actor.thread_ref(txn.host()).map(|sender| sender.thread_id);
            let text = format!("A send from {actor} was refused: {}", error.message);
            txn.refused_send = Some(RefusedSend { target: thread_id, sender, text });
            return refuse(error);
        }
    };
    if *mode == SendMode::Steer {
        check_steer(txn, &thread, sent)?;
    }
    // The sender is told now what would otherwise fail the run.
    let authorized = runs::reauthorize(txn, &thread).catch_refusal()?;
    let Authorized { offer, .. } =
        authorized.map_err(|error| Error { code: Code::ThreadNotSendable, ..error })?;
    let mut text = message.clone();
    if *proceed {
        leave_plan(txn, actor, &mut thread, &permit, offer)?;
        text += PLAN_HAS_ENDED;
    }

    let position = txn.db.items.last_position(&thread_id)? + 1;
    let (delivery, effect) = match mode {
        SendMode::Restart => thread.restart(&permit, position)?,
        SendMode::Steer => (thread.steer(&permit, position)?, None),
        _ => (thread.enqueue(&permit, position)?, None),
    };
    thread.syncs.extend(sync.clone().map(|context| (position, context)));
    let task_id = match hold.as_ref().zip(current) {
        Some((hold, mut current)) if hold.join && current.takes_messages() => {
            current.join(position);
            txn.db.assignments.put(&current)?;
            Some(hold.task_id.clone())
        }
        Some((hold, _)) => {
            start::assign(txn, from, &hold.next_task_id, &thread_id, position)?;
            Some(hold.next_task_id.clone())
        }
        None => None,
    };
    let sender = permit.sender().map(|sender| &sender.thread_id);
    transcript::message(txn, &thread, &text, sender, from, attachments)?;
    if delivery == Delivery::Steered
        && let Some(item) = txn.db.items.get(&thread_id, position)?
    {
        let steer = Steer { message: position, text: item.text().into_owned() };
        txn.after_commit(Effect::Worker(thread_id.clone(), WorkerCommand::Steer(steer)));
    }
    runs::save(txn, &mut thread, effect)?;
    let what = format!("sent: {}", one_line(message, 80));
    audit::record(txn, actor, Action::Sent, About::thread(&thread_id), what)?;
    Ok(Receipt { thread_id, delivery: Some(delivery), task_id, state: None })
}

fn check_steer(txn: &Txn<'_>, thread: &Thread, sent: &Message) -> Result<()> {
    let provider = &thread.facts().provider;
    if sent.sync.is_some() {
        return refuse(
            Error::invalid("a sync cannot be sent into a running turn")
                .help("send it with mode queue"),
        );
    }
    if !txn.settings.provider(provider).is_some_and(ProviderInfo::steers) {
        let message =
            format!("the provider \"{provider}\" cannot be steered in the middle of a turn");
        let help = "send with mode queue, or with restart to interrupt the turn";
        return refuse(Error::new(Code::ThreadNotSendable, message).help(help));
    }
    Ok(())
}

/// Only between runs, so that nobody approves a plan before it is written.
fn leave_plan(
    txn: &mut Txn<'_>,
    actor: &Actor,
    thread: &mut Thread,
    send: &SendPermit,
    offer: &Offer,
) -> Result<()> {
    let permit = envlink_policy::proceed(send, actor, txn.host(), thread.facts(), offer)?;
    if thread.run().outcome().is_none() || !thread.queue.is_empty() {
        let error = Error::new(Code::ThreadNotSendable, "that thread is still planning");
        return refuse(error.help("wait for its plan, and then let it proceed"));
    }
    thread.proceed(permit);
    let what = format!("took the thread out of plan mode, into {}", permit.modes().runtime);
    audit::record(txn, actor, Action::ModeChanged, About::thread(thread.id()), what)
}

fn as_report(txn: &mut Txn<'_>, actor: &Actor, to: &ThreadId, text: &str) -> Result<Receipt> {
    report(txn, actor, text)?;
    let delivery = Some(Delivery::Reported);
    Ok(Receipt { thread_id: to.clone(), delivery, task_id: None, state: None })
}

/// The assignment of `task` from that machine, if `thread` is the one that does it.
pub(crate) fn assignment_for(
    txn: &Txn<'_>,
    from: &EnvironmentId,
    task: Option<&TaskId>,
    thread: &ThreadId,
) -> Result<Option<Assignment>> {
    let assignment = task.map_or(Ok(None), |task| txn.db.assignments.get(from, task))?;
    Ok(assignment.filter(|assignment| assignment.thread_id == *thread))
}

/// A report goes to the thread's latest task, and so to whoever started the thread.
pub(crate) fn report(txn: &mut Txn<'_>, actor: &Actor, text: &str) -> Result<()> {
    actor.may_write()?;
    let latest = actor.caller().thread_id().map_or(Ok(None), |id| txn.db.assignments.latest_of(id));
    let mut assignment = latest?.ok_or_else(|| {
        Error::denied("only a thread that was delegated or launched has someone to report to")
            .help("tell your user directly")
    })?;
    assignment.reports += 1;
    txn.db.assignments.put(&assignment)?;

    let mut thread = lookup::load_thread(txn, &assignment.thread_id)?;
    thread.count_report()?;
    transcript::add(txn, &thread, ItemKind::Report, text, Some(&assignment.thread_id))?;
    runs::save(txn, &mut thread, None)?;

    let report = Report { number: assignment.reports, text: text.to_owned(), at: txn.now };
    match assignment.from == *txn.here() {
        true => results::report(txn, None, &assignment.task_id, &report),
        false => events::emit(txn, assignment, Some(report)),
    }
}
