//! Pi, through its ACP adapter. Pi never asks, so it is given an extension that does.

use std::io;

use serde::Deserialize;
use serde_json::Value;

use super::{Aside, Driver, Launch, PLAIN, Posture, Site};
use crate::action::{Action, Change, Kind};

pub(super) static DRIVER: Driver = Driver {
    name: "pi",
    command: &["pi-acp"],
    adapts: Some("pi"),
    needs_agent: true,
    packages: "pi-acp @earendil-works/pi-coding-agent",
    login: "run `pi` and type /login",
    launch: Some(launch),
    greeting: Some("/piAcp/startupInfo"),
    clarify,
    aside,
    ..PLAIN
};

/// The adapter passes no arguments on to pi, but it can be told to start another program.
const STARTER: (&str, &str) = if cfg!(windows) {
    ("pi.cmd", "@\"%ENVLINK_PI%\" --extension \"%ENVLINK_PI_EXTENSION%\" %ENVLINK_PI_FLAGS% %*\r\n")
} else {
    (
        "pi",
        "#!/bin/sh\nexec \"$ENVLINK_PI\" --extension \"$ENVLINK_PI_EXTENSION\" $ENVLINK_PI_FLAGS \"$@\"\n",
    )
};

/// How the extension marks a request for permission, and the outcome of each try at the model.
const REQUEST: &str = "envlink:request";
const OUTCOME: &str = "envlink:outcome:";

fn launch(site: &Site) -> io::Result<Launch> {
    let pi = site.provider.settings.variable("PI_ACP_PI_COMMAND");
    let flags = if site.posture == Posture::Free { "" } else { "--no-approve" };
    let env = vec![
        ("PI_ACP_PI_COMMAND", site.provide(STARTER.0, STARTER.1)?.into()),
        ("ENVLINK_PI", pi.unwrap_or_else(|| "pi".into())),
        ("ENVLINK_PI_EXTENSION", site.provide("pi.ts", include_str!("pi.ts"))?.into()),
        ("ENVLINK_PI_FLAGS", flags.into()),
        ("ENVLINK_PI_TOOLS", site.turn.tools.program.clone().into()),
    ];
    Ok(Launch { env, has_tools: true, ..Launch::default() })
}

/// A tool call, as the extension words it.
#[derive(Deserialize)]
struct Request {
    tool: String,
    input: Value,
}

fn clarify(action: Action) -> Action {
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

fn aside(text: &str, meta: &Value) -> Option<Aside> {
    let is_notice = meta["piAcp"]["notify"].is_object();
    match text.strip_prefix(OUTCOME).filter(|_| is_notice) {
        Some("") => Some(Aside::Recovered),
        Some(error) => Some(Aside::Failing(Some(error.to_owned()))),
        None => {
            let is_retry =
                text.starts_with("Retrying (attempt ") || text == "Retry finished, resuming.";
            (is_notice || is_retry).then_some(Aside::Noise)
        }
    }
}
