//! What differs between agents: where each is found, and how a mode is enforced on it.

mod claude;
mod codex;
mod gemini;
mod opencode;
mod pi;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use envlink_lifecycle::RunSpec;
use envlink_platform::Home;
use envlink_policy::RuntimeMode::{ApprovalRequired, AutoAcceptEdits, FullAccess};
use envlink_policy::{InteractionMode, Modes, Result, RuntimeMode, words};
use serde_json::{Map, Value};

use crate::Settings;
use crate::acp::ToolServer;
use crate::action::Action;
use crate::trust::{ExtensionFiles, Extensions};
use crate::vendor::{self, ModelService, Vendor};

/// The agents that need no config, in the order in which a default is chosen.
pub(crate) static KNOWN: [&Driver; 5] =
    [&claude::DRIVER, &codex::DRIVER, &gemini::DRIVER, &opencode::DRIVER, &pi::DRIVER];

/// Any other agent. The owner who configures it vouches that it asks before it acts.
static GENERIC: Driver = Driver {
    name: "acp",
    modes: RuntimeMode::ALL,
    default_modes: Some(DEFAULTS.modes),
    ..DEFAULTS
};

/// The values for an agent that needs no special handling.
const DEFAULTS: Driver = Driver {
    name: "",
    command: &[],
    adapts: None,
    needs_agent: false,
    packages: "",
    login: "log the agent in",
    reports_login: false,
    tested: None,
    modes: &[ApprovalRequired, AutoAcceptEdits, FullAccess],
    default_modes: None,
    unsupported_mode: |_| None,
    unconfined_reads: false,
    widening_files: &[],
    extensions: ExtensionFiles::at(&[]),
    caveats: &[],
    launch: None,
    halts_on_rejection: false,
    steers: false,
    hides_exit_status: false,
    counts_cost_by_process: false,
    greeting: None,
    normalize: |action| action,
    status_in_update: |_, _| None,
    status_in_thought: |_| None,
    vendors: vendor::ALL,
    has_own_sandbox: false,
    sandbox_settings: None,
    sandbox_switches: &[],
};

#[derive(Debug)]
pub(crate) struct Driver {
    pub(crate) name: &'static str,
    /// The program that speaks ACP, and its arguments.
    pub(crate) command: &'static [&'static str],
    /// The agent's own program, if `command` is an adapter for it.
    pub(crate) adapts: Option<&'static str>,
    /// The adapter brings no copy of that program.
    pub(crate) needs_agent: bool,
    /// What to install from npm.
    pub(crate) packages: &'static str,
    /// How to log in.
    pub(crate) login: &'static str,
    /// It says unasked whether it is logged in.
    pub(crate) reports_login: bool,
    /// The version of `command` that the suite of real agents runs.
    pub(crate) tested: Option<&'static str>,

    /// The modes that can be enforced on it, narrowest first.
    pub(crate) modes: &'static [RuntimeMode],
    /// Those that it offers unless the owner lists others, if not all.
    pub(crate) default_modes: Option<&'static [RuntimeMode]>,
    /// A mode that it cannot run in on this machine.
    pub(crate) unsupported_mode: fn(&Settings) -> Option<UnsupportedMode>,
    /// Even in the narrowest mode, it can read any file unasked.
    pub(crate) unconfined_reads: bool,
    /// The project files that can widen a mode, and that it has no switch against. A folder's name
    /// ends in `/`.
    pub(crate) widening_files: &'static [&'static str],
    /// The project files that can run programs, and that it leaves out until they are trusted.
    pub(crate) extensions: ExtensionFiles,
    /// Where it differs from the modes' definitions: each follows its name in a sentence.
    pub(crate) caveats: &'static [&'static str],

    /// Sets it up for a launch mode. An agent without this starts the same way in every mode.
    pub(crate) launch: Option<fn(&LaunchContext) -> io::Result<Launch>>,
    /// It ends its turn, as if it had finished, when something is rejected.
    pub(crate) halts_on_rejection: bool,
    /// The cost that it gives starts from zero in a new process, and not in a new conversation alone.
    pub(crate) counts_cost_by_process: bool,
    /// It is known to take a message in the middle of a turn, before it has said so itself.
    pub(crate) steers: bool,
    /// It calls a command completed, whatever its exit status.
    pub(crate) hides_exit_status: bool,
    /// Where in its answer to a new conversation it announces text that is no part of a reply.
    pub(crate) greeting: Option<&'static str>,
    /// Rewrites a tool call's description into the common form.
    pub(crate) normalize: fn(Action) -> Action,
    /// Recognises a status by an update's text and metadata.
    pub(crate) status_in_update: fn(&str, &Value) -> Option<AgentStatus>,
    /// The same, for what it reports as a thought.
    pub(crate) status_in_thought: fn(&str) -> Option<AgentStatus>,
    /// The services that it can use from a sandbox.
    pub(crate) vendors: &'static [Vendor],
    /// It enforces every mode but `full-access` with a sandbox, which cannot start in another.
    pub(crate) has_own_sandbox: bool,
    /// A file in a sandbox's home that points it at those services.
    pub(crate) sandbox_settings: Option<SettingsFile>,
    /// The variables that keep it from calling hosts which a sandbox would refuse.
    pub(crate) sandbox_switches: &'static [&'static str],
}

