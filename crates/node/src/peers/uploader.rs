//! Uploading the files and the code of a link's commands ahead of them. Other commands pass meanwhile.

use std::convert::Infallible;
use std::path::PathBuf;

use envlink_api::SyncCode;
use envlink_engine::Topic;
use envlink_engine::peers::sender;
use envlink_lifecycle::{Feature, Message, PeerCommand, Work};
use envlink_policy::{Class, Result};

use crate::attachments::transfer;
use crate::code::outbound::{self, Destination};
use crate::node::Node;
use crate::remote::Remote;
use crate::staging;

pub(super) async fn run(node: &Node, remote: &Remote, features: &[Feature]) -> Result<Infallible> {
    let changes = node.signals.subscribe([Topic::Uploads(remote.peer().clone())]);
    loop {
        let peer = remote.peer().clone();
        let Some((mut command, checkout)) =
            node.read(move |txn| sender::next_upload(txn, &peer)).await?
        else {
            changes.changed().await;
            continue;
        };
        let uploaded = match command.work.needs().all(|need| features.contains(&need)) {
            true => upload(node, remote, &mut command, checkout).await,
            false => Err(remote.incompatible()),
        };
        let outcome = match uploaded {
            Err(error) if matches!(error.code.class(), Class::Unreachable | Class::Unlinked) => {
                return Err(error);
            }
            Err(error) if error.link.is_none() => Err(remote.link().reference().not_sent(error)),
            outcome => outcome,
        };
        let peer = remote.peer().clone();
        node.write(move |txn| sender::uploaded(txn, peer, &command, outcome)).await?;
    }
}

/// Returns what the caller should know about the folder that its task will get.
async fn upload(
    node: &Node,
    remote: &Remote,
    command: &mut PeerCommand,
    checkout: Option<PathBuf>,
) -> Result<Option<String>> {
    let (task, mut as_caller) = (command.work.expected_task().cloned(), remote.clone());
    as_caller.forward.claims = command.claims.clone();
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
