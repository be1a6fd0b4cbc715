//! What an agent says, read field by field: agents add kinds and values faster than the protocol does.

use agent_client_protocol::v1::schema::ToolCallUpdate;
use envlink_lifecycle::Usage;
use envlink_policy::text::{one_line, quoted};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::calls::{CallProgress, Calls};
use super::{Elicitation, LoginState, Permission};
use crate::action::Action;
use crate::failure::Failure;

/// How far down an agent's metadata is searched for an error.
const MAX_ERROR_DEPTH: usize = 3;
const MAX_STEPS: usize = 100;
const MAX_STEP_LENGTH: usize = 300;

/// What has arrived, and is yet to be interpreted.
pub(super) enum Incoming {
    Update(Value),
    Permission(Request),
    Question(Box<Elicitation>),
    LostText,
    Login(LoginState),
    LostToolUpdate,
}

pub(super) struct Request {
    pub(super) call: Box<ToolCallUpdate>,
    pub(super) permission: Permission,
    /// When it is passed on, even if its call has not been described.
    pub(super) due: Instant,
}

pub(crate) enum Message {
    /// More of its reply, with the agent's own metadata.
    Text {
        text: String,
        /// Which message the text is a part of, if the agent says.
        id: Option<String>,
        meta: Value,
    },
    /// A part of its reply could not be read.
    LostText,
    Thought(String),
    /// An update with only metadata.
    Metadata(Value),
    /// Something for the reader that is not the model speaking.
    Notice(String),
    Tool(Box<CallProgress>),
    /// Its steps, one to a line.
    Plan(String),
    /// What its conversation has cost so far, in US dollars.
    Cost(f64),
    /// Its quota is spent until then.
    QuotaResets(Timestamp),
    /// It is now in this mode of its own.
    Mode(String),
    Permission(Box<Action>, Permission),
    Question(Box<Elicitation>),
    /// It answered a steer, and says whether its turn has taken that.
    Steered(bool),
    /// It answered the prompt. More may follow all the same.
    Ended(Result<StopReason, Failure>, Option<Usage>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum StopReason {
    Finished,
    Cancelled,
    /// It gave up, for this reason.
    Incomplete(String),
}

impl Message {
    pub(super) fn of_update(mut update: Value, calls: &mut Calls) -> Option<Self> {
        let meta = update.get_mut("_meta").map(Value::take).unwrap_or_default();
        let text = |key: &str| update[key].as_str().map(str::to_owned);
        match update["sessionUpdate"].as_str()? {
            "agent_message_chunk" => Some(match text_of(&update["content"]) {
                Some(content) => Self::Text { text: content, id: text("messageId"), meta },
                None => Self::Notice(format!(
                    "content of the type {} is left out of the reply",
                    quoted(update["content"]["type"].as_str().unwrap_or_default())
                )),
            }),
            "agent_thought_chunk" => text_of(&update["content"]).map(Self::Thought),
            kind @ ("tool_call" | "tool_call_update") => {
                let piece =
                    ToolCallUpdate::deserialize(&update).ok()?.meta(meta.as_object().cloned());
                let progress =
                    if kind == "tool_call" { calls.begin(piece) } else { calls.update(piece) };
                progress.map(|progress| Self::Tool(progress.into()))
            }
            "notice" => {
                let parts = [text("title"), text("description")].into_iter().flatten();
                Some(Self::Notice(parts.collect::<Vec<_>>().join(": ")))
            }
            "plan" => Some(Self::Plan(
                update["entries"].as_array()?.iter().take(MAX_STEPS).map(step).collect(),
            )),
            "usage_update" if meta["_claude/rateLimit"]["status"] == "rejected" => {
                Timestamp::from_second(meta["_claude/rateLimit"]["resetsAt"].as_i64()?)
                    .ok()
                    .map(Self::QuotaResets)
            }
            "usage_update" if update["cost"]["currency"] == "USD" => {
                update["cost"]["amount"].as_f64().map(Self::Cost)
            }
            "current_mode_update" => text("currentModeId").map(Self::Mode),
            _ => (!meta.is_null()).then_some(Self::Metadata(meta)),
        }
    }
}

impl StopReason {
    pub(super) fn of_response(response: &Value) -> Result<Self, Failure> {
        let short = |reason: &str| Self::Incomplete(reason.to_owned());
        Ok(match (response["stopReason"].as_str(), error_of(&response["_meta"])) {
            (Some("cancelled"), _) => Self::Cancelled,
            (_, Some(error)) => return Err(Failure::Reported(error)),
            (Some("end_turn"), _) => Self::Finished,
            (Some("max_tokens"), _) => short("its model ran out of tokens"),
            (Some("max_turn_requests"), _) => short("it reached its limit of steps for one turn"),
            (Some("refusal"), _) => short("its model refused to continue"),
            (Some(other), _) => Self::Incomplete(format!("it gave the reason {}", quoted(other))),
            (None, _) => short("it gave no reason"),
        })
    }
}

/// The tokens that a prompt's response counts.
pub(super) fn usage_of(response: &Value) -> Option<Usage> {
    let count = |name: &str| response["usage"][name].as_u64();
    let cached = ["cachedReadTokens", "cachedWriteTokens"].into_iter().filter_map(count);
    Some(Usage {
        input_tokens: count("inputTokens")?,
        output_tokens: count("outputTokens")?,
        cached_tokens: cached.fold(0, u64::saturating_add),
        cost_micros: None,
    })
}

fn step(entry: &Value) -> String {
    let mark = match entry["status"].as_str() {
        Some("completed") => 'x',
        Some("in_progress") => '>',
        _ => ' ',
    };
    format!(
        "[{mark}] {}\n",
        one_line(entry["content"].as_str().unwrap_or_default(), MAX_STEP_LENGTH)
    )
}

/// The error that an agent put in a message's metadata, if there is one.
pub(crate) fn error_of(meta: &Value) -> Option<String> {
    error_in(meta, MAX_ERROR_DEPTH)
}

fn error_in(value: &Value, depth: usize) -> Option<String> {
    let deeper = depth.checked_sub(1)?;
    value.as_object()?.iter().find_map(|(key, value)| {
        let name = key.rsplit(['/', '.']).next().unwrap_or_default();
        match value {
            _ if !["error", "errorMessage"].contains(&name) => error_in(value, deeper),
            Value::String(text) if !text.is_empty() => Some(text.clone()),
            Value::Object(fields) if !fields.is_empty() => {
                Some(value["message"].as_str().map_or_else(|| value.to_string(), str::to_owned))
            }
            _ => None,
        }
    })
}

/// A block of content as text: its own, that of the file that it embeds, or the address that it links to.
fn text_of(content: &Value) -> Option<String> {
    if let Value::Array(blocks) = content {
        return Some(blocks.iter().filter_map(text_of).collect());
    }
    let link = Some(&content["uri"]).filter(|_| content["type"] == "resource_link");
    let places = [content, &content["text"], &content["resource"]["text"]].into_iter().chain(link);
    places.filter_map(Value::as_str).map(str::to_owned).next()
}
