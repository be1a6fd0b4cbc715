//! Claude Code, through its ACP adapter.

mod project;

use std::io;

use envlink_policy::RuntimeMode;
use serde_json::json;

use super::{DEFAULTS, Driver, Launch, LaunchContext, LaunchMode, UnsupportedMode};
use crate::Settings;
use crate::folder::Folder;
use crate::instructions::Instructions;
use crate::trust::ExtensionFiles;
use envlink_policy::protected;

pub(super) static DRIVER: Driver = Driver {
    name: "claude",
    command: &["claude-agent-acp"],
    adapts: Some("claude"),
    packages: "@agentclientprotocol/claude-agent-acp",
    login: "run `claude auth login`, or set ANTHROPIC_API_KEY",
    reports_login: true,
    tested: Some("0.117.1"),
    modes: RuntimeMode::ALL,
    unsupported_mode,
    extensions: ExtensionFiles::at(&[
        ".claude/agents/",
        ".claude/commands/",
        ".claude/hooks/",
        ".claude/settings.json",
        ".claude/settings.local.json",
        ".claude/skills/",
        ".mcp.json",
    ]),
    launch: Some(launch),
    counts_cost_by_process: true,
    steers: true,
    vendors: &[crate::vendor::CLAUDE],
    sandbox_switches: &["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"],
    ..DEFAULTS
};

/// An `ask` rule wins over the owner's own `allow` rules, and over Claude's list of safe commands.
const ASKED: &[&str] =
    &["Bash", "Edit", "NotebookEdit", "PowerShell", "WebFetch", "WebSearch", "Write"];

/// With those, all the tools that it has while it asks. Some of the others act without asking.
const UNASKED: &[&str] =
    &["Agent", "AskUserQuestion", "Glob", "Grep", "Read", "Skill", "TodoWrite"];

/// These would change its mode.
const SWITCHES: &[&str] = &["EnterPlanMode", "ExitPlanMode"];

fn unsupported_mode(settings: &Settings) -> Option<UnsupportedMode> {
    #[cfg(unix)]
    let is_root = rustix::process::geteuid().is_root();
    #[cfg(not(unix))]
    let is_root = false;
    (is_root && settings.variable("IS_SANDBOX").is_none_or(|value| value != "1")).then_some(
        UnsupportedMode { mode: RuntimeMode::FullAccess, reason: "Claude Code refuses it to root" },
    )
}

fn launch(context: &LaunchContext) -> io::Result<Launch> {
    // Each suggestion costs a request, and nobody would see it.
    let mut options = json!({"allowedTools": [format!("mcp__{}", context.tools.name)], "promptSuggestions": false});
    let mut preamble = format!(
        "The tools of the MCP server {} delegate tasks to other agents and machines.",
        context.tools.name
    );
    let folder = Folder::new(&context.spec.folder, context.home);
    let mut instructions = Instructions::new(&folder);
    if context.launch_mode != LaunchMode::Unrestricted {
        // A project's settings hold hooks, servers and rules. Its instructions go with them.
        options["settingSources"] = json!(["user"]);
        options["strictMcpConfig"] = true.into();
        options["allowDangerouslySkipPermissions"] = false.into();
        options["disallowedTools"] = SWITCHES.into();
        instructions.add_for_claude();
        preamble.push_str(&instructions.text);
    }
    if context.launch_mode == LaunchMode::Ask {
        let state = format!("Read(/{}/**)", context.home.state().display());
        let config = format!("Read(/{})", context.home.config().display());
        options["tools"] = [ASKED, UNASKED].concat().into();
        // A subagent in a worktree of its own would make a branch unasked.
        let denied = [state.as_str(), config.as_str(), "Agent(isolation:*)"];
        options["settings"] = json!({
            "permissions": {"ask": ASKED, "deny": denied},
            "sandbox": {"autoAllowBashIfSandboxed": false},
        });
    }
    if context.launch_mode == LaunchMode::AutoReview {
        // Of these it guards only its own and git's.
        let patterns = protected::NAMES
            .iter()
            .chain(protected::PATHS)
            .flat_map(|name| [format!("Edit(**/{name})"), format!("Edit(**/{name}/**)")]);
        options["settings"] = json!({"permissions": {"ask": patterns.collect::<Vec<_>>()}});
    }
    if context.extensions.are_trusted() {
        project::load(context, &mut options)?;
    }
    // It would otherwise keep the first prompt of a conversation, whose mode may have been another.
    let prompt = json!({"append": preamble, "snapshot": false});
    let meta = json!({"claudeCode": {"options": options}, "systemPrompt": prompt});
    let mode = match context.launch_mode {
        LaunchMode::Ask => "default",
        LaunchMode::AutoReview => "auto",
        LaunchMode::Unrestricted => "bypassPermissions",
    };
    // Work in the background, or on a timer, would go on after the turn has ended.
    let mut switches = vec!["CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "CLAUDE_CODE_DISABLE_CRON"];
    if context.launch_mode != LaunchMode::Unrestricted {
        // `@path` in a message would read that file unasked.
        switches.push("CLAUDE_CODE_DISABLE_FILE_MENTIONS");
    }
    let env = switches.into_iter().map(|name| (name, "1".into())).collect();
    Ok(Launch {
        env,
        warning: instructions.warning(),
        meta: meta.as_object().cloned(),
        mode: Some(mode),
        ..Launch::default()
    })
}
