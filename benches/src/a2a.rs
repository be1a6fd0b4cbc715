//! The A2A SDK's echo agent, and a client of it.

use std::path::Path;
use std::process::Command;

use http_body_util::BodyExt;
use hyper::client::conn::http1::SendRequest;
use serde_json::{Value, json};

use crate::process::{Server, output};
use crate::{Bench, Result, http};

pub(crate) struct Agent {
    port: u16,
    _server: Server,
}

/// One connection, which is kept open.
pub(crate) struct Connection(SendRequest<String>);

impl Agent {
    pub(crate) fn start(bench: &Bench) -> Result<Self> {
        let installed =
            std::env::var("A2A").map_err(|_| "A2A has to name what benches/a2a/install prints")?;
        let (installed, database) = (Path::new(&installed), bench.folder.path().join("a2a.db"));
        let url = format!("sqlite:{}", database.display());
        output(
            Command::new(installed.join("node_modules/.bin/a2a-db"))
                .args(["upgrade", "--url", &url]),
        )?;
        let mut node = Command::new("node");
        let mut server = Server::start(
            node.arg(installed.join("echo.js")).arg(database).env("NODE_ENV", "production"),
        )?;
        Ok(Self { port: server.first_line()?.parse()?, _server: server })
    }

    pub(crate) async fn connect(&self) -> Result<Connection> {
        Ok(Connection(http::connect(("127.0.0.1", self.port)).await?))
    }
}

impl Connection {
    /// One call, which returns with the task once that has completed.
    pub(crate) async fn round_trip(&mut self, text: &str, result_bytes: usize) -> Result {
        let message =
            json!({ "messageId": "message", "role": "ROLE_USER", "parts": [{ "text": text }] });
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": { "message": message } });
        let request = hyper::Request::post("/")
            .header("host", "127.0.0.1")
            .header("content-type", "application/json")
            .header("a2a-version", "1.0");
        self.0.ready().await?;
        let response = self.0.send_request(request.body(call.to_string())?).await?;
        let answer: Value = serde_json::from_slice(&response.collect().await?.to_bytes())?;
        let status = &answer["result"]["task"]["status"];
        let expected = if result_bytes == 0 { text.len() } else { result_bytes };
        let reply = status["message"]["parts"][0]["text"].as_str();
        match status["state"] == "TASK_STATE_COMPLETED" && reply.map(str::len) == Some(expected) {
            true => Ok(()),
            false => Err(answer.to_string().into()),
        }
    }
}
