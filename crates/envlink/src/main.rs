//! The `envlink` program: arguments in, words out. Every decision is the node's.

mod args;
mod commands;
mod input;
mod log;
mod output;
mod table;

use std::process::ExitCode;

use envlink_policy::{Code, Error};

use crate::args::{Args, Command};
use crate::output::Output;

fn main() -> ExitCode {
    envlink_platform::supervisor::run_if_asked();

    let args = match Args::read() {
        Ok(args) => args,
        Err(exit) => return output::finish(exit),
    };
    // `tool` answers a program, whatever the flags say.
    let output = Output::new(args.json || matches!(args.command, Command::Tool(_)));

    // A node has other threads for its store, its providers and its disk. What is left is quicker on one
    // thread than handed from one to another.
    let outcome = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(commands::run(args, output));
            // A read of standard input cannot be cancelled, and must not keep the program alive.
            runtime.shutdown_background();
            outcome
        }
        Err(cause) => Err(Error::new(Code::OrchestrationError, format!("cannot start: {cause}"))),
    };
    output::finish(outcome.unwrap_or_else(|error| output.error(&error)))
}
