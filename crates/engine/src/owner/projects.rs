//! Registering the folders in which work may be done.

use std::path::{Component, Path, PathBuf};

use envlink_api::{self as api, AddProject, RemoveProject, Trusted};
use envlink_lifecycle::check_message;
use envlink_policy::text::{one_line, quoted};
use envlink_policy::{Action, Actor, Error, ProjectName, limits, words};
use envlink_store::Project;

use crate::audit::{self, About};
use crate::effect::Topic;
use crate::failure::{Result, refuse};
use crate::txn::Txn;
use crate::{projects, threads};

/// Adding a folder again under the same name changes the settings that are given. The request's path
/// is that of a real folder, with its links resolved.
pub fn add(txn: &mut Txn<'_>, actor: &Actor, request: &AddProject) -> Result<api::Project> {
    let (owner, folder) = (actor.owner("add projects")?, request.path.clone());
    let all = txn.db.projects.all()?;
    let earlier = all.iter().find(|project| project.folder == folder);
    let name = request.name.clone().or_else(|| Some(earlier?.name.clone())).unwrap_or_else(|| {
        ProjectName::suggest(&folder.file_name().unwrap_or_default().to_string_lossy())
    });
    if let Some(other) = earlier.map(|earlier| &earlier.name).filter(|other| **other != name) {
        let error = Error::invalid(format!("that folder is already the project \"{other}\""));
        return refuse(error.help(format!("run `envlink project remove {other}` first")));
    }
    if name.is_scratch() || (earlier.is_none() && all.iter().any(|project| project.name == name)) {
        let error = Error::invalid(format!("there is already a project \"{name}\""));
        return refuse(error.help("choose another name with --name"));
    }

    let default_mode = request.default_mode.or_else(|| earlier?.default_mode);
    let trusted = earlier.map(|earlier| earlier.trusted.clone()).unwrap_or_default();
    let setup = request.setup.clone().or_else(|| earlier?.setup.clone());
    let setup = setup.filter(|command| !command.trim().is_empty());
    setup.iter().try_for_each(|command| check_message(command))?;
    let paths = |typed: &[PathBuf], before: Option<&Vec<PathBuf>>| -> Result<Vec<PathBuf>> {
        if typed.is_empty() {
            return Ok(before.cloned().unwrap_or_default());
        }
        let typed = typed.iter().filter(|path| !path.as_os_str().is_empty());
        typed.map(|path| relative_to(&folder, path)).collect()
    };
    let mut shared = paths(&request.shared, earlier.map(|earlier| &earlier.shared))?;
    let mut linked = paths(&request.linked, earlier.map(|earlier| &earlier.linked))?;
    // A path is copied or linked: whichever it was given as now, and copied if it was given as both.
    linked.retain(|path| request.shared.is_empty() || !shared.contains(path));
    shared.retain(|path| !linked.contains(path));

    let allow_commands =
        request.allow_commands.clone().or_else(|| Some(earlier?.allow_commands.clone()));
    let allow_commands = allow_commands.unwrap_or_default();
    limits::ALLOWED_COMMANDS.check(allow_commands.len())?;

    let allowed =
        String::from_iter(allow_commands.iter().map(|own| format!(" --allow-command {own}")));
    record(txn, format!("added the project \"{name}\" at {}{allowed}", folder.display()))?;
    let project =
        Project { name, folder, default_mode, trusted, setup, shared, linked, allow_commands };
    txn.publish(Topic::Settings);
    txn.db.projects.put(&owner, &project)?;
    Ok(projects::view(project, actor))
}

/// The folder stays. The work that links have in it is interrupted.
pub fn remove(txn: &mut Txn<'_>, actor: &Actor, request: &RemoveProject) -> Result<api::Project> {
    let owner = actor.owner("remove projects")?;
    let project = registered(txn, &request.name)?;
    txn.db.projects.remove(&owner, &project.name)?;
    threads::stop::enforce(txn, None)?;
    txn.publish(Topic::Settings);
    record(txn, format!("removed the project \"{}\"", project.name))?;
    Ok(projects::view(project, actor))
}

/// The project whose agent configuration the owner wants to trust.
pub fn to_trust(txn: &Txn<'_>, actor: &Actor, name: &str) -> Result<Project> {
    actor.owner("trust a project's agent configuration")?;
    registered(txn, name)
}

/// `found` is the configuration files that were in the folder of `read`, each with its digest.
pub fn trust(
    txn: &mut Txn<'_>,
    actor: &Actor,
    read: &Project,
    found: &[(String, String)],
) -> Result<Trusted> {
    let owner = actor.owner("trust a project's agent configuration")?;
    let project = registered(txn, read.name.as_str())?;
    if project.folder != read.folder {
        return refuse(
            Error::invalid("the project's folder changed while its files were being read")
                .help("try again"),
        );
    }
    let (files, trusted): (Vec<_>, _) = found.iter().cloned().unzip();
    let project = Project { trusted, ..project };
    txn.db.projects.put(&owner, &project)?;
    let listed = one_line(&words::list(&files, "and"), 500);
    record(txn, format!("trusted the agent configuration of \"{}\": {listed}", project.name))?;
    Ok(Trusted { project: projects::view(project, actor), files })
}

fn registered(txn: &Txn<'_>, name: &str) -> Result<Project> {
    let project = projects::find(txn, &Actor::Owner, name)?;
    if project.name.is_scratch() {
        return refuse(Error::invalid(
            "the project \"scratch\" is built in, and cannot be changed",
        ));
    }
    Ok(project)
}

/// Refuses a path that is not inside the project's folder.
fn relative_to(folder: &Path, typed: &Path) -> Result<PathBuf> {
    let parts = typed.strip_prefix(folder).unwrap_or(typed).components();
    let path: PathBuf = parts.filter(|part| *part != Component::CurDir).collect();
    let is_plain =
        path.components().all(|part| matches!(part, Component::Normal(name) if name != ".git"));
    if is_plain && path.file_name().is_some() && !path.to_string_lossy().contains('\n') {
        return Ok(path);
    }
    let message = format!("{} is not a path inside the project", quoted(&typed.to_string_lossy()));
    refuse(
        Error::invalid(message).help("give a path relative to the project's folder, such as .venv"),
    )
}

fn record(txn: &mut Txn<'_>, message: String) -> Result<()> {
    audit::record(txn, &Actor::Owner, Action::ProjectChanged, About::default(), message)
}
