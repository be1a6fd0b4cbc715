//! Routing an answer to a question, which is this machine's or one further on.

use envlink_api::AnswerQuestion;
use envlink_lifecycle::{Question, Task};
use envlink_policy::text::quoted;
use envlink_policy::{Action, Actor, Caller, Code, Error};

use crate::failure::Result;
use crate::links::Forward;
use crate::txn::Txn;
use crate::{audit, lookup, threads};

/// Where an answer has to go next, and as what.
pub type Onward = Option<(Forward, AnswerQuestion)>;

/// A question, and if it is on another machine, the task that waits for it.
type Pending = (Question, Option<Task>);

/// Answers a question here, or permits passing the answer on. Each machine on the path checks it.
pub fn answer(
    txn: &mut Txn<'_>,
    actor: &Actor,
    typed: &AnswerQuestion,
) -> Result<(Question, Onward)> {
    actor.may_write()?;
    let by_person = match actor {
        Actor::Owner | Actor::Device { .. } => true,
        Actor::Link { claims, .. } => typed.by_person && claims.thread_id.is_none(),
        Actor::Client { .. } | Actor::Thread { .. } => false,
    };
    let (question, task) = find(txn, actor, typed)?;
    let (target, position) = (question.thread_id.to_string(), Some(question.position));
    let request = AnswerQuestion { target, position, by_person, ..typed.clone() };
    let Some((peer, task)) = task.and_then(|task| Some((task.link.clone()?, task))) else {
        threads::questions::answer(txn, actor, &question, &request)?;
        return Ok((question, None));
    };
    let link = lookup::link_of(txn, &peer)?;
    audit::device_over_link(txn, actor, &peer, Action::Sent, "answered a question")?;
    let forward = match task.caller.thread_id().filter(|_| matches!(actor, Actor::Link { .. })) {
        Some(parent) => {
            let parent = lookup::load_thread(txn, parent)?;
            let permit = lookup::reach(txn, actor, parent.facts())?
                .pass_answer_to_question(&link.reference())?;
            Forward::new(permit, link)?
        }
        None => Forward::to_write(txn, actor, link, None)?,
    };
    Ok((question, Some((forward, request))))
}

/// The open questions that no agent is going to answer, each with a task that waits for it.
pub(crate) fn for_owner(txn: &Txn<'_>) -> Result<Vec<(Question, Task)>> {
    let mut found: Vec<(Question, Task)> = Vec::new();
    for task in txn.db.tasks.waiting()? {
        let Some(question) = task.pending_question().cloned() else { continue };
        let is_put_to_owner =
            task.caller == Caller::Owner && task.child_id() == Some(&question.thread_id);
        if (is_put_to_owner || question.form.needs_person)
            && !found.iter().any(|(known, _)| known.is_same(&question))
        {
            found.push((question, task));
        }
    }
    Ok(found)
}

/// Whether a task here still shows it.
pub fn is_shown(txn: &Txn<'_>, question: &Question) -> Result<bool> {
    Ok(txn
        .db
        .tasks
        .waiting_elsewhere()?
        .iter()
        .any(|task| task.pending_question() == Some(question)))
}

/// An open question by the id of its thread, or of a task that waits for it.
fn find(txn: &Txn<'_>, actor: &Actor, request: &AnswerQuestion) -> Result<Pending> {
    let (prefix, mut named) = (lookup::id_prefix(txn, actor, &request.target)?, Vec::new());
    for task in txn.db.tasks.waiting_with_prefix(&prefix)? {
        named.extend(lookup::reach_task(txn, actor, &task)?.map(|_| task));
    }
    // A task over a link leads only over that link, whatever another peer says that it waits for.
    let leads_to = |task: &Task, (open, via): &Pending| {
        task.pending_question().is_some_and(|own| own.is_same(open))
            && via.as_ref().is_none_or(|via| task.link.is_none() || task.link == via.link)
    };
    let mut found = pending(txn, actor)?;
    found.retain(|open| {
        open.0.thread_id.as_str().starts_with(&prefix)
            || named.iter().any(|task| leads_to(task, open))
    });
    found.retain(|(open, _)| request.position.is_none_or(|position| position == open.position));
    Ok(lookup::unique(found, &request.target)?.ok_or_else(|| {
        let message = format!("the question of {} is no longer open, or does not exist", quoted(&request.target));
        Error::new(Code::QuestionNotFound, message)
            .help("it may have been answered, or its turn may have ended; you can still send the thread a message")
    })?)
}

/// The open questions that `actor` may know of.
fn pending(txn: &Txn<'_>, actor: &Actor) -> Result<Vec<Pending>> {
    let mut all = Vec::new();
    for thread in txn.db.threads.waiting()? {
        if let Some(question) = thread.run().question()
            && lookup::reach(txn, actor, thread.facts())?.read().is_ok()
        {
            all.push((question.clone(), None));
        }
    }
    for task in txn.db.tasks.waiting_elsewhere()? {
        let Some(question) = task.pending_question().cloned() else { continue };
        let is_visible =
            match task.caller.thread_id().filter(|_| matches!(actor, Actor::Link { .. })) {
                Some(parent) => actor.sees_thread(lookup::load_thread(txn, parent)?.facts()),
                None => lookup::reach_task(txn, actor, &task)?.is_some(),
            };
        // Work that came back to this machine shows its question twice, and the first is the real one.
        let is_known = |(known, via): &Pending| {
            known.is_same(&question) && via.as_ref().is_none_or(|via| via.link == task.link)
        };
        if is_visible && !all.iter().any(is_known) {
            all.push((question, Some(task)));
        }
    }
    Ok(all)
}
