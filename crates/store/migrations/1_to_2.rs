//! The upgrade from format 1 to format 2. It works on JSON and SQL alone, so that it stays right whatever
//! becomes of the Rust types. It fills in only the fields that format 1 lacked: any other record that is
//! incomplete stays so, and is refused when it is read.

use jiff::Timestamp;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::{Connection, Error, Result};
use serde_json::{Map, Value, json};

/// The tables that are replaced, each before those that it refers to.
const TABLES: &str = "settings projects links grants peers invites tasks outbox requests inbox threads \
                      assignments receipts events audit";

/// The fields whose new name is not just the old one in snake case.
const RENAMED: &[(&str, &str)] = &[
    ("brief", "spec"),
    ("departure", "code_origin"),
    ("halted", "stop"),
    ("heard", "last_report_seen"),
    ("hold", "sender_task"),
    ("landing", "final_state"),
    ("place", "location"),
    ("sent", "sent_files"),
    ("worksite", "worktree"),
];

/// Runs inside the caller's transaction. Rows pass through one at a time.
pub(crate) fn upgrade(connection: &Connection) -> Result<()> {
    let indexes = "SELECT group_concat('DROP INDEX ' || name, ';') FROM sqlite_schema
                   WHERE type = 'index' AND sql NOT NULL";
    connection.execute_batch(&connection.query_row(indexes, (), |row| row.get::<_, String>(0))?)?;
    for table in TABLES.split(' ') {
        connection.execute_batch(&format!("ALTER TABLE {table} RENAME TO old_{table}"))?;
    }
    for column in ["file", "start", "length", "missing", "at", "call", "failed"] {
        connection.execute_batch(&format!("ALTER TABLE items ADD COLUMN {column} INTEGER"))?;
    }
    connection.execute_batch(include_str!("2.sql"))?;

    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_scalar_function("convert", 2, flags, |call| {
        let name: String = call.get(1)?;
        Ok(argument(call)?.map(|record| convert(&name, record).to_string()))
    })?;
    connection.create_scalar_function("caller_text", 1, flags, |call| {
        Ok(argument(call)?.and_then(caller_text))
    })?;
    connection.execute_batch(include_str!("1_to_2.sql"))?;

    TABLES
        .split(' ')
        .try_for_each(|table| connection.execute_batch(&format!("DROP TABLE old_{table}")))
}

fn argument(call: &Context<'_>) -> Result<Option<Value>> {
    let parsed = call.get::<Option<String>>(0)?.map(|text| serde_json::from_str(&text));
    parsed.transpose().map_err(|error| Error::UserFunctionError(error.into()))
}

fn caller_text(caller: Value) -> Option<String> {
    let Value::Object(caller) = caller else { return caller.as_str().map(String::from) };
    Some(match caller.into_iter().next()? {
        (kind, Value::String(id)) => format!("{kind}:{id}"),
        (kind, client) => {
            format!("{kind}:{}:{}", client["name"].as_str()?, client["folder"].as_str()?)
        }
    })
}

/// `name` is that of the field of format 1 that has `value`, or says which kind of record it is.
fn convert(name: &str, value: Value) -> Value {
    match (name, value) {
        (_, Value::String(text)) if name == "at" || name.ends_with("At") => {
            match text.parse::<Timestamp>() {
                Ok(time) => json!([time.as_second(), time.subsec_nanosecond()]),
                Err(_) => text.into(),
            }
        }
        ("grantLife", Value::Object(length)) => length.into_values().collect(),
        ("allowedCommands", digests) => digests,
        ("phase" | "contact", Value::String(kind)) => json!({ "kind": kind }),
        ("phase" | "contact" | "work" | "target" | "answer", Value::Object(variant)) => variant
            .into_iter()
            .flat_map(|(kind, value)| convert_variant(name, &kind, value))
            .collect(),
        (_, Value::Object(fields)) => convert_fields(name, fields).into(),
        (_, Value::Array(values)) => values.into_iter().map(|value| convert("", value)).collect(),
        (_, other) => other,
    }
}

/// Format 1 had `{"ended": VALUE}`, and format 2 has `{"kind": "ended", "value": VALUE}`.
fn convert_variant(name: &str, kind: &str, value: Value) -> Map<String, Value> {
    let mut variant = Map::from_iter([("kind".into(), kind.to_lowercase().into())]);
    let is_error = name == "contact" || kind == "Err";
    match convert(if is_error { "error" } else { kind }, value) {
        Value::Object(fields) if matches!(kind, "start" | "stop") => variant.extend(fields),
        value => variant.extend([("value".into(), value)]),
    }
    variant
}

/// Fields keep their order, and those that format 1 lacked or could leave out come last.
fn convert_fields(name: &str, old: Map<String, Value>) -> Map<String, Value> {
    let mut fields: Map<_, _> =
        old.into_iter().map(|(name, value)| (new_name(&name), convert(&name, value))).collect();
    let added = match name {
        "assignment" => json!({ "last_run": null, "began_at": null }),
        "brief" => {
            json!({ "exec": null, "timeout": null, "fresh": false, "effort": null, "sandbox": false,
                    "resume": false, "needs_project": false })
        }
        "child" | "claims" | "facts" => json!({ "sandboxed": false }),
        "changes" => {
            json!({ "filtered": { "paths": [], "count": 0 }, "left_behind": [], "left_behind_count": 0 })
        }
        "departure" => json!({ "synced": [] }),
        "error" => {
            json!({ "requested": null, "limits": [], "link": null, "stderr": null, "resets_at": null })
        }
        "grant" => json!({ "allow_ports": [], "allow_commands": [], "sandbox": null }),
        "grant_record" => {
            json!({ "last_seen_at": null, "given_up": false, "expiry_logged": false })
        }
        "link_record" => json!({ "send_ignored": false, "description": null, "worker": null }),
        "invite" => json!({ "workers": null }),
        "run" => json!({ "slot": "held" }),
        "registration" => json!({ "linked": [], "allow_commands": [] }),
        "send" => json!({ "sync": null, "proceed": false }),
        "source" => json!({ "history": [], "is_shallow": false }),
        "state" | "landing" => json!({ "usage": null, "pending_question": null }),
        "task" => json!({ "sent_files": null, "is_title_chosen": false }),
        "terms" => json!({ "knows_sandboxes": false }),
        "thread_record" => {
            json!({ "syncs": [], "exec": null, "time_limit": null, "effort": null, "resumes": 0 })
        }
        "worksite" => {
            let top = fields.get("top").and_then(Value::as_str);
            json!({ "owner": top.and_then(|top| top.rsplit(['/', '\\']).next()), "is_fresh": false })
        }
        _ => return fields,
    };
    for (name, default) in added.as_object().into_iter().flatten() {
        let value = fields.shift_remove(name).unwrap_or_else(|| default.clone());
        fields.insert(name.clone(), value);
    }
    fields
}

fn new_name(old: &str) -> String {
    if let Some((_, new)) = RENAMED.iter().find(|(name, _)| *name == old) {
        return (*new).into();
    }
    let letters =
        old.chars().flat_map(|c| [c.is_uppercase().then_some('_'), Some(c.to_ascii_lowercase())]);
    letters.flatten().collect()
}
