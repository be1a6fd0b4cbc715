//! Requests to one agent process, and what it says meanwhile, in the order in which it said it.

use std::collections::VecDeque;
use std::time::Duration;

use agent_client_protocol::v1::schema::{CancelNotification, SessionId};
use agent_client_protocol::v1::{ConnectionTo, Dispatch};
use agent_client_protocol::{
    Agent, Client, Error, JsonRpcMessage, Lines, UntypedMessage, is_connection_terminated,
    is_incoming_transport_closed, on_receive_dispatch,
};
use data_encoding::BASE64;
use futures::future::BoxFuture;
use serde_json::{Value, json};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::calls::Calls;
use super::dispatcher::Dispatcher;
use super::lines::{self, ProtocolViolation};
use super::login::{AgentInfo, Logins};
use super::message::{Incoming, Message, Request, StopReason, usage_of};
use crate::failure::Failure;
use crate::images::Image;
use crate::log_tail::LogTail;

/// Small, because each message may be as long as a line.
const INBOX: usize = 4;
/// Draining ends here even with an agent that never falls silent.
const MAX_DRAIN_TIME: Duration = Duration::from_secs(5);
/// How many notices from before a prompt are kept for it.
const MAX_NOTICES: usize = 8;
/// How many requests for permission may wait for the description of their call.
const MAX_UNDESCRIBED: usize = 16;

/// The answer to a request that is under way.
type Pending = Option<BoxFuture<'static, Result<Value, Error>>>;

/// Dropping it closes the agent's input.
pub(crate) struct Connection {
    agent: ConnectionTo<Agent>,
    inbox: mpsc::Receiver<Incoming>,
    prompt: Pending,
    steer: Pending,
    /// It takes a message in the middle of a turn.
    pub(crate) steers: bool,
    pub(crate) takes_images: bool,
    pub(crate) about: AgentInfo,
    /// The conversation of the latest prompt.
    conversation: String,
    pub(super) notices: VecDeque<String>,
    pub(super) logins: Logins,
    /// It has been asked to load a conversation, and has not answered.
    pub(crate) is_loading: bool,
    /// The tool calls since the latest prompt.
    pub(crate) calls: Calls,
    requests: VecDeque<Request>,
    violation: ProtocolViolation,
    _serving: AbortOnDropHandle<()>,
}

impl Connection {
    pub(crate) async fn new(
        input: ChildStdin,
        output: ChildStdout,
        log: LogTail,
    ) -> Result<Self, Failure> {
        let (deliver, inbox) = mpsc::channel(INBOX);
        let violation = ProtocolViolation::default();
        let incoming = lines::incoming(output, deliver.clone(), violation.clone(), log);
        let transport = Lines::new(lines::outgoing(input), incoming);
        let mut dispatcher = Dispatcher::new(deliver, violation.clone());

        let (connected, agent) = oneshot::channel();
        let serving = Client
            .v1()
            .on_receive_dispatch(
                async move |dispatch: Dispatch, _| dispatcher.receive(dispatch).await,
                on_receive_dispatch!(),
            )
            .connect_with(transport, async |agent: ConnectionTo<Agent>| {
                drop(connected.send(agent.clone()));
                agent.incoming_closed().await;
                // Closing the input ends the process, and only the node decides when.
                std::future::pending::<Result<(), Error>>().await
            });
        let _serving = AbortOnDropHandle::new(tokio::spawn(async {
            if let Err(error) = serving.await {
                tracing::debug!(%error, "the connection to an agent ended");
            }
        }));
        let agent = agent.await.map_err(|_| Failure::Exited)?;
        let (conversation, notices, logins, calls, requests) = Default::default();
        let (prompt, is_loading) = (None, false);
        Ok(Self {
            agent,
            inbox,
            prompt,
            steer: None,
            steers: false,
            takes_images: false,
            about: AgentInfo::default(),
            conversation,
            notices,
            logins,
            is_loading,
            calls,
            requests,
            violation,
            _serving,
        })
    }

    /// Asks, and waits for the whole answer, with the parts that the protocol does not define. What
    /// the agent says meanwhile, such as replayed history, is part of no turn.
    pub(super) async fn request(&mut self, request: impl JsonRpcMessage) -> Result<Value, Failure> {
        let unsendable = |error| Failure::Protocol(format!("could not be sent a request: {error}"));
        let request = request.to_untyped_message().map_err(unsendable)?;
        let mut response = Box::pin(self.agent.prepare_request(request).block_task());
        let result = loop {
            tokio::select! {
                biased;
                Some(incoming) = self.inbox.recv() => self.skip(incoming),
                result = &mut response => break result,
            }
        };
        result.map_err(|error| self.failure(error))
    }

