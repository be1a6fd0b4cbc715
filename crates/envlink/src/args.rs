//! The command line. Each command's own flags are declared beside the code that reads them.

mod help;

use std::error::Error as _;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use envlink_policy::Error;
use envlink_policy::text::one_line;
use serde_json::json;

use crate::commands::{
    acp, answer, approvals, audit, changes, chat, clean, console, device, doctor, exec, forward,
    get, invite, links, mcp, models, notify, ping, project, reference, run, send, serve, service,
    show, tasks, threads,
};
use crate::output::{self, Exit, Output};

/// Link machines, and delegate tasks between them within the access that each owner approved.
#[derive(Debug, Parser)]
#[command(
    name = "envlink",
    version,
    max_term_width = 100,
    after_help = "\
Example:
  box$    envlink service install
  laptop$ envlink service install
  laptop$ ssh box envlink invite --access full-access | envlink link -
  laptop$ envlink exec --on box --project scratch -- uname -a

A PEER is a machine's label, id or id prefix. An ID is a task's or thread's id or id prefix,
or `last` for the latest task from this folder.
Exit status: 0 done, 1 the task did not complete, 2 usage or config, 3 refused, 4 unreachable.
`exec` and `attach` exit with the command's own status."
)]
pub(crate) struct Args {
    /// The node's folder [default: the platform's usual one]
    #[arg(long, global = true, value_name = "DIR", env = envlink_node::HOME_VARIABLE, hide_env_values = true, help_heading = "Global options")]
    pub(crate) home: Option<PathBuf>,
    /// Print exactly one JSON value, also for an error
    #[arg(long, global = true, help_heading = "Global options")]
    pub(crate) json: bool,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Run a command on another machine, with your code, input and exit status
    Exec(exec::Exec),
    /// Give an agent a task, and stream its output
    Run(run::Run),
    /// Talk with an agent in this terminal
    Chat(chat::Chat),
    /// Send a follow-up message to a task
    Send(send::Send),
    /// Stop a task, and everything that it delegated
    Stop(tasks::Stop),
    /// List a machine's agents, models and effort levels
    Models(models::Models),
    /// Move a thread to another agent or model
    Configure(threads::Configure),

    /// List the tasks started from this machine
    Tasks(tasks::Tasks),
    /// List the threads that run on a machine, as a tree
    Threads(threads::Threads),
    /// Show a task, or a thread's transcript
    Show(show::Show),
    /// Wait until tasks end, report or need a person
    Wait(tasks::Wait),
    /// Return to the terminal of a running command
    Attach(exec::Attach),
    /// Watch and control everything in a browser
    Console(console::Console),

    /// Show a task's changes, or its work so far
    Diff(changes::Diff),
    /// Merge a task's changes into your working tree
    Apply(changes::Apply),
    /// Fetch a task's changes again, including later runs that others started
    Collect(changes::Collect),
    /// Copy files from a task's folder, such as what it built
    Get(get::Get),
    /// Forward a local port to a running task's server
    Forward(forward::Forward),
    /// Remove finished tasks, with their branches and workspaces
    Rm(clean::Remove),
    /// Remove all finished tasks that have no unapplied changes
    Clean(clean::Clean),

    /// List the requests that wait for approval, on all machines
    Approvals(approvals::Approvals),
    /// Approve a request
    Approve(approvals::Approve),
    /// Deny a request
    Deny(approvals::Deny),
    /// Answer an agent's question
    Answer(answer::Answer),
    /// Set the runtime mode of a thread on this machine
    Mode(threads::Mode),

    /// Print an invite that gives another machine access to this one
    Invite(invite::Invite),
    /// Accept another machine's invite
    Link(links::Link),
    /// List the machines that this one can use, and those that can use it
    #[command(after_help = "Example:\n  envlink links")]
    Links,
    /// Test each address of a linked machine
    Ping(ping::Ping),
    /// Change what a machine may do here
    Access(links::Access),
    /// End a machine's access here, and stop its work
    #[command(after_help = "Example:\n  envlink revoke laptop")]
    Revoke(links::Peer),
    /// Give up this machine's access to another
    #[command(after_help = "Example:\n  envlink unlink box")]
    Unlink(links::Peer),
    /// Remove a revoked, expired or unlinked machine from the list
    Forget(links::Forget),
    /// Allow the ignored files in .worktreeinclude, such as .env, to go to a machine
    SendIgnored(links::SendIgnored),
    /// Show the log of pairings, access changes, tasks, approvals and refusals
    Audit(audit::Audit),

