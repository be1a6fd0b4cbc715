//! `project`.

use std::path::PathBuf;

use envlink_api::{AddProject, ListProjects, RemoveProject, TrustProject};
use envlink_client::Client;
use envlink_policy::text::quoted;
use envlink_policy::{AllowedCommand, Error, ProjectName, Result, RuntimeMode, words};

use crate::commands::grant_options;
use crate::input;
use crate::output::{Exit, Output};
use crate::table::{or_dash, table};

#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Example:\n  envlink project add ~/src/app")]
pub(crate) enum Project {
    /// Register a folder as a project
    #[command(
        after_help = "Example:\n  envlink project add ~/src/app --default-mode auto-accept-edits"
    )]
    Add {
        /// The folder
        dir: PathBuf,
        /// The project's name [default: the folder's name]
        #[arg(long)]
        name: Option<ProjectName>,
        /// The most permissive mode for a task that does not ask for one
        #[arg(long, value_name = "MODE")]
        default_mode: Option<RuntimeMode>,
        /// A command that sets up each new worktree. It runs under the task's mode; '' removes it
        #[arg(long, value_name = "COMMAND")]
        setup: Option<String>,
        /// A path in the folder that every worktree gets its own copy of, such as node_modules; repeat for more; '' removes them
        #[arg(long = "share", value_name = "PATH")]
        shared: Vec<String>,
        /// Like --share, but links to your copy, which tasks can then change or delete. For large data
        #[arg(long = "link", value_name = "PATH")]
        linked: Vec<String>,
        /// Run commands that begin with these words without approval; repeat for more. A build or a test runs the caller's code (--no-allow-command to undo)
        #[arg(long = "allow-command", value_name = "WORDS")]
        allow_commands: Vec<AllowedCommand>,
        #[arg(long, hide = true, conflicts_with = "allow_commands")]
        no_allow_command: bool,
    },
    /// List the projects
    #[command(after_help = "Example:\n  envlink project list --on box")]
    List {
        /// List the projects that you may use on this linked machine
        #[arg(long, value_name = "PEER")]
        on: Option<String>,
    },
    /// Unregister a project, and keep its folder
    #[command(after_help = "Example:\n  envlink project remove app")]
    Remove {
        /// The project's name
        name: String,
    },
    /// Trust the current agent configuration in a project's folder
    #[command(after_help = "Example:\n  envlink project trust app")]
    Trust {
        /// The project's name
        name: String,
    },
}

impl Project {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let folder = |project: &envlink_api::Project| {
            or_dash(project.path.as_ref().map(|path| path.display()))
        };
        match self {
            Self::Add {
                dir,
                name,
                default_mode,
                setup,
                shared,
                linked,
                allow_commands,
                no_allow_command,
            } => {
                let path = input::path(&dir).map_err(|_| {
                    Error::invalid(format!("{} is not a folder", quoted(&dir.to_string_lossy())))
                })?;
                let added = client
                    .call(AddProject {
                        path,
                        name,
                        default_mode,
                        setup,
                        shared: shared.into_iter().map(Into::into).collect(),
                        linked: linked.into_iter().map(Into::into).collect(),
                        allow_commands: grant_options::list(allow_commands, no_allow_command),
                    })
                    .await?;
                output.result(&added, |project| {
                    let place = format!("The project \"{}\" is {}.", project.name, folder(project));
                    match project.allow_commands.as_slice() {
                        [] => place,
                        allowed => format!(
                            "{place}\nCommands that begin with {} run there without approval, \
                             for every link that may use it. {}",
                            words::list(allowed, "or"),
                            AllowedCommand::CAUTION
                        ),
                    }
                })
            }
            Self::List { on } => {
                output.result(&client.call(ListProjects { environment: on }).await?, |list| {
                    let rows = list.projects.iter().map(|project| {
                        let place = if project.name.is_scratch() {
                            "an empty one for each thread".into()
                        } else {
                            folder(project)
                        };
                        [project.name.to_string(), or_dash(project.default_runtime_mode), place]
                    });
                    table(
                        ["PROJECT", "DEFAULT MODE", "FOLDER"],
                        rows,
                        "You have access to no projects.",
                    )
                })
            }
            Self::Remove { name } => {
                output.result(&client.call(RemoveProject { name }).await?, |project| {
                    format!("Removed the project \"{}\". Its folder is untouched.", project.name)
                })
            }
            Self::Trust { name } => {
                output.result(&client.call(TrustProject { name }).await?, |trusted| {
                    let name = &trusted.project.name;
                    match trusted.files.as_slice() {
                        [] => {
                            format!("\"{name}\" has no agent configuration that needs your trust.")
                        }
                        files => format!(
                            "Trusted in \"{name}\", until they change: {}.",
                            words::list(files, "and")
                        ),
                    }
                })
            }
        }
    }
}
