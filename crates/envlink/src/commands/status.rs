//! `status`.

use envlink_api::{GetStatus, NodeStatus, Provider};
use envlink_client::Client;
use envlink_policy::Result;

use super::links;
use crate::output::{Exit, Output};
use crate::table::{fields, table};

pub(super) async fn run(client: &Client, output: Output) -> Result<Exit> {
    output.result(&client.call(GetStatus {}).await?, text)
}

fn text(status: &NodeStatus) -> String {
    let node = fields([
        ("label", Some(status.label.to_string())),
        ("id", Some(status.environment_id.to_string())),
        ("version", Some(status.version.clone())),
        ("addresses", Some(status.addresses.join(", "))),
        ("ceiling", status.max_runtime_mode.map(|mode| mode.to_string())),
        ("sandbox for", Some(status.sandboxed_peers.join(", ")).filter(|all| !all.is_empty())),
    ]);
    let providers =
        table(["PROVIDER", "MODES"], status.providers.iter().map(provider), "No providers.\n");
    let mut text = format!("{node}\n{providers}\n{}", links::link_table(&status.links));
    for warning in &status.warnings {
        text += &format!("\nwarning: {}\n", warning.message);
        text.extend(warning.help.iter().map(|help| format!("help: {help}\n")));
    }
    text
}

fn provider(provider: &Provider) -> [String; 2] {
    let modes = provider
        .runtime_modes
        .iter()
        .map(|mode| mode.as_str())
        .chain(provider.plan.then_some("plan"));
    let state = match provider.error.as_ref().and_then(|error| error.help.as_ref()) {
        _ if provider.available => modes.collect::<Vec<_>>().join(", "),
        Some(help) => format!("not installed: {help}"),
        None => "not installed".to_owned(),
    };
    [provider.provider_instance_id.to_string(), state]
}
