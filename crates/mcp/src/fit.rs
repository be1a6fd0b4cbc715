//! Making a result small enough for any agent to show to its model.

use envlink_policy::Result;
use envlink_policy::text::abridged;
use serde_json::{Map, Value, json};

const MAX_BYTES: usize = 16_000;
/// The longest text in characters, and the longest list, at each try.
const CUTS: [(usize, usize); 6] =
    [(12_000, 100), (6_000, 50), (3_000, 20), (1_500, 10), (600, 5), (200, 2)];
/// The lists that come in pages. Nothing is cut out of these, since the next page would not have it.
const PAGED: [&str; 3] = ["tasks", "threads", "items"];
/// What each character that has been read of the next item adds to a transcript's position.
const CHARACTER: u64 = 1 << 32;
const MARK: &str = "\n[... shortened ...]\n";
const SHORTENED: &str = "Long texts and lists are shortened here. thread_read gives a thread's whole output, and in a \
                         shell, `envlink tool` gives this result whole.";

/// Gets the result of `call`. If that is too large and a page, it asks for a shorter one.
pub(crate) async fn fitted<F: Future<Output = Result<Value>>>(
    mut arguments: Map<String, Value>,
    call: impl Fn(Value) -> F,
) -> Result<Value> {
    loop {
        let whole = call(arguments.clone().into()).await?;
        let page = PAGED.into_iter().find_map(|name| Some((name, whole[name].as_array()?.len())));
        let limit = arguments.get("limit").and_then(Value::as_u64).unwrap_or(u64::MAX);
        let fewer = page.map(|(_, count)| limit.min(count as u64) / 2).filter(|fewer| *fewer > 0);
        let result = match page {
            Some(("items", 1)) => shortened(with_start_of_item(whole, &arguments)),
            Some(("items", _)) if fewer.is_some() => whole,
            _ => shortened(whole),
        };
        match fewer.filter(|_| !fits(&result)) {
            Some(fewer) => arguments.insert("limit".into(), json!(fewer)),
            None => return Ok(result),
        };
    }
}

pub(crate) fn shortened(mut result: Value) -> Value {
    for (text, list) in CUTS {
        let Some(fields) = (!fits(&result)).then(|| result.as_object_mut()).flatten() else {
            break;
        };
        for (name, value) in fields.iter_mut() {
            match value {
                Value::Array(page) if PAGED.contains(&name.as_str()) => {
                    page.iter_mut().for_each(|entry| cut(entry, text, list))
                }
                value => cut_field(name, value, text, list),
            }
        }
        fields.insert("shortened".into(), SHORTENED.into());
    }
    result
}

/// A transcript's one item with as much of its text as fits. The next page begins with the rest.
fn with_start_of_item(mut page: Value, arguments: &Map<String, Value>) -> Value {
    let after = arguments.get("afterPosition").and_then(Value::as_u64).unwrap_or_default();
    let text = Vec::from_iter(
        page["items"][0]["text"].as_str().unwrap_or_default().chars().take(MAX_BYTES),
    );
    let mut length = text.len();
    while !fits(&page) && length > 1_000 {
        length = length * 3 / 4;
        page["items"][0]["text"] = String::from_iter(&text[..length]).into();
        (page["nextPosition"], page["hasMore"]) =
            ((after + length as u64 * CHARACTER).into(), true.into());
    }
    page
}

/// Splits a position that may lie within an item into that of the item before, and the characters to skip.
pub(crate) fn split_position(position: u64) -> (u64, usize) {
    (position % CHARACTER, (position / CHARACTER) as usize)
}

fn cut_field(name: &str, value: &mut Value, text: usize, list: usize) {
    if let ("reports", Value::Array(oldest_first)) = (name, &mut *value) {
        oldest_first.drain(..oldest_first.len().saturating_sub(list));
    }
    // It could not be answered with a field or a choice missing.
    cut(value, text, if name == "pendingQuestion" { usize::MAX } else { list });
}

fn cut(value: &mut Value, text: usize, list: usize) {
    match value {
        Value::String(own) => *own = abridged(own, text, MARK),
        Value::Array(entries) => {
            entries.truncate(list);
            entries.iter_mut().for_each(|entry| cut(entry, text, list));
        }
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(name, field)| cut_field(name, field, text, list))
        }
        _ => {}
    }
}

fn fits(result: &Value) -> bool {
    result.to_string().len() <= MAX_BYTES
}
