//! Routes an agent's responses, notifications and requests. It is offered no files and no terminal.

use std::time::Duration;

use agent_client_protocol::v1::schema::{
    PermissionOption, RequestPermissionRequest, SessionNotification,
};
use agent_client_protocol::v1::{Dispatch, Responder};
use agent_client_protocol::{Error, JsonRpcMessage, UntypedMessage};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::elicitation::{self, Elicitation};
use super::lines::ProtocolViolation;
use super::message::{Incoming, Request};
use super::{LoginState, Permission};

/// Each answer is queued until the agent reads it, which it may never do.
const MAX_REFUSED_REQUESTS: usize = 10_000;
/// A request for permission can overtake the description of its call, and waits this long for it.
const DESCRIPTION_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct Dispatcher {
    deliver: mpsc::Sender<Incoming>,
    refused: usize,
    violation: ProtocolViolation,
}

impl Dispatcher {
    pub(super) fn new(deliver: mpsc::Sender<Incoming>, violation: ProtocolViolation) -> Self {
        Self { deliver, refused: 0, violation }
    }

    pub(super) async fn receive(&mut self, dispatch: Dispatch) -> Result<(), Error> {
        let incoming = match dispatch {
            Dispatch::Response(result, router) => return router.route_with_result(result),
            Dispatch::Notification(UntypedMessage { method, params }) => {
                match LoginState::of(&method, &params) {
                    Some(state) => Incoming::Login(state),
                    None if SessionNotification::matches_method(&method) => {
                        Incoming::Update(params)
                    }
                    None => return Ok(()),
                }
            }
            Dispatch::Request(UntypedMessage { method, params }, responder)
                if method == elicitation::METHOD =>
            {
                match Elicitation::new(&params, responder) {
                    Ok(form) => Incoming::Question(form.into()),
                    Err(responder) => return self.refuse(*responder, Error::invalid_params()),
                }
            }
            Dispatch::Request(UntypedMessage { method, mut params }, responder) => {
                // An option of an unknown kind is never chosen, and must not spoil the others.
                if let Some(options) = params.get_mut("options").and_then(Value::as_array_mut) {
                    options.retain(|option| PermissionOption::deserialize(option).is_ok());
                }
                match RequestPermissionRequest::parse_message(&method, &params) {
                    Ok(request) => Incoming::Permission(Request {
                        call: Box::new(request.tool_call),
                        permission: Permission::new(request.options, responder),
                        due: Instant::now() + DESCRIPTION_TIMEOUT,
                    }),
                    Err(error) => return self.refuse(responder, error),
                }
            }
        };
        self.deliver.send(incoming).await.map_err(|_| Error::internal_error())
    }

    fn refuse(&mut self, responder: Responder, error: Error) -> Result<(), Error> {
        self.refused += 1;
        if self.refused > MAX_REFUSED_REQUESTS {
            let _ = self.violation.set("sent too many unsupported requests".to_owned());
        }
        responder.respond_with_error(error)
    }
}
