//! What every tool has in common.

use std::time::Duration;

use envlink_client::Client;
use envlink_policy::{Code, Error, Result, limits};
use futures::FutureExt;
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::results::Shape;
use crate::{arguments, schema};

const ENVIRONMENT: &str = "environmentId";
const KEY: &str = "clientRequestId";
/// So that an agent that waits for a task still hears from its user now and then.
const LONGEST_WAIT: Duration = Duration::from_mins(10);

/// A tool's own arguments, and what it does with them.
pub(crate) trait ToolHandler: DeserializeOwned + JsonSchema + Send + 'static {
    const RESULT: Shape;

    fn run(self, call: Call<'_>) -> impl Future<Output = Result<impl Serialize>> + Send;
}

/// The arguments that tools share. They are read here, and the node does the routing.
pub(crate) struct Call<'a> {
    pub(crate) client: &'a Client,
    pub(crate) environment: Option<String>,
    pub(crate) key: Option<String>,
    /// Beyond this, the agent would abandon the call. Some never do.
    pub(crate) patience: Option<Duration>,
}

impl Call<'_> {
    pub(crate) fn wait(&self, milliseconds: Option<u64>) -> Duration {
        milliseconds
            .map_or(limits::TOOL_WAIT, Duration::from_millis)
            .min(self.patience.unwrap_or(LONGEST_WAIT))
    }
}

/// Whether a tool changes anything. One that does takes a request key, and the node refuses it to a
/// read-only caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ToolAccess {
    Read,
    Write,
}

/// Which machines a tool can be pointed at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// It is about the caller's own records, or names its machine in another way.
    Own,
    /// It takes an `environmentId`.
    Any,
}

pub(crate) struct Tool {
    pub(crate) name: &'static str,
    pub(crate) access: ToolAccess,
    pub(crate) description: &'static str,
    pub(crate) result: Shape,
    scope: Scope,
    own_schema: fn() -> Map<String, Value>,
    run: fn(Call<'_>, Value) -> BoxFuture<'_, Result<Value>>,
}

impl Tool {
    pub(crate) fn new<T: ToolHandler>(
        name: &'static str,
        access: ToolAccess,
        scope: Scope,
        description: &'static str,
    ) -> Self {
        Self {
            name,
            access,
            description,
            result: T::RESULT,
            scope,
            own_schema: schema::of::<T>,
            run: run::<T>,
        }
    }

    pub(crate) fn schema(&self) -> Map<String, Value> {
        let mut schema = (self.own_schema)();
        let shared = [
            (self.scope == Scope::Any).then_some((ENVIRONMENT, "A linked machine's label or id")),
            (self.access == ToolAccess::Write).then_some((KEY, "Makes a retry safe")),
        ];
        let properties = schema.entry("properties").or_insert_with(|| json!({}));
        for (name, description) in shared.into_iter().flatten() {
            properties[name] = json!({ "type": "string", "description": description });
        }
        schema
    }

    pub(crate) async fn call(
        &self,
        client: &Client,
        arguments: Value,
        patience: Option<Duration>,
    ) -> Result<Value> {
        let mut arguments = arguments::normalize(arguments)?;
        // Models pass these to tools that have no use for them, which does no harm.
        let environment = arguments::take_text(&mut arguments, ENVIRONMENT)?;
        let key = arguments::take_text(&mut arguments, KEY)?;
        arguments::check_names(&arguments, &self.schema())?;
        (self.run)(Call { client, environment, key, patience }, arguments.into()).await
    }
}

fn run<T: ToolHandler>(call: Call<'_>, arguments: Value) -> BoxFuture<'_, Result<Value>> {
    async move {
        let result = arguments::parse::<T>(arguments)?.run(call).await?;
        serde_json::to_value(result)
            .map_err(|cause| Error::new(Code::OrchestrationError, cause.to_string()))
    }
    .boxed()
}
