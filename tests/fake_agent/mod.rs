//! A scripted ACP agent. The node starts a real process for it, and the test plays its part turn by
//! turn, so that nothing depends on timing.

mod family;
mod mcp;
mod turn;

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

pub(crate) use family::{agent_across, here_and_across};
pub(crate) use mcp::Mcp;
use serde_json::{Value, json};
pub(crate) use turn::{Turn, chunk, line};
use turn::{Wire, update};

use crate::harness::*;

pub(crate) struct FakeAgent {
    address: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Prompts that no test has taken up yet.
    turns: Vec<Turn>,
    /// The conversations that this account can load.
    sessions: Vec<String>,
    starts: usize,
    quirk: Option<Quirk>,
    /// The ways of logging in that it was asked to use.
    logins: Vec<String>,
}

/// How the agent differs from a tidy one when it opens a conversation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Quirk {
    /// It refuses this method until it is asked to use its saved login.
    NeedsLoginFor(&'static str),
    HasNoLogin,
    HangsInLoad,
    DiesInLoad,
    /// Its replay of history goes on after its answer.
    Replays,
    /// It says that it can be steered.
    Steers,
    /// It has models and efforts to choose from, takes images, and says that it is not logged in.
    HasOptions,
}

/// A machine whose default provider, "agent", is a fake agent.
pub(crate) fn with_agent(label: &str, config: &str) -> (Machine, FakeAgent) {
    let agent = FakeAgent::new();
    let config =
        format!("default_provider = 'agent'\n{config}\n{}", agent.provider("agent", ALL_MODES));
    (Machine::with_config(label, &config), agent)
}

pub(crate) const ALL_MODES: &str =
    "'approval-required', 'auto-accept-edits', 'auto', 'full-access'";

impl FakeAgent {
    pub(crate) fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let agent =
            Self { address: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let state = Arc::downgrade(&agent.state);
        std::thread::spawn(move || {
            while let (Ok((stream, _)), Some(state)) = (listener.accept(), state.upgrade()) {
                std::thread::spawn(move || play(stream, &state));
            }
        });
        agent
    }

    /// The config table that makes it a provider.
    pub(crate) fn provider(&self, name: &str, modes: &str) -> String {
        let program = Path::new(ENVLINK).with_file_name("examples/fake_agent");
        assert!(
            program.exists(),
            "build it with `cargo test` or `cargo build --workspace --examples`"
        );
        format!(
            "[providers.{name}]\ndriver = 'acp'\ncommand = [{program:?}, '{}']\nmodes = [{modes}]\n",
            self.address
        )
    }

    pub(crate) fn set_quirk(&self, quirk: impl Into<Option<Quirk>>) {
        self.state.lock().unwrap().quirk = quirk.into();
    }

    /// How many of its processes have been started.
    pub(crate) fn starts(&self) -> usize {
        self.state.lock().unwrap().starts
    }

    pub(crate) fn logins(&self) -> Vec<String> {
        self.state.lock().unwrap().logins.clone()
    }

    /// Waits for a prompt that holds `words`.
    #[track_caller]
    pub(crate) fn turn(&self, words: &str) -> Turn {
        let prompts = eventually(
            || self.prompts(),
            |prompts| prompts.iter().any(|prompt| prompt.contains(words)),
        );
        let index = prompts.iter().position(|prompt| prompt.contains(words)).unwrap();
        self.state.lock().unwrap().turns.remove(index)
    }

    /// The prompts that are waiting to be taken up.
    pub(crate) fn prompts(&self) -> Vec<String> {
        self.state.lock().unwrap().turns.iter().map(|turn| turn.prompt.clone()).collect()
    }
}

/// Only the large model has a high effort.
fn options(chosen: &Value) -> Value {
    let efforts = if chosen["model"] == "large" { ["low", "high"] } else { ["low", "medium"] };
    let option = |id: &str, category: &str, values: [&str; 2]| {
        let values = values.map(|value| json!({ "value": value, "name": value }));
        json!({ "id": id, "name": id, "category": category, "type": "select", "currentValue": chosen[id], "options": values })
    };
    json!([
        option("model", "model", ["small", "large"]),
        option("effort", "thought_level", efforts)
    ])
}

