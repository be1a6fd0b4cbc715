//! What differs between agents: where each is found, and how it is made to keep a mode.

mod claude;
mod codex;
mod gemini;
mod opencode;
mod pi;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use envlink_lifecycle::RunSpec;
use envlink_policy::RuntimeMode::{ApprovalRequired, AutoAcceptEdits, FullAccess};
use envlink_policy::{InteractionMode, Modes, Result, RuntimeMode, words};
use serde_json::{Map, Value};

use crate::acp::ToolServer;
use crate::action::Action;
use crate::trust::{ExtensionFiles, Extensions};
use crate::{Provider, Settings};

/// The agents that need no config, in the order in which a default is chosen.
pub(crate) static KNOWN: [&Driver; 5] =
    [&claude::DRIVER, &codex::DRIVER, &gemini::DRIVER, &opencode::DRIVER, &pi::DRIVER];

/// Any other agent. It is taken at its owner's word that it asks before it acts.
static GENERIC: Driver =
    Driver { name: "acp", modes: RuntimeMode::ALL, usual_modes: Some(PLAIN.modes), ..PLAIN };

/// An agent with no peculiarities.
const PLAIN: Driver = Driver {
    name: "",
    command: &[],
    adapts: None,
    needs_agent: false,
    packages: "",
    login: "log the agent in",
    modes: &[ApprovalRequired, AutoAcceptEdits, FullAccess],
    usual_modes: None,
    lost_mode: |_| None,
    unconfined_reads: false,
    unfenced: &[],
    extensions: ExtensionFiles::at(&[]),
    caveats: &[],
    launch: None,
    halts_on_rejection: false,
    greeting: None,
    clarify: |action| action,
    aside: |_, _| None,
    thought: |_| None,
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

    /// The modes that it can keep, narrowest first.
    pub(crate) modes: &'static [RuntimeMode],
    /// Those that it offers unless the owner lists others, if not all.
    pub(crate) usual_modes: Option<&'static [RuntimeMode]>,
    /// One that it cannot keep on this machine.
    pub(crate) lost_mode: fn(&Settings) -> Option<LostMode>,
    /// Even in the narrowest mode, it can read any file unasked.
    pub(crate) unconfined_reads: bool,
    /// The project files that can widen a mode, and that it has no switch against. A folder's name
    /// ends in `/`.
    pub(crate) unfenced: &'static [&'static str],
    /// The project files that can run programs, and that it leaves out until they are trusted.
    pub(crate) extensions: ExtensionFiles,
    /// Where it differs from the modes' definitions: each the rest of a sentence about it.
    pub(crate) caveats: &'static [&'static str],

    /// Sets it up for a posture. An agent without this starts the same way in every mode.
    pub(crate) launch: Option<fn(&Site) -> io::Result<Launch>>,
    /// It ends its turn, as if it had finished, when something is rejected.
    pub(crate) halts_on_rejection: bool,
    /// Where in its answer to a new conversation it announces text that is no part of a reply.
    pub(crate) greeting: Option<&'static str>,
    /// Says what a tool call is really about.
    pub(crate) clarify: fn(Action) -> Action,
    /// Recognises, by its text and its additions, an update that is not the model speaking.
    pub(crate) aside: fn(&str, &Value) -> Option<Aside>,
    /// The same, for what it reports as a thought.
    pub(crate) thought: fn(&str) -> Option<Aside>,
}

#[derive(Debug)]
pub(crate) struct LostMode {
    pub(crate) mode: RuntimeMode,
    pub(crate) reason: &'static str,
}

/// How an agent's process is set up, narrowest first.
///
/// One posture serves both narrow modes and plan. The agents' own modes for those run some commands
/// unasked, or accept edits to their own configuration, so the node does the accepting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Posture {
    /// It asks the node before it changes anything.
    Asking,
    /// It asks its own reviewer first.
    Reviewed,
    /// It asks nobody, and follows the project's configuration.
    Free,
}

impl Posture {
    pub(crate) fn of(modes: Modes) -> Self {
        match modes.runtime {
            _ if modes.interaction == InteractionMode::Plan => Self::Asking,
            ApprovalRequired | AutoAcceptEdits => Self::Asking,
            RuntimeMode::Auto => Self::Reviewed,
            FullAccess => Self::Free,
        }
    }
}

/// What a driver knows of the process that is about to start.
pub(crate) struct Site<'a> {
    pub(crate) provider: &'a Provider,
    pub(crate) spec: &'a RunSpec,
    pub(crate) posture: Posture,
    pub(crate) tools: &'a ToolServer,
    pub(crate) extensions: &'a Extensions,
}

/// What a driver adds to its agent's start.
#[derive(Debug, Default)]
pub(crate) struct Launch {
    pub(crate) args: Vec<OsString>,
    pub(crate) env: Vec<(&'static str, OsString)>,
    /// Sent with every opening of a conversation.
    pub(crate) meta: Option<Map<String, Value>>,
    /// The agent's own mode, set after every opening.
    pub(crate) mode: Option<&'static str>,
    /// `args` or `env` hand over envlink's tools, so the opening need not.
    pub(crate) has_tools: bool,
    /// What the agent starts without, for each of its tasks to say.
    pub(crate) warning: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Aside {
    Noise,
    /// The turn is failing, whatever its end will say. Without a reason, the reply holds it.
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
    /// Whether envlink knows this agent's ways, or only that it speaks ACP.
    pub(crate) fn is_known(&self) -> bool {
        self.launch.is_some()
    }

    pub(crate) fn posture(&self, modes: Modes) -> Posture {
        if self.is_known() { Posture::of(modes) } else { Posture::Asking }
    }
}

impl Site<'_> {
    /// Writes a file that the agent needs where no thread's edits are accepted, and in one step,
    /// since another thread's agent may be reading it.
    fn provide(&self, name: &str, content: &str) -> io::Result<PathBuf> {
        let folder = self.provided()?;
        let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
        #[cfg(unix)]
        draft.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        draft.write_all(content.as_bytes())?;
        let path = folder.join(name);
        draft.into_temp_path().persist(&path)?;
        Ok(path)
    }

    /// The folder of such files.
    fn provided(&self) -> io::Result<PathBuf> {
        let folder = self.provider.home.run().join("agents");
        envlink_platform::private::folder(&folder)?;
        Ok(folder)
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

    /// The JSON object that the owner put in `variable`, with `ours` laid over it.
    fn overlay(&self, variable: &'static str, ours: Value) -> io::Result<(&'static str, OsString)> {
        let mut config = match self.provider.settings.variable(variable) {
            Some(theirs) => serde_json::from_slice(theirs.as_encoded_bytes())
                .map_err(|error| io::Error::other(format!("{variable} is not JSON: {error}")))?,
            None => Value::Null,
        };
        lay_over(&mut config, ours);
        Ok((variable, config.to_string().into()))
    }
}

fn lay_over(under: &mut Value, over: Value) {
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => {
            for (key, value) in over {
                lay_over(under.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(under), Value::Array(over)) => under.extend(over),
        (under, over) => *under = over,
    }
}
