//! A transcript's items, approvals and questions as an editor shows them.

use std::path::{Component, Path, PathBuf};

use envlink_lifecycle::{Approval, ApprovalKind, Form, Item, ItemKind};
use envlink_policy::text::one_line;
use serde_json::{Map, Value, json};

const LONGEST_TITLE: usize = 200;

/// `folder` is the session's.
pub(super) fn of_item(item: &Item, folder: &Path) -> Option<Value> {
    let (text, id) =
        (item.text(), format!("{}-{}", item.run, item.call_id.unwrap_or(item.position)));
    Some(match item.kind {
        ItemKind::Reply => chunk("agent_message_chunk", &text),
        ItemKind::Thought => chunk("agent_thought_chunk", &text),
        ItemKind::Tool => {
            let named = text.split([' ', '\'', '"', '`']).filter_map(|word| local(word, folder));
            let locations = Value::from_iter(
                named.filter(|path| path.is_file()).map(|path| json!({ "path": path })),
            );
            json!({ "sessionUpdate": "tool_call", "toolCallId": id, "title": text, "status": "in_progress", "locations": locations })
        }
        ItemKind::ToolResult => {
            let status = if item.failed { "failed" } else { "completed" };
            let content = Vec::from_iter((text != status).then(|| as_text(&text)));
            json!({ "sessionUpdate": "tool_call_update", "toolCallId": id, "status": status, "content": content })
        }
        ItemKind::Diff => {
            let diffs = diffs(&text, folder);
            let locations =
                Value::from_iter(diffs.iter().map(|diff| json!({ "path": diff["path"] })));
            let content = if diffs.is_empty() { vec![as_text(&text)] } else { diffs };
            json!({ "sessionUpdate": "tool_call_update", "toolCallId": id, "kind": "edit", "content": content, "locations": locations })
        }
        ItemKind::Plan => {
            json!({ "sessionUpdate": "plan", "entries": Value::from_iter(text.lines().map(step)) })
        }
        ItemKind::Note | ItemKind::Report | ItemKind::RefusedSend | ItemKind::Unknown => {
            aside(&text)
        }
        ItemKind::Message | ItemKind::Approval | ItemKind::Question | ItemKind::Notification => {
            return None;
        }
    })
}

/// The same, with what the editor has seen already if it was there.
pub(super) fn of_history(item: &Item, folder: &Path) -> Option<Value> {
    match item.kind {
        ItemKind::Message => Some(chunk("user_message_chunk", &item.text())),
        ItemKind::Question => Some(aside(&item.text())),
        _ => of_item(item, folder),
    }
}

pub(super) fn aside(text: &str) -> Value {
    let quote = String::from_iter(text.lines().map(|line| format!("> {line}  \n")));
    chunk("agent_message_chunk", &format!("\n\n{quote}\n"))
}

/// The call to show with a request for permission. It always has the whole detail.
pub(super) fn of_approval(
    Approval { approval_id, label, kind, detail, .. }: &Approval,
    folder: &Path,
) -> Value {
    let (kind, diffs) = match kind {
        ApprovalKind::Command => ("execute", Vec::new()),
        ApprovalKind::Edit => ("edit", diffs(detail, folder)),
        ApprovalKind::Read => ("read", Vec::new()),
        ApprovalKind::Other | ApprovalKind::Unknown => ("other", Vec::new()),
    };
    let start = if kind == "execute" { detail } else { detail.lines().next().unwrap_or_default() };
    let title = format!("On {label}: {}", one_line(start, LONGEST_TITLE));
    let content = Value::from_iter(diffs.into_iter().chain([as_text(detail)]));
    json!({ "toolCallId": approval_id, "title": title, "kind": kind, "status": "pending", "content": content })
}

/// Each field is named by its place. One that takes other words than its choices gets a second for those.
pub(super) fn of_form(form: &Form) -> Value {
    let mut properties = Map::new();
    for (at, field) in form.fields.iter().enumerate() {
        let choices = field.choices.iter().map(|words| json!({ "const": words, "title": words }));
        let choices = Value::from_iter(choices);
        let mut property = match (field.choices.is_empty(), field.takes_several) {
            (true, _) => json!({ "type": "string" }),
            (false, true) => json!({ "type": "array", "items": { "anyOf": choices } }),
            (false, false) => json!({ "type": "string", "oneOf": choices }),
        };
        property["title"] = if field.text.is_empty() { "Answer" } else { &field.text }.into();
        properties.insert(at.to_string(), property);
        if field.takes_text && !field.choices.is_empty() {
            properties.insert(
                format!("{at}-other"),
                json!({ "type": "string", "title": "Or in your own words" }),
            );
        }
    }
    json!({ "mode": "form", "message": form.message, "requestedSchema": { "type": "object", "properties": properties } })
}

