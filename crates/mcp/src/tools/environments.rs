//! The tools that describe machines.

use envlink_api::{GetCapabilities, GetEnvironment, ListLinks, ListProjects};
use envlink_policy::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::tool::{Call, ToolHandler};

#[derive(Deserialize, JsonSchema)]
pub(super) struct EnvironmentLinks {}

impl ToolHandler for EnvironmentLinks {
    async fn run(self, call: Call<'_>) -> Result<impl Serialize> {
        let links = call.client.call(ListLinks {}).await?;
        Ok(json!({ "environmentId": links.environment_id, "links": links.links }))
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct EnvironmentRead {}

impl ToolHandler for EnvironmentRead {
    async fn run(self, Call { client, environment, .. }: Call<'_>) -> Result<impl Serialize> {
        client.call(GetEnvironment { environment }).await
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct OrchestratorCapabilities {}

impl ToolHandler for OrchestratorCapabilities {
    async fn run(self, Call { client, environment, .. }: Call<'_>) -> Result<impl Serialize> {
        client.call(GetCapabilities { environment }).await
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ProjectList {}

impl ToolHandler for ProjectList {
    async fn run(self, Call { client, environment, .. }: Call<'_>) -> Result<impl Serialize> {
        client.call(ListProjects { environment }).await
    }
}
