//! Taking a caller's files, as they are at the call.

use std::io::Read;
use std::path::{Path, PathBuf};

use envlink_lifecycle::Attachment;
use envlink_mesh::crypto::{copy_and_fingerprint, random};
use envlink_platform::{files, private, real_path};
use envlink_policy::text::quoted;
use envlink_policy::{Actor, Code, Error, Result, limits};

use super::{blocking, disk_failure, stage_here, staged};
use crate::credentials::Credentials;
use crate::node::Node;

/// Files that are in this machine's staging folder, and where each really came from.
#[derive(Clone, Default)]
pub(crate) struct Collected(Vec<(Attachment, PathBuf)>);

pub(crate) async fn collect(
    node: &Node,
    who: &Credentials,

    paths: Vec<PathBuf>,
) -> Result<Collected> {
    if paths.is_empty() {
        return Ok(Collected::default());
    }
    limits::ATTACHMENTS.check(paths.len())?;
    let sources = node.act(who, move |step, asker| {
        asker.actor.may_write()?;
        let from = asker.folder.clone().unwrap_or_default();
        let resolve = |typed: PathBuf| {
            let path = from.join(envlink_platform::expand_tilde(&typed));
            // A file that is out of reach is refused in the same words whether it is there or not.
            let source = real_path(&path).unwrap_or(path);
            check(step.node, &asker.actor, &source).map(|()| (typed, source))
        };
        paths.into_iter().map(resolve).collect()
    });
    let (sources, node): (Vec<_>, _) = (sources.await?, node.clone());
    blocking(move || {
        let mut collected = Collected::default();
        for (typed, source) in sources {
            let attachment =
                stage(&node, &typed, &source).inspect_err(|_| collected.remove(&node))?;
            collected.0.push((attachment, source));
        }
        Ok(collected)
    })
    .await
}

impl Collected {
    /// The attachments, if `actor` may still read them all: it may have been narrowed while they were
    /// being copied.
    pub(crate) fn judged(self, node: &Node, actor: &Actor) -> Result<Vec<Attachment>> {
        self.0
            .into_iter()
            .map(|(attachment, source)| check(node, actor, &source).map(|()| attachment))
            .collect()
    }

    /// Removes the copies, unless their order may still be in an outbox.
    pub(crate) fn release(&self, node: &Node, outcome: &Result<envlink_store::Request>) {
        let is_needed = match outcome {
            Ok(made) => made.order_id.is_some(),
            Err(error) => error.code == Code::OrchestrationError,
        };
        if !is_needed {
            self.remove(node);
        }
    }

    fn remove(&self, node: &Node) {
        for (attachment, _) in &self.0 {
            // It may be with its thread already. One that stays is cleared out when it is stale.
            let _ = std::fs::remove_file(staged(node, &node.host.environment_id, attachment));
        }
    }
}

fn check(node: &Node, actor: &Actor, source: &Path) -> Result<()> {
    let own = actor.caller().thread_id().map(|thread| node.home.attachments(thread.as_str()));
    actor.may_attach(source, own.as_deref(), node.home.path())?;
    // The config can hold providers' keys. A secret is known under any other name too.
    let state = std::fs::read_dir(node.home.state()).into_iter().flatten().flatten();
    let mut secrets = state.map(|entry| entry.path()).chain([node.home.config()]);
    if source.starts_with(node.home.state())
        || secrets.any(|secret| files::are_same(&secret, source))
    {
        return Err(Error::denied("the node's own key, store and config cannot be attached"));
    }
    Ok(())
}

fn stage(node: &Node, typed: &Path, source: &Path) -> Result<Attachment> {
    let shown = quoted(&typed.to_string_lossy());
    let file = files::open_exactly(source).map_err(|cause| {
        Error::invalid(format!("cannot attach {shown}: {cause}"))
            .help("name a file that can be read")
    })?;
    let check_size = |size: u64| {
        let too_large = |error: Error| Error {
            message: format!("cannot attach {shown}: {}", error.message),
            ..error
        };
        limits::ATTACHMENT_BYTES.check(size.try_into().unwrap_or(usize::MAX)).map_err(too_large)
    };
    check_size(file.metadata().map_err(disk_failure)?.len())?;

    let name = typed
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .chars()
        .take(limits::NAME.max)
        .collect();
    let mut attachment = Attachment { id: random()?.into(), name, size: 0, sha256: String::new() };
    let path = stage_here(node, &attachment)?;
    let copy = || {
        let mut copy = private::file(&path)?;
        // The file may still be growing.
        let copied =
            copy_and_fingerprint(file.take(limits::ATTACHMENT_BYTES.max as u64 + 1), &mut copy)?;
        copy.sync_all().and_then(|()| private::sync_folder_of(&path)).map(|()| copied)
    };
    let copied = copy()
        .map_err(disk_failure)
        .and_then(|(size, sha256)| check_size(size).map(|()| (size, sha256)));
    (attachment.size, attachment.sha256) =
        copied.inspect_err(|_| drop(std::fs::remove_file(&path)))?;
    Ok(attachment)
}