    /// Discards what the agent says outside a turn, until it has been silent for `quiet`.
    pub(crate) async fn drain(&mut self, quiet: Duration) {
        let deadline = Instant::now() + MAX_DRAIN_TIME;
        while Instant::now() < deadline
            && let Ok(Some(incoming)) = tokio::time::timeout(quiet, self.inbox.recv()).await
        {
            self.skip(incoming);
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.agent.is_incoming_closed() && self.agent.termination().is_none()
    }

    /// Sends a prompt. [`Self::next`] returns its updates and its response.
    pub(crate) fn prompt(&mut self, conversation: &str, text: &str, images: &[Image]) {
        // Untyped, so that a stop reason that is newer than the library can be read.
        let params = json!({"sessionId": conversation, "prompt": blocks(text, images)});
        let request = UntypedMessage { method: "session/prompt".to_owned(), params };
        let response = self.agent.prepare_request(request).block_task();
        (self.calls, self.requests) = Default::default();
        conversation.clone_into(&mut self.conversation);
        self.prompt = Some(Box::pin(response));
    }

    /// Gives the turn under way a message. [`Self::next`] says whether it took it.
    pub(crate) fn steer(&mut self, text: &str, images: &[Image]) {
        // Otherwise an agent whose turn has just ended would begin one of which nobody learns the end.
        let meta = json!({"steering": {"idleBehavior": "promptRequired"}});
        let prompt = blocks(text, images);
        let params = json!({"sessionId": self.conversation, "prompt": prompt, "_meta": meta});
        let request = UntypedMessage { method: "_session/steering".to_owned(), params };
        self.steer = Some(Box::pin(self.agent.prepare_request(request).block_task()));
    }

    /// Whether a prompt has yet to be answered.
    pub(crate) fn is_prompting(&self) -> bool {
        self.prompt.is_some()
    }

    pub(crate) fn cancel(&self, conversation: &str) {
        // An agent that is gone has nothing left to cancel.
        let _ = self.agent.send_notification(CancelNotification::new(SessionId::new(conversation)));
    }

    /// The next thing that the agent says, during a prompt or after it. Dropping the future loses nothing.
    pub(crate) async fn next(&mut self) -> Message {
        if let Some(notice) = self.notices.pop_front() {
            return Message::Notice(notice);
        }
        loop {
            if let Some(request) = self.ready_request() {
                let action = Box::new(self.calls.complete(*request.call));
                return Message::Permission(action, request.permission);
            }
            let due = self.requests.front().map(|request| request.due);
            let incoming = tokio::select! {
                biased;
                Some(incoming) = self.inbox.recv() => incoming,
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => continue,
                result = answer_to(&mut self.steer) => {
                    self.steer = None;
                    let outcome = result.unwrap_or_default()["outcome"].take();
                    if outcome == "startedNewTurn" {
                        self.cancel(&self.conversation);
                    }
                    return Message::Steered(outcome == "injected");
                }
                result = answer_to(&mut self.prompt) => {
                    // The answer may have overtaken the last thing that was said before it.
                    if let Ok(incoming) = self.inbox.try_recv() {
                        self.prompt = Some(Box::pin(std::future::ready(result)));
                        incoming
                    } else {
                        self.prompt = None;
                        let response = result.map_err(|error| self.failure(error));
                        let usage = response.as_ref().ok().and_then(usage_of);
                        return Message::Ended(response.and_then(|response| StopReason::of_response(&response)), usage);
                    }
                }
            };
            if let Some(message) = self.interpret(incoming) {
                return message;
            }
        }
    }

    fn ready_request(&mut self) -> Option<Request> {
        let is_full = self.requests.len() > MAX_UNDESCRIBED;
        self.requests.pop_front_if(|request| {
            is_full
                || request.due <= Instant::now()
                || !self.calls.is_streaming(&request.call.tool_call_id)
        })
    }

    fn interpret(&mut self, incoming: Incoming) -> Option<Message> {
        match incoming {
            Incoming::Update(mut notification) => {
                // A subagent's conversation, for one, is no part of this reply.
                let is_own =
                    notification["sessionId"].as_str().is_none_or(|id| id == self.conversation);
                let update = notification.get_mut("update").filter(|_| is_own)?.take();
                Message::of_update(update, &mut self.calls)
            }
            Incoming::Permission(request) => {
                self.requests.push_back(request);
                None
            }
            Incoming::LostToolUpdate => {
                self.calls.forget_progress();
                None
            }
            Incoming::Question(question) => Some(Message::Question(question)),
            Incoming::LostText => Some(Message::LostText),
            Incoming::Login(state) => {
                self.about.login = Some(state);
                None
            }
        }
    }

    /// Keeps only its login, and notices, such as a warning about its configuration at its start.
    fn skip(&mut self, incoming: Incoming) {
        if let Incoming::Login(state) = incoming {
            self.about.login = Some(state);
        }
        if let Incoming::Update(notification) = incoming
            && notification["update"]["sessionUpdate"] == "notice"
            && self.notices.len() < MAX_NOTICES
            && let Some(Message::Notice(notice)) =
                Message::of_update(notification["update"].clone(), &mut self.calls)
        {
            self.notices.push_back(notice);
        }
    }

    fn failure(&self, error: Error) -> Failure {
        if let Some(how) = self.violation.get() {
            Failure::Protocol(how.clone())
        } else if is_incoming_transport_closed(&error) || is_connection_terminated(&error) {
            Failure::Exited
        } else {
            let Error { code, message, data, .. } = error;
            Failure::Refused { code: code.into(), message, data: data.unwrap_or_default() }
        }
    }
}

fn blocks(text: &str, images: &[Image]) -> Value {
    let images = images.iter().map(|Image { media_type, bytes }| {
        json!({"type": "image", "mimeType": media_type, "data": BASE64.encode(bytes)})
    });
    [json!({"type": "text", "text": text})].into_iter().chain(images).collect()
}

async fn answer_to(request: &mut Pending) -> Result<Value, Error> {
    match request {
        Some(answer) => answer.await,
        None => std::future::pending().await,
    }
}