    /// Try envlink on two temporary nodes on this machine
    #[command(after_help = "Example:\n  envlink demo")]
    Demo,
    /// Run the node in this terminal
    Serve(serve::Serve),
    /// Run the node as a background service
    #[command(subcommand)]
    Service(service::Service),
    /// Load a changed config without a restart
    #[command(after_help = "Example:\n  envlink reload\n\nAn invalid config changes nothing.")]
    Reload,
    /// Show this node, its agents, links, disk use and warnings
    #[command(after_help = "Example:\n  envlink status")]
    Status,
    /// Check this machine or a linked one, and say how to fix what is wrong
    Doctor(doctor::Doctor),
    /// Manage the folders in which linked machines may work
    #[command(subcommand)]
    Project(project::Project),
    /// Manage the phones that may use the console
    #[command(subcommand)]
    Device(device::Device),
    /// Test notifications
    #[command(subcommand)]
    Notify(notify::Notify),

    /// Give an agent envlink's tools, as an MCP server on standard input and output
    Mcp(mcp::Mcp),
    /// Act as an editor's agent, over ACP on standard input and output
    Acp(acp::Acp),
    /// Call one MCP tool, and print its result
    Tool(mcp::Tool),

    /// Print a shell completion script
    Completions(reference::Completions),
    /// Write the man pages
    Man(reference::Man),
}

impl Args {
    /// Whether arguments that could not be parsed were for `exec` or `attach`.
    pub(crate) fn meant_to_run_command() -> bool {
        let matches = Self::command().ignore_errors(true).try_get_matches();
        matches.is_ok_and(|matches| matches!(matches.subcommand_name(), Some("exec" | "attach")))
    }

    /// Parses the arguments. Prints help, the version or a usage error, and returns `Err`, if they call
    /// for that.
    pub(crate) fn read() -> Result<Self, Exit> {
        let matches = help::grouped(Self::command()).try_get_matches();
        matches.and_then(|mut matches| Self::from_arg_matches_mut(&mut matches)).map_err(
            |problem| {
                let json = std::env::args_os()
                    .take_while(|word| word != "--")
                    .any(|word| word == "--json");
                let own = problem.source().and_then(|source| source.downcast_ref::<Error>());
                match (own, problem.use_stderr()) {
                    (Some(error), _) => Output::new(json).error(error),
                    (None, true) if json => Output::new(json).error(&usage_error(&problem)),
                    (None, false) if json => {
                        let shown = match problem.kind() {
                            ErrorKind::DisplayVersion => {
                                json!({ "version": env!("CARGO_PKG_VERSION") })
                            }
                            _ => json!({ "help": problem.render().to_string() }),
                        };
                        output::print_json(&shown).map_or(Exit::NotCompleted, |()| Exit::Done)
                    }
                    (None, true) => {
                        // A failure of standard error has nowhere to be reported.
                        let _ = problem.print();
                        Exit::Usage
                    }
                    (None, false) => {
                        let colors = anstream::AutoStream::choice(&std::io::stdout());
                        let help = problem.render();
                        let written = output::stdout::write(|to| match colors {
                            anstream::ColorChoice::Never => write!(to, "{help}"),
                            _ => write!(to, "{}", help.ansi()),
                        });
                        written.map_or(Exit::NotCompleted, |()| Exit::Done)
                    }
                }
            },
        )
    }
}

fn usage_error(problem: &clap::Error) -> Error {
    let text = problem.render().to_string();
    let message = match problem.kind() {
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => "a command is missing".to_owned(),
        _ => text
            .split("\n\n")
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" "),
    };
    Error::invalid(one_line(message.trim_start_matches("error: "), 500))
        .help("add --help to see the usage")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::Args;

    #[test]
    fn every_command_shows_an_example() {
        fn check(command: &clap::Command) {
            let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let name = command.get_name();
            assert!(examples.starts_with("Example") && examples.contains(name), "{name}");
            command.get_subcommands().for_each(check);
        }
        Args::command().debug_assert();
        let mut command = Args::command().disable_help_subcommand(true);
        command.build();
        check(&command);
    }
}
