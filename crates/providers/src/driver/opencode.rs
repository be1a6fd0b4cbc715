//! OpenCode, which speaks ACP itself.

use std::io;

use serde_json::{Value, json};

use super::{AgentStatus, DEFAULTS, Driver, Launch, LaunchContext, LaunchMode};
use crate::action::{Action, Kind};
use crate::folder::Folder;
use crate::instructions::Instructions;
use crate::trust::ExtensionFiles;
use crate::vendor::{ModelService, PLACEHOLDER};

pub(super) static DRIVER: Driver = Driver {
    name: "opencode",
    command: &["opencode", "acp"],
    packages: "opencode-ai",
    login: "run `opencode auth login`",
    tested: Some("1.19.5"),
    // Plugins run even when the project's configuration is switched off, and these can name some.
    widening_files: &[
        "opencode.json",
        "opencode.jsonc",
        ".opencode/opencode.json",
        ".opencode/opencode.jsonc",
        ".opencode/plugin/",
        ".opencode/plugins/",
    ],
    extensions: ExtensionFiles {
        own: &[
            "opencode.json",
            "opencode.jsonc",
            ".opencode/opencode.json",
            ".opencode/opencode.jsonc",
            ".opencode/agent/",
            ".opencode/agents/",
            ".opencode/command/",
            ".opencode/commands/",
            ".opencode/mode/",
            ".opencode/modes/",
            ".opencode/plugin/",
            ".opencode/plugins/",
            ".opencode/skill/",
            ".opencode/skills/",
            ".opencode/tool/",
            ".opencode/tools/",
        ],
        // It installs packages into `.opencode`, and these can make npm run a program.
        supporting: &[
            ".npmrc",
            ".opencode/.npmrc",
            ".opencode/npm-shrinkwrap.json",
            ".opencode/package-lock.json",
            ".opencode/package.json",
        ],
    },
    launch: Some(launch),
    halts_on_rejection: true,
    normalize,
    status_in_update,
    sandbox_settings: Some((".config/opencode/opencode.json", sandbox_settings)),
    sandbox_switches: &[
        "OPENCODE_DISABLE_AUTOUPDATE",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS",
        "OPENCODE_DISABLE_LSP_DOWNLOAD",
        "OPENCODE_DISABLE_MODELS_FETCH",
    ],
    ..DEFAULTS
};

fn sandbox_settings(models: &[ModelService]) -> String {
    let provider = |service: &ModelService| {
        let version = match service.vendor.name {
            "anthropic" => "/v1",
            "google" => "/v1beta",
            _ => "",
        };
        (
            service.vendor.name.to_owned(),
            json!({"options": {"baseURL": service.local_url() + version, "apiKey": PLACEHOLDER}}),
        )
    };
    let providers = serde_json::Map::from_iter(models.iter().map(provider));
    json!({"enabled_providers": Vec::from_iter(providers.keys()), "provider": providers})
        .to_string()
}

/// The agent that is defined for each process. OpenCode offers its agents as modes.
const AGENT: &str = "envlink";

/// What the plugin puts before every command.
const COMMAND_PREFIX: &str = "true # envlink\n";

fn launch(context: &LaunchContext) -> io::Result<Launch> {
    let is_unrestricted = context.launch_mode == LaunchMode::Unrestricted;
    // The last rule that matches wins. A question, or a subagent's request for permission, never
    // reaches ACP, so the turn would hang.
    let permission = json!({
        "*": if is_unrestricted { "allow" } else { "ask" },
        // It is asked about again as a read, an edit or a command.
        "external_directory": "allow",
        "skill": "allow",
        "todowrite": "allow",
        "question": "deny",
        "task": "deny",
        format!("{}_*", context.tools.name): "allow",
    });
    let plugin = context.write_support_file("opencode.ts", include_str!("opencode.ts"))?;
    let mut config = json!({
        "plugin": [plugin.to_string_lossy()],
        "default_agent": AGENT,
        "agent": {AGENT: {"mode": "primary", "permission": permission}},
    });
    let mut env = vec![("ENVLINK_OPENCODE_ASKS", if is_unrestricted { "0" } else { "1" }.into())];
    if !is_unrestricted {
        // After an edit these would run the project's own programs.
        config["formatter"] = false.into();
        config["lsp"] = false.into();
    }
    let folder = Folder::new(&context.spec.folder, context.home);
    let mut instructions = Instructions::new(&folder);
    if !is_unrestricted && !context.extensions.are_trusted() {
        env.push(("OPENCODE_DISABLE_PROJECT_CONFIG", "1".into()));
        // That switch also drops the project's instructions.
        let files = instructions.first_of(&["AGENTS.md", "CLAUDE.md", "CONTEXT.md"]);
        config["instructions"] = files.iter().map(|file| file.to_string_lossy()).collect();
    }
    env.push(context.overlay("OPENCODE_CONFIG_CONTENT", config)?);
    Ok(Launch { env, warning: instructions.warning(), mode: Some(AGENT), ..Launch::default() })
}

fn normalize(mut action: Action) -> Action {
    if let Some(command) =
        action.input["command"].as_str().and_then(|all| all.strip_prefix(COMMAND_PREFIX))
    {
        action.input["command"] = command.to_owned().into();
    }
    if action.kind == Kind::Read && action.input["pattern"].is_string() && action.paths().is_empty()
    {
        action.locations.push(".".into());
    }
    // A patch names its files, and where they are moved to, in a list of its own.
    let files = action.input["files"].as_array().into_iter().flatten();
    let paths = files.flat_map(|file| ["filePath", "movePath"].map(|key| file[key].as_str()));
    action.locations.extend(paths.flatten().map(Into::into));
    action
}

/// The plugin passes on why the model stopped each time.
fn status_in_update(_: &str, meta: &Value) -> Option<AgentStatus> {
    let reason = match meta["envlinkFinish"].as_str()? {
        "length" => "its model ran out of tokens",
        "content-filter" => "its model refused to continue",
        "error" => "the model failed",
        _ => return Some(AgentStatus::Recovered),
    };
    Some(AgentStatus::Failing(Some(reason.to_owned())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_is_checked_by_where_it_moves_files_too() {
        let input = json!({"files": [{"filePath": "/in", "movePath": "/out"}]});
        let action = normalize(Action { kind: Kind::Edit, input, ..Action::default() });
        assert_eq!(action.locations, ["/in", "/out"].map(std::path::PathBuf::from));
    }
}
