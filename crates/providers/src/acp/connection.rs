//! Requests to one agent process, and what it says meanwhile, in the order in which it said it.

use std::collections::VecDeque;

use agent_client_protocol::v1::schema::{
    CancelNotification, ContentBlock, PromptRequest, PromptResponse, SessionId,
    SessionNotification, SessionUpdate, StopReason, ToolCallUpdate,
};
use agent_client_protocol::v1::{ConnectionTo, Dispatch};
use agent_client_protocol::{
    Agent, Client, Error, JsonRpcRequest, Lines, is_connection_terminated,
    is_incoming_transport_closed, on_receive_dispatch,
};
use futures::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::calls::Calls;
use super::lines::{self, Breach};
use super::permission::Permission;
use super::porter::{Incoming, Porter, Request};
use crate::action::Action;
use crate::failure::Failure;

/// Small, because each message may be as long as a line.
const INBOX: usize = 4;
/// Catching up ends here even with an agent that never falls silent.
const MOST_STALE: usize = 10_000;
/// How many requests for permission may wait for the description of their call.
const MOST_UNDESCRIBED: usize = 16;

/// Dropping it closes the agent's input.
pub(crate) struct Connection {
    agent: ConnectionTo<Agent>,
    inbox: mpsc::Receiver<Incoming>,
    prompt: Option<BoxFuture<'static, Result<PromptResponse, Error>>>,
    calls: Calls,
    requests: VecDeque<Request>,
    breach: Breach,
    _serving: AbortOnDropHandle<()>,
}

