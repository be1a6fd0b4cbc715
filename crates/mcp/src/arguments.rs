//! Reading arguments as models write them.

use envlink_policy::text::{one_line, quoted};
use envlink_policy::{Error, Result, words};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// Only nodes set lineage. If an agent passes these, they are dropped and the call continues.
pub(crate) const LINEAGE: &[&str] =
    &["delegatedFrom", "launchedBy", "linkOrigin", "parentThreadId"];

/// The arguments that are objects. Models also write them as strings of JSON.
const OBJECTS: &[&str] = &["target", "modelSelection"];

/// Drops lineage, and the nulls and empty strings with which models fill what they leave out.
pub(crate) fn normalize(arguments: Value) -> Result<Map<String, Value>> {
    let Value::Object(mut arguments) = arguments else {
        return Err(Error::invalid("the arguments must be a JSON object"));
    };
    arguments.retain(|name, value| {
        !LINEAGE.contains(&name.as_str()) && !value.is_null() && *value != ""
    });
    for name in OBJECTS {
        let Some(value) = arguments.get_mut(*name) else { continue };
        let parsed = value.as_str().and_then(|text| serde_json::from_str(text).ok());
        let object = normalize(parsed.unwrap_or_else(|| value.take())).map_err(|_| {
            Error::invalid(format!("{name} must be an object"))
                .help("the tool's schema lists its fields")
        });
        *value = object?.into();
    }
    Ok(arguments)
}

pub(crate) fn take_text(arguments: &mut Map<String, Value>, name: &str) -> Result<Option<String>> {
    match arguments.remove(name) {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(text)),
        Some(_) => Err(Error::invalid(format!("{name} must be a string"))),
    }
}

/// Refuses unknown arguments: a misspelled one could have asked for a narrower mode or another machine.
pub(crate) fn check_names(
    arguments: &Map<String, Value>,
    schema: &Map<String, Value>,
) -> Result<()> {
    let Some(Value::Object(known)) = schema.get("properties") else { return Ok(()) };
    for (name, value) in arguments {
        match (value, known.get(name)) {
            (Value::Object(inner), Some(Value::Object(schema))) => check_names(inner, schema)?,
            (_, Some(_)) => {}
            (_, None) => {
                return Err(Error::invalid(format!("{} is not an argument here", quoted(name)))
                    .help(format!("the arguments are {}", words::list(known.keys(), "and"))));
            }
        }
    }
    Ok(())
}

pub(crate) fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T> {
    serde_path_to_error::deserialize(arguments).map_err(|problem| {
        let cause = problem.inner().to_string().replace("expected u64", "expected a whole number");
        let cause = envlink_policy::text::abridged(
            &cause.replace("expected u32", "expected a whole number"),
            300,
            "…",
        );
        let place = if problem.path().iter().len() == 0 {
            String::new()
        } else {
            format!("{}: ", problem.path())
        };
        Error::invalid(one_line(&format!("{place}{cause}"), 400))
            .help("call the tool again as its schema says")
    })
}
