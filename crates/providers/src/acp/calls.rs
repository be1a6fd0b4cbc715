//! The tool calls of a prompt. An agent describes each in pieces, and a request for permission may
//! carry only the last piece.

use std::collections::VecDeque;
use std::sync::Arc;

use agent_client_protocol::v1::schema::{
    ContentBlock, ToolCallContent, ToolCallId, ToolCallStatus, ToolCallUpdate,
    ToolCallUpdateFields, ToolKind,
};
use serde_json::Value;

use super::printed::Printed;
use crate::action::{Action, Change, Kind};
use crate::call_record::Ending;

/// Past these the oldest call is forgotten, and a request for it is decided from its own fields alone.
const MAX_CALLS: usize = 256;
const MAX_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(crate) struct Calls {
    known: VecDeque<Call>,
    has_succeeded: bool,
    latest_failed: Option<Action>,
}

#[derive(Default)]
struct Call {
    id: Arc<str>,
    action: Action,
    announced: bool,
    /// Its `tool_call` has come, which an update can overtake.
    has_opened: bool,
    is_running: bool,
    has_ended: bool,
    printed: Printed,
    /// The size of its largest piece, which is near enough to what it holds.
    bytes: usize,
}

/// What a piece of a call's description brings.
#[derive(Default)]
pub(crate) struct CallProgress {
    pub(crate) id: Arc<str>,
    /// The call, the first time that it says what it does.
    pub(crate) begun: Option<Action>,
    pub(crate) ended: Option<Ending>,
}

impl Calls {
    pub(super) fn begin(&mut self, piece: ToolCallUpdate) -> Option<CallProgress> {
        // Some agents use an id again once its call has ended.
        self.known
            .retain(|call| call.id != piece.tool_call_id.0 || !(call.has_ended && call.has_opened));
        self.entry(&piece.tool_call_id)?.has_opened = true;
        self.update(piece)
    }

    pub(super) fn update(&mut self, piece: ToolCallUpdate) -> Option<CallProgress> {
        let call = self.entry(&piece.tool_call_id)?;
        let (status, had_ended) = (piece.fields.status, call.has_ended);
        call.has_ended |=
            matches!(status, Some(ToolCallStatus::Completed | ToolCallStatus::Failed));
        call.is_running |= status == Some(ToolCallStatus::InProgress);
        call.is_running &= !call.has_ended;
        call.bytes = call.bytes.max(serde_json::to_vec(&piece).map_or(0, |json| json.len()));
        let (returned, has_content) =
            (piece.fields.raw_output.clone(), piece.fields.content.is_some());
        merge(&mut call.action, piece.fields);
        // Content that comes before a call runs describes it.
        let is_output = has_content && (call.has_ended || (call.is_running && call.announced));
        let content = Some(&call.action.descriptions[..]).filter(|_| is_output).unwrap_or_default();
        call.printed.update(
            content,
            &returned.unwrap_or_default(),
            &piece.meta.unwrap_or_default().into(),
        );

        // Agents that stream a call's arguments begin with none, or with the folder alone.
        let arguments = call.action.input.as_object();
        let is_streaming = arguments.is_some_and(|input| input.keys().all(|key| key == "cwd"));
        let is_described = call.has_opened || !call.action.title.is_empty();
        let has_begun = call.has_ended || call.is_running;
        let is_due = !call.announced && is_described && (has_begun || !is_streaming);
        call.announced |= is_due;
        let mut progress = CallProgress {
            id: call.id.clone(),
            begun: is_due.then(|| call.action.clone()),
            ended: None,
        };

        if call.has_ended {
            let action = std::mem::take(&mut call.action);
            call.bytes = 0;
            let Printed { output, exit_code } = std::mem::take(&mut call.printed);
            let has_failed = status == Some(ToolCallStatus::Failed);
            if !had_ended && has_failed {
                self.latest_failed = Some(action.clone());
            }
            progress.ended =
                (!had_ended).then_some(Ending { action, has_failed, exit_code, output });
        }
        self.has_succeeded |= status == Some(ToolCallStatus::Completed);
        while self.known.len() > MAX_CALLS || self.bytes() > MAX_BYTES {
            let ended = self.known.iter().position(|call| call.has_ended && call.announced);
            self.known.remove(ended.unwrap_or_default());
        }
        Some(progress)
    }

    /// For when an update was lost, which may have ended any call.
    pub(super) fn forget_progress(&mut self) {
        self.known.iter_mut().for_each(|call| call.is_running = false);
    }

