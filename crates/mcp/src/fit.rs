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
        let result = match page {
            Some(("items", 1)) => shortened(with_start_of_item(whole, &arguments)),
            Some(("items", 2..)) => whole,
            _ => shortened(whole),
        };
        match page {
            Some((_, count @ 2..))
                if !fits(&result) && arguments.get("limit") != Some(&json!(count / 2)) =>
            {
                arguments.insert("limit".into(), json!(count / 2));
            }
            _ => return Ok(result),
        }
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
                value => cut(value, text, list),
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

/// Parts a position that may lie within an item into that of the item before, and the characters to skip.
pub(crate) fn split_position(position: u64) -> (u64, usize) {
    (position % CHARACTER, (position / CHARACTER) as usize)
}

fn cut(value: &mut Value, text: usize, list: usize) {
    match value {
        Value::String(own) => *own = abridged(own, text, MARK),
        Value::Array(entries) => {
            entries.truncate(list);
            entries.iter_mut().for_each(|entry| cut(entry, text, list));
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| cut(field, text, list)),
        _ => {}
    }
}

fn fits(result: &Value) -> bool {
    result.to_string().len() <= MAX_BYTES
}
