//! Opening and answering the questions of this machine's threads.

use envlink_api::AnswerQuestion;
use envlink_lifecycle::{Answer, Form, ItemKind, Question};
use envlink_policy::{Action, Actor, Error, ThreadId};

use super::runs;
use crate::audit::{self, About};
use crate::effect::{Effect, WorkerCommand};
use crate::failure::{Result, refuse};
use crate::txn::Txn;
use crate::{lookup, transcript};

pub fn open(txn: &mut Txn<'_>, id: &ThreadId, form: Form) -> Result<()> {
    let (mut thread, text) = (lookup::load_thread(txn, id)?, form.describe());
    let question = Question {
        environment_id: txn.here().clone(),
        label: txn.host().label.clone(),
        thread_id: id.clone(),
        position: txn.db.items.last_position(id)? + 1,
        form,
        opened_at: txn.now,
    };
    if thread.put_question(question) {
        transcript::add(txn, &thread, ItemKind::Question, &text, None)?;
        runs::save(txn, &mut thread, None)?;
    }
    Ok(())
}

/// The first answer that fits wins: it closes the question, and the next finds none.
pub(crate) fn answer(
    txn: &mut Txn<'_>,
    actor: &Actor,
    question: &Question,
    request: &AnswerQuestion,
) -> Result<()> {
    let mut thread = lookup::load_thread(txn, &question.thread_id)?;
    let permit = lookup::reach(txn, actor, thread.facts())?.answer_question()?;
    let (answer, text) = if request.decline {
        (Answer::Deny { message: None }, format!("declined by {actor}"))
    } else if question.form.needs_person && !request.by_person {
        let error = Error::denied(
            "only a person may answer a secret, or a form that is not the agent's own",
        );
        return refuse(
            error.help(format!("ask your user to run `envlink answer {}`", question.thread_id)),
        );
    } else {
        let given = question.form.record(&question.form.read(&request.answers)?);
        let who = if request.by_person { "a person" } else { "an agent" };
        let answers = request.answers.iter().cloned().map(Into::into).collect();
        (Answer::Fill(answers), format!("answered by {actor} ({who}): {given}"))
    };
    transcript::add(
        txn,
        &thread,
        ItemKind::Question,
        &text,
        permit.sender().map(|own| &own.thread_id),
    )?;
    let what = if request.decline { "declined a question" } else { "answered a question" };
    audit::record(txn, actor, Action::Sent, About::thread(thread.id()), what.to_owned())?;
    thread.close_question(&permit);
    txn.after_commit(Effect::Worker(thread.id().clone(), WorkerCommand::HoldAnswer(answer)));
    runs::save(txn, &mut thread, None)
}
