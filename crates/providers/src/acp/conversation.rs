//! Beginning or taking up a conversation, and setting its model and mode.

use std::path::PathBuf;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, EnvVariable, Implementation, InitializeRequest, LoadSessionRequest,
    McpServer, McpServerStdio, NewSessionRequest, ResumeSessionRequest, SessionConfigId,
    SessionConfigKind, SessionConfigOption, SessionConfigOptionCategory,
    SessionConfigSelectOptions, SessionId, SetSessionConfigOptionRequest, SetSessionModeRequest,
};
use agent_client_protocol::{JsonRpcMessage, UntypedMessage};
use envlink_policy::Code;
use envlink_policy::text::quoted;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Connection;
use crate::failure::Failure;

/// Both are kept and shown, and an agent chooses them.
const LONGEST_NAME: usize = 512;
const MOST_MODELS: usize = 1_000;

/// What a conversation is opened with, whether it is new or not.
#[derive(Debug)]
pub(crate) struct Opening {
    pub(crate) folder: PathBuf,
    pub(crate) tools: Option<ToolProcess>,
    /// The agent's own additions to the protocol.
    pub(crate) meta: Option<Map<String, Value>>,
}

/// An MCP server for the agent to start.
#[derive(Debug)]
pub(crate) struct ToolProcess {
    pub(crate) name: String,
    pub(crate) program: PathBuf,
    pub(crate) args: Vec<String>,
    pub(crate) env: Vec<(String, String)>,
}

#[derive(Debug)]
pub(crate) struct Conversation {
    pub(crate) id: String,
    /// It was begun just now, so the agent remembers nothing.
    pub(crate) is_new: bool,
    pub(crate) models: Vec<String>,
    /// The agent's own additions to its answer.
    pub(crate) meta: Value,
    /// The setting that chooses the model, for agents that have one.
    model_option: Option<SessionConfigId>,
}

impl Connection {
    /// Takes up the `earlier` conversation if the agent can, and otherwise begins one.
    pub(crate) async fn open(
        &mut self,
        opening: &Opening,
        earlier: Option<&str>,
    ) -> Result<Conversation, Failure> {
        let capabilities = self.initialize().await?;
        if let Some(id) = earlier
            && let Some(answer) = self.take_up(&capabilities, opening, id).await?
        {
            return Ok(Conversation::new(id, false, &answer));
        }
        let request = NewSessionRequest::new(&opening.folder).mcp_servers(opening.servers());
        let answer = self.request_whole(request.meta(opening.meta.clone())).await?;
        match answer["sessionId"].as_str().filter(|id| id.len() <= LONGEST_NAME) {
            Some(id) => Ok(Conversation::new(id, true, &answer)),
            None => Err(Failure::Misbehaved("gave its conversation no usable id".to_owned())),
        }
    }

    pub(crate) async fn set_model(
        &mut self,
        conversation: &Conversation,
        model: &str,
    ) -> Result<(), Failure> {
        let id = SessionId::new(conversation.id.as_str());
        let answer = match conversation.model_option.clone() {
            Some(option) => {
                self.request_whole(SetSessionConfigOptionRequest::new(id, option, model)).await
            }
            None => {
                let params = json!({"sessionId": id, "modelId": model});
                self.request(UntypedMessage { method: "session/set_model".to_owned(), params })
                    .await
            }
        };
        answer.map(drop)
    }

    pub(crate) async fn set_mode(&mut self, conversation: &str, mode: &str) -> Result<(), Failure> {
        let request = SetSessionModeRequest::new(SessionId::new(conversation), mode.to_owned());
        self.request_whole(request).await.map(drop).map_err(|failure| match &failure {
            Failure::Refused { message, .. } if failure.code() == Code::ProviderError => {
                Failure::Misbehaved(format!("would not enter its mode {mode}: {}", quoted(message)))
            }
            _ => failure,
        })
    }

    async fn initialize(&mut self) -> Result<AgentCapabilities, Failure> {
        let client = Implementation::new("envlink", env!("CARGO_PKG_VERSION"));
        let request = InitializeRequest::new(ProtocolVersion::V1).client_info(client);
        let answer = self.request(request).await?;
        match answer.protocol_version {
            ProtocolVersion::V1 => Ok(answer.agent_capabilities),
            other => Err(Failure::Misbehaved(format!("speaks version {other} of ACP, and not 1"))),
        }
    }

    async fn take_up(
        &mut self,
        capabilities: &AgentCapabilities,
        opening: &Opening,
        id: &str,
    ) -> Result<Option<Value>, Failure> {
        let (id, servers, meta) = (SessionId::new(id), opening.servers(), opening.meta.clone());
        let answer = if capabilities.session_capabilities.resume.is_some() {
            let request = ResumeSessionRequest::new(id, &opening.folder);
            self.request_whole(request.mcp_servers(servers).meta(meta)).await
        } else if capabilities.load_session {
            let request = LoadSessionRequest::new(id, &opening.folder);
            self.request_whole(request.mcp_servers(servers).meta(meta)).await
        } else {
            return Ok(None);
        };
        match answer {
            // Agents share no code for "no such conversation". A lapsed login must not lose one.
            Err(refusal @ Failure::Refused { .. }) if refusal.code() == Code::ProviderError => {
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    /// Keeps the parts of the answer that the protocol does not define.
    async fn request_whole(&mut self, request: impl JsonRpcMessage) -> Result<Value, Failure> {
        let untyped = request.to_untyped_message();
        let unsendable =
            |error| Failure::Misbehaved(format!("could not be sent a request: {error}"));
        self.request(untyped.map_err(unsendable)?).await
    }
}

impl Opening {
    fn servers(&self) -> Vec<McpServer> {
        let server = |tools: &ToolProcess| {
            let env = tools.env.iter().map(|(name, value)| EnvVariable::new(name, value)).collect();
            let server = McpServerStdio::new(&tools.name, &tools.program);
            McpServer::Stdio(server.args(tools.args.clone()).env(env))
        };
        self.tools.iter().map(server).collect()
    }
}

impl Conversation {
    fn new(id: &str, is_new: bool, answer: &Value) -> Self {
        let option = items(&answer["configOptions"])
            .filter_map(|option| SessionConfigOption::deserialize(option).ok())
            .find(|option| {
                option.category == Some(SessionConfigOptionCategory::Model)
                    || &*option.id.0 == "model"
            });
        let mut models: Vec<String> = match &option {
            Some(option) => choices(option),
            // The form that came before settings.
            None => items(&answer["models"]["availableModels"])
                .filter_map(|model| Some(model["modelId"].as_str()?.to_owned()))
                .collect(),
        };
        models.retain(|model| model.len() <= LONGEST_NAME);
        models.truncate(MOST_MODELS);
        let model_option = option.map(|option| option.id);
        Self { id: id.to_owned(), is_new, models, meta: answer["_meta"].clone(), model_option }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn choices(option: &SessionConfigOption) -> Vec<String> {
    let SessionConfigKind::Select(select) = &option.kind else { return Vec::new() };
    let choices = match &select.options {
        SessionConfigSelectOptions::Ungrouped(choices) => choices.iter().collect(),
        SessionConfigSelectOptions::Grouped(groups) => {
            groups.iter().flat_map(|group| &group.options).collect()
        }
        _ => Vec::new(),
    };
    choices.into_iter().map(|choice| choice.value.to_string()).collect()
}
