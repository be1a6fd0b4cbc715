//! Taking a caller's files, as they are at the call.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use envlink_lifecycle::Attachment;
use envlink_platform::{files, real_path};
use envlink_policy::text::quoted;
use envlink_policy::{Actor, Code, Error, Result, limits};
use tempfile::TempPath;

use crate::credentials::Asker;
use crate::disk::{blocking, disk_failure};
use crate::node::Node;
use crate::staging::{stage, staged};

/// Files that a caller may attach: each as it was typed, and where it really is.
#[derive(Default)]
pub(crate) struct Sources(Vec<(PathBuf, PathBuf)>);

/// Files that are in this machine's staging folder, and where each really came from.
#[derive(Clone, Default)]
pub(crate) struct Collected(Vec<(Attachment, PathBuf)>);

impl Sources {
    pub(crate) fn find(node: &Node, asker: &Asker, paths: &[PathBuf]) -> Result<Self> {
        limits::ATTACHMENTS.check(paths.len())?;
        let resolve = |typed: &PathBuf| {
            asker.actor.may_write()?;
            let from = asker.folder.clone().unwrap_or_default();
            let path = from.join(envlink_platform::expand_tilde(typed));
            // A file that is out of reach is refused in the same words whether it is there or not.
            let source = real_path(&path).unwrap_or(path);
            check(node, &asker.actor, &source).map(|()| (typed.clone(), source))
        };
        paths.iter().map(resolve).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Refuses what [`Self::collect`] would, and copies nothing.
    pub(crate) async fn check(self) -> Result<()> {
        blocking(move || {
            self.0.iter().try_for_each(|(typed, source)| open(typed, source).map(drop))
        })
        .await
    }

    pub(crate) async fn collect(self, node: &Node) -> Result<Collected> {
        let node = node.clone();
        blocking(move || {
            let copy =
                |(typed, source): (PathBuf, PathBuf)| Ok((copy(&node, &typed, &source)?, source));
            let copies: Vec<_> = self.0.into_iter().map(copy).collect::<Result<_>>()?;
            // From here on they may be an order's, and have to outlast a caller that hangs up.
            let keep = |((attachment, mut path), source): ((_, TempPath), _)| {
                path.disable_cleanup(true);
                (attachment, source)
            };
            Ok(Collected(copies.into_iter().map(keep).collect()))
        })
        .await
    }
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
        for (attachment, _) in self.0.iter().filter(|_| !is_needed) {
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
        || secrets.any(|secret| files::is_same_file(&secret, source))
    {
        return Err(Error::denied("the node's own key, store and config cannot be attached"));
    }
    Ok(())
}

fn open(typed: &Path, source: &Path) -> Result<File> {
    let file = files::open_regular_file(source).map_err(|cause| {
        cannot_attach(typed, Error::invalid(cause.to_string()).help("name a file that can be read"))
    })?;
    check_size(typed, file.metadata().map_err(disk_failure)?.len()).map(|()| file)
}

fn copy(node: &Node, typed: &Path, source: &Path) -> Result<(Attachment, TempPath)> {
    let (file, name) =
        (open(typed, source)?, typed.file_name().unwrap_or_default().to_string_lossy());
    stage(node, name.chars().take(limits::NAME.max).collect(), |copy| {
        // The file may still be growing.
        let mut most = file.take(limits::ATTACHMENT_BYTES.max as u64 + 1);
        check_size(typed, std::io::copy(&mut most, copy).map_err(disk_failure)?)
    })
}

fn check_size(typed: &Path, size: u64) -> Result<()> {
    let checked = limits::ATTACHMENT_BYTES.check(size.try_into().unwrap_or(usize::MAX));
    checked.map_err(|error| cannot_attach(typed, error))
}

fn cannot_attach(typed: &Path, error: Error) -> Error {
    let message = format!("cannot attach {}: {}", quoted(&typed.to_string_lossy()), error.message);
    Error { message, ..error }
}
