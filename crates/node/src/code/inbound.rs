//! Matching a caller's repository to a project, and taking its code in.

use std::fs::File;
use std::path::PathBuf;

use envlink_api::{Acknowledged, CodeOffered, ImportCode, OfferCode};
use envlink_engine::auth::Credentials;
use envlink_engine::code::{self, Import, no_worktree};
use envlink_lifecycle::{Isolation, Repository, TaskSpec};
use envlink_platform::files::is_repository;
use envlink_policy::{Code, Error, Result, limits, words};
use envlink_store::Project;
use envlink_worktree::{Checkout, Mirror, RepoMatch};
use jiff::Timestamp;
use tempfile::TempPath;

use crate::disk::FOLDER_PATIENCE;
use crate::files::{blocking, disk_failure, is_older, remove_folder};
use crate::node::Node;
use crate::staging;

/// A file in each mirror, written when code is on its way for a thread that does not exist yet.
const LAST_OFFER: &str = "last-offer";

pub(crate) async fn offer(
    node: &Node,
    who: &Credentials,
    OfferCode { brief: mut spec, commits, only_asks }: OfferCode,
) -> Result<CodeOffered> {
    node.read_as(who, |_, caller| Ok(caller.may_write()?)).await?;
    limits::OFFERED_COMMITS.check(commits.len())?;
    let (project, source) = (locate(node, who, &mut spec).await?, source_of(&spec)?);
    let name = project.as_ref().map(|project| project.name.clone());
    let mut offered =
        CodeOffered { project: name, isolation: spec.isolation, known: Vec::new(), differs: false };

    if spec.base().is_none() {
        let (secret, scratch) = (node.home.path().to_owned(), node.staging());
        let compare = move || {
            // Work that is done in the folder can have written its settings.
            let tree =
                |own: Project| Checkout::at(&own.folder).untrusted()?.tree_id(&secret, &scratch);
            project.filter(|_| !only_asks).map(tree).transpose()
        };
        let tree = node.git.of(Some(who), None).await.run(compare).await;
        offered.differs = tree.is_ok_and(|tree| tree.is_some_and(|tree| tree != source.state));
        return Ok(offered);
    }
    let Import { mirror, caller_folder, .. } =
        node.read_as(who, move |txn, caller| code::permit_import(txn, caller, &spec)).await?;
    if only_asks {
        return Ok(offered);
    }
    let known = node.git.of(Some(who), Some(&mirror)).await.run(move || {
        let seed = match (caller_folder, project) {
            (Some(folder), _) => Some(Checkout::containing(&folder)?),
            (None, project) => project.map(|project| Checkout::at(&project.folder)),
        };
        let (last_offer, mirror) = (mirror.join(LAST_OFFER), Mirror::at(&mirror));
        mirror.prepare(seed.as_ref(), &source.root)?;
        std::fs::write(last_offer, "\n").map_err(disk_failure)?;
        mirror.known(&commits)
    });
    Ok(CodeOffered { known: known.await?, ..offered })
}

pub(crate) async fn import(
    node: &Node,
    who: &Credentials,
    ImportCode { brief: spec, pack }: ImportCode,
) -> Result<Acknowledged> {
    let base = spec.base().cloned();
    let Import { from, mirror, .. } =
        node.read_as(who, move |txn, caller| code::permit_import(txn, caller, &spec)).await?;
    let base = base.ok_or_else(no_worktree)?;
    let path = pack.map(|pack| staging::path(&node.home, &from, &pack.id));
    let lock = node.git.of(Some(who), Some(&mirror)).await;
    lock.run(move || {
        let path = path.map(TempPath::try_from_path).transpose().map_err(disk_failure)?;
        let pack = path
            .as_ref()
            .map(File::open)
            .transpose()
            .map_err(|_| Error::invalid("the code has not arrived whole"))?;
        Mirror::at(&mirror).import(pack, &base).map(|()| Acknowledged {})
    })
    .await
}