/// One life of the agent's process. Everything but a prompt is answered here.
fn play(stream: TcpStream, state: &Mutex<State>) {
    let mut lines = BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
    let Some(pid) = lines.next() else { return };
    state.lock().unwrap().starts += 1;
    let (wire, mut session, mut prompt) = (Wire::new(stream), Value::Null, Value::Null);
    let mut is_logged_in = false;
    let mut chosen = json!({ "model": "small", "effort": "low" });
    for message in lines.map(|line| serde_json::from_str::<Value>(&line).unwrap()) {
        let (id, params, mut state) = (&message["id"], &message["params"], state.lock().unwrap());
        let quirk = state.quirk;
        let needs_login_for = match quirk {
            Some(Quirk::NeedsLoginFor(method)) => Some(method),
            Some(Quirk::HasNoLogin) => Some("session/new"),
            _ => None,
        };
        match message["method"].as_str() {
            Some("initialize") if needs_login_for.is_some() => {
                let methods = json!([
                    { "id": "setup", "name": "Set up", "type": "terminal" },
                    { "id": "browser", "name": "Log in" },
                    { "id": "key", "name": "API key" },
                    { "id": "account", "name": "Account" },
                ]);
                let capabilities = json!({ "loadSession": true });
                wire.answer(id, json!({ "protocolVersion": 1, "agentCapabilities": capabilities, "authMethods": methods }));
            }
            Some("initialize") if quirk == Some(Quirk::HasOptions) => {
                let capabilities = json!({ "promptCapabilities": { "image": true } });
                let about = json!({ "name": "fake", "version": "7.1" });
                wire.answer(id, json!({ "protocolVersion": 1, "agentCapabilities": capabilities, "agentInfo": about }));
                let status = json!({ "authStatus": { "kind": "none" } });
                wire.print(
                    line(json!({ "method": "_auth/status_update", "params": status })).as_bytes(),
                );
            }
            Some("session/set_config_option") if params["value"] == "huge" => {
                wire.refuse(id, -32602, "Invalid value")
            }
            Some("session/set_config_option") => {
                chosen[text(&params["configId"])] = params["value"].clone();
                wire.answer(id, json!({ "configOptions": options(&chosen) }));
            }
            Some("authenticate") => {
                state.logins.push(text(&params["methodId"]).into());
                is_logged_in = params["methodId"] == "account" && quirk != Some(Quirk::HasNoLogin);
                match is_logged_in {
                    true => wire.answer(id, json!({})),
                    false => wire.refuse(id, -32000, "Authentication required"),
                }
            }
            Some(method) if needs_login_for == Some(method) && !is_logged_in => {
                wire.refuse(id, -32000, "Authentication required");
            }
            Some("session/load") if quirk == Some(Quirk::HangsInLoad) => {}
            Some("session/load") if quirk == Some(Quirk::DiesInLoad) => wire.cut(),
            Some("session/load") if quirk == Some(Quirk::Replays) => {
                session = params.clone();
                let history = update(&params["sessionId"], chunk("history")).repeat(200);
                wire.print(
                    (history.clone() + &line(json!({ "id": id, "result": {} })) + &history)
                        .as_bytes(),
                );
            }
            Some("initialize") => wire.answer(
                id,
                json!({
                    "protocolVersion": 1,
                    "agentCapabilities": { "loadSession": true },
                    "_meta": { "steering": { "supported": quirk == Some(Quirk::Steers) } },
                }),
            ),
            Some("session/new") => {
                state.sessions.push(format!("session-of-{pid}"));
                session = params.clone();
                let options = (quirk == Some(Quirk::HasOptions)).then(|| options(&chosen));
                wire.answer(
                    id,
                    json!({ "sessionId": state.sessions.last(), "configOptions": options }),
                );
            }
            Some("session/load")
                if state.sessions.iter().any(|known| params["sessionId"] == *known) =>
            {
                session = params.clone();
                wire.answer(id, json!({}));
            }
            Some("session/prompt") => {
                prompt = id.clone();
                session["chosen"] = chosen.clone();
                state.turns.push(Turn::new(&wire, &pid, &session, &message));
            }
            Some("_session/steering") => {
                assert_eq!(params["_meta"]["steering"]["idleBehavior"], "promptRequired");
                state.turns.push(Turn::new(&wire, &pid, &session, &message));
            }
            Some("session/cancel") => wire.answer(&prompt, json!({ "stopReason": "cancelled" })),
            Some(_) => wire.refuse(id, -32002, "not found"),
            None => wire.hear(message),
        }
    }
}
