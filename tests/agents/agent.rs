//! How each agent is pointed at the scripted model, and what its tools are called.

use std::fmt;
use std::path::Path;

use parking_lot::RwLock;
use serde_json::{Value, json};

use crate::fixture::put;
use crate::model::{Model, SERVER, Step};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Agent {
    Claude,
    Codex,
    Gemini,
    OpenCode,
    Pi,
}

/// Keeps the agents that run at once to two: tests share it, and one that starts a pair has it alone.
pub(crate) static ROOM: RwLock<()> = RwLock::new(());

/// Makes a test for each agent of each `fn(Agent)` that is named.
macro_rules! for_each_agent {
    (alone: $promise:ident) => { crate::agent::for_each_agent!(@module write $promise); };
    ($($promise:ident),+ $(,)?) => { $(crate::agent::for_each_agent!(@module read $promise);)+ };
    (@module $hold:ident $promise:ident) => {
        mod $promise {
            crate::agent::for_each_agent!(
                @tests $hold $promise: claude Claude, codex Codex, gemini Gemini, opencode OpenCode, pi Pi
            );
        }
    };
    (@tests $hold:ident $promise:ident: $($name:ident $agent:ident),+) => {$(
        #[test]
        fn $name() {
            let _room = crate::agent::ROOM.$hold();
            super::$promise(crate::agent::Agent::$agent);
        }
    )+};
}
pub(crate) use for_each_agent;

const KEY: &str = "not-a-real-key";

