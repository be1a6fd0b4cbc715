//! Codex, through its ACP adapter.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use envlink_policy::RuntimeMode;
use serde_json::{Value, json};

use super::{AgentStatus, DEFAULTS, Driver, Launch, LaunchContext, LaunchMode};
use crate::action::{Action, Kind};
use crate::vendor::{ModelService, OPENAI};

pub(super) static DRIVER: Driver = Driver {
    name: "codex",
    command: &["codex-acp"],
    adapts: Some("codex"),
    packages: "@agentclientprotocol/codex-acp",
    login: "run `codex login`",
    reports_login: true,
    tested: Some("2.13.0"),
    modes: RuntimeMode::ALL,
    unconfined_reads: true,
    // Its rules run commands outside the sandbox, and its servers start unasked.
    widening_files: &[".codex/"],
    caveats: &["runs commands without approval in a read-only sandbox in approval-required, \
                auto-accept-edits and plan, and asks only to leave it"],
    launch: Some(launch),
    normalize,
    status_in_update,
    steers: true,
    vendors: &[OPENAI],
    has_own_sandbox: true,
    sandbox_settings: Some((".codex/config.toml", sandbox_settings)),
    sandbox_switches: &["NO_BROWSER"],
    ..DEFAULTS
};

fn sandbox_settings(models: &[ModelService]) -> String {
    let provider = |service: &ModelService| {
        format!(
            "model_provider = 'envlink'\n\
             model_providers.envlink = {{ name = 'OpenAI', base_url = '{}', env_key = '{}', wire_api = 'responses' }}\n",
            service.local_url(),
            service.key_variable
        )
    };
    let quiet = "check_for_update_on_startup = false\nanalytics.enabled = false\nfeatures = { plugins = false, apps = false }\n";
    models.iter().map(provider).collect::<String>() + quiet
}

fn launch(context: &LaunchContext) -> io::Result<Launch> {
    let mode = match context.launch_mode {
        // In `workspace-write`, commands too would write to the folder unasked.
        LaunchMode::Ask => "read-only",
        LaunchMode::AutoReview => "agent",
        LaunchMode::Unrestricted => "agent-full-access",
    };
    // Only a server that is defined here can be approved in advance, and waited for.
    let tools = context.tools;
    let server = json!({
        "command": tools.program.to_string_lossy(),
        "args": ["mcp"],
        "env": BTreeMap::from_iter(tools.env.clone()),
        "required": true,
        "default_tools_approval_mode": "approve",
    });
    let config = context
        .overlay("CODEX_CONFIG", json!({"mcp_servers": {context.tools.name.as_str(): server}}))?;
    Ok(Launch {
        env: vec![config, ("INITIAL_AGENT_MODE", mode.into())],
        mode: Some(mode),
        has_tools: true,
        ..Launch::default()
    })
}

fn normalize(action: Action) -> Action {
    // It calls a command a read if the command looks like one.
    if !action.input["command"].is_null() {
        return Action { kind: Kind::Command, ..action };
    }
    // Only a file's diff says where it is moved to, and a long diff is left out.
    let has_diff = |path: &PathBuf| action.changes.iter().any(|change| change.path == *path);
    if action.kind == Kind::Edit && !action.locations.iter().all(has_diff) {
        let title = "Move files, or make a change too long to show".to_owned();
        return Action { kind: Kind::Other, title, ..action };
    }
    action
}

fn status_in_update(_: &str, meta: &Value) -> Option<AgentStatus> {
    (meta["codex"]["threadStatus"]["type"] == "systemError").then_some(AgentStatus::Failing(None))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::action::Change;

    #[test]
    fn an_edit_whose_every_target_is_not_shown_is_not_taken_for_one() {
        let kind = |diffs: &[&str]| {
            let change =
                |path: &&str| Change { path: path.into(), before: "".into(), after: "".into() };
            let (locations, changes) = (vec!["a".into()], diffs.iter().map(change).collect());
            normalize(Action { kind: Kind::Edit, locations, changes, ..Action::default() }).kind
        };
        assert_eq!([kind(&["a"]), kind(&["b"]), kind(&[])], [Kind::Edit, Kind::Other, Kind::Other]);
    }
}
