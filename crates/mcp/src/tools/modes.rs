//! The mode arguments of the tools that start work.

use envlink_policy::{Asked, InteractionMode, Result, RuntimeMode};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct AskedModes {
    /// Leave out to get the broadest that is allowed
    #[schemars(extend("enum" = inherit_or(RuntimeMode::WORDS)))]
    runtime_mode: Option<String>,
    /// plan changes nothing
    #[schemars(extend("enum" = inherit_or(InteractionMode::WORDS)))]
    interaction_mode: Option<String>,
}

impl AskedModes {
    pub(super) fn parse(self) -> Result<Asked> {
        let interaction = self.interaction_mode.filter(|mode| mode != "inherit");
        Ok(Asked {
            runtime: self
                .runtime_mode
                .as_deref()
                .map(RuntimeMode::or_inherit)
                .transpose()?
                .flatten(),
            interaction: interaction.map(|mode| mode.parse()).transpose()?,
        })
    }
}

fn inherit_or(modes: &[&'static str]) -> Vec<&'static str> {
    [&["inherit"], modes].concat()
}
