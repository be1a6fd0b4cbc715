//! The `envlink` program: it parses arguments and prints results. The node makes every decision.

mod args;
mod commands;
mod completion;
mod dispatch;
mod input;
mod log;
mod output;
mod table;

use std::process::ExitCode;

use envlink_policy::{Code, Error};

use crate::args::{Args, Command};
use crate::output::{Exit, Output};

fn main() -> ExitCode {
    envlink_platform::supervisor::run_if_asked();
    envlink_platform::sandbox::run_if_asked();
    envlink_worktree::run_lfs_filter_if_asked();
    completion::run_if_asked();

    let (exit, runs_command) = match Args::read() {
        Ok(args) => {
            let runs_command = matches!(args.command, Command::Exec(_) | Command::Attach(_));
            (run(args), runs_command)
        }
        Err(exit) => (exit, Args::meant_to_run_command()),
    };
    let exit = output::finish(exit);
    u8::from(if runs_command { exit.apart_from_commands() } else { exit }).into()
}

fn run(args: Args) -> Exit {
    // `tool` answers a program, whatever the flags say.
    let output = Output::new(args.json || matches!(args.command, Command::Tool(_)));

    // A node has separate threads for its store, providers and disk. The rest is faster on one thread
    // than passed between several.
    let outcome = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(dispatch::run(args, output));
            // A read of standard input cannot be cancelled, and must not keep the program alive.
            runtime.shutdown_background();
            outcome
        }
        Err(cause) => Err(Error::new(Code::OrchestrationError, format!("cannot start: {cause}"))),
    };
    outcome.unwrap_or_else(|error| output.error(&error))
}
