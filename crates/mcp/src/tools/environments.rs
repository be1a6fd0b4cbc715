//! The tools that describe machines.

use envlink_api::{GetCapabilities, GetEnvironment, ListLinks, ListProjects};
use envlink_policy::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::results::Shape;
use crate::tool::{Call, ToolHandler};

#[derive(Deserialize, JsonSchema)]
pub(super) struct EnvironmentLinks {}

impl ToolHandler for EnvironmentLinks {
    const RESULT: Shape = &[("string", "environmentId"), ("array", "links")];

    async fn run(self, call: Call<'_>) -> Result<impl Serialize> {
        let links = call.client.call(ListLinks {}).await?;
        Ok(json!({ "environmentId": links.environment_id, "links": links.links }))
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct EnvironmentRead {}

impl ToolHandler for EnvironmentRead {
    const RESULT: Shape = &[("string", "environmentId label version platform")];

    async fn run(self, Call { client, environment, .. }: Call<'_>) -> Result<impl Serialize> {
        client.call(GetEnvironment { environment }).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct OrchestratorCapabilities {
    /// A provider whose models and efforts to look up
    models_of: Option<String>,
}

impl ToolHandler for OrchestratorCapabilities {
    const RESULT: Shape = &[
        ("string", "runtimeMode interactionMode parentThreadId"),
        ("array", "limitedBy providers"),
        ("object", "sandbox"),
    ];

    async fn run(self, Call { client, environment, .. }: Call<'_>) -> Result<impl Serialize> {
        client.call(GetCapabilities { environment, models_of: self.models_of }).await
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ProjectList {}

impl ToolHandler for ProjectList {
    const RESULT: Shape = &[("array", "projects")];

    async fn run(self, Call { client, environment, .. }: Call<'_>) -> Result<impl Serialize> {
        client.call(ListProjects { environment }).await
    }
}