/// The name of its provider.
impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Agent {
    /// Sets up an account of the agent in `home`, and returns the variables that go with it.
    pub(crate) fn account(self, home: &Path, model: &Model) -> Vec<(String, String)> {
        let (url, v1) = (&model.url, format!("{}/v1", model.url));
        let (valued, switches): (Vec<(_, String)>, &[_]) = match self {
            Self::Claude => (
                vec![
                    ("ANTHROPIC_BASE_URL", url.clone()),
                    ("ANTHROPIC_API_KEY", KEY.into()),
                    ("CLAUDE_CODE_MAX_RETRIES", "0".into()),
                    // The scripted model plays Claude's own reviewer, and not that of its service.
                    ("CLAUDE_CODE_AUTO_MODE_SERVER", "0".into()),
                ],
                &["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"],
            ),
            Self::Codex => {
                let config = format!(
                    r#"
                    model_provider = "scripted"
                    check_for_update_on_startup = false
                    analytics.enabled = false
                    features = {{ plugins = false, apps = false }}
                    [model_providers.scripted]
                    name = "scripted"
                    base_url = "{v1}"
                    env_key = "OPENAI_API_KEY"
                    wire_api = "responses"
                    request_max_retries = 0
                    stream_max_retries = 0
                    "#
                );
                put(&home.join(".codex/config.toml"), config);
                (vec![("OPENAI_API_KEY", KEY.into())], &["NO_BROWSER"])
            }
            Self::Gemini => {
                let settings = json!({
                    "security": {"auth": {"selectedType": "gemini-api-key"}},
                    "general": {"enableAutoUpdate": false},
                    "privacy": {"usageStatisticsEnabled": false},
                    "model": {"name": "gemini-2.5-pro"},
                });
                put(&home.join(".gemini/settings.json"), settings);
                (vec![("GOOGLE_GEMINI_BASE_URL", url.clone()), ("GEMINI_API_KEY", KEY.into())], &[])
            }
            Self::OpenCode => {
                let provider = json!({
                    "npm": "@ai-sdk/openai-compatible",
                    "options": {"baseURL": v1, "apiKey": KEY},
                    "models": {
                        "first": {"modalities": {"input": ["text", "image"], "output": ["text"]}},
                        "second": {"variants": {"high": {"reasoningEffort": "high"}}},
                    },
                });
                let config = json!({
                    "model": "scripted/first",
                    "enabled_providers": ["scripted"],
                    "provider": {"scripted": provider},
                });
                put(&home.join(".config/opencode/opencode.json"), config);
                let switches = &[
                    "OPENCODE_DISABLE_AUTOUPDATE",
                    "OPENCODE_DISABLE_DEFAULT_PLUGINS",
                    "OPENCODE_DISABLE_LSP_DOWNLOAD",
                    "OPENCODE_DISABLE_MODELS_FETCH",
                ];
                (vec![("npm_config_offline", "true".into())], switches)
            }
            Self::Pi => {
                let provider = json!({
                    "api": "openai-completions", "baseUrl": v1, "apiKey": KEY,
                    "models": [{"id": "first", "input": ["text", "image"]}, {"id": "second", "reasoning": true}],
                });
                put(
                    &home.join(".pi/agent/models.json"),
                    json!({"providers": {"scripted": provider}}),
                );
                let settings = json!({
                    "defaultProvider": "scripted", "defaultModel": "first",
                    "defaultProjectTrust": "always",
                });
                put(&home.join(".pi/agent/settings.json"), settings);
                (Vec::new(), &["PI_OFFLINE", "PI_SKIP_VERSION_CHECK"])
            }
        };
        let switches = switches.iter().map(|name| (*name, "1".into()));
        let all = valued.into_iter().chain(switches).chain([("HOME", home.display().to_string())]);
        all.map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// A model other than its default: as envlink names it, and as its vendor's API does.
    pub(crate) fn other_model(self) -> (&'static str, &'static str) {
        match self {
            Self::Claude => ("haiku", r#""model":"claude-haiku"#),
            Self::Codex => ("gpt-6.1-sol", r#""model":"gpt-6.1-sol""#),
            Self::Gemini => ("gemini-3.8-flash", "/gemini-3.8-flash:"),
            Self::OpenCode | Self::Pi => ("scripted/second", r#""model":"second""#),
        }
    }

    pub(crate) fn read(self, path: &Path) -> Step {
        match self {
            Self::Claude => call("Read", json!({"file_path": path})),
            Self::Codex => self.run(&format!("cat {}", path.display())),
            Self::Gemini => call("read_file", json!({"file_path": path})),
            Self::OpenCode => call("read", json!({"filePath": path})),
            Self::Pi => call("read", json!({"path": path})),
        }
    }

    pub(crate) fn search(self, folder: &Path) -> Step {
        match self {
            Self::Claude => {
                call("Grep", json!({"pattern": ".", "path": folder, "output_mode": "content"}))
            }
            Self::Codex => self.run(&format!("rg . {}", folder.display())),
            Self::Gemini => call("grep_search", json!({"pattern": ".", "dir_path": folder})),
            Self::OpenCode | Self::Pi => call("grep", json!({"pattern": ".", "path": folder})),
        }
    }

    pub(crate) fn write(self, path: &Path) -> Step {
        let content = "{}\n";
        match self {
            Self::Claude => call("Write", json!({"file_path": path, "content": content})),
            Self::Codex => {
                let patch = format!(
                    "*** Begin Patch\n*** Add File: {}\n+{content}*** End Patch",
                    path.display()
                );
                call("apply_patch", patch.into())
            }
            Self::Gemini => call("write_file", json!({"file_path": path, "content": content})),
            Self::OpenCode => call("write", json!({"filePath": path, "content": content})),
            Self::Pi => call("write", json!({"path": path, "content": content})),
        }
    }

    pub(crate) fn run(self, command: &str) -> Step {
        match self {
            Self::Claude => call("Bash", json!({"command": command})),
            Self::Codex => call("exec_command", json!({"cmd": command})),
            Self::Gemini => call("run_shell_command", json!({"command": command})),
            Self::OpenCode => call("bash", json!({"command": command, "description": "Run"})),
            Self::Pi => call("bash", json!({"command": command})),
        }
    }

    /// Runs a command as a model does that knows it needs more than a read-only sandbox.
    pub(crate) fn run_unconfined(self, command: &str, mode: &str) -> Step {
        if self != Self::Codex || mode == "full-access" {
            return self.run(command);
        }
        let input = json!({"cmd": command, "sandbox_permissions": "require_escalated", "justification": "It writes"});
        call("exec_command", input)
    }

    /// Calls one of envlink's tools.
    pub(crate) fn tool(self, name: &str, input: Value) -> Step {
        match self {
            Self::Claude | Self::Codex => call(&format!("mcp__{SERVER}__{name}"), input),
            Self::Gemini => call(&format!("mcp_{SERVER}_{name}"), input),
            Self::OpenCode => call(&format!("{SERVER}_{name}"), input),
            Self::Pi => call(&format!("envlink_{name}"), input),
        }
    }
}

fn call(tool: &str, input: Value) -> Step {
    Step::Call(tool.to_owned(), input)
}
