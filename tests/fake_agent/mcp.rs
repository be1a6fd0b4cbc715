//! An MCP client, as an agent has one.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use serde_json::{Value, json};

use crate::harness::*;

pub(crate) struct Mcp {
    server: Child,
    input: Mutex<ChildStdin>,
    answers: Arc<Mutex<Vec<Value>>>,
    requests: AtomicU32,
    tools: OnceLock<Value>,
    pub(crate) greeting: Value,
}

impl Mcp {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (input, output) =
            (server.stdin.take().unwrap().into(), BufReader::new(server.stdout.take().unwrap()));
        let answers = Arc::<Mutex<Vec<Value>>>::default();
        let heard = Arc::clone(&answers);
        std::thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                heard.lock().unwrap().push(serde_json::from_str(&line).unwrap());
            }
        });

        let mut mcp = Self {
            server,
            input,
            answers,
            requests: 0.into(),
            tools: OnceLock::new(),
            greeting: Value::Null,
        };
        let client = json!({ "name": "test", "version": "1" });
        mcp.greeting = mcp.request(
            "initialize",
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client }),
        );
        mcp.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        mcp
    }

    #[track_caller]
    pub(crate) fn ok(&self, tool: &str, arguments: Value) -> Value {
        self.call(tool, arguments).unwrap_or_else(|error| panic!("{tool} was refused: {error:#}"))
    }

    #[track_caller]
    pub(crate) fn refused(&self, tool: &str, arguments: Value) -> Value {
        self.call(tool, arguments).expect_err(tool)
    }

    #[track_caller]
    pub(crate) fn call(&self, tool: &str, arguments: Value) -> Result<Value, Value> {
        let mut result =
            self.request("tools/call", json!({ "name": tool, "arguments": arguments }));
        let as_text: Value = serde_json::from_str(text(&result["content"][0]["text"])).unwrap();
        assert_eq!(
            as_text,
            result["structuredContent"].take(),
            "the text and the structure are the same JSON"
        );
        if result["isError"] == true {
            return Err(as_text);
        }
        self.check_schema(tool, &as_text);
        Ok(as_text)
    }

    /// So every test that calls a tool shows that its `outputSchema` is true.
    #[track_caller]
    fn check_schema(&self, tool: &str, result: &Value) {
        let tools =
            self.tools.get_or_init(|| self.request("tools/list", json!({}))["tools"].take());
        let listed =
            list(tools).iter().find(|own| own["name"] == tool.trim_start_matches("t3_")).unwrap();
        for (name, value) in result.as_object().unwrap() {
            let kind = match value {
                Value::Null => "null",
                Value::Bool(_) => "boolean",
                Value::Number(_) => "integer",
                Value::String(_) => "string",
                Value::Array(_) => "array",
                Value::Object(_) => "object",
            };
            let kinds = listed["outputSchema"]["properties"][name]["type"].as_array();
            assert!(
                kinds.is_some_and(|kinds| kinds.contains(&kind.into())),
                "{tool} gives the {kind} {name}"
            );
        }
    }

    #[track_caller]
    pub(crate) fn request(&self, method: &str, params: Value) -> Value {
        let id = self.requests.fetch_add(1, Ordering::Relaxed);
        self.send(json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }));
        let find =
            || self.answers.lock().unwrap().iter().find(|answer| answer["id"] == id).cloned();
        let mut answer = eventually(find, Option::is_some).unwrap();
        assert!(answer["error"].is_null(), "{answer}");
        answer["result"].take()
    }

    pub(crate) fn notifications(&self) -> Vec<Value> {
        self.answers.lock().unwrap().iter().filter(|own| own["id"].is_null()).cloned().collect()
    }

    fn send(&self, message: Value) {
        self.input.lock().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
