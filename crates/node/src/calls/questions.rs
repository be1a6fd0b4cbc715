//! Answering questions, here or further on.

use envlink_api::AnswerQuestion;
use envlink_engine::auth::Credentials;
use envlink_engine::{Topic, questions};
use envlink_lifecycle::Question;
use envlink_policy::{Result, limits};

use crate::node::Node;
use crate::remote::Remote;

/// Returns once no task here shows the question any more.
pub(crate) async fn answer(
    node: &Node,
    who: &Credentials,
    request: AnswerQuestion,
) -> Result<Question> {
    let routed = node.write_as(who, move |txn, caller| questions::answer(txn, caller, &request));
    let (question, onward) = routed.await?;
    let Some((forward, request)) = onward else { return Ok(question) };
    let changes = node.signals.subscribe([Topic::Work]);
    Remote::new(node, forward)?.call(request).await?;
    let closed = async {
        loop {
            let answered = question.clone();
            if !node.read(move |txn| questions::is_shown(txn, &answered)).await? {
                return Ok(());
            }
            changes.changed().await;
        }
    };
    let closed = tokio::time::timeout(limits::LINK_PATIENCE, closed).await;
    closed.unwrap_or(Ok(())).map(|()| question)
}
