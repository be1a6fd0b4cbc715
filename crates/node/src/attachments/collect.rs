//! Taking a caller's files, as they are at the call.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use envlink_engine::auth::Credentials;
use envlink_engine::requests::PayloadPlan;
use envlink_lifecycle::Attachment;
use envlink_platform::{Home, expand_tilde, files, real_path};
use envlink_policy::text::quoted;
use envlink_policy::{Error, Result, limits};
use tempfile::TempPath;

use crate::files::{blocking, disk_failure, entries};
use crate::node::Node;
use crate::staging::stage;

/// Files that a caller may attach: each as it was typed, and where it really is.
pub(crate) struct Sources(Vec<(PathBuf, PathBuf)>);

impl Sources {
    pub(crate) async fn find(node: &Node, who: &Credentials, plan: &PayloadPlan) -> Result<Self> {
        match Self::resolve(node, plan).await {
            Err(refusal) => Err(node.audited(who, refusal).await),
            found => found,
        }
    }

    async fn resolve(node: &Node, plan: &PayloadPlan) -> Result<Self> {
        let (node, actor, typed) = (node.clone(), plan.actor.clone(), plan.files.clone());
        let folder = plan.folder.clone().unwrap_or_default();
        let resolve = move |typed: PathBuf| {
            let path = folder.join(expand_tilde(&typed));
            // A file that is out of reach is refused in the same words whether it is there or not.
            let source = real_path(&path).unwrap_or(path);
            node.engine.settings().folders.check_attachable(&actor, &source)?;
            check_not_secret(&node.home, &source).map(|()| (typed, source))
        };
        blocking(move || typed.into_iter().map(resolve).collect::<Result<_>>().map(Self)).await
    }

    /// Refuses what [`Self::collect`] would, and copies nothing.
    pub(crate) async fn check(self) -> Result<()> {
        blocking(move || {
            self.0.iter().try_for_each(|(typed, source)| open(typed, source).map(drop))
        })
        .await
    }

    /// Stages the files. Each comes with where it really came from.
    pub(crate) async fn collect(self, node: &Node) -> Result<Vec<(Attachment, PathBuf)>> {
        let staging = node.staging();
        blocking(move || {
            let copy = |(typed, source): (PathBuf, PathBuf)| {
                Ok((copy(&staging, &typed, &source)?, source))
            };
            let copies: Vec<_> = self.0.into_iter().map(copy).collect::<Result<_>>()?;
            // From here on they may be a command's, and have to outlast a caller that hangs up.
            let keep = |((attachment, mut path), source): ((_, TempPath), _)| {
                path.disable_cleanup(true);
                (attachment, source)
            };
            Ok(copies.into_iter().map(keep).collect())
        })
        .await
    }
}

/// The config can contain providers' keys. A secret is recognised under any other name too.
pub(crate) fn check_not_secret(home: &Home, source: &Path) -> Result<()> {
    let mut secrets = entries(&home.state()).chain([home.config()]);
    if source.starts_with(home.state())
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

fn copy(staging: &Path, typed: &Path, source: &Path) -> Result<(Attachment, TempPath)> {
    let (file, name) =
        (open(typed, source)?, typed.file_name().unwrap_or_default().to_string_lossy());
    stage(staging, name.chars().take(limits::NAME.max).collect(), |copy| {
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