    pub(crate) fn in_progress(&self) -> impl Iterator<Item = &Action> {
        self.known.iter().filter(|call| call.is_running && call.announced).map(|call| &call.action)
    }

    /// The latest call to fail, if every call has failed.
    pub(crate) fn all_failed(&self) -> Option<&Action> {
        let have_ended = self.known.iter().all(|call| call.has_ended);
        self.latest_failed.as_ref().filter(|_| have_ended && !self.has_succeeded)
    }

    /// Whether the agent has begun to describe the call, and has yet to say what it does.
    pub(super) fn is_streaming(&self, id: &ToolCallId) -> bool {
        self.known.iter().any(|call| call.id == id.0 && !call.announced)
    }

    /// All that is known of the call that a request for permission is about.
    pub(super) fn complete(&mut self, piece: ToolCallUpdate) -> Action {
        let mut before = Action::default();
        if let Some(call) = self.known.iter_mut().find(|call| call.id == piece.tool_call_id.0) {
            // It waits for the answer, and not every agent reports the end of a rejected call.
            call.is_running = false;
            before.clone_from(&call.action);
        }
        let mut action = before.clone();
        merge(&mut action, piece.fields);

        // A request may restate only a part, such as a command without its folder.
        if action.locations.is_empty() {
            action.locations = before.locations;
        }
        if let (Value::Object(input), Value::Object(earlier)) = (&mut action.input, before.input) {
            for (key, value) in earlier {
                input.entry(key).or_insert(value);
            }
        }
        action
    }

    fn entry(&mut self, id: &ToolCallId) -> Option<&mut Call> {
        if self.known.iter().all(|call| call.id != id.0) {
            self.known.push_back(Call { id: id.0.clone(), ..Call::default() });
        }
        self.known.iter_mut().find(|call| call.id == id.0)
    }

    fn bytes(&self) -> usize {
        self.known.iter().map(|call| call.bytes).sum()
    }
}

fn merge(action: &mut Action, fields: ToolCallUpdateFields) {
    if let Some(kind) = fields.kind {
        action.kind = match kind {
            ToolKind::Read | ToolKind::Search => Kind::Read,
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move => Kind::Edit,
            ToolKind::Execute => Kind::Command,
            ToolKind::Fetch => Kind::Fetch,
            ToolKind::SwitchMode => Kind::SwitchMode,
            _ => Kind::Other,
        };
    }
    if let Some(title) = fields.title {
        action.title = title;
    }
    if let Some(input) = fields.raw_input {
        action.input = input;
    }
    if let Some(locations) = fields.locations {
        action.locations = locations.into_iter().map(|location| location.path).collect();
    }
    if let Some(content) = fields.content {
        (action.changes, action.descriptions) = Default::default();
        for item in content {
            match item {
                ToolCallContent::Diff(diff) => action.changes.push(Change {
                    path: diff.path,
                    before: diff.old_text.unwrap_or_default(),
                    after: diff.new_text,
                }),
                ToolCallContent::Content(item) => {
                    if let ContentBlock::Text(block) = item.content {
                        action.descriptions.push(block.text);
                    }
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn piece(id: usize, mut fields: Value) -> ToolCallUpdate {
        fields["toolCallId"] = id.to_string().into();
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_request_is_completed_with_what_was_said_of_its_call_before() {
        let mut calls = Calls::default();
        let diff = json!({"type": "diff", "path": "/b", "newText": ""});
        calls.begin(piece(1, json!({"kind": "edit", "content": [diff]})));
        let action = calls.complete(piece(1, json!({"locations": [{"path": "/a"}]})));
        assert_eq!(action.kind, Kind::Edit);
        assert_eq!(Vec::from_iter(action.paths()), ["/a", "/b"].map(std::path::Path::new));
    }

    #[test]
    fn a_call_is_announced_once_and_not_before_it_says_what_it_does() {
        let mut calls = Calls::default();
        assert!(
            calls
                .begin(piece(1, json!({"title": "Terminal", "rawInput": {}})))
                .unwrap()
                .begun
                .is_none()
        );
        let described = json!({"title": "ls", "rawInput": {"command": "ls"}});
        assert_eq!(calls.update(piece(1, described)).unwrap().begun.unwrap().title, "ls");
        assert!(calls.update(piece(1, json!({"status": "completed"}))).unwrap().begun.is_none());
    }

    #[test]
    fn calls_that_never_end_are_forgotten() {
        let mut calls = Calls::default();
        (0..2 * MAX_CALLS).for_each(|id| drop(calls.begin(piece(id, json!({})))));
        assert_eq!(calls.known.len(), MAX_CALLS);
    }
}