/// Finds the project that is a checkout of the spec's repository, and names it in the spec. If the spec leaves
/// its isolation open, it gets a worktree just if there is one.
///
/// `None` is a repository that no project has: the caller's own, or a new one. For work in a project's
/// own folder, it is also a project that was named and is of another repository.
pub(crate) async fn locate(
    node: &Node,
    who: &Credentials,
    spec: &mut TaskSpec,
) -> Result<Option<Project>> {
    spec.check()?;
    let (source, named) = (source_of(spec)?, spec.project.clone());
    let is_named = named.is_some();
    let candidates =
        node.read_as(who, move |txn, caller| code::candidates(txn, caller, named.as_deref()));
    let candidates = answering(node, candidates.await?, is_named).await?;
    let is_worktree = spec.isolation == Some(Isolation::Worktree);
    let is_open = spec.isolation.is_none();
    let ranked = node.git.of(Some(who), None).await.run(move || {
        if is_worktree {
            Checkout::check_git()?;
        }
        // Only a project that is a whole repository matches, since a worktree gets the whole history.
        let rank = |project: Project| {
            match Checkout::at(&project.folder).match_repository(&source.remotes, &source.root) {
                // Taken for another repository, it would be worked in as it is.
                Err(error) if is_open && is_repository(&project.folder) => Err(error),
                found => Ok((found.unwrap_or(RepoMatch::Unrelated), project)),
            }
        };
        candidates.into_iter().map(rank).collect::<Result<Vec<_>>>()
    });
    let mut ranked = ranked.await?;

    if let ([(RepoMatch::Unknown, project)], true) = (&ranked[..], is_open) {
        let message = format!(
            "the project \"{}\" is a shallow clone, so it may or may not be the caller's repository",
            project.name
        );
        return Err(Error::new(Code::TargetRequired, message)
            .help("ask for a worktree of your tree, or work in its folder as it is, with shared isolation"));
    }
    let least = match (&spec.project, is_worktree) {
        (Some(_), true) => RepoMatch::Unknown,
        (Some(_), false) => RepoMatch::SameRootOtherRemotes,
        (None, _) => RepoMatch::SameRoot,
    };
    let best = ranked.iter().map(|(found, _)| *found).max().unwrap_or(least).max(least);
    ranked.retain(|(found, _)| *found == best);
    spec.isolation.get_or_insert(if ranked.is_empty() {
        Isolation::Shared
    } else {
        Isolation::Worktree
    });
    match (ranked.pop(), &spec.project) {
        (Some((_, last)), _) if !ranked.is_empty() => {
            let names = words::list(
                ranked.iter().map(|(_, project)| &project.name).chain([&last.name]),
                "and",
            );
            Err(Error::new(
                Code::TargetRequired,
                format!("the projects {names} all hold this repository"),
            )
            .help("name one of them"))
        }
        (Some((_, project)), _) => {
            spec.project = Some(project.name.to_string());
            Ok(Some(project))
        }
        (None, Some(name)) if is_worktree => Err(Error::invalid(format!(
            "the project \"{name}\" is not a checkout of the caller's repository"
        ))
        .help("leave the project out, or work in its folder as it is, with shared isolation")),
        (None, _) => Ok(None),
    }
}

/// Leaves out the projects whose disk has hung, since git would hang there too. A named one is refused.
async fn answering(node: &Node, projects: Vec<Project>, is_named: bool) -> Result<Vec<Project>> {
    let looks =
        projects.iter().map(|project| node.disk.is_folder(&project.folder, FOLDER_PATIENCE));
    let looks = futures::future::join_all(looks).await;
    let found = projects.into_iter().zip(looks).map(|(project, look)| look.map(|_| project));
    found.filter(|project| is_named || project.is_ok()).collect()
}

/// Removes a mirror that no thread uses, and that has not been offered code since `time`.
pub(crate) async fn remove_unused_mirror(
    node: &Node,
    mirror: PathBuf,
    time: Timestamp,
) -> Result<()> {
    let (_lock, folder, last_offer) =
        (node.git.on(&mirror).await, mirror.clone(), mirror.join(LAST_OFFER));
    if !node.write(move |txn| code::is_mirror_used(txn, &folder)).await?
        && blocking(move || Ok(is_older(&last_offer, time) || !last_offer.exists())).await?
    {
        remove_folder(mirror).await?;
    }
    Ok(())
}

fn source_of(spec: &TaskSpec) -> Result<Repository> {
    spec.source.as_deref().cloned().ok_or_else(|| Error::invalid("the task names no repository"))
}
