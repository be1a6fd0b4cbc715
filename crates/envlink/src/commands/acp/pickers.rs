//! The editor's pickers for the provider, the model, the effort and the mode.

use envlink_api::SetMode;
use envlink_policy::text::quoted;
use envlink_policy::{Error, InteractionMode, Modes, Result, RuntimeMode};
use serde_json::{Value, json};

use super::session::Session;
use crate::commands::conversation::AgentChoice;

/// Leaves the model or the effort to the agent.
const DEFAULT: &str = "default";
const PLAN: &str = InteractionMode::Plan.as_str();

impl Session {
    /// As `configOptions`, and the modes in their older form too.
    pub(super) async fn pickers(&mut self) -> Value {
        // An agent that cannot start says why in its first turn.
        let offer = match self.conversation.offer(true).await {
            Err(_) => self.conversation.offer(false).await.ok(),
            offer => offer.ok(),
        };
        let (machine, own) = offer.unzip();
        let (models, efforts, mut modes) = own
            .flatten()
            .map(|own| (own.models, own.efforts, own.runtime_modes))
            .unwrap_or_default();
        let ceiling = machine.as_ref().and_then(|machine| machine.runtime_mode);
        let agents = machine.into_iter().flat_map(|machine| machine.providers);
        let agents = agents.filter(|own| own.available && !own.provider_instance_id.is_shell());

        let (has_begun, current) = (self.conversation.task().is_some(), self.conversation.modes);
        let is_local = self.conversation.environment.is_none();
        modes.retain(|mode| {
            is_local || if has_begun { *mode == current.runtime } else { Some(*mode) <= ceiling }
        });
        let plan = (!has_begun || current.interaction == InteractionMode::Plan).then_some(PLAN);
        let modes = Vec::from_iter(
            plan.into_iter().chain(modes.iter().map(|mode| mode.as_str())).map(String::from),
        );

        let AgentChoice { provider, model, effort } = &self.conversation.agent;
        let or_default = |listed: Vec<String>| [vec![DEFAULT.to_owned()], listed].concat();
        let mut options = vec![
            picker(
                "provider",
                "Agent",
                "_provider",
                provider.as_str(),
                agents.map(|own| own.provider_instance_id.to_string()).collect(),
            ),
            picker(
                "model",
                "Model",
                "model",
                model.as_deref().unwrap_or(DEFAULT),
                or_default(models),
            ),
            picker("mode", "Mode", "mode", self.mode(), modes.clone()),
        ];
        if !efforts.is_empty() {
            options.push(picker(
                "effort",
                "Effort",
                "thought_level",
                effort.as_deref().unwrap_or(DEFAULT),
                or_default(efforts),
            ));
        }
        let modes = Value::from_iter(modes.iter().map(|mode| json!({ "id": mode, "name": mode })));
        json!({ "configOptions": options, "modes": { "currentModeId": self.mode(), "availableModes": modes } })
    }

    /// Tells the editor what there is to choose from now.
    pub(super) async fn update_pickers(&mut self) -> Value {
        let options = self.pickers().await["configOptions"].take();
        self.editor
            .update(json!({ "sessionUpdate": "config_option_update", "configOptions": options }));
        self.editor.update(
            json!({ "sessionUpdate": "current_mode_update", "currentModeId": self.mode() }),
        );
        options
    }

    pub(super) async fn pick(&mut self, params: &Value) -> Result<Value> {
        let value = params["value"].as_str().or(params["modeId"].as_str()).unwrap_or_default();
        let (agent, chosen) =
            (self.conversation.agent.clone(), Some(value.to_owned()).filter(|own| own != DEFAULT));
        match params["configId"].as_str().unwrap_or("mode") {
            "mode" => self.pick_mode(value).await?,
            "provider" => {
                self.conversation
                    .configure(AgentChoice { provider: value.parse()?, model: None, effort: None })
                    .await?
            }
            "model" => {
                self.conversation
                    .configure(AgentChoice { model: chosen, effort: None, ..agent })
                    .await?
            }
            "effort" => {
                self.conversation.configure(AgentChoice { effort: chosen, ..agent }).await?
            }
            other => return Err(Error::invalid(format!("there is no option {}", quoted(other)))),
        }
        Ok(json!({ "configOptions": self.update_pickers().await }))
    }

    /// Does what `run --mode`, `mode` or `send --proceed` would, and is refused as they are.
    async fn pick_mode(&mut self, value: &str) -> Result<()> {
        let current = self.conversation.modes;
        let wanted = match value {
            PLAN => Modes { interaction: InteractionMode::Plan, ..current },
            _ => Modes {
                runtime: value.parse::<RuntimeMode>()?,
                interaction: InteractionMode::Default,
            },
        };
        let Some(target) = self.conversation.task().map(|task| task.task_id.to_string()) else {
            return self.conversation.start_in(wanted).await;
        };
        if wanted.interaction < current.interaction {
            return Err(
                Error::invalid("a thread cannot return to plan mode").help("start a new one")
            );
        }
        if wanted.runtime != current.runtime {
            let thread =
                self.conversation.client.call(SetMode { target, mode: wanted.runtime }).await?;
            self.conversation.modes.runtime = thread.runtime_mode;
        }
        self.proceeds = wanted.interaction != current.interaction;
        Ok(())
    }

    fn mode(&self) -> &'static str {
        let Modes { runtime, interaction } = self.conversation.modes;
        if interaction == InteractionMode::Plan && !self.proceeds { PLAN } else { runtime.as_str() }
    }
}

fn picker(id: &str, name: &str, category: &str, current: &str, listed: Vec<String>) -> Value {
    let mut seen = std::collections::BTreeSet::new();
    let values =
        listed.iter().map(String::as_str).chain([current]).filter(|value| seen.insert(*value));
    let options = Value::from_iter(values.map(|value| json!({ "value": value, "name": value })));
    json!({ "id": id, "name": name, "category": category, "type": "select", "currentValue": current, "options": options })
}
