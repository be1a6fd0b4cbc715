//! Codex, through its ACP adapter.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use envlink_policy::RuntimeMode;
use serde_json::{Value, json};

use super::{Aside, Driver, Launch, PLAIN, Posture, Site};
use crate::action::{Action, Kind};

pub(super) static DRIVER: Driver = Driver {
    name: "codex",
    command: &["codex-acp"],
    adapts: Some("codex"),
    packages: "@agentclientprotocol/codex-acp",
    login: "run `codex login`",
    modes: RuntimeMode::ALL,
    unconfined_reads: true,
    // Its rules run commands outside the sandbox, and its servers start unasked.
    unfenced: &[".codex/"],
    caveats: &["runs commands unasked in a read-only sandbox in approval-required, \
                auto-accept-edits and plan, and asks only to leave it"],
    launch: Some(launch),
    clarify,
    aside,
    ..PLAIN
};

fn launch(site: &Site) -> io::Result<Launch> {
    let mode = match site.posture {
        // In `workspace-write`, commands too would write to the folder unasked.
        Posture::Asking => "read-only",
        Posture::Reviewed => "agent",
        Posture::Free => "agent-full-access",
    };
    // Only a server that is defined here can be approved in advance, and waited for.
    let tools = site.tools;
    let server = json!({
        "command": tools.program.to_string_lossy(),
        "args": ["mcp"],
        "env": BTreeMap::from_iter(tools.env.clone()),
        "required": true,
        "default_tools_approval_mode": "approve",
    });
    let config =
        site.overlay("CODEX_CONFIG", json!({"mcp_servers": {site.tools.name.as_str(): server}}))?;
    Ok(Launch {
        env: vec![config, ("INITIAL_AGENT_MODE", mode.into())],
        mode: Some(mode),
        has_tools: true,
        ..Launch::default()
    })
}

fn clarify(action: Action) -> Action {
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

fn aside(_: &str, meta: &Value) -> Option<Aside> {
    (meta["codex"]["threadStatus"]["type"] == "systemError").then_some(Aside::Failing(None))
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
            clarify(Action { kind: Kind::Edit, locations, changes, ..Action::default() }).kind
        };
        assert_eq!([kind(&["a"]), kind(&["b"]), kind(&[])], [Kind::Edit, Kind::Other, Kind::Other]);
    }
}
