//! The folders in which work may be done.

use std::path::{Component, Path, PathBuf};

use envlink_api::{AddProject, Projects, RemoveProject, TrustProject, Trusted, Warning};
use envlink_lifecycle::check_message;
use envlink_policy::text::{one_line, quoted};
use envlink_policy::{Actor, Code, Error, Place, ProjectName, Result, words};
use envlink_store::{Action, Project};

use crate::credentials::Credentials;
use crate::node::Node;
use crate::step::{About, Step};
use crate::threads;

/// Adding a folder again under the same name changes the settings that are given.
pub(crate) async fn add(
    node: &Node,
    who: &Credentials,
    request: AddProject,
) -> Result<envlink_api::Project> {
    node.act(who, move |step, asker| {
        let owner = asker.actor.owner("add projects")?;
        let folder = usable_folder(step, request.path)?;
        let projects = step.tx.projects.all()?;
        let earlier = projects.iter().find(|project| project.folder == folder);
        let name = (request.name.or_else(|| earlier.map(|project| project.name.clone())))
            .unwrap_or_else(|| {
                ProjectName::suggest(&folder.file_name().unwrap_or_default().to_string_lossy())
            });

        if let Some(earlier) = earlier.filter(|earlier| earlier.name != name) {
            let message = format!("that folder is already the project \"{}\"", earlier.name);
            return Err(Error::invalid(message)
                .help(format!("run `envlink project remove {}` first", earlier.name)));
        }
        if name.is_scratch()
            || (earlier.is_none() && projects.iter().any(|project| project.name == name))
        {
            let message = format!("there is already a project \"{name}\"");
            return Err(Error::invalid(message).help("choose another name with --name"));
        }

        let default_mode =
            request.default_mode.or(earlier.and_then(|earlier| earlier.default_mode));
        let trusted = earlier.map(|earlier| earlier.trusted.clone()).unwrap_or_default();
        let setup = request
            .setup
            .or_else(|| earlier?.setup.clone())
            .filter(|command| !command.trim().is_empty());
        setup.iter().try_for_each(|command| check_message(command))?;
        let paths = |typed: &[PathBuf], own: fn(&Project) -> &Vec<PathBuf>| match typed {
            [] => Ok(earlier.map(own).cloned().unwrap_or_default()),
            _ => {
                let typed = typed.iter().filter(|path| !path.as_os_str().is_empty());
                typed.map(|path| shareable(&folder, path)).collect::<Result<Vec<_>>>()
            }
        };
        let mut shared = paths(&request.shared, |own| &own.shared)?;
        let mut linked = paths(&request.linked, |own| &own.linked)?;
        // A path is the one or the other: what it was given as now, and a copy if it was given as both.
        linked.retain(|path| request.shared.is_empty() || !shared.contains(path));
        shared.retain(|path| !linked.contains(path));
        let project = Project { name, folder, default_mode, trusted, setup, shared, linked };
        step.tx.projects.put(&owner, &project)?;
        audit(
            step,
            format!("added the project \"{}\" at {}", project.name, project.folder.display()),
        )?;
        Ok(view(project, &asker.actor))
    })
    .await
}

/// The folder stays. The work that links have in it is interrupted.
pub(crate) async fn remove(
    node: &Node,
    who: &Credentials,
    request: RemoveProject,
) -> Result<envlink_api::Project> {
    node.act(who, move |step, asker| {
        let owner = asker.actor.owner("remove projects")?;
        let project = registered(step, &request.name)?;
        step.tx.projects.remove(&owner, &project.name)?;
        threads::enforce(step, None)?;
        audit(step, format!("removed the project \"{}\"", project.name))?;
        Ok(view(project, &asker.actor))
    })
    .await
}

pub(crate) async fn trust(
    node: &Node,
    who: &Credentials,
    request: TrustProject,
) -> Result<Trusted> {
    node.act(who, move |step, asker| {
        let owner = asker.actor.owner("trust a project's agent configuration")?;
        let mut project = registered(step, &request.name)?;
        let (files, digests): (Vec<_>, _) =
            step.node.catalog.agent_configuration(&project.folder)?.into_iter().unzip();
        project.trusted = digests;
        step.tx.projects.put(&owner, &project)?;
        let listed = one_line(&words::list(&files, "and"), 500);
        audit(step, format!("trusted the agent configuration of \"{}\": {listed}", project.name))?;
        Ok(Trusted { project: view(project, &asker.actor), files })
    })
    .await
}

pub(crate) fn list(step: &Step<'_>, actor: &Actor) -> Result<Projects> {
    Ok(Projects {
        projects: seen(step, actor)?.into_iter().map(|project| view(project, actor)).collect(),
    })
}

