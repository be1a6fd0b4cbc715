//! `models`.

use envlink_api::{GetCapabilities, Provider};
use envlink_client::Client;
use envlink_policy::Result;
use serde_json::json;

use crate::output::{Exit, Output};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  envlink models --on box claude

An agent that has not run yet is started briefly to list its models. That uses no quota.")]
pub(crate) struct Models {
    /// Only this agent
    provider: Option<String>,
    /// The machine to ask [default: this one]
    #[arg(long, value_name = "PEER")]
    on: Option<String>,
}

impl Models {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let ask = async |models_of: Option<String>| {
            let request =
                GetCapabilities { environment: self.on.clone(), models_of: models_of.clone() };
            let mut found = client.call(request).await?.providers;
            found.retain(|own| {
                models_of.as_ref().is_none_or(|name| own.provider_instance_id.as_str() == name)
            });
            Ok(found)
        };
        let found: Result<Vec<Provider>> = ask(self.provider.clone()).await;
        let mut agents = found?;
        agents.retain(|own| own.available && !own.provider_instance_id.is_shell());
        for agent in
            agents.iter_mut().filter(|own| own.models.is_empty() && self.provider.is_none())
        {
            match ask(Some(agent.provider_instance_id.to_string())).await {
                Ok(started) => started.into_iter().for_each(|own| *agent = own),
                Err(error) => agent.error = Some(error),
            }
        }
        output.result(&json!({ "providers": agents }), |_| match agents.as_slice() {
            [] => "That machine has no coding agent that you may use.".to_owned(),
            all => Vec::from_iter(all.iter().map(describe)).join("\n\n"),
        })
    }
}

pub(super) fn describe(
    Provider { provider_instance_id: id, models, efforts, error, .. }: &Provider,
) -> String {
    match (error, models.is_empty(), efforts.is_empty()) {
        (Some(error), ..) => format!("{id}: {error}"),
        (None, true, _) => format!("{id} has not listed any models."),
        (None, false, true) => format!("{id}\n  {}", models.join("\n  ")),
        (None, false, false) => {
            format!("{id} (effort: {})\n  {}", efforts.join(", "), models.join("\n  "))
        }
    }
}
