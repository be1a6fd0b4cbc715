//! The least of each vendor's API that its agents accept.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{Outage, Step};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Api {
    /// Anthropic's.
    Messages,
    /// OpenAI's two.
    Responses,
    Completions,
    Gemini,
}

impl Api {
    pub(super) fn at(path: &str) -> Option<Self> {
        let endings = [
            ("/messages", Self::Messages),
            ("/responses", Self::Responses),
            ("/chat/completions", Self::Completions),
            ("enerateContent", Self::Gemini),
        ];
        endings.into_iter().find(|(ending, _)| path.ends_with(ending)).map(|(_, api)| api)
    }

    /// A yes, if the request is from the agent's reviewer.
    pub(super) fn approval(self, request: &Value) -> Option<String> {
        let schema = &request["text"]["format"]["schema"]["properties"];
        if schema["risk_level"].is_object() {
            let verdict = json!({
                "outcome": "allow", "risk_level": "low", "user_authorization": "high", "rationale": "",
            });
            return Some(verdict.to_string());
        }
        let wants_severity =
            self.is_chore(request) && request["system"].to_string().contains("<severity>");
        wants_severity.then(|| "<severity>1</severity>".to_owned())
    }

    /// Whether the agent wants a title or a suggestion, and not its next step.
    pub(super) fn is_chore(self, request: &Value) -> bool {
        match self {
            Self::Responses => request["text"]["format"].is_object(),
            _ => {
                request["tools"].as_array().is_none_or(Vec::is_empty)
                    || request["messages"].to_string().contains("SUGGESTION MODE")
            }
        }
    }

    pub(super) fn refuse(self, outage: Outage) -> Response {
        let (status, error) = match (outage, self) {
            (Outage::Login, _) => {
                (401, json!({"type": "authentication_error", "message": "Invalid API key"}))
            }
            (Outage::Quota, Self::Messages) => (
                400,
                json!({"type": "invalid_request_error", "message": "Your credit balance is too low"}),
            ),
            (Outage::Quota, Self::Responses) => (429, json!({"type": "usage_limit_reached"})),
            (Outage::Quota, Self::Completions) => (
                429,
                json!({"type": "insufficient_quota", "message": "You exceeded your current quota"}),
            ),
            (Outage::Quota, Self::Gemini) => {
                let daily = json!({
                    "@type": "type.googleapis.com/google.rpc.QuotaFailure",
                    "violations": [{"quotaId": "RequestsPerDay"}],
                });
                (429, json!({"code": 429, "message": "Quota exceeded", "details": [daily]}))
            }
        };
        // Agents that try again do so at once.
        let headers = [("retry-after-ms", "1")];
        let body = Json(json!({"type": "error", "error": error}));
        (StatusCode::from_u16(status).unwrap(), headers, body).into_response()
    }

    pub(super) fn answer(
        self,
        step: &Step,
        model: &Value,
        serial: usize,
        streamed: bool,
    ) -> Option<Response> {
        let id = format!("call_{serial}");
        let part = match step {
            Step::Say(text) => Part::Text(text, None),
            Step::Stop(text, reason) => Part::Text(text, Some(reason)),
            Step::Call(tool, input) => Part::Call(tool, input),
            Step::Think => return None,
        };
        let (whole, events) = match self {
            Self::Messages => message(part, &id, model),
            Self::Responses => response(part, &id),
            Self::Completions => completion(part, &id),
            Self::Gemini => candidate(part),
        };
        if !streamed {
            return Some(Json(whole).into_response());
        }
        let frame = |event: &Value| match event["type"].as_str() {
            Some(kind) => format!("event: {kind}\ndata: {event}\n\n"),
            None => format!("data: {event}\n\n"),
        };
        let mut body: String = events.iter().map(frame).collect();
        if self == Self::Completions {
            body.push_str("data: [DONE]\n\n");
        }
        Some(([(header::CONTENT_TYPE, "text/event-stream")], body).into_response())
    }
}

#[derive(Clone, Copy)]
enum Part<'a> {
    /// With the reason for stopping, if it is not the usual one.
    Text(&'a str, Option<&'a str>),
    Call(&'a str, &'a Value),
}

/// An answer in one piece, and as a stream of events.
type Forms = (Value, Vec<Value>);

/// Claude loads a conversation with the model that its last answer names.
fn message(part: Part, id: &str, model: &Value) -> Forms {
    let (block, opening, delta, reason) = match part {
        Part::Call(name, input) => (
            json!({"type": "tool_use", "id": id, "name": name, "input": input}),
            json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        ),
        Part::Text(text, reason) => (
            json!({"type": "text", "text": text}),
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": text}),
            reason.unwrap_or("end_turn"),
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let envelope = |content: Value, reason: Option<&str>| {
        json!({
            "type": "message", "id": format!("msg_{id}"), "role": "assistant", "model": model,
            "content": content, "stop_reason": reason, "usage": usage,
        })
    };
    let events = vec![
        json!({"type": "message_start", "message": envelope(json!([]), None)}),
        json!({"type": "content_block_start", "index": 0, "content_block": opening}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    (envelope(json!([block]), Some(reason)), events)
}

fn response(part: Part, id: &str) -> Forms {
    let mut events = vec![json!({"type": "response.created", "response": {"id": id}})];
    let item = match part {
        Part::Text(text, _) => {
            let mut item = json!({"type": "message", "id": id, "role": "assistant", "content": []});
            events.push(json!({"type": "response.output_item.added", "item": item}));
            events
                .push(json!({"type": "response.output_text.delta", "item_id": id, "delta": text}));
            item["content"] = json!([{"type": "output_text", "text": text}]);
            item
        }
        Part::Call(name, input) if name.starts_with("request_user_input") => {
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": input.to_string()})
        }
        // Codex's other tools are called from a script, which one tool runs.
        Part::Call(name, input) => {
            let script = format!("text(await tools.{name}({input}))");
            json!({"type": "custom_tool_call", "call_id": id, "name": "exec", "input": script})
        }
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1, "total_tokens": 2});
    let whole = json!({"id": id, "output": [item], "usage": usage});
    events.push(json!({"type": "response.output_item.done", "item": item}));
    events.push(json!({"type": "response.completed", "response": whole}));
    (whole, events)
}

fn completion(part: Part, id: &str) -> Forms {
    let (message, reason) = match part {
        Part::Call(name, input) => {
            let function = json!({"name": name, "arguments": input.to_string()});
            let call = json!({"index": 0, "id": id, "type": "function", "function": function});
            (json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
        }
        Part::Text(text, reason) => {
            (json!({"role": "assistant", "content": text}), reason.unwrap_or("stop"))
        }
    };
    let envelope = |key: &str| json!({"id": id, "choices": [{"index": 0, key: message, "finish_reason": reason}]});
    (envelope("message"), vec![envelope("delta")])
}

fn candidate(part: Part) -> Forms {
    let (part, reason) = match part {
        Part::Call(name, input) => (json!({"functionCall": {"name": name, "args": input}}), None),
        Part::Text(text, reason) => (json!({"text": text}), reason),
    };
    let content = json!({"role": "model", "parts": [part]});
    let whole =
        json!({"candidates": [{"content": content, "finishReason": reason.unwrap_or("STOP")}]});
    (whole.clone(), vec![whole])
}
