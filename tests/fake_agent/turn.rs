//! A prompt that the fake agent has received, and all that an agent can do about one.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use serde_json::{Value, json};

use super::Mcp;
use crate::harness::*;

static REQUESTS: AtomicU32 = AtomicU32::new(0);

pub(crate) struct Turn {
    pub(crate) prompt: String,
    /// The blocks of its prompt after the text.
    pub(crate) images: Vec<Value>,
    pub(crate) pid: String,
    pub(crate) conversation: String,
    request: Value,
    /// What the node said when it opened the conversation.
    session: Value,
    wire: Wire,
    tools: OnceLock<Mcp>,
}

/// A request that the node has yet to answer.
pub(crate) struct Question(Wire, Value);

#[derive(Clone)]
pub(super) struct Wire(Arc<(Mutex<TcpStream>, Mutex<Vec<Value>>)>);

impl Turn {
    pub(super) fn new(wire: &Wire, pid: &str, session: &Value, message: &Value) -> Self {
        Self {
            prompt: text(&message["params"]["prompt"][0]["text"]).into(),
            images: list(&message["params"]["prompt"])[1..].into(),
            pid: pid.into(),
            conversation: text(&message["params"]["sessionId"]).into(),
            request: message["id"].clone(),
            session: session.clone(),
            wire: wire.clone(),
            tools: OnceLock::new(),
        }
    }

    /// The MCP server that the node gave this agent, started as the node said to.
    pub(crate) fn tools(&self) -> &Mcp {
        self.tools.get_or_init(|| {
            let server = &self.session["mcpServers"][0];
            let mut command = Command::new(text(&server["command"]));
            command
                .args(list(&server["args"]).iter().map(text))
                .current_dir(text(&self.session["cwd"]))
                .env_clear();
            Mcp::start(
                command.envs(
                    each(&server["env"], "name").into_iter().zip(each(&server["env"], "value")),
                ),
            )
        })
    }

    pub(crate) fn thread(&self) -> String {
        let variables = list(&self.session["mcpServers"][0]["env"]);
        text(&variables.iter().find(|variable| variable["name"] == "ENVLINK_THREAD_ID").unwrap()["value"]).into()
    }

    /// Its model and its effort.
    pub(crate) fn chosen(&self) -> [&str; 2] {
        ["model", "effort"].map(|id| text(&self.session["chosen"][id]))
    }

