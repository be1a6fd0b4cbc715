//! Finding the projects that a caller may see.

use std::path::PathBuf;

use envlink_api as api;
use envlink_policy::text::quoted;
use envlink_policy::{Actor, Code, Error, Place, ProjectName, words};
use envlink_store::Project;

use crate::failure::{Result, refuse};
use crate::txn::Txn;

/// The project of this name, if `actor` may see it.
pub(crate) fn find(txn: &Txn<'_>, actor: &Actor, name: &str) -> Result<Project> {
    let found = match name == ProjectName::scratch().as_str() {
        true => Some(scratch(txn)),
        false => txn.db.projects.get(name)?,
    };
    match found.filter(|project| actor.sees_project(&project.name)) {
        Some(project) => Ok(project),
        None => {
            let message = format!("there is no project {}", quoted(name));
            refuse(Error::new(Code::ProjectNotFound, message).help(choices(txn, actor)?))
        }
    }
}

pub fn visible(txn: &Txn<'_>, actor: &Actor) -> Result<Vec<Project>> {
    let all = txn.db.projects.all()?.into_iter().chain([scratch(txn)]);
    Ok(all.filter(|project| actor.sees_project(&project.name)).collect())
}

/// Advice for a caller that has to name a project.
pub(crate) fn choices(txn: &Txn<'_>, actor: &Actor) -> Result<String> {
    let names = visible(txn, actor)?.into_iter().map(|project| project.name);
    let add = match actor {
        Actor::Owner => "add one with `envlink project add DIR`",
        _ => "that machine's owner can add one with `envlink project add DIR`",
    };
    Ok(format!("name one of the projects open to you ({}); {add}", words::list(names, "or")))
}

/// `folder`, with the innermost project that contains it.
pub(crate) fn place_of(txn: &Txn<'_>, folder: PathBuf) -> Result<Place> {
    let around = txn.db.projects.all()?.into_iter().filter(|own| folder.starts_with(&own.folder));
    let project = around.max_by_key(|own| own.folder.as_os_str().len()).map(|own| own.name);
    Ok(Place { project, folder, worktree: None })
}

/// The project that a place belongs to now. A name that has been given to another folder is not it.
pub(crate) fn of_place(txn: &Txn<'_>, place: &Place) -> Result<Option<Project>> {
    let project = match &place.project {
        Some(name) if name.is_scratch() => return Ok(Some(scratch(txn))),
        Some(name) => txn.db.projects.get(name.as_str())?,
        None => None,
    };
    Ok(project.filter(|project| place.original_folder().starts_with(&project.folder)))
}

pub(crate) fn view(project: Project, actor: &Actor) -> api::Project {
    let is_owner = matches!(actor, Actor::Owner);
    api::Project {
        setup: project.setup.filter(|_| is_owner),
        shared: if is_owner { project.shared } else { Vec::new() },
        linked: if is_owner { project.linked } else { Vec::new() },
        allow_commands: if is_owner { project.allow_commands } else { Vec::new() },
        project_id: project.name.clone(),
        name: project.name,
        default_runtime_mode: project.default_mode,
        path: is_owner.then_some(project.folder),
    }
}

fn scratch(txn: &Txn<'_>) -> Project {
    let (name, folder) = (ProjectName::scratch(), txn.settings.folders.scratch.clone());
    let (default_mode, trusted, setup, shared, linked, allow_commands) = Default::default();
    Project { name, folder, default_mode, trusted, setup, shared, linked, allow_commands }
}
