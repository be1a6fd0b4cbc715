//! A conversation's model and effort: what there is to choose from, and choosing.

use agent_client_protocol::UntypedMessage;
use serde_json::{Value, json};

use super::{Connection, Conversation};
use crate::failure::Failure;

/// Choices are kept and shown, and an agent makes them up.
const MAX_LENGTH: usize = 512;
const MAX_CHOICES: usize = 1_000;
/// The categories of the two options.
const MODEL: &str = "model";
const EFFORT: &str = "thought_level";

/// What an agent lists. It may take more.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Choices {
    pub models: Vec<String>,
    /// These depend on the model.
    pub efforts: Vec<String>,
}

impl Conversation {
    pub(crate) fn choices(&self) -> Choices {
        let models = match self.option(MODEL) {
            Some(option) => values(option),
            // The form that came before options.
            None => names(items(&self.settings["models"]["availableModels"]), "modelId"),
        };
        Choices { models, efforts: self.option(EFFORT).map(values).unwrap_or_default() }
    }

    pub(crate) fn model(&self) -> Option<&str> {
        self.option(MODEL)?["currentValue"].as_str()
    }

    fn option(&self, category: &str) -> Option<&Value> {
        items(&self.settings["configOptions"])
            .find(|own| own["category"] == category || own["id"] == category)
    }
}

impl Connection {
    pub(crate) async fn set_model(
        &mut self,
        conversation: &mut Conversation,
        model: &str,
    ) -> Result<(), Failure> {
        if conversation.option(MODEL).is_some() {
            return self.set_option(conversation, MODEL, model).await;
        }
        let params = json!({"sessionId": conversation.id, "modelId": model});
        self.request(UntypedMessage { method: "session/set_model".to_owned(), params })
            .await
            .map(drop)
    }

    /// Call it only with one of the conversation's choices.
    pub(crate) async fn set_effort(
        &mut self,
        conversation: &mut Conversation,
        effort: &str,
    ) -> Result<(), Failure> {
        self.set_option(conversation, EFFORT, effort).await
    }

    async fn set_option(
        &mut self,
        conversation: &mut Conversation,
        category: &str,
        value: &str,
    ) -> Result<(), Failure> {
        let id = conversation.option(category).map(|option| &option["id"]);
        let params = json!({"sessionId": conversation.id, "configId": id, "value": value});
        let method = "session/set_config_option".to_owned();
        conversation.settings = self.request(UntypedMessage { method, params }).await?;
        Ok(())
    }
}

/// An option's choices may be in groups.
fn values(option: &Value) -> Vec<String> {
    names(
        items(&option["options"]).flat_map(|entry| items(&entry["options"]).chain([entry])),
        "value",
    )
}

fn names<'a>(entries: impl Iterator<Item = &'a Value>, key: &str) -> Vec<String> {
    let names =
        entries.filter_map(|entry| entry[key].as_str()).filter(|name| name.len() <= MAX_LENGTH);
    names.take(MAX_CHOICES).map(str::to_owned).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
