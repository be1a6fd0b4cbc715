//! The tool calls under way. An agent describes each in pieces, and a request for permission may
//! carry only the last piece.

use std::collections::VecDeque;

use agent_client_protocol::v1::schema::{
    ContentBlock, ToolCallContent, ToolCallId, ToolCallStatus, ToolCallUpdate,
    ToolCallUpdateFields, ToolKind,
};

use crate::action::{Action, Change, Kind};

/// Past these the oldest call is forgotten, and a request for it is judged by what it says itself.
const MOST_CALLS: usize = 256;
const MOST_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Calls(VecDeque<Call>);

struct Call {
    id: ToolCallId,
    action: Action,
    announced: bool,
    /// The size of its largest piece, which is near enough to what it holds.
    bytes: usize,
}

impl Calls {
    /// Returns the call's title, unless that is still a placeholder.
    pub(super) fn begin(&mut self, piece: ToolCallUpdate) -> Option<String> {
        let id = piece.tool_call_id.clone();
        if self.0.iter().all(|call| call.id != id) {
            self.0.push_back(Call { id, action: Action::default(), announced: false, bytes: 0 });
        }
        self.update(piece)
    }

    /// Returns the call's title, the first time that it says what the call does.
    pub(super) fn update(&mut self, piece: ToolCallUpdate) -> Option<String> {
        let index = self.0.iter().position(|call| call.id == piece.tool_call_id)?;
        let call = self.0.get_mut(index)?;
        let has_ended =
            matches!(piece.fields.status, Some(ToolCallStatus::Completed | ToolCallStatus::Failed));
        call.bytes = call.bytes.max(serde_json::to_vec(&piece).map_or(0, |json| json.len()));
        merge(&mut call.action, piece.fields);

        // Agents that stream a call's arguments begin with none.
        let is_streaming = call.action.input.as_object().is_some_and(|input| input.is_empty());
        let is_due = !call.announced && (has_ended || !is_streaming);
        call.announced |= is_due;
        let title = is_due.then(|| call.action.headline());

        if has_ended {
            self.0.remove(index);
        }
        while self.0.len() > MOST_CALLS || self.bytes() > MOST_BYTES {
            self.0.pop_front();
        }
        title
    }

    /// All that is known of the call that a request for permission is about.
    pub(super) fn complete(&self, piece: ToolCallUpdate) -> Action {
        let known = self.0.iter().find(|call| call.id == piece.tool_call_id);
        let mut action = known.map(|call| call.action.clone()).unwrap_or_default();
        merge(&mut action, piece.fields);
        action
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(|call| call.bytes).sum()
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
        (action.changes, action.remarks) = Default::default();
        for item in content {
            match item {
                ToolCallContent::Diff(diff) => action.changes.push(Change {
                    path: diff.path,
                    before: diff.old_text.unwrap_or_default(),
                    after: diff.new_text,
                }),
                ToolCallContent::Content(item) => {
                    if let ContentBlock::Text(remark) = item.content {
                        action.remarks.push(remark.text);
                    }
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn piece(id: usize, mut fields: Value) -> ToolCallUpdate {
        fields["toolCallId"] = id.to_string().into();
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_request_is_judged_with_what_was_said_of_its_call_before() {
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
        assert_eq!(calls.begin(piece(1, json!({"title": "Terminal", "rawInput": {}}))), None);
        let described = json!({"title": "ls", "rawInput": {"command": "ls"}});
        assert_eq!(calls.update(piece(1, described)).as_deref(), Some("ls"));
        assert_eq!(calls.update(piece(1, json!({"status": "completed"}))), None);
    }

    #[test]
    fn calls_that_never_end_are_forgotten() {
        let mut calls = Calls::default();
        (0..2 * MOST_CALLS).for_each(|id| drop(calls.begin(piece(id, json!({})))));
        assert_eq!(calls.0.len(), MOST_CALLS);
    }
}
