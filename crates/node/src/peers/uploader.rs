//! Uploading the files and the code of a link's commands ahead of them. Other commands pass meanwhile.

use std::convert::Infallible;
use std::path::PathBuf;

use envlink_engine::Topic;
use envlink_engine::peers::sender;
use envlink_lifecycle::{Feature, PeerCommand, Work};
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
    let mut remark = None;
    if let Work::Start { spec, .. } = &mut command.work
        && spec.source.is_some()
    {
        let mut remote = remote.clone();
        (remote.forward.claims, remote.forward.starts) = (command.claims.clone(), true);
        (*spec, remark) =
            outbound::send(node, Destination::Link(&remote), spec.clone(), checkout).await?;
    }
    for attachment in command.work.attachments() {
        let path = staging::path(&node.home, node.id(), &attachment.id);
        transfer::send_file(remote, attachment, &path, false).await?;
    }
    Ok(remark)
}