/// The answers in a form that was made by [`of_form`].
pub(super) fn answers_in(content: &Value, form: &Form) -> Vec<String> {
    let answers = form.fields.iter().enumerate().map(|(at, field)| {
        let other = content[format!("{at}-other")].as_str().filter(|text| !text.trim().is_empty());
        let given = &content[at.to_string()];
        // By their numbers, since a choice may have a comma in it, and with a sign, since it may be a number.
        let chosen = given
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|words| field.choices.iter().position(|own| words == own));
        let numbers = Vec::from_iter(chosen.map(|at| format!("+{}", at + 1))).join(",");
        other.or(given.as_str()).map_or(numbers, str::to_owned)
    });
    answers.collect()
}

/// A block of code that nothing in `text` can end.
pub(super) fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end_matches('\n'))
}

fn chunk(kind: &str, text: &str) -> Value {
    json!({ "sessionUpdate": kind, "content": { "type": "text", "text": text } })
}

fn as_text(text: &str) -> Value {
    json!({ "type": "content", "content": { "type": "text", "text": fenced(text) } })
}

fn step(line: &str) -> Value {
    let (mark, content) = line.split_once("] ").unwrap_or(("", line));
    let status = match mark {
        "[x" => "completed",
        "[>" => "in_progress",
        _ => "pending",
    };
    json!({ "content": content, "status": status, "priority": "medium" })
}

/// Another machine names these, so only a path that stays in `folder` is one.
fn local(path: &str, folder: &Path) -> Option<PathBuf> {
    let is_plain = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
    (is_plain && !path.is_empty()).then(|| folder.join(path))
}

/// One for each hunk of a unified diff. None if it is cut, or about any file outside `folder`.
fn diffs(unified: &str, folder: &Path) -> Vec<Value> {
    let (mut hunks, mut path) = (Vec::<(PathBuf, String, String)>::new(), None);
    let mut lines =
        unified.split_inclusive('\n').skip_while(|line| !line.starts_with("--- ")).peekable();
    while let Some(line) = lines.next() {
        if let Some(name) = line.strip_prefix("--- ")
            && lines.next_if(|next| next.strip_prefix("+++ ") == Some(name)).is_some()
        {
            path = local(name.trim_end_matches('\n'), folder);
            continue;
        }
        match (line.split_at_checked(1), &path, hunks.last_mut()) {
            (Some(("@", _)), Some(path), _) => {
                hunks.push((path.clone(), String::new(), String::new()))
            }
            (Some((mark @ (" " | "-" | "+"), text)), Some(_), Some((_, before, after))) => {
                let text = format!("{}\n", text.trim_end_matches('\n'));
                before.extend((mark != "+").then_some(text.as_str()));
                after.extend((mark != "-").then_some(text.as_str()));
            }
            _ => return Vec::new(),
        }
    }
    let diff = |(path, before, after)| json!({ "type": "diff", "path": path, "oldText": before, "newText": after });
    hunks.into_iter().map(diff).collect()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_diff_is_shown_as_one_only_if_it_is_whole_and_stays_in_the_folder() {
        let of = |path: &str, end: &str| {
            diffs(
                &format!("Edit\n--- {path}\n+++ {path}\n@@ -1 +1 @@\n a\n--- b\n+c{end}"),
                Path::new("/app"),
            )
        };
        assert_eq!(
            of("src/x", ""),
            [
                json!({ "type": "diff", "path": "/app/src/x", "oldText": "a\n-- b\n", "newText": "a\nc\n" })
            ]
        );
        assert!(
            [of("../x", ""), of("/etc/x", ""), of("x", "\n[9 more bytes]")]
                .iter()
                .all(Vec::is_empty)
        );
    }

    #[test]
    fn text_cannot_end_its_block() {
        assert_eq!(fenced("```\n# a"), "````\n```\n# a\n````");
    }
}
