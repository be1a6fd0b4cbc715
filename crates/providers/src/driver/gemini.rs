//! Gemini CLI, which speaks ACP itself.

use std::io;

use serde_json::{Value, json};

use super::{AgentStatus, DEFAULTS, Driver, Launch, LaunchContext, LaunchMode, Retry};
use crate::action::{Action, Kind};
use crate::trust::ExtensionFiles;
use crate::vendor::{GOOGLE, ModelService};

pub(super) static DRIVER: Driver = Driver {
    name: "gemini",
    command: &["gemini", "--acp"],
    packages: "@google/gemini-cli",
    login: "run `gemini` and sign in, or set GEMINI_API_KEY",
    tested: Some("0.72.0"),
    // No rule makes it ask about the commands that it takes for safe, and `git diff` is one.
    unconfined_reads: true,
    // Its settings hold hooks and commands that run at the start, and `.env` can set NODE_OPTIONS.
    widening_files: &[".gemini/", ".env"],
    extensions: ExtensionFiles::at(&[SETTINGS]),
    caveats: &[
        "runs commands that only read, such as `ls` and `git diff`, without approval in every mode",
        "keeps its file tools inside the folder in every mode",
    ],
    launch: Some(launch),
    normalize,
    status_in_update,
    status_in_thought,
    hides_exit_status: true,
    vendors: &[GOOGLE],
    sandbox_settings: Some((SETTINGS, sandbox_settings)),
    ..DEFAULTS
};

const SETTINGS: &str = ".gemini/settings.json";

fn sandbox_settings(_: &[ModelService]) -> String {
    let settings = json!({
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": false},
        "privacy": {"usageStatisticsEnabled": false},
    });
    settings.to_string()
}

fn launch(context: &LaunchContext) -> io::Result<Launch> {
    // In a folder that it does not trust, it ignores envlink's server silently.
    let env = vec![("GEMINI_CLI_TRUST_WORKSPACE", "true".into())];
    // Its file tools reach only the folders that it was started with, and those must exist.
    let attachments = context.home.attachments(context.spec.thread.as_str());
    envlink_platform::private::folder(&attachments)?;
    let mut args = vec!["--include-directories".into(), attachments.into()];
    if context.launch_mode == LaunchMode::Unrestricted {
        return Ok(Launch { args, env, mode: Some("yolo"), ..Launch::default() });
    }
    let (mut servers, mut warning) = (Vec::new(), None);
    if context.extensions.trusted().any(|name| name == SETTINGS) {
        match context.read_json(SETTINGS) {
            Ok(settings) => {
                let listed = settings["mcpServers"].as_object();
                servers.extend(listed.into_iter().flat_map(|servers| servers.keys().cloned()));
            }
            // Gemini allows comments there.
            Err(error) => {
                warning = Some(format!("any servers of the project were left out: {error}"))
            }
        }
    }
    let asks = |server: &String| {
        format!(
            "\n[[rule]]\nmcpName = {}\ntoolName = \"*\"\ndecision = \"ask_user\"\npriority = 500\n",
            json!(server)
        )
    };
    let rules =
        include_str!("gemini.toml").to_owned() + &servers.iter().map(asks).collect::<String>();
    let name = if servers.is_empty() {
        "gemini".to_owned()
    } else {
        format!("gemini-{}", context.extensions.fingerprint())
    };
    args.extend([
        "--admin-policy".into(),
        context.write_support_file(&format!("{name}.toml"), &rules)?.into(),
    ]);
    // This blocks every other server. It also approves these, but for the rules above.
    for server in servers.iter().map(String::as_str).chain([context.tools.name.as_str()]) {
        args.push(format!("--allowed-mcp-server-names={server}").into());
    }
    Ok(Launch { args, env, mode: Some("default"), warning, ..Launch::default() })
}

/// Its title for a command is the whole command. Its remark names the folder, and adds prose.
fn normalize(mut action: Action) -> Action {
    let is_in_folder = |remark: &String| remark.starts_with("[current working directory ");
    if action.kind == Kind::Command && action.descriptions.first().is_some_and(is_in_folder) {
        action.input = json!({"command": action.title});
    }
    action
}

fn status_in_update(text: &str, _: &Value) -> Option<AgentStatus> {
    text.starts_with("[MODE_UPDATE] ").then_some(AgentStatus::Noise)
}

/// When its model's answer is blocked or malformed it tries again, and at last ends the turn as usual.
fn status_in_thought(text: &str) -> Option<AgentStatus> {
    let (count, rest) = text.strip_prefix("[Retry ")?.split_once("] ")?;
    let (cause, _) = rest.rsplit_once(". Retrying in ")?;
    let (failed, allowed) = count.split_once('/')?;
    // The failure of its last try is not reported, and a broken tool call can come with text.
    let is_last = failed.parse::<u8>().ok()?.checked_add(1) == allowed.parse().ok();
    let needs_tool_call = is_last && cause.ends_with("_CALL");
    Some(AgentStatus::Retrying(Retry { cause: cause.to_owned(), needs_tool_call }))
}
