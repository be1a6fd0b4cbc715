//! Starting or loading a conversation, and setting its mode.

use std::path::PathBuf;
use std::time::Duration;

use agent_client_protocol::JsonRpcMessage;
use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, ClientCapabilities, ClientSessionCapabilities, ElicitationCapabilities,
    ElicitationFormCapabilities, EnvVariable, Implementation, InitializeRequest,
    InitializeResponse, LoadSessionRequest, McpServer, McpServerStdio, NewSessionRequest,
    NoticeCapabilities, ResumeSessionRequest, SessionId, SetSessionModeRequest,
};
use envlink_policy::Code;
use envlink_policy::text::{one_line, quoted};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Connection;
use super::login::Logins;
use crate::failure::Failure;

/// An agent chooses these, and they are kept.
const MAX_NAME_LENGTH: usize = 512;
const MAX_VERSION_LENGTH: usize = 40;
/// How long an agent must be silent before its greeting, or its replay of history, counts as over.
/// Both can go on after its answer.
const QUIET_AFTER_OPEN: Duration = Duration::from_millis(50);
const QUIET_AFTER_REPLAY: Duration = Duration::from_millis(300);

/// What a conversation is opened with, whether it is new or not.
#[derive(Debug)]
pub(crate) struct SessionOptions {
    pub(crate) folder: PathBuf,
    pub(crate) tools: Option<ToolServer>,
    /// The agent's own `_meta` fields.
    pub(crate) meta: Option<Map<String, Value>>,
    /// How long to wait for `authenticate`, if it may be sent.
    pub(crate) login_timeout: Option<Duration>,
}

/// envlink's MCP server, which the agent starts as `program mcp`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ToolServer {
    pub(crate) name: String,
    pub(crate) program: PathBuf,
    pub(crate) env: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub(crate) struct Conversation {
    pub(crate) id: String,
    /// It was begun just now, so the agent remembers nothing.
    pub(crate) is_new: bool,

    /// The `_meta` of the agent's response.
    pub(crate) meta: Value,
    /// Its latest response that has the conversation's options.
    pub(super) settings: Value,
}

impl Connection {
    /// Loads the `earlier` conversation if the agent has it, and otherwise starts one.
    pub(crate) async fn open(
        &mut self,
        options: &SessionOptions,
        earlier: Option<&str>,
    ) -> Result<Conversation, Failure> {
        let capabilities = self.initialize(options).await?;
        if let Some(id) = earlier
            && let Some(answer) = self.load(&capabilities, options, id).await?
        {
            return Ok(Conversation::new(id, false, &answer));
        }
        let request = NewSessionRequest::new(&options.folder).mcp_servers(options.servers());
        let answer = self.request_logged_in(request.meta(options.meta.clone())).await?;
        self.drain(QUIET_AFTER_OPEN).await;
        match answer["sessionId"].as_str().filter(|id| id.len() <= MAX_NAME_LENGTH) {
            Some(id) => Ok(Conversation::new(id, true, &answer)),
            None => Err(Failure::Protocol("gave its conversation no usable id".to_owned())),
        }
    }

    pub(crate) async fn set_mode(&mut self, conversation: &str, mode: &str) -> Result<(), Failure> {
        let request = SetSessionModeRequest::new(SessionId::new(conversation), mode.to_owned());
        self.request(request).await.map(drop).map_err(|failure| match &failure {
            Failure::Refused { message, .. } if failure.code() == Code::ProviderError => {
                Failure::Protocol(format!("would not enter its mode {mode}: {}", quoted(message)))
            }
            _ => failure,
        })
    }

    async fn initialize(&mut self, options: &SessionOptions) -> Result<AgentCapabilities, Failure> {
        let client = Implementation::new("envlink", env!("CARGO_PKG_VERSION"));
        // Without notices, an adapter puts its own warnings into the reply.
        let session = ClientSessionCapabilities::new().notices(NoticeCapabilities::new());
        let forms = ElicitationCapabilities::new().form(ElicitationFormCapabilities::new());
        let request = InitializeRequest::new(ProtocolVersion::V1)
            .client_info(client)
            .client_capabilities(ClientCapabilities::new().session(session).elicitation(forms));
        let answer = self.request(request).await?;
        self.steers = answer["_meta"]["steering"]["supported"] == true;
        self.takes_images = answer["agentCapabilities"]["promptCapabilities"]["image"] == true;
        self.about.version =
            answer["agentInfo"]["version"].as_str().map(|own| one_line(own, MAX_VERSION_LENGTH));
        if let Some(timeout) = options.login_timeout {
            self.logins = Logins::new(&answer["authMethods"], timeout);
        }
        let answer = InitializeResponse::deserialize(answer).map_err(|error| {
            Failure::Protocol(format!("did not introduce itself as ACP requires: {error}"))
        })?;
        match answer.protocol_version {
            ProtocolVersion::V1 => Ok(answer.agent_capabilities),
            other => Err(Failure::Protocol(format!("speaks version {other} of ACP, and not 1"))),
        }
    }

    async fn load(
        &mut self,
        capabilities: &AgentCapabilities,
        options: &SessionOptions,
        id: &str,
    ) -> Result<Option<Value>, Failure> {
        let (id, servers, meta) = (SessionId::new(id), options.servers(), options.meta.clone());
        let resumes = capabilities.session_capabilities.resume.is_some();
        if !resumes && !capabilities.load_session {
            return Ok(None);
        }
        self.is_loading = true;
        let answer = if resumes {
            let request = ResumeSessionRequest::new(id, &options.folder);
            self.request_logged_in(request.mcp_servers(servers).meta(meta)).await
        } else {
            let request = LoadSessionRequest::new(id, &options.folder);
            self.request_logged_in(request.mcp_servers(servers).meta(meta)).await
        };
        self.is_loading = matches!(answer, Err(Failure::Exited | Failure::Protocol(_)));
        self.drain(if resumes { QUIET_AFTER_OPEN } else { QUIET_AFTER_REPLAY }).await;
        self.notices.retain(|_| resumes);
        match answer {
            // Agents share no code for "no such conversation". A lapsed login must not lose one.
            Err(refusal @ Failure::Refused { .. }) if refusal.code() == Code::ProviderError => {
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    async fn request_logged_in(&mut self, request: impl JsonRpcMessage) -> Result<Value, Failure> {
        loop {
            match self.request(request.clone()).await {
                Err(failure) if self.log_in_after(&failure).await => {}
                answer => return answer,
            }
        }
    }
}

impl SessionOptions {
    fn servers(&self) -> Vec<McpServer> {
        let server = |tools: &ToolServer| {
            let env =
                tools.env.iter().map(|(name, value)| EnvVariable::new(*name, value)).collect();
            let server = McpServerStdio::new(&tools.name, &tools.program);
            McpServer::Stdio(server.args(vec!["mcp".to_owned()]).env(env))
        };
        self.tools.iter().map(server).collect()
    }
}

impl Conversation {
    fn new(id: &str, is_new: bool, answer: &Value) -> Self {
        Self { id: id.to_owned(), is_new, meta: answer["_meta"].clone(), settings: answer.clone() }
    }
}
