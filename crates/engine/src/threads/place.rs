//! Choosing the folder for a new thread.

use envlink_crypto::fingerprint;
use envlink_lifecycle::{Isolation, Repository, TaskSpec};
use envlink_policy::{Actor, Code, Error, Place, ProjectName, ThreadId, ThreadRef, WorktreeInfo};

use crate::auth::Authenticated;
use crate::disk::FolderQuery;
use crate::failure::{Result, refuse};
use crate::projects;
use crate::txn::Txn;

pub(super) fn choose(
    txn: &Txn<'_>,
    caller: &Authenticated,
    spec: &TaskSpec,
    thread: &ThreadId,
) -> Result<Place> {
    let (actor, scratch) = (&caller.actor, ProjectName::scratch());
    let is_worktree = spec.isolation == Some(Isolation::Worktree);
    let name = match (&spec.project, actor) {
        (Some(name), _) => Some(name.as_str()),
        (None, Actor::Link { .. }) if spec.source.is_none() && actor.sees_project(&scratch) => {
            Some(scratch.as_str())
        }
        (None, _) => None,
    };
    let place = match name.map(|name| projects::find(txn, actor, name)).transpose()? {
        Some(project) if project.name.is_scratch() && !is_worktree => {
            let folder = project.folder.join(thread.as_str());
            return Ok(Place { project: Some(project.name), folder, worktree: None });
        }
        Some(project) => {
            Some(Place { project: Some(project.name), folder: project.folder, worktree: None })
        }
        None => caller.place(txn)?,
    };
    let subfolder = spec.source.as_ref().filter(|_| !is_worktree).map(|own| own.subfolder.clone());
    let place =
        place.map(|place| on_disk(txn, place, subfolder.unwrap_or_default())).transpose()?;
    let takes_any = actor.guest().is_some_and(|guest| guest.grant.new_repos) && !spec.needs_project;
    match (&spec.source, place) {
        (Some(source), place) if is_worktree && (place.is_some() || takes_any) => {
            Ok(in_worktree(txn, caller, source, place, thread, spec))
        }
        (None, _) if is_worktree => {
            refuse(Error::invalid("a worktree needs the repository that the caller works in"))
        }
        (_, Some(place)) => Ok(place),
        (_, None) => refuse(no_project(txn, actor, spec)?),
    }
}

/// Checks that the folder is there, and moves into the caller's subfolder if it has that too.
fn on_disk(txn: &Txn<'_>, place: Place, subfolder: Vec<String>) -> Result<Place> {
    let found = txn.disk.folder(FolderQuery { folder: place.folder.clone(), subfolder })?;
    match (found.clone().filter(|folder| folder.to_str().is_some()), &place.project) {
        (Some(folder), _) => Ok(Place { folder, ..place }),
        (None, Some(name)) => {
            let message = format!("the folder of the project \"{name}\" no longer exists");
            let help = "`envlink status` on that machine says where it should be";
            refuse(Error::new(Code::ProjectNotFound, message).help(help))
        }
        (None, None) => {
            let message = format!("cannot work in {}", place.folder.display());
            let help = "name a project, or run this from another folder";
            refuse(Error::new(Code::TargetRequired, message).help(help))
        }
    }
}

/// `home` is the place that the worktree stands in for. A repository that is new here has none.
fn in_worktree(
    txn: &Txn<'_>,
    caller: &Authenticated,
    source: &Repository,
    home: Option<Place>,
    thread: &ThreadId,
    spec: &TaskSpec,
) -> Place {
    let project = home.as_ref().and_then(|home| home.project.clone());
    // Each machine has mirrors of its own, so that none can read what another has sent.
    let name = project.as_ref().map_or("", ProjectName::as_str);
    let readers = match &caller.actor {
        // A sandbox reads its whole mirror, and one that sends code can claim any repository.
        Actor::Thread { thread, .. } if thread.sandboxed => {
            let ThreadRef { environment_id, thread_id } = &thread.lineage.root;
            format!(" sandbox {environment_id} {thread_id}")
        }
        actor if spec.sandbox || actor.needs_sandbox() => " sandbox".to_owned(),
        _ => String::new(),
    };
    let key = fingerprint(format!("{} {name} {}{readers}", caller.machine(txn), source.root));
    let folders = &txn.settings.folders;
    let (top, mirror) = (folders.worktrees.join(thread.as_str()), folders.mirrors.join(&key[..32]));

    let original_folder =
        home.map_or_else(|| mirror.clone(), |home| home.original_folder().to_owned());
    let folder = source.subfolder.iter().fold(top.clone(), |folder, name| folder.join(name));
    let (base, owner) = (source.state.clone(), thread.clone());
    let site = WorktreeInfo { top, mirror, base, original_folder, owner, is_fresh: spec.fresh };
    Place { project, folder, worktree: Some(site) }
}

fn no_project(txn: &Txn<'_>, actor: &Actor, spec: &TaskSpec) -> Result<Error> {
    let choices = projects::choices(txn, actor)?;
    let Some(guest) = actor.guest().filter(|_| spec.source.is_some()) else {
        return Ok(
            Error::new(Code::TargetRequired, "the task has to name its project").help(choices)
        );
    };
    if spec.needs_project && guest.grant.new_repos {
        let message = "no project contains this repository, so it is sent there only if you name that machine or one of its tags";
        let help = "its owner can also register a clone, with `envlink project add`";
        return Ok(Error::new(Code::TargetRequired, message).help(help));
    }
    let without_code = match actor.sees_project(&ProjectName::scratch()) {
        true => "if the task needs no code, name the project \"scratch\"; otherwise ",
        false => "",
    };
    let help = format!(
        "{without_code}{choices}, or let worktrees bring any repository with `envlink access {} --new-repos`",
        guest.peer.label
    );
    let message = "no project that is open to you contains this repository";
    Ok(Error::new(Code::TargetRequired, message).help(help))
}
