//! Uploading the files and the code of a link's commands ahead of them. Other commands pass meanwhile.

use std::convert::Infallible;
use std::path::PathBuf;

use envlink_api::{DeliverWithCode, SyncCode};
use envlink_engine::Topic;
use envlink_engine::peers::sender::{self, Upload};
use envlink_lifecycle::{Feature, Message, PeerCommand, Work};
use envlink_policy::{Class, Error, Result};

use crate::arrived::Route;
use crate::attachments::transfer;
use crate::code::outbound::{self, Destination, GIT_PATIENCE};
use crate::code::update::{self, Prepared};
use crate::node::Node;
use crate::remote::Remote;
use crate::staging;

pub(super) async fn run(node: &Node, remote: &Remote, features: &[Feature]) -> Result<Infallible> {
    let changes = node.signals.subscribe([Topic::Uploads(remote.peer().clone())]);
    loop {
        let peer = remote.peer().clone();
        let Some(mut next) = node.read(move |txn| sender::next_upload(txn, &peer)).await? else {
            changes.changed().await;
            continue;
        };
        let is_known = next.command.work.needs().all(|need| features.contains(&need));
        if is_known && deliver_with_code(node, remote, &next).await? {
            continue;
        }
        let uploaded = match is_known {
            true => upload(node, remote, &mut next.command, next.checkout).await,
            false => Err(remote.incompatible()),
        };
        let outcome = match uploaded {
            Err(error) if ends_connection(&error) => return Err(error),
            Err(error) if error.link.is_none() => Err(remote.link().reference().not_sent(error)),
            outcome => outcome,
        };
        let peer = remote.peer().clone();
        node.write(move |txn| sender::uploaded(txn, peer, &next.command, outcome)).await?;
    }
}

/// Returns whether the command has left the outbox.
async fn deliver_with_code(node: &Node, remote: &Remote, next: &Upload) -> Result<bool> {
    let Upload { command, checkout: Some(top), was_sent: false } = next else { return Ok(false) };
    let Work::Start { spec, .. } = &command.work else { return Ok(false) };
    let route = Route::of(Some(remote.peer()), spec).filter(|_| spec.attachments.is_empty());
    let Some(route) = route else { return Ok(false) };
    let Some(Prepared { update, contexts }) =
        update::prepare(node, &route, spec, top.clone()).await
    else {
        return Ok(false);
    };
    let (peer, id) = (remote.peer().clone(), command.id.clone());
    if !node.write(move |txn| sender::mark_sent(txn, &peer, &id)).await? {
        return Ok(true);
    }
    let request = DeliverWithCode { order: command.clone(), update };
    let answer = match as_caller(remote, command).call_slow(request, GIT_PATIENCE).await {
        Ok(mut reply) => reply.answers.pop(),
        Err(error) if ends_connection(&error) => return Err(error),
        Err(_) => return Ok(false),
    };
    let (is_answered, peer, command) =
        (answer.is_some(), remote.link().peer.clone(), command.clone());
    if is_answered {
        node.arrived.insert(route, contexts);
    }
    node.write(move |txn| sender::store_answer(txn, &peer, command, answer)).await?;
    Ok(is_answered)
}

fn as_caller(remote: &Remote, command: &PeerCommand) -> Remote {
    let mut remote = remote.clone();
    remote.forward.claims = command.claims.clone();
    remote
}

fn ends_connection(error: &Error) -> bool {
    matches!(error.code.class(), Class::Unreachable | Class::Unlinked)
}

/// Returns what the caller should know about the folder that its task will get.
async fn upload(
    node: &Node,
    remote: &Remote,
    command: &mut PeerCommand,
    checkout: Option<PathBuf>,
) -> Result<Option<String>> {
    let (task, mut as_caller) = (command.work.expected_task().cloned(), as_caller(remote, command));
    let remark = match (&mut command.work, checkout) {
        (Work::Start { spec, .. }, checkout) if spec.source.is_some() => {
            as_caller.forward.starts = true;
            let remark;
            (*spec, remark) = outbound::send(
                node,
                Destination::Link(&as_caller, task.as_ref()),
                spec.clone(),
                checkout,
            )
            .await?;
            remark
        }
        (Work::Send(Message { sync: Some(context), hold: Some(hold), .. }), Some(checkout)) => {
            let sync = SyncCode { task_id: hold.task_id.clone(), context: context.clone() };
            outbound::sync(node, Destination::Link(&as_caller, task.as_ref()), sync, checkout)
                .await?
        }
        _ => None,
    };
    for attachment in command.work.attachments() {
        let path = staging::path(&node.home, node.id(), &attachment.id);
        transfer::send_file(remote, attachment, &path, false, drop).await?;
    }
    Ok(remark)
}
