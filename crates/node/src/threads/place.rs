//! Choosing the folder for a new thread.

use envlink_lifecycle::{Brief, Isolation, Source};
use envlink_policy::{Actor, Code, Error, Place, ProjectName, Result, ThreadId, Worksite};

use crate::code::inbound;
use crate::credentials::Asker;
use crate::owner::projects;
use crate::step::Step;

pub(super) fn choose(
    step: &Step<'_>,
    asker: &Asker,
    brief: &Brief,
    thread: &ThreadId,
) -> Result<Place> {
    let (actor, scratch) = (&asker.actor, ProjectName::scratch());
    let is_worktree = brief.isolation == Some(Isolation::Worktree);
    let name = match (&brief.project, actor) {
        (Some(name), _) => Some(name.as_str()),
        (None, Actor::Link { .. }) if brief.source.is_none() && actor.sees_project(&scratch) => {
            Some(scratch.as_str())
        }
        (None, _) => None,
    };
    let project = name.map(|name| projects::find(step, actor, name)).transpose()?;
    let place = match project {
        Some(project) if project.name.is_scratch() && !is_worktree => {
            return Ok(Place {
                folder: project.folder.join(thread.as_str()),
                project: Some(project.name),
                worksite: None,
            });
        }
        Some(project) => Some(existing(Place {
            project: Some(project.name),
            folder: project.folder,
            worksite: None,
        })?),
        None => asker.place(step)?.map(existing).transpose()?,
    };

    match (&brief.source, place) {
        (Some(source), place)
            if is_worktree
                && (place.is_some()
                    || actor.guest().is_some_and(|guest| guest.grant.new_repos)) =>
        {
            Ok(in_worktree(step, asker, source, place, thread))
        }
        (None, _) if is_worktree => {
            Err(Error::invalid("a worktree needs the repository that the caller works in"))
        }
        (Some(source), Some(place)) => Ok(in_subfolder(place, source)),
        (None, Some(place)) => Ok(place),
        (_, None) => Err(unnamed(step, actor, brief)?),
    }
}

/// `home` is the place that it stands in for. A repository that is new here has none.
fn in_worktree(
    step: &Step<'_>,
    asker: &Asker,
    source: &Source,
    home: Option<Place>,
    thread: &ThreadId,
) -> Place {
    let project = home.as_ref().and_then(|home| home.project.clone());
    let (top, mirror) = (
        step.node.home.worktrees().join(thread.as_str()),
        inbound::mirror(step, asker, project.as_ref(), source),
    );
    let stands_for = home.map_or_else(|| mirror.clone(), |home| home.stands_for().to_owned());
    let folder = source.subfolder.iter().fold(top.clone(), |folder, name| folder.join(name));
    Place {
        project,
        folder,
        worksite: Some(Worksite {
            top,
            mirror,
            base: source.state.clone(),
            stands_for,
            ignore_rules: source.ignore_rules.clone(),
        }),
    }
}

/// The caller's subfolder, if the project has it too and it is no link to somewhere else.
fn in_subfolder(place: Place, source: &Source) -> Place {
    let folder =
        source.subfolder.iter().fold(place.folder.clone(), |folder, name| folder.join(name));
    let is_plain =
        envlink_platform::real_path(&folder).is_ok_and(|real| real == folder && real.is_dir());
    if is_plain { Place { folder, ..place } } else { place }
}

fn unnamed(step: &Step<'_>, actor: &Actor, brief: &Brief) -> Result<Error> {
    let choices = projects::choices(step, actor)?;
    Ok(match actor.guest().filter(|_| brief.source.is_some()) {
        Some(guest) => Error::new(
            Code::TargetRequired,
            "no project that is open to you holds this repository",
        )
        .help(format!(
            "{choices}, or let worktrees bring any repository with `envlink access {} --new-repos`",
            guest.peer.label
        )),
        None => Error::new(Code::TargetRequired, "the task has to name its project").help(choices),
    })
}

fn existing(place: Place) -> Result<Place> {
    match (&place.project, place.folder.is_dir() && place.folder.to_str().is_some()) {
        (_, true) => Ok(place),
        (Some(name), false) => Err(Error::new(
            Code::ProjectNotFound,
            format!("the folder of the project \"{name}\" is gone"),
        )
        .help("`envlink status` on that machine says where it should be")),
        (None, false) => Err(Error::new(
            Code::TargetRequired,
            format!("cannot work in {}", place.folder.display()),
        )
        .help("name a project, or run this from another folder")),
    }
}