/// A file's path, and what writes its content.
type SettingsFile = (&'static str, fn(&[ModelService]) -> String);

#[derive(Debug)]
pub(crate) struct UnsupportedMode {
    pub(crate) mode: RuntimeMode,
    pub(crate) reason: &'static str,
}

/// How an agent's process is set up, narrowest first.
///
/// One launch mode serves both narrow modes and plan. The agents' own modes for those run some commands
/// unasked, or accept edits to their own configuration, so the node does the accepting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LaunchMode {
    /// It asks the node before it changes anything.
    Ask,
    /// It asks its own reviewer first.
    AutoReview,
    /// It never asks, and follows the project's configuration.
    Unrestricted,
}

impl LaunchMode {
    pub(crate) fn of(modes: Modes) -> Self {
        match modes.runtime {
            _ if modes.interaction == InteractionMode::Plan => Self::Ask,
            ApprovalRequired | AutoAcceptEdits => Self::Ask,
            RuntimeMode::Auto => Self::AutoReview,
            FullAccess => Self::Unrestricted,
        }
    }
}

/// A driver's input for the process that is about to start.
pub(crate) struct LaunchContext<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) home: &'a Home,
    /// Where the files go that the agent is started with. It may not exist yet.
    pub(crate) agent_files: PathBuf,
    pub(crate) spec: &'a RunSpec,
    pub(crate) launch_mode: LaunchMode,
    pub(crate) tools: &'a ToolServer,
    pub(crate) extensions: &'a Extensions,
}

/// What a driver adds to its agent's start.
#[derive(Debug, Default)]
pub(crate) struct Launch {
    pub(crate) args: Vec<OsString>,
    pub(crate) env: Vec<(&'static str, OsString)>,
    /// Sent whenever a conversation is started or loaded.
    pub(crate) meta: Option<Map<String, Value>>,
    /// The agent's own mode, set after a conversation is started or loaded.
    pub(crate) mode: Option<&'static str>,
    /// `args` or `env` hand over envlink's tools, so the session request leaves them out.
    pub(crate) has_tools: bool,
    /// What the agent starts without, for each of its tasks to say.
    pub(crate) warning: Option<String>,
}

/// An update about the agent itself, which is not part of its model's reply.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum AgentStatus {
    Noise,
    /// The turn is failing, whatever its end will say. Without a reason, the reply contains it.
    Failing(Option<String>),
    Recovered,
    /// It is trying its model again. The turn has failed unless something follows.
    Retrying(Retry),
    /// For the thread's reader.
    Notice(String),
    /// The id of the process that does the work, whose death the adapter would not report.
    Process(u32),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Retry {
    pub(crate) cause: String,
    /// Text that follows may be a part of another failure, so only a tool call shows success.
    pub(crate) needs_tool_call: bool,
}

pub(crate) fn named(name: &str) -> Result<&'static Driver> {
    let drivers: Vec<&Driver> = KNOWN.into_iter().chain([&GENERIC]).collect();
    let names: Vec<&str> = drivers.iter().map(|driver| driver.name).collect();
    words::position("a driver", &names, name).map(|index| drivers[index])
}

impl Driver {
    /// Whether envlink has a driver for this agent, or knows only that it speaks ACP.
    pub(crate) fn is_known(&self) -> bool {
        self.launch.is_some()
    }

    /// The program and its arguments: those of `settings`, or else its own.
    pub(crate) fn command_with(&self, settings: &Settings) -> Vec<PathBuf> {
        settings.own_command().unwrap_or_else(|| self.command.iter().map(PathBuf::from).collect())
    }

    pub(crate) fn launch_mode(&self, modes: Modes) -> LaunchMode {
        if self.is_known() { LaunchMode::of(modes) } else { LaunchMode::Ask }
    }
}

impl LaunchContext<'_> {
    /// Writes a file that the agent needs where no thread's edits are accepted, and in one step,
    /// since another thread's agent may be reading it.
    fn write_support_file(&self, name: &str, content: &str) -> io::Result<PathBuf> {
        let folder = self.support_folder()?;
        let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
        #[cfg(unix)]
        draft.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        draft.write_all(content.as_bytes())?;
        let path = folder.join(name);
        draft.into_temp_path().persist(&path)?;
        Ok(path)
    }

    /// The folder of such files.
    fn support_folder(&self) -> io::Result<PathBuf> {
        envlink_platform::private::folder(&self.agent_files)?;
        Ok(self.agent_files.clone())
    }

    /// The object in one of the project's trusted files.
    fn read_json(&self, name: &str) -> io::Result<Value> {
        let text = envlink_policy::text::decode(&std::fs::read(self.spec.folder.join(name))?);
        let text = text.filter(|text| !text.trim().is_empty());
        let object = serde_json::from_str(text.as_deref().unwrap_or("{}"));
        object
            .map(Value::Object)
            .map_err(|error| io::Error::other(format!("{name} is not a JSON object: {error}")))
    }

    /// The JSON object that the owner put in `variable`, with `ours` laid over it. The owner's can have keys, so
    /// a sandbox does without.
    fn overlay(&self, variable: &'static str, ours: Value) -> io::Result<(&'static str, OsString)> {
        let mut config = match self
            .settings
            .variable(variable)
            .filter(|_| self.spec.sandbox.is_none())
        {
            Some(theirs) => serde_json::from_slice(theirs.as_encoded_bytes())
                .map_err(|error| io::Error::other(format!("{variable} is not JSON: {error}")))?,
            None => Value::Null,
        };
        merge_json(&mut config, ours);
        Ok((variable, config.to_string().into()))
    }
}

fn merge_json(under: &mut Value, over: Value) {
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => {
            for (key, value) in over {
                merge_json(under.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(under), Value::Array(over)) => under.extend(over),
        (under, over) => *under = over,
    }
}
