//! Taking a caller's code into a mirror.

use std::fs::File;
use std::path::{Path, PathBuf};

use envlink_api::{CodeImported, CodeOffered, ImportCode, OfferCode, SyncCode};
use envlink_engine::auth::Credentials;
use envlink_engine::code::{self, Import};
use envlink_lifecycle::TaskSpec;
use envlink_policy::{Error, Result, limits};
use envlink_store::Project;
use envlink_worktree::{Bundle, Checkout, Imported, Mirror, Offer, SandboxFolder};
use jiff::Timestamp;
use tempfile::TempPath;

use super::matching::{locate, source_of};
use crate::files::{blocking, disk_failure, is_older, remove_folder};
use crate::node::Node;
use crate::staging;

/// A file in each mirror, written when code is on its way for a thread that does not exist yet.
const LAST_OFFER: &str = "last-offer";

pub(crate) async fn offer(
    node: &Node,
    who: &Credentials,
    request: OfferCode,
) -> Result<CodeOffered> {
    let OfferCode { brief: mut spec, commits, only_asks, shallow, submodules, has_all_files, sync } =
        request;
    node.read_as(who, |_, caller| Ok(caller.may_write()?)).await?;
    let _receiving = node.receiving();
    limits::OFFERED_COMMITS.check(commits.len().max(shallow.len()))?;
    limits::SUBMODULES.check(submodules.len())?;
    let project = if sync.is_none() { locate(node, who, &mut spec).await? } else { None };
    let name = project.as_ref().map(|project| project.name.clone());
    let offered =
        CodeOffered { project: name, isolation: spec.isolation, ..CodeOffered::default() };

    if spec.base().is_none() && sync.is_none() {
        let secret = node.home.path().to_owned();
        let scratch = node.staging();
        let state = source_of(&spec)?.state;
        let compare = move || {
            // Work that is done in the folder can have written its settings.
            let tree =
                |own: Project| Checkout::at(&own.folder).untrusted()?.tree_id(&secret, &scratch);
            project.filter(|_| !only_asks).map(tree).transpose()
        };
        let tree = node.git.of(Some(who), None).await.run(compare).await;
        return Ok(CodeOffered {
            differs: tree.is_ok_and(|tree| tree.is_some_and(|tree| tree != state)),
            ..offered
        });
    }
    let Import { mirror, context, caller_folder, .. } = permit(node, who, spec, sync).await?;
    if only_asks {
        return Ok(offered);
    }
    let lock = node.git.of(Some(who), Some(&mirror)).await;
    lock.run(move || {
        // Only a checked pack comes out of a folder that a sandbox can write.
        let caller_folder =
            caller_folder.filter(|folder| SandboxFolder::containing(folder).is_none());
        let seed = match (caller_folder, project) {
            (Some(folder), _) => Some(Checkout::containing(&folder)?),
            (None, project) => project.map(|project| Checkout::at(&project.folder)),
        };
        let (folder, mirror) = (&mirror, Mirror::at(&mirror));
        mirror.prepare(seed.as_ref(), &submodules, &context)?;
        note_offer(folder)?;
        Ok(CodeOffered {
            known: mirror.known(&Offer { commits, shallow, submodules, has_all_files })?,
            is_partial: mirror.is_partial(),
            ..offered
        })
    })
    .await
}

pub(crate) async fn import(
    node: &Node,
    who: &Credentials,
    ImportCode { brief, pack, sync }: ImportCode,
) -> Result<CodeImported> {
    let Import { from, mirror, context, .. } = permit(node, who, brief, sync).await?;
    let _receiving = node.receiving();
    let (path, scratch) = (staging::path(&node.home, &from, &pack.id), node.staging());
    let lock = node.git.of(Some(who), Some(&mirror)).await;
    lock.run(move || {
        let path = TempPath::try_from_path(path).map_err(disk_failure)?;
        let file = File::open(&path)
            .map_err(|_| Error::invalid("the upload of the code is incomplete"))?;
        let Imported {
            is_usable,
            objects: missing,
            lfs_objects: missing_lfs,
            left_out,
            pointers,
            lacks_history,
        } = Mirror::at(&mirror).import(&Bundle::open(file, &scratch)?, &context, &scratch)?;
        Ok(CodeImported { is_usable, missing, missing_lfs, left_out, pointers, lacks_history })
    })
    .await
}

/// Keeps the mirror from being pruned before the thread exists.
pub(super) fn note_offer(mirror: &Path) -> Result<()> {
    std::fs::write(mirror.join(LAST_OFFER), "\n").map_err(disk_failure)
}

pub(super) async fn permit(
    node: &Node,
    who: &Credentials,
    spec: TaskSpec,
    sync: Option<SyncCode>,
) -> Result<Import> {
    node.read_as(who, move |txn, caller| match &sync {
        Some(sync) => code::permit_sync(txn, caller, sync),
        None => code::permit_import(txn, caller, &spec),
    })
    .await
}

/// Drops what no thread needs and what arrived before `time`: some of a mirror, or all of it.
pub(crate) async fn prune_mirror(node: &Node, mirror: PathBuf, time: Timestamp) -> Result<()> {
    let (lock, folder) = (node.git.on(&mirror).await, mirror.clone());
    let threads = node.write(move |txn| code::threads_of_mirror(txn, &folder)).await?;
    let (folder, last_offer) = (mirror.clone(), mirror.join(LAST_OFFER));
    let is_idle = blocking(move || {
        Ok(is_older(if last_offer.exists() { &last_offer } else { &folder }, time))
    });
    if threads.is_empty() && is_idle.await? {
        return remove_folder(mirror).await;
    }
    if let Err(cause) =
        lock.run(move || Mirror::at(&mirror).tidy(&threads, |path| is_older(path, time))).await
    {
        tracing::warn!(%cause, "a mirror could not be tidied");
    }
    Ok(())
}
