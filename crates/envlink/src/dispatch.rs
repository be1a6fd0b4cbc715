//! Runs the command that the arguments name.

use std::io::IsTerminal;

use clap::CommandFactory;
use envlink_api::Caller;
use envlink_client::Client;
use envlink_node::CREDENTIAL_VARIABLE;
use envlink_platform::Home;
use envlink_policy::{Error, Result};

use crate::args::{Args, Command};
use crate::commands::{demo, links, reload, status};
use crate::output::{Exit, Output};

pub(crate) async fn run(args: Args, output: Output) -> Result<Exit> {
    let home = || {
        args.home.as_deref().map_or_else(Home::at_default, Home::at).map_err(|cause| {
            Error::invalid(format!("cannot find the node's home: {cause}"))
                .help("name a folder with --home")
        })
    };
    let attended = std::io::stderr().is_terminal();
    let client = || home().map(|home| Client::new(home, Caller { attended, ..caller() }));
    match args.command {
        Command::Demo => demo::run(output).await,
        Command::Serve(command) => command.run(&home()?, output).await,
        Command::Service(command) => command.run(home()?, client()?, output).await,
        Command::Doctor(command) => command.run(&home()?, &client()?, output).await,
        Command::Reload => reload::run(&client()?, output).await,
        Command::Rm(command) => command.run(&client()?, output).await,
        Command::Clean(command) => command.run(&client()?, output).await,
        Command::Status => status::run(&client()?, output).await,
        Command::Project(command) => command.run(&client()?, output).await,
        Command::Invite(command) => command.run(&client()?, output).await,
        Command::Link(command) => command.run(&client()?, output).await,
        Command::Links => links::list(&client()?, output).await,
        Command::Ping(command) => command.run(&client()?, output).await,
        Command::Access(command) => command.run(&client()?, output).await,
        Command::Revoke(peer) => peer.revoke(&client()?, output).await,
        Command::SendIgnored(command) => command.run(&client()?, output).await,
        Command::Unlink(peer) => peer.unlink(&client()?, output).await,
        Command::Forget(command) => command.run(&client()?, output).await,
        Command::Exec(command) => command.run(&home()?, &client()?, output).await,
        Command::Attach(command) => command.run(&client()?, output).await,
        Command::Run(command) => command.run(&client()?, output).await,
        Command::Tasks(command) => command.run(&client()?, output).await,
        Command::Wait(command) => command.run(&client()?, output).await,
        Command::Diff(command) => command.run(&client()?, output).await,
        Command::Apply(command) => command.run(&home()?, &client()?, output).await,
        Command::Collect(command) => command.run(&client()?, output).await,
        Command::Get(command) => command.run(&client()?, output).await,
        Command::Forward(command) => command.run(&client()?, output).await,
        Command::Threads(command) => command.run(&client()?, output).await,
        Command::Show(command) => command.run(&client()?, output).await,
        Command::Send(command) => command.run(&client()?, output).await,
        Command::Answer(command) => command.run(&client()?, output).await,
        Command::Stop(command) => command.run(&client()?, output).await,
        Command::Configure(command) => command.run(&client()?, output).await,
        Command::Mode(command) => command.run(&client()?, output).await,
        Command::Approvals(command) => command.run(&client()?, output).await,
        Command::Approve(command) => command.run(&client()?, output).await,
        Command::Deny(command) => command.run(&client()?, output).await,
        Command::Audit(command) => command.run(&client()?, output).await,
        Command::Console(command) => command.run(home()?, caller(), output).await,
        Command::Device(command) => command.run(&client()?, output).await,
        Command::Notify(command) => command.run(&client()?, output).await,
        Command::Mcp(command) => command.run(home()?, caller()).await,
        Command::Acp(command) => command.run(home()?, Caller { attended: true, ..caller() }).await,
        Command::Chat(command) => command.run(&home()?, client()?, output).await,
        Command::Models(command) => command.run(&client()?, output).await,
        Command::Tool(command) => command.run(&client()?, output).await,
        Command::Completions(command) => command.run(output),
        Command::Man(command) => command.run(Args::command(), output),
    }
}

fn caller() -> Caller {
    Caller {
        folder: std::env::current_dir().ok(),
        credential: std::env::var(CREDENTIAL_VARIABLE).ok().map(Into::into),
        ..Caller::default()
    }
}
