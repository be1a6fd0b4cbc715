//! Files that go with a task or a message.
//!
//! `collect` copies a caller's files into this machine's staging folder. For a link, `transfer` copies
//! them on into the staging folder over there. Either way, `hand_to` then gives them to their thread.

mod collect;
pub(crate) mod transfer;

use std::path::PathBuf;

pub(crate) use collect::{Collected, Sources};
use envlink_lifecycle::{Attachment, Position};
use envlink_platform::private;
use envlink_policy::{Code, EnvironmentId, Error, Result, ThreadId};

use crate::disk::disk_failure;
use crate::staging::staged;
use crate::step::Step;

/// Puts the files of the message at `position` where the thread may read them, and returns their paths.
pub(crate) fn hand_to(
    step: &mut Step<'_>,
    from: &EnvironmentId,
    attachments: &[Attachment],
    thread: &ThreadId,
    position: Position,
) -> Result<Vec<PathBuf>> {
    let (folder, mut paths) = (step.node.home.attachments(thread.as_str()), Vec::new());
    for (index, attachment) in attachments.iter().enumerate() {
        let source = staged(step.node, from, attachment);
        if !source.metadata().is_ok_and(|file| file.len() == attachment.size) {
            return Err(Error::invalid("an attachment has not arrived whole").help("send it again"));
        }
        let path = folder.join(attachment.file_name(position, index));
        // This refuses one order. As a failure of the node it would hold up every order behind it.
        let refusal = |cause| Error {
            code: Code::ThreadNotSendable,
            retryable: false,
            ..disk_failure(cause)
        };
        private::folder(&folder).and_then(|()| private::link(&source, &path)).map_err(refusal)?;
        paths.push(path);
    }
    Ok(paths)
}
