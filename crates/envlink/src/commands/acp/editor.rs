//! Messages to the editor, about one of its sessions.

use std::path::PathBuf;

use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{self as protocol, UntypedMessage};
use envlink_policy::{Class, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};

use crate::output;

pub(super) struct Editor {
    pub(super) connection: ConnectionTo<protocol::Client>,
    pub(super) session: String,
    /// The session's, on this machine.
    pub(super) folder: PathBuf,
    pub(super) shows_forms: bool,
}

impl Editor {
    pub(super) fn update(&self, update: Value) {
        let params = json!({ "sessionId": self.session, "update": update });
        // An editor that is gone ends this process.
        let _ = self
            .connection
            .send_notification(UntypedMessage { method: "session/update".into(), params });
    }

    /// envlink's own words, set off from the agent's.
    pub(super) fn tell(&self, text: &str) {
        self.update(super::updates::aside(text));
    }

    /// Resolves to null if the editor fails. Dropping the future withdraws the request.
    pub(super) fn request(&self, method: &str, mut params: Value) -> BoxFuture<'static, Value> {
        params["sessionId"] = self.session.as_str().into();
        let request =
            self.connection.prepare_request(UntypedMessage { method: method.into(), params });
        request.block_task().map(Result::unwrap_or_default).boxed()
    }

    /// `options` are kinds of permission with their names. Resolves to the kind that is chosen, if any is.
    pub(super) fn ask_permission(
        &self,
        mut call: Value,
        options: &[(&str, &str)],
    ) -> BoxFuture<'static, Option<String>> {
        let options = options
            .iter()
            .map(|(kind, name)| json!({ "optionId": kind, "kind": kind, "name": name }));
        let asked = json!({ "toolCall": call, "options": Value::from_iter(options) });
        call["sessionUpdate"] = "tool_call".into();
        self.update(call);
        let answer = self.request("session/request_permission", asked);
        answer.map(|answer| answer["outcome"]["optionId"].as_str().map(str::to_owned)).boxed()
    }

    pub(super) fn end_call(&self, id: &str, has_succeeded: bool) {
        let status = if has_succeeded { "completed" } else { "failed" };
        self.update(
            json!({ "sessionUpdate": "tool_call_update", "toolCallId": id, "status": status }),
        );
    }
}

pub(super) fn respond(responder: Responder, result: Result<Value>) {
    let _ = responder.respond_with_result(result.map_err(|error| {
        let mut failure = match error.code.class() {
            Class::Usage => protocol::Error::invalid_params(),
            _ => protocol::Error::internal_error(),
        };
        let help = error.help_for_people().map(|help| format!("; {}", output::with_flags(&help)));
        failure.message = format!("{}{}", error.message, help.unwrap_or_default());
        failure.data(json!({ "code": error.code }))
    }));
}
