//! `status`.

use envlink_api::{DiskUsage, GetStatus, NodeStatus, Provider};
use envlink_client::Client;
use envlink_policy::Result;

use super::links;
use crate::output::{Exit, Output};
use crate::table::{fields, table};

pub(crate) async fn run(client: &Client, output: Output) -> Result<Exit> {
    output.result(&client.call(GetStatus {}).await?, text)
}

fn text(status: &NodeStatus) -> String {
    let node = fields([
        ("label", Some(status.label.to_string())),
        ("id", Some(status.environment_id.to_string())),
        ("version", Some(status.version.clone())),
        ("addresses", Some(status.addresses.join(", "))),
        ("ceiling", status.max_runtime_mode.map(|mode| mode.to_string())),
        ("disk", status.disk.as_ref().map(disk)),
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

fn disk(DiskUsage { workspaces, mirrors, store, other, measured_at }: &DiskUsage) -> String {
    let size = |bytes: u64| match bytes >> 30 {
        0 => format!("{} MiB", bytes.div_ceil(1 << 20)),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    };
    let age = Some(crate::table::when(*measured_at))
        .filter(|age| age != "now")
        .map(|age| format!(", measured {age}"));
    let [all, workspaces, mirrors, store] =
        [workspaces + mirrors + store + other, *workspaces, *mirrors, *store].map(size);
    format!(
        "{all} (workspaces {workspaces}, mirrors {mirrors}, store {store}){}",
        age.unwrap_or_default()
    )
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