/// Something that an agent said during a prompt.
pub(crate) enum Message {
    /// More of its reply, with the agent's own additions to the protocol.
    Text {
        text: String,
        meta: Value,
    },
    /// Such additions alone.
    Aside(Value),
    /// It began a tool call.
    Tool(Box<Action>),
    /// It is now in this mode of its own.
    Mode(String),
    Permission(Box<Action>, Permission),
    Ended(Result<Stop, Failure>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    Finished,
    Cancelled,
    /// It gave up, for this reason.
    Short(&'static str),
}

impl Connection {
    pub(crate) async fn new(input: ChildStdin, output: ChildStdout) -> Result<Self, Failure> {
        let (deliver, inbox) = mpsc::channel(INBOX);
        let breach = Breach::default();
        let incoming = lines::incoming(output, deliver.clone(), breach.clone());
        let transport = Lines::new(lines::outgoing(input), incoming);
        let mut porter = Porter::new(deliver, breach.clone());

        let (connected, agent) = oneshot::channel();
        let serving = Client
            .v1()
            .on_receive_dispatch(
                async move |dispatch: Dispatch, _| porter.receive(dispatch).await,
                on_receive_dispatch!(),
            )
            .connect_with(transport, async |agent: ConnectionTo<Agent>| {
                drop(connected.send(agent.clone()));
                agent.incoming_closed().await;
                // The input is the process's lifeline, which is not for the agent to cut.
                std::future::pending::<Result<(), Error>>().await
            });
        let _serving = AbortOnDropHandle::new(tokio::spawn(async {
            if let Err(error) = serving.await {
                tracing::debug!(%error, "the connection to an agent ended");
            }
        }));
        let agent = agent.await.map_err(|_| Failure::Gone)?;
        let (calls, requests) = Default::default();
        Ok(Self { agent, inbox, prompt: None, calls, requests, breach, _serving })
    }

    /// Asks and waits. What the agent says meanwhile, such as replayed history, is part of no turn.
    pub(super) async fn request<R: JsonRpcRequest>(
        &mut self,
        request: R,
    ) -> Result<R::Response, Failure> {
        let mut response = Box::pin(self.agent.prepare_request(request).block_task());
        let result = loop {
            tokio::select! {
                biased;
                Some(incoming) = self.inbox.recv() => drop(incoming),
                result = &mut response => break result,
            }
        };
        result.map_err(|error| self.failure(error))
    }

    /// Forgets what the agent said while no turn ran, and tells whether it is still there.
    pub(crate) async fn catch_up(&mut self) -> bool {
        for _ in 0..MOST_STALE {
            if self.inbox.try_recv().is_err() {
                break;
            }
            tokio::task::yield_now().await;
        }
        !self.agent.is_incoming_closed() && self.agent.termination().is_none()
    }

    /// Sends a prompt, whose course [`Self::next`] then tells.
    pub(crate) fn prompt(&mut self, conversation: &str, text: String) {
        let request = PromptRequest::new(SessionId::new(conversation), vec![text.into()]);
        let response = self.agent.prepare_request(request).block_task();
        (self.calls, self.requests) = Default::default();
        self.prompt = Some(Box::pin(response));
    }

    pub(crate) fn cancel(&self, conversation: &str) {
        // An agent that is gone has nothing left to cancel.
        let _ = self.agent.send_notification(CancelNotification::new(SessionId::new(conversation)));
    }

    /// The next thing that happens in the prompt. Dropping the future loses nothing.
    pub(crate) async fn next(&mut self) -> Message {
        loop {
            if let Some(request) = self.ready_request() {
                let action = Box::new(self.calls.complete(*request.call));
                return Message::Permission(action, request.permission);
            }
            let due = self.requests.front().map(|request| request.due);
            let Some(prompt) = &mut self.prompt else { return Message::Ended(Ok(Stop::Finished)) };
            let incoming = tokio::select! {
                biased;
                Some(incoming) = self.inbox.recv() => incoming,
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => continue,
                result = prompt => {
                    // The answer may have overtaken the last thing that was said before it.
                    if let Ok(incoming) = self.inbox.try_recv() {
                        self.prompt = Some(Box::pin(std::future::ready(result)));
                        incoming
                    } else {
                        self.prompt = None;
                        return Message::Ended(result.map(stop).map_err(|error| self.failure(error)));
                    }
                }
            };
            if let Some(message) = self.interpret(incoming) {
                return message;
            }
        }
    }

    fn ready_request(&mut self) -> Option<Request> {
        let is_crowded = self.requests.len() > MOST_UNDESCRIBED;
        self.requests.pop_front_if(|request| {
            is_crowded
                || request.due <= Instant::now()
                || !self.calls.is_streaming(&request.call.tool_call_id)
        })
    }

    fn interpret(&mut self, incoming: Incoming) -> Option<Message> {
        let notification = match incoming {
            Incoming::Update(notification) => notification,
            Incoming::Permission(request) => {
                self.requests.push_back(request);
                return None;
            }
        };
        let meta = notification["update"]["_meta"].clone();
        // Agents add kinds of update faster than the protocol does.
        match SessionNotification::deserialize(notification).ok()?.update {
            SessionUpdate::AgentMessageChunk(chunk) => match chunk.content {
                ContentBlock::Text(content) => Some(Message::Text { text: content.text, meta }),
                _ => None,
            },
            SessionUpdate::ToolCall(call) => {
                self.calls.begin(ToolCallUpdate::from(call)).map(Message::Tool)
            }
            SessionUpdate::ToolCallUpdate(update) => self.calls.update(update).map(Message::Tool),
            SessionUpdate::CurrentModeUpdate(update) => {
                Some(Message::Mode(update.current_mode_id.to_string()))
            }
            SessionUpdate::SessionInfoUpdate(_) => Some(Message::Aside(meta)),
            _ => None,
        }
    }

    fn failure(&self, error: Error) -> Failure {
        if let Some(how) = self.breach.get() {
            Failure::Misbehaved(how.clone())
        } else if is_incoming_transport_closed(&error) || is_connection_terminated(&error) {
            Failure::Gone
        } else {
            let Error { code, message, data, .. } = error;
            Failure::Refused { code: code.into(), message, data: data.unwrap_or_default() }
        }
    }
}

fn stop(response: PromptResponse) -> Stop {
    match response.stop_reason {
        StopReason::EndTurn => Stop::Finished,
        StopReason::Cancelled => Stop::Cancelled,
        StopReason::MaxTokens => Stop::Short("its model ran out of tokens"),
        StopReason::MaxTurnRequests => Stop::Short("it reached its limit of steps for one turn"),
        StopReason::Refusal => Stop::Short("its model refused to go on"),
        _ => Stop::Short("it gave no reason"),
    }
}
