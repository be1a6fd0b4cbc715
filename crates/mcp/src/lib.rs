//! The tools through which an agent delegates, and the MCP server that offers them.
//!
//! A tool reads its arguments and calls the node. It decides nothing.
//!
//! This crate is internal to envlink and has no stable API.

mod arguments;
mod fit;
mod results;
mod schema;
mod server;
mod tool;
mod tools;

use std::time::Duration;

use envlink_client::Client;
use envlink_policy::text::quoted;
use envlink_policy::{Error, Result, limits, words};
use serde_json::{Value, json};
pub use server::serve;

/// Calls written for T3 Code put this before the same names.
const T3_PREFIX: &str = "t3_";

/// Calls one tool.
pub async fn call(client: &Client, name: &str, arguments: Value) -> Result<Value> {
    call_within(Some(limits::LONGEST_TOOL_WAIT), client, name, arguments).await
}

/// The same for an agent that speaks no MCP, and never abandons a call.
pub async fn call_for_agent(client: &Client, name: &str, arguments: Value) -> Result<Value> {
    fit::fitted(arguments::normalize(arguments)?, |own| call_within(None, client, name, own)).await
}

async fn call_within(
    patience: Option<Duration>,
    client: &Client,
    name: &str,
    arguments: Value,
) -> Result<Value> {
    let (tools, own) = (tools::all(), name.strip_prefix(T3_PREFIX).unwrap_or(name));
    let Some(tool) = tools.iter().find(|tool| tool.name == own) else {
        let names = || tools.iter().map(|tool| tool.name);
        let guess = words::nearest(names(), own)
            .map(|name| format!("did you mean {name}? "))
            .unwrap_or_default();
        return Err(Error::invalid(format!("there is no tool {}", quoted(name)))
            .help(format!("{guess}The tools are {}", words::list(names(), "and"))));
    };
    tool.call(client, arguments, patience).await
}

/// The tools as `tools/list` gives them.
pub fn listing() -> Value {
    json!({ "tools": server::described() })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tool_list_is_small_enough_to_sit_in_every_prompt() {
        // A model is not sent the schemas of results.
        let mut tools = super::server::described();
        tools.iter_mut().for_each(|tool| tool.output_schema = None);
        let size = serde_json::to_string(&tools).unwrap().len();
        assert!(size < 12_000, "{size} bytes");
    }

    #[test]
    fn no_schema_offers_lineage() {
        let inputs = super::server::described().into_iter().map(|tool| tool.input_schema);
        let listing = serde_json::to_string(&Vec::from_iter(inputs)).unwrap();
        assert!(listing.contains("runtimeMode"));
        assert!(super::arguments::LINEAGE.iter().all(|field| !listing.contains(field)));
    }
}
