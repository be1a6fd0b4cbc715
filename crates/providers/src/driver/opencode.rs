//! OpenCode, which speaks ACP itself.

use std::io;

use serde_json::json;

use super::{Driver, Launch, PLAIN, Posture, Site};
use crate::folder::{Folder, Place};

pub(super) static DRIVER: Driver = Driver {
    name: "opencode",
    command: &["opencode", "acp"],
    packages: "opencode-ai",
    login: "run `opencode auth login`",
    // These run even when the project's configuration is switched off.
    unfenced: &[".opencode/plugin", ".opencode/plugins"],
    launch: Some(launch),
    halts_on_rejection: true,
    ..PLAIN
};

/// The agent that is defined for each process. OpenCode offers its agents as modes.
const AGENT: &str = "envlink";

fn launch(site: &Site) -> io::Result<Launch> {
    let is_free = site.posture == Posture::Free;
    // The last rule that matches wins. A question, or a subagent's request for permission, never
    // reaches ACP, so the turn would hang.
    let permission = json!({
        "*": if is_free { "allow" } else { "ask" },
        // It is asked about again as a read, an edit or a command.
        "external_directory": "allow",
        "todowrite": "allow",
        "question": "deny",
        "task": "deny",
        format!("{}_*", site.server): "allow",
    });
    let mut config = json!({
        "default_agent": AGENT,
        "agent": {AGENT: {"mode": "primary", "permission": permission}},
    });
    let mut env = Vec::new();
    if !is_free {
        env.push(("OPENCODE_DISABLE_PROJECT_CONFIG", "1".into()));
        // That switch also drops the project's instructions.
        if Folder::new(&site.turn.folder, &site.provider.home).place("AGENTS.md") == Place::Inside {
            config["instructions"] = json!([site.turn.folder.join("AGENTS.md").to_string_lossy()]);
        }
    }
    env.push(site.overlay("OPENCODE_CONFIG_CONTENT", config)?);
    Ok(Launch { env, mode: Some(AGENT), ..Launch::default() })
}
