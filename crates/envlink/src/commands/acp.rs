//! `acp`: envlink as an editor's agent, in version 1 of the Agent Client Protocol.

mod content;
mod editor;
mod pickers;
mod saved;
mod session;
mod turn;
mod updates;

use std::collections::HashMap;
use std::path::PathBuf;

use agent_client_protocol::v1::{ConnectionTo, Dispatch, Responder};
use agent_client_protocol::{self as protocol, Agent, Stdio, UntypedMessage, on_receive_dispatch};
use envlink_api::Caller;
use envlink_client::Client;
use envlink_lifecycle::{Isolation, TaskSpec};
use envlink_platform::Home;
use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, Result};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use self::editor::{Editor, respond};
use self::session::{Command, Opening, Session};
use super::start::{AgentOptions, PlaceOptions};
use crate::output::Exit;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  envlink acp --on box

Set that as a custom agent's command in your editor. Each turn sends the editor's working tree, and
applies the agent's changes to it at the end.")]
pub(crate) struct Acp {
    #[command(flatten)]
    agent: AgentOptions,
    /// The machine to run it on [default: this one]
    #[arg(long, value_name = "PEER")]
    on: Option<String>,
    #[command(flatten)]
    place: PlaceOptions,
}

/// Passes each of the editor's messages to its session.
struct Server {
    home: Home,
    caller: Caller,
    environment: Option<String>,
    spec: TaskSpec,
    shows_forms: bool,
    sessions: HashMap<String, mpsc::UnboundedSender<Command>>,
}

impl Acp {
    pub(crate) async fn run(self, home: Home, caller: Caller) -> Result<Exit> {
        let (environment, mut spec) = (self.on, self.place.apply_to(self.agent.into_spec()));
        // An editor's agent works on the editor's files, and never silently on others.
        spec.isolation = spec.isolation.or(environment.as_ref().map(|_| Isolation::Worktree));
        let mut server = Server {
            home,
            caller,
            environment,
            spec,
            shows_forms: false,
            sessions: HashMap::new(),
        };
        let receive = async move |dispatch: Dispatch, editor| server.receive(dispatch, editor);
        let served = Agent.v1().on_receive_dispatch(receive, on_receive_dispatch!()).connect_with(
            Stdio::new(),
            async |editor: ConnectionTo<protocol::Client>| {
                editor.incoming_closed().await;
                Ok(())
            },
        );
        served
            .await
            .map(|()| Exit::Done)
            .map_err(|cause| Error::new(Code::OrchestrationError, format!("ACP failed: {cause}")))
    }
}

impl Server {
    fn receive(
        &mut self,
        dispatch: Dispatch,
        editor: ConnectionTo<protocol::Client>,
    ) -> Result<(), protocol::Error> {
        match dispatch {
            Dispatch::Response(result, router) => return router.route_with_result(result),
            Dispatch::Notification(UntypedMessage { method, params })
                if method == "session/cancel" =>
            {
                self.session(&params).inspect(|session| drop(session.send(Command::Cancel))).ok();
            }
            Dispatch::Notification(_) => {}
            Dispatch::Request(request, responder) => self.on_request(request, responder, editor),
        }
        Ok(())
    }

    fn on_request(
        &mut self,
        UntypedMessage { method, params }: UntypedMessage,
        responder: Responder,
        editor: ConnectionTo<protocol::Client>,
    ) {
        let command = match method.as_str() {
            "initialize" => return respond(responder, Ok(self.initialize(&params))),
            "session/new" | "session/load" => {
                return match self.opening(&params, editor) {
                    Ok(opening) => self.open(opening, responder),
                    Err(error) => respond(responder, Err(error)),
                };
            }
            "session/list" => {
                let (home, client) =
                    (self.home.clone(), Client::new(self.home.clone(), self.caller.clone()));
                let (environment, folder) =
                    (self.environment.clone(), params["cwd"].as_str().map(PathBuf::from));
                tokio::spawn(async move {
                    respond(responder, saved::list(&home, &client, environment, folder).await)
                });
                return;
            }
            "session/prompt" => Command::Prompt,
            "session/set_config_option" | "session/set_mode" => Command::Pick,
            _ => return drop(responder.respond_with_error(protocol::Error::method_not_found())),
        };
        match self.session(&params) {
            Ok(session) => drop(session.send(command(params, responder))),
            Err(error) => respond(responder, Err(error)),
        }
    }

    fn initialize(&mut self, params: &Value) -> Value {
        self.shows_forms = params["clientCapabilities"]["elicitation"]["form"].is_object();
        json!({
            "protocolVersion": 1,
            "agentInfo": { "name": "envlink", "version": env!("CARGO_PKG_VERSION") },
            "agentCapabilities": {
                "loadSession": true,
                "promptCapabilities": { "image": true, "embeddedContext": true },
                "sessionCapabilities": { "list": {} },
            },
            "authMethods": [],
        })
    }

    fn opening(
        &self,
        params: &Value,
        connection: ConnectionTo<protocol::Client>,
    ) -> Result<Opening> {
        let folder = params["cwd"]
            .as_str()
            .map(PathBuf::from)
            .filter(|own| own.is_absolute() && own.is_dir());
        let folder = folder.ok_or_else(|| {
            Error::invalid("the session's cwd is not the absolute path of a folder")
        })?;
        let earlier = params["sessionId"].as_str().map(str::to_owned);
        let session = earlier.clone().map_or_else(saved::new_id, Ok)?;
        let caller = Caller { folder: Some(folder.clone()), ..self.caller.clone() };
        Ok(Opening {
            home: self.home.clone(),
            client: Client::new(self.home.clone(), caller),
            editor: Editor { connection, session, folder, shows_forms: self.shows_forms },
            environment: self.environment.clone(),
            spec: self.spec.clone(),
            is_new: earlier.is_none(),
        })
    }

    fn open(&mut self, opening: Opening, responder: Responder) {
        let (sender, commands) = mpsc::unbounded_channel();
        self.sessions.insert(opening.editor.session.clone(), sender);
        tokio::spawn(Session::serve(opening, responder, commands));
    }

    fn session(&self, params: &Value) -> Result<&mpsc::UnboundedSender<Command>> {
        let id = params["sessionId"].as_str().unwrap_or_default();
        let open = self.sessions.get(id).filter(|session| !session.is_closed());
        open.ok_or_else(|| Error::invalid(format!("there is no open session {}", quoted(id))))
    }
}
