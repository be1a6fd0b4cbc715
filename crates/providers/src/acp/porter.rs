//! Takes in whatever an agent sends. It is offered no files and no terminal.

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

use super::Permission;
use super::lines::Breach;
use super::message::{Incoming, Request};

/// Each answer is queued until the agent reads it, which it may never do.
const MOST_UNSERVED: usize = 10_000;
/// A request for permission can overtake the description of its call, and waits this long for it.
const TO_DESCRIBE: Duration = Duration::from_millis(500);

pub(super) struct Porter {
    deliver: mpsc::Sender<Incoming>,
    unserved: usize,
    breach: Breach,
}

impl Porter {
    pub(super) fn new(deliver: mpsc::Sender<Incoming>, breach: Breach) -> Self {
        Self { deliver, unserved: 0, breach }
    }

    pub(super) async fn receive(&mut self, dispatch: Dispatch) -> Result<(), Error> {
        let incoming = match dispatch {
            Dispatch::Response(result, router) => return router.route_with_result(result),
            Dispatch::Notification(UntypedMessage { method, params }) => {
                if !SessionNotification::matches_method(&method) {
                    return Ok(());
                }
                Incoming::Update(params)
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
                        due: Instant::now() + TO_DESCRIBE,
                    }),
                    Err(error) => return self.refuse(responder, error),
                }
            }
        };
        self.deliver.send(incoming).await.map_err(|_| Error::internal_error())
    }

    fn refuse(&mut self, responder: Responder, error: Error) -> Result<(), Error> {
        self.unserved += 1;
        if self.unserved > MOST_UNSERVED {
            let _ = self.breach.set("kept asking for what it was not offered".to_owned());
        }
        responder.respond_with_error(error)
    }
}