/// The project of this name, if `actor` may see it.
pub(crate) fn find(step: &Step<'_>, actor: &Actor, name: &str) -> Result<Project> {
    let found = if name == ProjectName::scratch().as_str() {
        Some(scratch(step))
    } else {
        step.tx.projects.get(name)?
    };
    match found.filter(|project| actor.sees_project(&project.name)) {
        Some(project) => Ok(project),
        None => {
            let message = format!("there is no project {}", quoted(name));
            Err(Error::new(Code::ProjectNotFound, message).help(choices(step, actor)?))
        }
    }
}

/// Advice for a caller that has to name a project.
pub(crate) fn choices(step: &Step<'_>, actor: &Actor) -> Result<String> {
    let names = seen(step, actor)?.into_iter().map(|project| project.name);
    let add = match actor {
        Actor::Owner => "add one with `envlink project add DIR`",
        _ => "that machine's owner can add one with `envlink project add DIR`",
    };
    Ok(format!("name one of the projects open to you ({}); {add}", words::list(names, "or")))
}

/// `folder`, with the innermost project that holds it.
pub(crate) fn place_of(step: &Step<'_>, folder: PathBuf) -> Result<Place> {
    let holders =
        step.tx.projects.all()?.into_iter().filter(|project| folder.starts_with(&project.folder));
    let project =
        holders.max_by_key(|project| project.folder.as_os_str().len()).map(|project| project.name);
    Ok(Place { project, folder, worksite: None })
}

/// The project that a place belongs to today. A name that was given to another folder since is not it.
pub(crate) fn holding(step: &Step<'_>, place: &Place) -> Result<Option<Project>> {
    let project = match &place.project {
        Some(name) if name.is_scratch() => return Ok(Some(scratch(step))),
        Some(name) => step.tx.projects.get(name.as_str())?,
        None => None,
    };
    Ok(project.filter(|project| place.stands_for().starts_with(&project.folder)))
}

pub(crate) fn seen(step: &Step<'_>, actor: &Actor) -> Result<Vec<Project>> {
    let all = step.tx.projects.all()?.into_iter().chain([scratch(step)]);
    Ok(all.filter(|project| actor.sees_project(&project.name)).collect())
}

fn registered(step: &Step<'_>, name: &str) -> Result<Project> {
    let project = find(step, &Actor::Owner, name)?;
    if project.name.is_scratch() {
        return Err(Error::invalid("the project \"scratch\" is built in, and cannot be changed"));
    }
    Ok(project)
}

fn scratch(step: &Step<'_>) -> Project {
    let (name, folder) = (ProjectName::scratch(), step.node.home.scratch());
    Project {
        name,
        folder,
        default_mode: None,
        trusted: Default::default(),
        setup: None,
        shared: Vec::new(),
        linked: Vec::new(),
    }
}

/// What is wrong with a project whose folder is gone, in words for the owner.
pub(crate) fn missing_folder(project: &Project) -> Option<Warning> {
    let (name, folder) = (&project.name, project.folder.display());
    (!project.folder.is_dir()).then(|| Warning {
        code: "project_folder_missing".into(),
        message: format!("the folder of the project \"{name}\" is gone: {folder}"),
        help: Some(format!("bring it back, or run `envlink project remove {name}`")),
    })
}

fn usable_folder(step: &Step<'_>, path: PathBuf) -> Result<PathBuf> {
    let refused = |why: &str| Error::invalid(format!("{} {why}", path.display()));
    let folder = envlink_platform::real_path(&path).ok().filter(|folder| folder.is_dir());
    let folder = folder.ok_or_else(|| refused("is not a folder"))?;
    if folder.starts_with(step.node.home.state()) {
        return Err(refused("holds the node's secrets, so it cannot be a project"));
    }
    match folder.to_str() {
        Some(_) => Ok(folder),
        None => Err(refused("leads to a name that is not Unicode")),
    }
}

/// A path within the project, as it is from the project's top.
fn shareable(folder: &Path, typed: &Path) -> Result<PathBuf> {
    let path: PathBuf = typed
        .strip_prefix(folder)
        .unwrap_or(typed)
        .components()
        .filter(|part| *part != Component::CurDir)
        .collect();
    let is_plain =
        path.components().all(|part| matches!(part, Component::Normal(name) if name != ".git"));
    if is_plain && path.file_name().is_some() && !path.to_string_lossy().contains('\n') {
        return Ok(path);
    }
    Err(Error::invalid(format!(
        "{} is not a path inside the project",
        quoted(&typed.to_string_lossy())
    ))
    .help("give it from the project's top, such as .venv"))
}

fn view(project: Project, actor: &Actor) -> envlink_api::Project {
    let is_owner = matches!(actor, Actor::Owner);
    envlink_api::Project {
        setup: project.setup.filter(|_| is_owner),
        shared: if is_owner { project.shared } else { Vec::new() },
        linked: if is_owner { project.linked } else { Vec::new() },
        project_id: project.name.clone(),
        name: project.name,
        default_runtime_mode: project.default_mode,
        path: is_owner.then_some(project.folder),
    }
}

fn audit(step: &Step<'_>, message: String) -> Result<()> {
    step.audit(&Actor::Owner, Action::ProjectChanged, About::default(), message)
}
