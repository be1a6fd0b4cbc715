//! What a run in a sandbox needs before it begins, and leaves behind.

use std::path::Path;

use envlink_engine::sandbox;
use envlink_lifecycle::RunSpec;
use envlink_policy::{Result, ThreadId};
use envlink_worktree::SandboxFolder;

use crate::files::blocking;
use crate::node::Node;

/// From here on, the node takes `top` for a folder that a sandbox has written. It does nothing for other runs.
pub(super) async fn mark_folder(
    spec: &mut RunSpec,
    top: &Path,
    mirror: Option<&Path>,
) -> Result<()> {
    let Some(sandbox) = &mut spec.sandbox else { return Ok(()) };
    let (top, mirror) = (top.to_owned(), mirror.map(Path::to_owned));
    let marked = blocking(move || {
        SandboxFolder::mark(&top, mirror.as_deref())
            .map(|folder| (folder.repository_files(), folder))
    });
    let (files, folder) = marked.await?;
    (sandbox.top, sandbox.kept) = (folder.top().to_owned(), Some(folder.marker()));
    sandbox.readable.extend(files);
    Ok(())
}

/// Names the hosts that the thread was refused since its last run ended.
pub(super) async fn refusals(node: &Node, thread: &ThreadId) -> Option<String> {
    let (hosts, id) =
        (Some(node.sandboxes.take_refusals(thread)).filter(|all| !all.is_empty())?, thread.clone());
    node.read(move |txn| sandbox::refusal(txn, &id, &hosts)).await.ok()
}
