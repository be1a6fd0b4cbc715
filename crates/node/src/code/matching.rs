//! Matching a caller's repository to a project.

use envlink_engine::auth::Credentials;
use envlink_engine::code;
use envlink_lifecycle::{Isolation, Repository, TaskSpec};
use envlink_platform::files::is_repository;
use envlink_policy::{Code, Error, Result, words};
use envlink_store::Project;
use envlink_worktree::{Checkout, Origin, RepoMatch};

use crate::disk::FOLDER_PATIENCE;
use crate::node::Node;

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
    let Repository { remotes, root, history, is_shallow, .. } = source_of(spec)?;
    let named = spec.project.clone();
    let (origin, is_named) = (Origin { remotes, root, history, is_shallow }, named.is_some());
    let candidates =
        node.read_as(who, move |txn, caller| code::candidates(txn, caller, named.as_deref()));
    let candidates = answering(node, candidates.await?, is_named).await?;
    let is_worktree = spec.isolation == Some(Isolation::Worktree);
    let is_open = spec.isolation.is_none();
    let (mut ranked, failure) = node
        .git
        .of(Some(who), None)
        .await
        .run(move || {
            let (ranked, failure) = rank(candidates, &origin);
            if is_worktree && ranked.is_empty() {
                Checkout::check_git()?;
            }
            Ok((ranked, failure))
        })
        .await?;

    let least = match (is_named, is_worktree) {
        (true, true) => RepoMatch::Unknown,
        (true, false) => RepoMatch::Fork,
        (false, _) => RepoMatch::SharedHistory,
    };
    let best = ranked.iter().map(|(found, _)| *found).max().unwrap_or(RepoMatch::Unrelated);
    // In a project that is named for its folder, the match only words a note.
    if let Some(error) = failure.filter(|_| best < least && (is_worktree || is_open || !is_named)) {
        return Err(error);
    }
    if let ([(RepoMatch::Unknown, project)], true) = (&ranked[..], is_open) {
        let message = format!(
            "the project \"{}\" or the caller's repository is a shallow clone, so they may or may not be the same",
            project.name
        );
        return Err(Error::new(Code::TargetRequired, message)
            .help("ask for a worktree of your tree, or work in its folder as it is, with shared isolation"));
    }
    ranked.retain(|(found, _)| *found == best.max(least));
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
                format!("the projects {names} are all checkouts of this repository"),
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

/// Also returns why git refused a project, if it did. Only a project that is a whole repository matches,
/// since a worktree gets the whole history.
fn rank(projects: Vec<Project>, origin: &Origin) -> (Vec<(RepoMatch, Project)>, Option<Error>) {
    let (mut ranked, mut failure) = (Vec::new(), None);
    for project in projects.into_iter().filter(|project| is_repository(&project.folder)) {
        match Checkout::at(&project.folder).offline().match_repository(origin) {
            Ok(found) => ranked.push((found, project)),
            Err(error) => {
                let message = format!("in the project \"{}\", {}", project.name, error.message);
                failure.get_or_insert(Error { message, ..error });
            }
        }
    }
    (ranked, failure)
}

/// Leaves out the projects whose disk has hung, since git would hang there too. A named one is refused.
async fn answering(node: &Node, projects: Vec<Project>, is_named: bool) -> Result<Vec<Project>> {
    let looks =
        projects.iter().map(|project| node.disk.is_folder(&project.folder, FOLDER_PATIENCE));
    let looks = futures::future::join_all(looks).await;
    let found = projects.into_iter().zip(looks).map(|(project, look)| look.map(|_| project));
    found.filter(|project| is_named || project.is_ok()).collect()
}

pub(super) fn source_of(spec: &TaskSpec) -> Result<Repository> {
    spec.source.as_deref().cloned().ok_or_else(|| Error::invalid("the task names no repository"))
}
