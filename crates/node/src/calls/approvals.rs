//! Answering approvals, here or further on, and watching the open ones.

use async_stream::try_stream;
use envlink_api::{AnswerApproval, Approvals, WatchApprovals};
use envlink_engine::auth::Credentials;
use envlink_engine::notifications::Shown;
use envlink_engine::{Topic, Txn, approvals};
use envlink_lifecycle::Approval;
use envlink_policy::{Actor, Result};
use futures::Stream;

use super::routing::until_closed;
use crate::node::Node;
use crate::remote::Remote;

pub(crate) async fn answer(
    node: &Node,
    who: &Credentials,
    request: AnswerApproval,
) -> Result<Approval> {
    let typed = request.clone();
    let routed = node.write_as(who, move |txn, caller| {
        Ok((approvals::answer(txn, caller, &typed)?, caller.actor.clone()))
    });
    let ((approval, forward), actor) = routed.await?;
    let Some(forward) = forward else { return Ok(approval) };
    let id = approval.approval_id.clone();
    Remote::new(node, forward)?
        .call(AnswerApproval { approval: id.to_string(), ..request.clone() })
        .await?;

    let answered = approval.clone();
    node.write(move |txn| approvals::audit_answer(txn, &actor, &request, &answered)).await?;
    let is_open = move |txn: &Txn<'_>| {
        Ok(approvals::list(txn, &Actor::Owner)?.iter().any(|open| open.approval_id == id))
    };
    until_closed(node, is_open).await.map(|()| approval)
}

pub(crate) fn watch(
    node: Node,
    who: Credentials,
    _: WatchApprovals,
) -> impl Stream<Item = Result<Approvals>> {
    try_stream! {
        let is_attended = node.read_as(&who, |_, caller| Ok(caller.is_attended)).await?;
        let _showing = is_attended.then(|| node.terminals.show(Shown::AllApprovals));
        let (changes, mut told) = (node.signals.subscribe([Topic::Work]), None);
        loop {
            let approvals = node.read_as(&who, |txn, caller| approvals::list(txn, caller)).await?;
            if told.replace(approvals.clone()).as_ref() != Some(&approvals) {
                yield Approvals { approvals };
            }
            changes.debounced().await;
        }
    }
}
