//! Matching a caller's repository to a project, and taking its code in.

use std::fs::File;
use std::path::PathBuf;

use envlink_api::{Acknowledged, CodeOffered, ImportCode, OfferCode};
use envlink_lifecycle::{Brief, Isolation, Source};
use envlink_mesh::crypto::fingerprint;
use envlink_platform::files::is_repository;
use envlink_policy::{Actor, Code, EnvironmentId, Error, ProjectName, Result, limits, words};
use envlink_store::Project;
use envlink_worktree::{Checkout, Mirror, RepoMatch};
use jiff::Timestamp;
use tempfile::TempPath;

use super::no_worktree;
use crate::credentials::{Asker, Credentials};
use crate::disk::disk_failure;
use crate::node::Node;
use crate::owner::projects;
use crate::step::Step;
use crate::{pruning, staging};

/// A file in each mirror, written when code is on its way for a thread that does not exist yet.
const LAST_OFFER: &str = "last-offer";

pub(crate) async fn offer(
    node: &Node,
    who: &Credentials,
    OfferCode { mut brief, commits, only_asks }: OfferCode,
) -> Result<CodeOffered> {
    node.act(who, |_, asker| asker.actor.may_write()).await?;
    limits::OFFERED_COMMITS.check(commits.len())?;
    let (project, source) = (locate(node, who, &mut brief).await?, source_of(&brief)?);
    let name = project.as_ref().map(|project| project.name.clone());
    let mut offered = CodeOffered {
        project: name,
        isolation: brief.isolation,
        known: Vec::new(),
        differs: false,
    };

    if brief.base().is_none() {
        let (secret, scratch) = (node.home.path().to_owned(), staging::own_folder(node));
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
    let (_, mirror, own_folder) =
        node.act(who, move |step, asker| gate(step, asker, &brief)).await?;
    if only_asks {
        return Ok(offered);
    }
    let known = node.git.of(Some(who), Some(&mirror)).await.run(move || {
        let seed = match (own_folder, project) {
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
    ImportCode { brief, pack }: ImportCode,
) -> Result<Acknowledged> {
    let base = brief.base().cloned();
    let (from, mirror, _) = node.act(who, move |step, asker| gate(step, asker, &brief)).await?;
    let base = base.ok_or_else(no_worktree)?;
    let path = pack.map(|pack| staging::staged(node, &from, &pack));
    let turn = node.git.of(Some(who), Some(&mirror)).await;
    turn.run(move || {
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

/// Finds the project that holds the brief's repository, and names it in the brief. If the brief leaves
/// its isolation open, it gets a worktree just if there is one.
///
/// `None` is a repository that no project holds: the caller's own, or a new one. For work in a project's
/// own folder, it is also a project that was named and is of another repository.
pub(crate) async fn locate(
    node: &Node,
    who: &Credentials,
    brief: &mut Brief,
) -> Result<Option<Project>> {
    brief.check()?;
    let (source, named) = (source_of(brief)?, brief.project.clone());
    let candidates = node.act(who, move |step, Asker { actor, .. }| match (&named, actor) {
        (Some(name), _) => Ok(vec![projects::find(step, actor, name)?]),
        (None, Actor::Link { .. }) => projects::seen(step, actor),
        (None, _) => Ok(Vec::new()),
    });
    let (candidates, is_worktree) =
        (candidates.await?, brief.isolation == Some(Isolation::Worktree));
    let is_open = brief.isolation.is_none();
    let ranked = node.git.of(Some(who), None).await.run(move || {
        if is_worktree {
            Checkout::check_git()?;
        }
        // Only a project that is a whole repository matches, since a worktree gets the whole history.
        let rank = |project: Project| {
            match Checkout::at(&project.folder).match_repository(&source.remotes, &source.root) {
                // Taken for another repository, it would be worked in as it is.
                Err(error) if is_open && is_repository(&project.folder) => Err(error),
                likeness => Ok((likeness.unwrap_or(RepoMatch::Unrelated), project)),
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
    let least = match (&brief.project, is_worktree) {
        (Some(_), true) => RepoMatch::Unknown,
        (Some(_), false) => RepoMatch::SameRootOtherRemotes,
        (None, _) => RepoMatch::SameRoot,
    };
    let best = ranked.iter().map(|(likeness, _)| *likeness).max().unwrap_or(least).max(least);
    ranked.retain(|(likeness, _)| *likeness == best);
    brief.isolation.get_or_insert(if ranked.is_empty() {
        Isolation::Shared
    } else {
        Isolation::Worktree
    });
    match (ranked.pop(), &brief.project) {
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
            brief.project = Some(project.name.to_string());
            Ok(Some(project))
        }
        (None, Some(name)) if is_worktree => Err(Error::invalid(format!(
            "the project \"{name}\" is not a checkout of the caller's repository"
        ))
        .help("leave the project out, or work in its folder as it is, with shared isolation")),
        (None, _) => Ok(None),
    }
}

/// Judges the task as if it were starting, so that no code is taken in for one that would be refused.
/// Returns the machine that it comes from, its mirror, and the caller's folder if that is on this machine.
fn gate(
    step: &mut Step<'_>,
    asker: &Asker,
    brief: &Brief,
) -> Result<(EnvironmentId, PathBuf, Option<PathBuf>)> {
    let place = crate::threads::admissible(step, asker, brief)?;
    let site = place.worksite.ok_or_else(no_worktree)?;
    Ok((asker.machine(step).clone(), site.mirror, asker.folder.clone()))
}

/// Each machine has mirrors of its own, so that none can read what another has sent.
pub(crate) fn mirror(
    step: &Step<'_>,
    asker: &Asker,
    project: Option<&ProjectName>,
    source: &Source,
) -> PathBuf {
    let key = format!(
        "{} {} {}",
        asker.machine(step),
        project.map_or("", ProjectName::as_str),
        source.root
    );
    step.node.home.mirrors().join(&fingerprint(key)[..32])
}

/// Removes a mirror that no thread rests on, and that has not been offered code since `time`.
pub(crate) async fn remove_unused_mirror(
    node: &Node,
    mirror: PathBuf,
    time: Timestamp,
) -> Result<()> {
    let (_turn, folder) = (node.git.on(&mirror).await, mirror.clone());
    let is_used = node.step(move |step| Ok(step.tx.history.uses_mirror(&folder)?)).await?;
    let last_offer = mirror.join(LAST_OFFER);
    if !is_used && (pruning::is_older(&last_offer, time) || !last_offer.exists()) {
        pruning::remove(mirror).await?;
    }
    Ok(())
}

fn source_of(brief: &Brief) -> Result<Source> {
    brief.source.as_deref().cloned().ok_or_else(|| Error::invalid("the task names no repository"))
}
