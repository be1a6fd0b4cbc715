//! Asking a question with envlink's tool, and answering any, here or further on.

use std::time::Duration;

use envlink_api::{AnswerQuestion, AskCaller, CallerAnswer};
use envlink_engine::auth::Credentials;
use envlink_engine::questions;
use envlink_lifecycle::{Answer, Form, Question};
use envlink_policy::{Code, Error, Result};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::routing::until_closed;
use crate::asks::Ask;
use crate::node::Node;
use crate::remote::Remote;

pub(crate) async fn ask(
    node: &Node,
    who: &Credentials,
    request: AskCaller,
) -> Result<CallerAnswer> {
    let asking = node.read_as(who, |_, caller| Ok(caller.asking_thread()?.clone()));
    let (thread, form) = (asking.await?, Form::of_question(&request.question, request.choices)?);
    let ended =
        || Error::new(Code::ParentNotActive, "the run ended before the question was answered");
    let run = node.asks.to_run_of(&thread).ok_or_else(ended)?;

    let ((answer, answered), given_up) = (oneshot::channel(), CancellationToken::new());
    let _dropped = given_up.drop_guard_ref();
    let asked = async {
        run.send(Ask { form: form.clone(), answer, given_up: given_up.clone() }).await.ok()?;
        answered.await.ok()
    };
    tokio::pin!(asked);
    let answer =
        match tokio::time::timeout(request.timeout.unwrap_or(Duration::MAX), &mut asked).await {
            Ok(answer) => Some(answer.ok_or_else(ended)?),
            Err(_) => {
                given_up.cancel();
                asked.await
            }
        };
    Ok(match answer {
        Some(Answer::Fill(answers)) => {
            let answers = Vec::from_iter(answers.iter().map(|own| own.expose().to_owned()));
            CallerAnswer { answer: Some(form.record(&form.read(&answers)?)), timed_out: false }
        }
        declined => CallerAnswer { answer: None, timed_out: declined.is_none() },
    })
}

/// Returns once no task here shows the question any more.
pub(crate) async fn answer(
    node: &Node,
    who: &Credentials,
    request: AnswerQuestion,
) -> Result<Question> {
    let routed = node.write_as(who, move |txn, caller| questions::answer(txn, caller, &request));
    let (question, onward) = routed.await?;
    let Some((forward, request)) = onward else { return Ok(question) };
    Remote::new(node, forward)?.call(request).await?;
    let answered = question.clone();
    until_closed(node, move |txn| questions::is_shown(txn, &answered)).await.map(|()| question)
}
