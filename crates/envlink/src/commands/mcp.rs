//! `mcp` and `tool`.

use envlink_api::{Caller, ClientApproval};
use envlink_client::Client;
use envlink_platform::Home;
use envlink_policy::{Access, Error, Label, Result};

use crate::input;
use crate::output::stdout::{self, AsyncStdout};
use crate::output::{Exit, Output};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  claude mcp add --scope user envlink -- envlink mcp --access auto"
)]
pub(crate) struct Mcp {
    /// The most access that the agent's tasks may get: read-only, approval-required, auto-accept-edits, auto or full-access
    #[arg(long, default_value = "approval-required")]
    access: Access,
    /// A name for this agent, to keep its tasks separate from other agents' in the same folder
    #[arg(long, default_value = "default")]
    name: Label,
}

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  envlink tool delegate_task '{\"task\": \"run the tests\", \"target\": {\"environmentId\": \"box\"}}'"
)]
pub(crate) struct Tool {
    /// The tool. Without one, the tools are listed
    name: Option<String>,
    /// Its arguments, or - to read them from standard input
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// Fit the result and the waits to an agent, as the MCP server does
    #[arg(long, hide = true)]
    for_agent: bool,
}

impl Mcp {
    /// Inside a thread, the node takes the caller for that thread, whatever the flags say.
    pub(crate) async fn run(self, home: Home, caller: Caller) -> Result<Exit> {
        let client = Some(ClientApproval { name: self.name, access: self.access });
        let client = Client::new(home, Caller { client, ..caller });
        let served = envlink_mcp::serve(client, AsyncStdout::new());
        tokio::select! {
            biased;
            error = stdout::failed() => Err(error),
            served = served => stdout::check().and(served).map(|()| Exit::Done),
        }
    }
}

impl Tool {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let Some(name) = self.name else {
            return output.result(&envlink_mcp::listing(), |_| String::new());
        };
        let arguments = serde_json::from_str(&input::text(self.arguments)?).map_err(|cause| {
            Error::invalid(format!("the arguments are not JSON: {cause}"))
                .help("give one JSON object, in single quotes")
        })?;
        let result = match self.for_agent {
            true => envlink_mcp::call_for_agent(client, &name, arguments).await?,
            false => envlink_mcp::call(client, &name, arguments).await?,
        };
        output.result(&result, |_| String::new())
    }
}
