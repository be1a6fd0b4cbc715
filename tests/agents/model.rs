//! A model that does as the test says, on loopback.

#[path = "model/wire.rs"]
mod wire;

use std::collections::VecDeque;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use wire::Api;

pub(crate) struct Model {
    pub(crate) url: String,
    record: Arc<Mutex<Record>>,
    _serving: Runtime,
}

/// What the model answers when the agent next asks what to do.
#[derive(Debug, Clone)]
pub(crate) enum Step {
    Say(String),
    /// A tool and its arguments. [`SERVER`] in its name stands for the name of envlink's MCP server.
    Call(String, Value),
    /// This text, which may be empty, and then this reason for stopping, in the vendor's own word.
    Stop(&'static str, &'static str),
    /// No answer comes.
    Think,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Outage {
    Login,
    Quota,
}

pub(crate) const SERVER: &str = "{server}";

#[derive(Default)]
struct Record {
    script: VecDeque<Step>,
    outage: Option<Outage>,
    /// The requests that were answered with a step.
    turns: Vec<String>,
    /// For each request of the agent's reviewer, how many steps had been taken.
    reviews: Vec<usize>,
    /// Every request of any kind.
    everything: String,
    /// The headers of every request.
    headers: String,
}

impl Model {
    pub(crate) fn start() -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let record = Arc::default();
        let router = Router::new().fallback(answer).layer(DefaultBodyLimit::max(16 << 20));
        runtime.spawn(axum::serve(listener, router.with_state(Arc::clone(&record))).into_future());
        Self { url, record, _serving: runtime }
    }

    /// Replaces the script, and begins counting steps anew. Past its end the model says "done".
    pub(crate) fn script(&self, steps: impl IntoIterator<Item = Step>) {
        let mut record = self.record.lock();
        record.script = steps.into_iter().collect();
        record.turns.clear();
        record.reviews.clear();
    }

    pub(crate) fn set_outage(&self, outage: Option<Outage>) {
        self.record.lock().outage = outage;
    }

    pub(crate) fn steps_taken(&self) -> usize {
        self.record.lock().turns.len()
    }

    /// Whether the agent's reviewer was asked about the step with this number, counted from one.
    pub(crate) fn reviewed(&self, step: usize) -> bool {
        self.record.lock().reviews.contains(&step)
    }

    /// All that the agent told the model when it last asked what to do.
    pub(crate) fn context(&self) -> String {
        self.record.lock().turns.last().cloned().expect("the agent has asked the model")
    }

    #[allow(dead_code, reason = "for the suite of the sandbox")]
    pub(crate) fn headers(&self) -> String {
        self.record.lock().headers.clone()
    }

    pub(crate) fn was_ever_told(&self, text: &str) -> bool {
        self.record.lock().everything.contains(text)
    }
}

async fn answer(
    State(record): State<Arc<Mutex<Record>>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    record.lock().headers += &format!("{uri} {headers:?}\n");
    if uri.path().to_lowercase().replace('_', "").ends_with("counttokens") {
        return Json(json!({"input_tokens": 1, "totalTokens": 1})).into_response();
    }
    let (Some(api), Ok(request)) = (Api::at(uri.path()), serde_json::from_str::<Value>(&body))
    else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let answer = record.lock().answer(api, &uri, &request);
    match answer {
        Some(answer) => answer,
        None => std::future::pending().await,
    }
}

impl Record {
    fn answer(&mut self, api: Api, uri: &Uri, request: &Value) -> Option<Response> {
        let text = format!("{uri} {request}");
        self.everything.push_str(&text);
        if let Some(outage) = self.outage {
            return Some(api.refuse(outage));
        }
        let step = if let Some(approval) = api.approval(request) {
            self.reviews.push(self.turns.len());
            Step::Say(approval)
        } else if api.is_chore(request) {
            Step::Say("A title".to_owned())
        } else {
            let step = self.script.pop_front().unwrap_or_else(|| Step::Say("done".to_owned()));
            let step = step.naming(server_in(&text));
            self.turns.push(text);
            step
        };
        let streamed = request["stream"] == true || uri.path().contains(":stream");
        // The record only grows, so its length never gives two calls the same id.
        api.answer(&step, &request["model"], self.everything.len(), streamed)
    }
}

impl Step {
    fn naming(self, server: &str) -> Self {
        match self {
            Self::Call(tool, input) => Self::Call(tool.replace(SERVER, server), input),

            other => other,
        }
    }
}

/// A real model learns the server's name from its list of tools too.
fn server_in(request: &str) -> &str {
    let starts = request.match_indices("envlink").map(|(start, _)| start);
    let mut names = starts.filter_map(|start| request.get(start..start + "envlink".len() + 12));
    names.find(|name| name[7..].bytes().all(|byte| byte.is_ascii_hexdigit())).unwrap_or("envlink")
}
