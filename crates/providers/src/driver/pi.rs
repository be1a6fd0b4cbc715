//! Pi, through its ACP adapter. Pi never asks, so it is given an extension that does.

use std::io;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{AgentStatus, DEFAULTS, Driver, Launch, LaunchContext, LaunchMode};
use crate::action::{Action, Change, Kind};
use crate::trust::ExtensionFiles;
use crate::vendor::ModelService;

pub(super) static DRIVER: Driver = Driver {
    name: "pi",
    command: &["pi-acp"],
    adapts: Some("pi"),
    needs_agent: true,
    packages: "pi-acp @earendil-works/pi-coding-agent",
    login: "run `pi` and type /login",
    tested: Some("0.0.34"),
    extensions: ExtensionFiles::at(&[".agents/skills/", ".pi/"]),
    launch: Some(launch),
    greeting: Some("/piAcp/startupInfo"),
    normalize,
    status_in_update,
    sandbox_settings: Some((".pi/agent/models.json", sandbox_settings)),
    sandbox_switches: &["PI_OFFLINE", "PI_SKIP_VERSION_CHECK"],
    ..DEFAULTS
};

fn sandbox_settings(models: &[ModelService]) -> String {
    let provider = |service: &ModelService| {
        let version = if service.vendor.name == "google" { "/v1beta" } else { "" };
        (service.vendor.name.to_owned(), json!({"baseUrl": service.local_url() + version}))
    };
    json!({"providers": serde_json::Map::from_iter(models.iter().map(provider))}).to_string()
}

/// The adapter passes no arguments on to pi, but it can be told to start another program.
const WRAPPER: (&str, &str) = if cfg!(windows) {
    ("pi.cmd", "@\"%ENVLINK_PI%\" --extension \"%ENVLINK_PI_EXTENSION%\" %ENVLINK_PI_FLAGS% %*\r\n")
} else {
    (
        "pi",
        "#!/bin/sh\nexec \"$ENVLINK_PI\" --extension \"$ENVLINK_PI_EXTENSION\" $ENVLINK_PI_FLAGS \"$@\"\n",
    )
};

/// How the extension marks a request for permission, the outcome of each try at the model, and pi's
/// process id.
const REQUEST: &str = "envlink:request";
const OUTCOME: &str = "envlink:outcome:";
const PROCESS: &str = "envlink:process:";

/// How the adapter's own notices begin, which it sends as if the model had made them.
const ADAPTER_NOTICES: &[&str] = &[
    "Automatic compaction finished; ",
    "Context nearing limit, running automatic compaction",
    "Pi editor UI request is not supported",
    "Pi input UI request is not supported",
    "Retrying (attempt ",
];

fn launch(context: &LaunchContext) -> io::Result<Launch> {
    let pi = context.settings.variable("PI_ACP_PI_COMMAND");
    let flags = match context.launch_mode {
        LaunchMode::Unrestricted => "",
        _ if context.extensions.are_trusted() => "--approve",
        _ => "--no-approve",
    };
    let env = vec![
        ("PI_ACP_PI_COMMAND", context.write_support_file(WRAPPER.0, WRAPPER.1)?.into()),
        ("ENVLINK_PI", pi.unwrap_or_else(|| "pi".into())),
        (
            "ENVLINK_PI_EXTENSION",
            context.write_support_file("pi.ts", include_str!("pi.ts"))?.into(),
        ),
        ("ENVLINK_PI_FLAGS", flags.into()),
        ("ENVLINK_PI_TOOLS", context.tools.program.clone().into()),
    ];
    Ok(Launch { env, has_tools: true, ..Launch::default() })
}

/// A tool call, as the extension words it.
#[derive(Deserialize)]
struct Request {
    tool: String,
    input: Value,
}

fn normalize(action: Action) -> Action {
    let message = action.input["message"].as_str().filter(|_| action.title == REQUEST);
    let Some(Request { tool, input }) = message.and_then(|json| serde_json::from_str(json).ok())
    else {
        return action;
    };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let change = |before, after| Change {
        path: text(&input["path"]).into(),
        before: text(before),
        after: text(after),
    };
    let (kind, changes) = match tool.as_str() {
        "read" | "grep" | "find" | "ls" => (Kind::Read, Vec::new()),
        "bash" | "powershell" => (Kind::Command, Vec::new()),
        "write" => (Kind::Edit, vec![change(&Value::Null, &input["content"])]),
        "edit" => {
            let edits = input["edits"].as_array().into_iter().flatten();
            (Kind::Edit, edits.map(|edit| change(&edit["oldText"], &edit["newText"])).collect())
        }
        _ => (Kind::Other, Vec::new()),
    };
    Action { kind, title: tool, changes, input, ..Action::default() }
}

fn status_in_update(text: &str, meta: &Value) -> Option<AgentStatus> {
    if !meta["piAcp"]["notify"].is_object() {
        let is_notice = ADAPTER_NOTICES.iter().any(|opening| text.starts_with(opening));
        let notice = is_notice.then(|| AgentStatus::Notice(text.to_owned()));
        return notice.or((text == "Retry finished, resuming.").then_some(AgentStatus::Noise));
    }
    Some(match (text.strip_prefix(OUTCOME), text.strip_prefix(PROCESS).map(str::parse)) {
        (Some(""), _) => AgentStatus::Recovered,
        (Some(error), _) => AgentStatus::Failing(Some(error.to_owned())),
        (None, Some(Ok(pid))) => AgentStatus::Process(pid),
        (None, _) => AgentStatus::Notice(text.to_owned()),
    })
}
