//! The command line. Each command's own flags are declared beside the code that reads them.

pub(crate) mod grant;

use std::error::Error as _;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use envlink_policy::Error;
use envlink_policy::text::one_line;
use serde_json::json;

use crate::commands::{
    acp, answer, approvals, audit, changes, chat, console, device, doctor, exec, forward, get,
    invite, links, mcp, models, notify, project, reference, run, send, serve, service, show, tasks,
    threads,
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

A PEER is a label, an id or the beginning of an id. An ID is a task's or a thread's, its beginning,
or `last` for the latest task from this folder.
Exit status: 0 done, 1 the task did not complete, 2 usage or config, 3 refused, 4 unreachable.
`exec` and `attach` exit with their command's."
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
    /// See it work, on two throwaway nodes on this machine
    #[command(after_help = "Example:\n  envlink demo")]
    Demo,
    /// Run this machine's node
    Serve(serve::Serve),
    /// Leave the node running, as a service of this user's
    #[command(subcommand)]
    Service(service::Service),
    /// Take up a changed config, without a restart
    #[command(
        after_help = "Example:\n  envlink reload\n\nA config that is not valid changes nothing."
    )]
    Reload,
    /// Check this machine or a linked one, and say how to fix what is wrong
    Doctor(doctor::Doctor),
    /// Show this node, its providers, links and warnings
    #[command(after_help = "Example:\n  envlink status")]
    Status,
    /// Manage the folders in which linked machines may work
    #[command(subcommand)]
    Project(project::Project),

    /// Let another machine in: print an invite for it
    Invite(invite::Invite),
    /// Redeem an invite, to be able to delegate to the machine that made it
    Link(links::Link),
    /// List the machines that this one may call, and those that may call it
    #[command(after_help = "Example:\n  envlink links")]
    Links,
    /// Try each way to a linked machine, and show its round trip or why it failed
    Ping(crate::commands::ping::Ping),
    /// Change what a machine may do here
    Access(links::Access),
    /// End a machine's access here, and stop its work
    #[command(after_help = "Example:\n  envlink revoke laptop")]
    Revoke(links::Peer),
    /// Let the ignored files that .worktreeinclude lists, such as .env, go to a machine
    SendIgnored(links::SendIgnored),
    /// Give up this machine's link to another
    #[command(after_help = "Example:\n  envlink unlink box")]
    Unlink(links::Peer),
    /// Take a machine whose access or link has ended off the list
    Forget(links::Forget),

    /// Run a command, with its input, output and exit status as if it ran here
    Exec(exec::Exec),
    /// Return to the terminal of a command that is still running
    Attach(exec::Attach),
    /// Delegate a task, and stream its output until it ends
    Run(run::Run),
    /// Talk with an agent: steer it, answer it and approve its work in one terminal
    Chat(chat::Chat),
    /// List the agents of a machine, with their models and levels of effort
    Models(models::Models),
    /// List the tasks that were delegated from this machine
    Tasks(tasks::Tasks),
    /// Remove finished tasks, with their branches and workspaces
    Rm(crate::commands::clean::Remove),
    /// Remove all finished tasks whose work you have, and idle workspaces
    Clean(crate::commands::clean::Clean),
    /// Wait until tasks end, report or need a person
    Wait(tasks::Wait),
    /// Show the changes of a task in a worktree, or its work so far
    Diff(changes::Diff),
    /// Bring those changes into your working tree, on top of your own
    Apply(changes::Apply),
    /// Fetch a task's changes again, with what its thread has changed since for someone else
    Collect(changes::Collect),
    /// Copy files from a task's folder, such as what it built
    Get(get::Get),
    /// Bring a running task's server to a port on this machine
    Forward(forward::Forward),
    /// List the threads that run on a machine, children under their parents
    Threads(threads::Threads),
    /// Show a task, or a thread and its transcript
    Show(show::Show),
    /// Send a follow-up to a thread
    Send(send::Send),
    /// Answer an agent's question
    Answer(answer::Answer),
    /// Stop a task or a thread, and everything below it
    Stop(tasks::Stop),
    /// Move a thread to another agent or model, with its context
    Configure(threads::Configure),
    /// Set the runtime mode of a thread on this machine
    Mode(threads::Mode),

    /// List what waits for a person, here and on linked machines
    Approvals(approvals::Approvals),
    /// Allow what an approval asks for
    Approve(approvals::Approve),
    /// Refuse what an approval asks for
    Deny(approvals::Deny),
    /// Show pairings, access changes, starts, approvals and refusals
    Audit(audit::Audit),
    /// Watch and steer all of it in a browser
    Console(console::Console),
    /// Manage the phones that may use the console
    #[command(subcommand)]
    Device(device::Device),
    /// Try out notifications
    #[command(subcommand)]
    Notify(notify::Notify),

    /// Serve the tools to an agent, by MCP over standard input and output
    Mcp(mcp::Mcp),
    /// Be an agent for an editor, by ACP over standard input and output
    Acp(acp::Acp),
    /// Call one of the MCP tools, and print its result
    Tool(mcp::Tool),

    /// Print a script that completes these commands in a shell
    Completions(reference::Completions),
    /// Write a man page for each command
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
        Self::try_parse().map_err(|problem| {
            let json =
                std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json");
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
        })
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
