//! Claude Code, through its ACP adapter.

use std::fs::File;
use std::io::{self, Read};

use envlink_policy::RuntimeMode;
use serde_json::json;

use super::{Driver, Launch, LostMode, PLAIN, Posture, Site};
use crate::Settings;
use crate::folder::{CONFIGURATION, Folder};

pub(super) static DRIVER: Driver = Driver {
    name: "claude",
    command: &["claude-agent-acp"],
    adapts: Some("claude"),
    packages: "@agentclientprotocol/claude-agent-acp",
    login: "run `claude auth login`, or set ANTHROPIC_API_KEY",
    modes: RuntimeMode::ALL,
    lost_mode,
    launch: Some(launch),
    ..PLAIN
};

/// An `ask` rule wins over the owner's own `allow` rules, and over Claude's list of safe commands.
const ASKED: &[&str] =
    &["Bash", "Edit", "NotebookEdit", "PowerShell", "WebFetch", "WebSearch", "Write"];

/// With those, all the tools that it has while it asks. Some of the others act without asking.
const UNASKED: &[&str] = &["Agent", "Glob", "Grep", "Read", "Skill", "TodoWrite"];

/// These would change its mode.
const SWITCHES: &[&str] = &["EnterPlanMode", "ExitPlanMode"];

const LONGEST_INSTRUCTIONS: u64 = 256 << 10;

fn lost_mode(settings: &Settings) -> Option<LostMode> {
    #[cfg(unix)]
    let is_root = rustix::process::geteuid().is_root();
    #[cfg(not(unix))]
    let is_root = false;
    (is_root && settings.variable("IS_SANDBOX").is_none_or(|value| value != "1")).then_some(
        LostMode { mode: RuntimeMode::FullAccess, reason: "Claude Code refuses it to root" },
    )
}

fn launch(site: &Site) -> io::Result<Launch> {
    let mut options = json!({"allowedTools": [format!("mcp__{}", site.server)]});
    let mut briefing = format!(
        "The tools of the MCP server {} delegate tasks to other agents and machines.",
        site.server
    );
    if site.posture != Posture::Free {
        // A project's settings hold hooks, servers and rules. Its instructions go with them.
        options["settingSources"] = json!(["user"]);
        options["strictMcpConfig"] = true.into();
        options["allowDangerouslySkipPermissions"] = false.into();
        options["disallowedTools"] = SWITCHES.into();
        briefing.extend(["CLAUDE.md", ".claude/CLAUDE.md"].map(|name| instructions(site, name)));
    }
    if site.posture == Posture::Asking {
        let state = format!("Read(/{}/**)", site.provider.home.state().display());
        let config = format!("Read(/{})", site.provider.home.config().display());
        options["tools"] = [ASKED, UNASKED].concat().into();
        // A subagent in a worktree of its own would make a branch unasked.
        let denied = [state.as_str(), config.as_str(), "Agent(isolation:*)"];
        options["settings"] = json!({
            "permissions": {"ask": ASKED, "deny": denied},
            "sandbox": {"autoAllowBashIfSandboxed": false},
        });
    }
    if site.posture == Posture::Reviewed {
        // Of these it guards only its own and git's.
        let patterns = CONFIGURATION
            .iter()
            .flat_map(|name| [format!("Edit(**/{name})"), format!("Edit(**/{name}/**)")]);
        options["settings"] = json!({"permissions": {"ask": patterns.collect::<Vec<_>>()}});
    }
    let meta = json!({"claudeCode": {"options": options}, "systemPrompt": {"append": briefing}});
    let mode = match site.posture {
        Posture::Asking => "default",
        Posture::Reviewed => "auto",
        Posture::Free => "bypassPermissions",
    };
    Ok(Launch { meta: meta.as_object().cloned(), mode: Some(mode), ..Launch::default() })
}

/// One of the project's instruction files under a heading, or nothing.
fn instructions(site: &Site, name: &str) -> String {
    let Some(path) = Folder::new(&site.turn.folder, &site.provider.home).instructions(name) else {
        return String::new();
    };
    let mut text = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(LONGEST_INSTRUCTIONS).read_to_end(&mut text));
    read.map(|_| format!("\n\nThe project's {name}:\n\n{}", String::from_utf8_lossy(&text)))
        .unwrap_or_default()
}
