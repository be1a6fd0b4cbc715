//! OpenCode, which speaks ACP itself.

use std::io;

use serde_json::{Value, json};

use super::{Aside, Driver, Launch, PLAIN, Posture, Site};
use crate::action::{Action, Kind};
use crate::folder::Folder;
use crate::instructions::Instructions;
use crate::trust::ExtensionFiles;

pub(super) static DRIVER: Driver = Driver {
    name: "opencode",
    command: &["opencode", "acp"],
    packages: "opencode-ai",
    login: "run `opencode auth login`",
    // Plugins run even when the project's configuration is switched off, and these can name some.
    unfenced: &[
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
    clarify,
    aside,
    ..PLAIN
};

/// The agent that is defined for each process. OpenCode offers its agents as modes.
const AGENT: &str = "envlink";

/// What the plugin puts before every command.
const LEAD_IN: &str = "true # envlink\n";

fn launch(site: &Site) -> io::Result<Launch> {
    let is_free = site.posture == Posture::Free;
    // The last rule that matches wins. A question, or a subagent's request for permission, never
    // reaches ACP, so the turn would hang.
    let permission = json!({
        "*": if is_free { "allow" } else { "ask" },
        // It is asked about again as a read, an edit or a command.
        "external_directory": "allow",
        "skill": "allow",
        "todowrite": "allow",
        "question": "deny",
        "task": "deny",
        format!("{}_*", site.tools.name.as_str()): "allow",
    });
    let plugin = site.provide("opencode.ts", include_str!("opencode.ts"))?;
    let mut config = json!({
        "plugin": [plugin.to_string_lossy()],
        "default_agent": AGENT,
        "agent": {AGENT: {"mode": "primary", "permission": permission}},
    });
    let mut env = vec![("ENVLINK_OPENCODE_ASKS", if is_free { "0" } else { "1" }.into())];
    if !is_free {
        // After an edit these would run the project's own programs.
        config["formatter"] = false.into();
        config["lsp"] = false.into();
    }
    let folder = Folder::new(&site.spec.folder, &site.provider.home);
    let mut instructions = Instructions::new(&folder);
    if !is_free && !site.extensions.are_trusted() {
        env.push(("OPENCODE_DISABLE_PROJECT_CONFIG", "1".into()));
        // That switch also drops the project's instructions.
        let files = instructions.first_of(&["AGENTS.md", "CLAUDE.md", "CONTEXT.md"]);
        config["instructions"] = files.iter().map(|file| file.to_string_lossy()).collect();
    }
    env.push(site.overlay("OPENCODE_CONFIG_CONTENT", config)?);
    Ok(Launch { env, warning: instructions.warning(), mode: Some(AGENT), ..Launch::default() })
}

fn clarify(mut action: Action) -> Action {
    if let Some(command) =
        action.input["command"].as_str().and_then(|all| all.strip_prefix(LEAD_IN))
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
fn aside(_: &str, meta: &Value) -> Option<Aside> {
    let reason = match meta["envlinkFinish"].as_str()? {
        "length" => "its model ran out of tokens",
        "content-filter" => "its model refused to go on",
        "error" => "the model failed",
        _ => return Some(Aside::Recovered),
    };
    Some(Aside::Failing(Some(reason.to_owned())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_is_judged_by_where_it_moves_files_too() {
        let input = json!({"files": [{"filePath": "/in", "movePath": "/out"}]});
        let action = clarify(Action { kind: Kind::Edit, input, ..Action::default() });
        assert_eq!(action.locations, ["/in", "/out"].map(std::path::PathBuf::from));
    }
}