    pub(crate) fn path(&self, name: &str) -> std::path::PathBuf {
        std::path::Path::new(text(&self.session["cwd"])).join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Writes a file in its folder, in a tool call.
    pub(crate) fn edits(&self, name: &str, content: &str) {
        let diff = json!({ "type": "diff", "path": self.path(name), "oldText": self.read(name), "newText": content });
        std::fs::write(self.path(name), content).unwrap();
        self.update(json!({
            "sessionUpdate": "tool_call", "toolCallId": name, "title": "Edit", "kind": "edit", "status": "completed", "content": [diff],
        }));
    }

    pub(crate) fn say(&self, words: &str) {
        self.update(chunk(words));
    }

    pub(crate) fn uses_tool(&self, title: &str) {
        self.update(json!({ "sessionUpdate": "tool_call", "toolCallId": title, "title": title, "status": "completed" }));
    }

    /// Says `words`, and ends the turn.
    pub(crate) fn reply(&self, words: &str) {
        self.say(words);
        self.end();
    }

    pub(crate) fn end(&self) {
        self.print(self.response(json!({ "stopReason": "end_turn" })).as_bytes());
    }

    /// The line that answers the prompt with `result`.
    pub(crate) fn response(&self, result: Value) -> String {
        line(json!({ "id": self.request, "result": result }))
    }

    /// The line that carries an update of this conversation.
    pub(crate) fn notification(&self, content: Value) -> String {
        update(&json!(self.conversation), content)
    }

    /// Waits until the node has read all that the agent has sent.
    pub(crate) fn is_heard(&self) {
        let id = json!(format!("ping-{}", REQUESTS.fetch_add(1, Ordering::Relaxed)));
        self.wire.send(json!({ "id": id, "method": "_ping", "params": {} }));
        eventually(
            || self.wire.0.1.lock().unwrap().clone(),
            |all| all.iter().any(|answer| answer["id"] == id),
        );
    }

    pub(crate) fn fail(&self, code: i32, message: &str) {
        self.wire.refuse(&self.request, code, message);
    }

    pub(crate) fn print(&self, bytes: &[u8]) {
        self.wire.print(bytes);
    }

    pub(crate) fn die(&self) {
        self.wire.cut();
    }

    pub(crate) fn asks_to_run(&self, command: &str) -> Question {
        self.asks(
            json!({ "kind": "execute", "title": command, "rawInput": { "command": command } }),
        )
    }

    /// `kind` is `edit` or `read`, and `path` starts in the thread's folder.
    pub(crate) fn asks_to(&self, kind: &str, path: &str) -> Question {
        let path = self.path(path);
        self.asks(json!({ "kind": kind, "title": kind, "locations": [{ "path": path }] }))
    }

    /// Asks in its own tool call, with these properties.
    pub(crate) fn elicits(&self, message: &str, properties: Value) -> Question {
        let id = json!(format!("question-{}", REQUESTS.fetch_add(1, Ordering::Relaxed)));
        let schema = json!({ "type": "object", "properties": properties });
        let params = json!({
            "sessionId": self.conversation, "mode": "form", "message": message, "toolCallId": id, "requestedSchema": schema,
        });
        self.wire.send(json!({ "id": id, "method": "elicitation/create", "params": params }));
        Question(self.wire.clone(), id)
    }

    pub(crate) fn asks(&self, mut call: Value) -> Question {
        let id = json!(format!("question-{}", REQUESTS.fetch_add(1, Ordering::Relaxed)));
        call["toolCallId"] = id.clone();
        let options = ["allow_always", "allow_once", "reject_once"]
            .map(|kind| json!({ "optionId": kind, "name": kind, "kind": kind }));
        let params =
            json!({ "sessionId": self.conversation, "toolCall": call, "options": options });
        self.wire
            .send(json!({ "id": id, "method": "session/request_permission", "params": params }));
        Question(self.wire.clone(), id)
    }

    pub(crate) fn update(&self, content: Value) {
        self.print(self.notification(content).as_bytes());
    }
}

impl Question {
    /// Waits for the option that the node chooses.
    #[track_caller]
    pub(crate) fn answer(&self) -> String {
        text(&eventually(|| self.chosen(), |chosen| !chosen.is_null())).into()
    }

    #[track_caller]
    pub(crate) fn result(&self) -> Value {
        eventually(|| self.result_so_far(), |result| !result.is_null())
    }

    pub(crate) fn withdraw(&self) {
        self.0.send(json!({ "method": "$/cancel_request", "params": { "requestId": self.1 } }));
    }

    /// Null while there is no answer.
    pub(crate) fn chosen(&self) -> Value {
        self.result_so_far()["outcome"]["optionId"].clone()
    }

    fn result_so_far(&self) -> Value {
        let answers = self.0.0.1.lock().unwrap();
        let answer = answers.iter().find(|answer| answer["id"] == self.1);
        answer.map_or(Value::Null, |answer| answer["result"].clone())
    }
}

impl Wire {
    pub(super) fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        Self(Arc::new((stream.into(), Mutex::default())))
    }

    pub(super) fn answer(&self, id: &Value, result: Value) {
        self.send(json!({ "id": id, "result": result }));
    }

    pub(super) fn refuse(&self, id: &Value, code: i32, message: &str) {
        self.send(json!({ "id": id, "error": { "code": code, "message": message } }));
    }

    pub(super) fn hear(&self, answer: Value) {
        self.0.1.lock().unwrap().push(answer);
    }

    pub(super) fn cut(&self) {
        self.0.0.lock().unwrap().shutdown(Shutdown::Both).unwrap();
    }

    /// Write errors are ignored, since the node may have closed the connection.
    pub(super) fn print(&self, bytes: &[u8]) {
        let _ = self.0.0.lock().unwrap().write_all(bytes);
    }

    fn send(&self, message: Value) {
        self.print(line(message).as_bytes());
    }
}

/// An update with a piece of the reply.
pub(crate) fn chunk(words: &str) -> Value {
    json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": words } })
}

pub(super) fn update(conversation: &Value, update: Value) -> String {
    line(
        json!({ "method": "session/update", "params": { "sessionId": conversation, "update": update } }),
    )
}

pub(crate) fn line(mut message: Value) -> String {
    message["jsonrpc"] = "2.0".into();
    format!("{message}\n")
}
