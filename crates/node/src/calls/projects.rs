//! The calls that look into a project's folder.

use std::path::PathBuf;
use std::time::Duration;

use envlink_api::{self as api, AddProject, TrustProject, Trusted, Warning};
use envlink_engine::auth::Credentials;
use envlink_engine::owner::projects;
use envlink_policy::{Error, Result};
use envlink_store::Project;

use crate::files::blocking;
use crate::node::Node;

/// How long a report on the node's health waits for a folder.
const GLANCE: Duration = Duration::from_secs(2);

pub(crate) async fn add(
    node: &Node,
    who: &Credentials,
    mut request: AddProject,
) -> Result<api::Project> {
    node.read_as(who, |_, caller| Ok(caller.owner("add projects")?)).await?;
    let (typed, secrets) = (request.path, node.home.state());
    request.path = blocking(move || usable_folder(typed, secrets)).await?;
    node.write_as(who, move |txn, caller| projects::add(txn, caller, &request)).await
}

pub(crate) async fn trust(
    node: &Node,
    who: &Credentials,
    TrustProject { name }: TrustProject,
) -> Result<Trusted> {
    let project =
        node.read_as(who, move |txn, caller| projects::to_trust(txn, caller, &name)).await?;
    let (catalog, folder) = (node.catalog().clone(), project.folder.clone());
    let found = Vec::from_iter(blocking(move || catalog.agent_configuration(&folder)).await?);
    node.write_as(who, move |txn, caller| projects::trust(txn, caller, &project, &found)).await
}

/// What is wrong with a registered project's folder, in two words and as a warning.
pub(crate) async fn folder_problem(
    node: &Node,
    project: &Project,
) -> Option<(&'static str, Warning)> {
    let (name, folder) = (&project.name, project.folder.display());
    let problem = match node.disk.is_folder(&project.folder, GLANCE).await {
        Ok(is_there) if is_there || name.is_scratch() => return None,
        Ok(_) => "no longer exists",
        Err(_) => "does not answer",
    };
    let warning = Warning {
        code: "project_folder_missing".into(),
        message: format!("the folder of the project \"{name}\" {problem}: {folder}"),
        help: Some(format!("restore the folder, or run `envlink project remove {name}`")),
    };
    Some((problem, warning))
}

fn usable_folder(path: PathBuf, secrets: PathBuf) -> Result<PathBuf> {
    let why = match envlink_platform::real_path(&path).ok().filter(|folder| folder.is_dir()) {
        None => "is not a folder",
        Some(folder) if folder.starts_with(secrets) => {
            "contains the node's secrets, so it cannot be a project"
        }
        Some(folder) if folder.to_str().is_none() => "resolves to a path that is not valid Unicode",
        Some(folder) => return Ok(folder),
    };
    Err(Error::invalid(format!("{} {why}", path.display())))
}
