//! The fields of each tool's result, for its `outputSchema`. The manual describes what is inside them.

use serde_json::{Map, Value, json};

/// The names of a result's fields, by their JSON types.
pub(crate) type Shape = &'static [(&'static str, &'static str)];

pub(crate) const TASK: Shape = &[
    (
        "string",
        "taskId title status childThreadId projectId runtimeMode interactionMode providerInstanceId model",
    ),
    ("string", "summary note createdAt lastActivityAt"),
    ("object", "remoteChild pendingApproval pendingQuestion usage error sent changes transfer"),
    ("array", "limitedBy reports"),
    ("integer", "exitCode"),
    ("boolean", "inWorktree sandboxed waitTimedOut"),
];
pub(crate) const THREAD: Shape = &[
    (
        "string",
        "threadId environmentId title projectId status runtimeMode interactionMode providerInstanceId model",
    ),
    ("string", "effort note createdAt lastActivityAt context"),
    ("object", "delegatedFrom launchedBy linkOrigin pendingApproval pendingQuestion error"),
    ("array", "limitedBy claimedPath"),
    ("boolean", "sandboxed"),
];
pub(crate) const SENT: Shape = &[("string", "delivery taskId note")];

/// No field is required and any may be added, since clients check a failure's content by this too.
pub(crate) fn schema(shape: Shape) -> Map<String, Value> {
    let fields = shape.iter().chain(&[("string", "shortened")]).flat_map(|(kind, names)| {
        names.split(' ').map(move |name| (name.to_owned(), json!({ "type": [kind, "null"] })))
    });
    Map::from_iter([
        ("type".into(), "object".into()),
        ("properties".into(), Map::from_iter(fields).into()),
    ])
}
