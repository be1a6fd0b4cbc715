//! An agent's request for permission, which is answered exactly once.

use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionResponse,
    SelectedPermissionOutcome,
};

/// Dropping it tells the agent that the request was cancelled.
pub(crate) struct Permission {
    options: Vec<PermissionOption>,
    responder: Option<Responder<RequestPermissionResponse>>,
}

impl Permission {
    pub(super) fn new(options: Vec<PermissionOption>, responder: Responder) -> Self {
        Self { options, responder: Some(responder.cast()) }
    }

    /// Whether the agent offers to be allowed just once. "Always" would widen the mode for good.
    pub(crate) fn can_allow(&self) -> bool {
        self.options.iter().any(|option| option.kind == PermissionOptionKind::AllowOnce)
    }

    pub(crate) fn allow(mut self) {
        self.answer(Some(PermissionOptionKind::AllowOnce));
    }

    pub(crate) fn reject(mut self) {
        self.answer(Some(PermissionOptionKind::RejectOnce));
    }

    fn answer(&mut self, kind: Option<PermissionOptionKind>) {
        let chosen = self.options.iter().find(|option| Some(option.kind) == kind);
        let outcome = chosen.map_or(RequestPermissionOutcome::Cancelled, |option| {
            let selected = SelectedPermissionOutcome::new(option.option_id.clone());
            RequestPermissionOutcome::Selected(selected)
        });
        if let Some(responder) = self.responder.take() {
            // An agent that is gone fails its prompt, which is where that is reported.
            let _ = responder.respond(RequestPermissionResponse::new(outcome));
        }
    }
}

impl Drop for Permission {
    fn drop(&mut self) {
        self.answer(None);
    }
}
