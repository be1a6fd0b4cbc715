//! An agent's request to fill in a form, which is answered exactly once.

use agent_client_protocol::v1::Responder;
use envlink_lifecycle::{Field, Form, Reading};
use serde_json::{Map, Value, json};

pub(super) const METHOD: &str = "elicitation/create";

/// How agents name the fields of their own questions, and a further one for an answer that is none of the choices.
const OWN_PREFIX: &str = "question_";
const TEXT_SUFFIXES: [&str; 2] = ["_custom", "_note"];

/// Dropping it tells the agent that the request was cancelled.
pub(crate) struct Elicitation {
    pub(crate) form: Form,
    /// For each field of the form.
    properties: Vec<Property>,
    responder: Option<Responder>,
}

struct Property {
    name: String,
    /// Of each choice.
    values: Vec<Value>,
    /// The property that takes free text in its place.
    text_name: Option<String>,
}

impl Elicitation {
    /// Hands the responder back if it is no form that can be asked.
    pub(super) fn new(params: &Value, responder: Responder) -> Result<Self, Box<Responder>> {
        match read(params) {
            Some((form, properties)) => Ok(Self { form, properties, responder: Some(responder) }),
            None => Err(responder.into()),
        }
    }

    pub(crate) fn is_withdrawn(&self) -> bool {
        self.responder.as_ref().is_some_and(|responder| responder.cancellation().is_cancelled())
    }

    /// Answers that do not fit cancel it.
    pub(crate) fn fill(mut self, answers: &[String]) {
        let Ok(readings) = self.form.read(answers) else { return };
        let mut content = Map::new();
        for ((field, Property { name, values, text_name }), reading) in
            self.form.fields.iter().zip(&self.properties).zip(readings)
        {
            let (name, value) = match reading {
                Reading::Nothing => continue,
                Reading::Choices(chosen) if field.takes_several => {
                    (name, chosen.iter().map(|at| values[*at].clone()).collect())
                }
                Reading::Choices(chosen) => (name, values[chosen[0]].clone()),
                Reading::Text(number) if field.takes_number => {
                    (name, number.parse().unwrap_or_default())
                }
                Reading::Text(text) => (text_name.as_ref().unwrap_or(name), text.into()),
            };
            content.insert(name.clone(), value);
        }
        self.respond(json!({ "action": "accept", "content": content }));
    }

    pub(crate) fn decline(mut self) {
        self.respond(json!({ "action": "decline" }));
    }

    fn respond(&mut self, result: Value) {
        // An agent that is gone fails its prompt, which is where that is reported.
        let _ = self.responder.take().map(|responder| responder.respond(result));
    }
}

impl Drop for Elicitation {
    fn drop(&mut self) {
        self.respond(json!({ "action": "cancel" }));
    }
}

fn read(params: &Value) -> Option<(Form, Vec<Property>)> {
    let schema = Some(&params["requestedSchema"])
        .filter(|_| params["mode"].as_str().is_none_or(|mode| mode == "form"))?;
    let all = schema["properties"].as_object()?;
    let is_tools =
        params["toolCallId"].is_string() || params["_meta"]["codex"]["delivery"] == "async";
    let is_own = is_tools && all.keys().all(|name| name.starts_with(OWN_PREFIX));
    let is_addition = |name: &str| {
        is_own
            && TEXT_SUFFIXES
                .iter()
                .any(|suffix| name.strip_suffix(suffix).is_some_and(|stem| all.contains_key(stem)))
    };

    let (mut fields, mut properties) = (Vec::new(), Vec::new());
    for (name, property) in all.iter().filter(|(name, _)| !is_addition(name)) {
        let text_name = TEXT_SUFFIXES
            .iter()
            .map(|suffix| format!("{name}{suffix}"))
            .find(|own| is_own && all.contains_key(own));
        let (choices, values): (Vec<_>, _) = choices_of(property).into_iter().unzip();
        let takes_number =
            choices.is_empty() && matches!(property["type"].as_str(), Some("number" | "integer"));
        let is_required =
            schema["required"].as_array().is_some_and(|names| names.iter().any(|own| own == name));
        let is_secret = |own: &Value| {
            own["_meta"]["codex"]["isSecret"] == true
                || own["format"] == "password"
                || own["writeOnly"] == true
        };
        fields.push(Field {
            text: words_of(property).unwrap_or_else(|| name.clone()),
            takes_several: property["type"] == "array",
            takes_text: text_name.is_some() || (choices.is_empty() && !takes_number),
            takes_number,
            optional: !is_required && !is_own,
            secret: is_secret(property)
                || text_name.as_ref().is_some_and(|own| is_secret(&all[own])),
            choices,
        });
        properties.push(Property { name: name.clone(), values, text_name });
    }
    let needs_person = !is_own || fields.iter().any(|field| field.secret);
    let message = params["message"].as_str().unwrap_or_default().to_owned();
    Some((Form { message, fields, needs_person }.bounded()?, properties))
}

/// Each with what it is called.
fn choices_of(property: &Value) -> Vec<(String, Value)> {
    if property["type"] == "boolean" {
        return vec![("yes".into(), true.into()), ("no".into(), false.into())];
    }
    let within = property.get("items").unwrap_or(property);
    let listed = ["oneOf", "anyOf", "enum"].iter().find_map(|key| within[key].as_array());
    let choice = |entry: &Value| {
        let value = entry.get("const").unwrap_or(entry);
        let plain = || value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        (words_of(entry).unwrap_or_else(plain), value.clone())
    };
    listed.into_iter().flatten().map(choice).collect()
}

fn words_of(part: &Value) -> Option<String> {
    let words = ["title", "description"].into_iter().filter_map(|key| part[key].as_str());
    words
        .filter(|own| !own.is_empty())
        .map(str::to_owned)
        .reduce(|title, more| format!("{title}: {more}"))
}
