//! What an agent asks in a turn: permissions and questions, until each is answered or withdrawn.

use envlink_lifecycle::{Answer, EventId, RunEvent};
use envlink_policy::limits;
use envlink_policy::text::one_line;
use tokio::time::Instant;

use super::{AgentTurn, MAX_TITLE_LENGTH};
use crate::acp::{Elicitation, Permission};
use crate::action::Action;
use crate::permissions::{Decision, decide};
use crate::prompt_state::Rejection;

/// Requests beyond this many are rejected, since no person would get through them.
const MAX_OPEN_APPROVALS: usize = 64;

pub(super) struct OpenApproval {
    title: String,
    permission: Permission,
}

impl AgentTurn<'_> {
    pub(super) async fn on_question(&mut self, question: Elicitation, now: Instant) {
        // An answer after the end of its turn would start one that nobody follows.
        if !self.agent.connection.is_prompting() || self.questions.len() >= MAX_OPEN_APPROVALS {
            return;
        }
        self.state.on_tool_call(now);
        self.reply.end_unnamed_message();
        let (id, form) = (self.control.next_id(), question.form.clone());
        self.questions.insert(id, question);
        self.emit(RunEvent::Asked { id, form }).await;
    }

    pub(super) async fn close_withdrawn_questions(&mut self) {
        let withdrawn = self.questions.extract_if(.., |_, open| open.is_withdrawn());
        for (id, _) in Vec::from_iter(withdrawn) {
            self.control.emit(RunEvent::Withdrawn { id }).await;
        }
    }

    pub(super) async fn on_permission_request(
        &mut self,
        mut action: Action,
        permission: Permission,
    ) {
        let title = one_line(&action.summary(), MAX_TITLE_LENGTH);
        let rule =
            match decide(&action, self.control.modes(), &self.folder, &self.agent.setup.tools.name)
            {
                Decision::Reject(rule) => rule,
                _ if !permission.can_allow() => {
                    "it could only be allowed for good, and not just once"
                }
                Decision::Allow => return permission.allow(),
                Decision::Ask if self.approvals.len() >= MAX_OPEN_APPROVALS => {
                    "too many requests are waiting for an answer"
                }
                Decision::Ask => {
                    if self.agent.setup.spec.for_guest {
                        action.redact_outside(&self.folder);
                    }
                    let request = action.approval_request(self.control.next_id(), &self.folder);
                    // A person is never shown only a part of a request.
                    if request.detail.len() <= limits::APPROVAL_BYTES {
                        self.approvals.insert(request.id, OpenApproval { title, permission });
                        return self.emit(RunEvent::ApprovalRequested(request)).await;
                    }
                    "it is too long to show to a person"
                }
            };
        self.emit(RunEvent::Note(format!("rejected {title}: {rule}"))).await;
        self.reject(permission, Rejection { title, rule: Some(rule) });
    }

    pub(super) fn on_answer(&mut self, id: EventId, answer: Answer) {
        match (self.questions.remove(&id), &answer) {
            (Some(question), Answer::Fill(answers)) => {
                question.fill(&Vec::from_iter(answers.iter().map(|own| own.expose().to_owned())))
            }
            (Some(question), _) => question.decline(),
            (None, _) => {}
        }
        let Some(OpenApproval { title, permission }) = self.approvals.remove(&id) else { return };
        self.state.on_answer(Instant::now());
        match answer {
            Answer::Allow => return permission.allow(),
            Answer::Deny { message: Some(reason) } => self.state.reasons.push(format!(
                "The user denied your request ({title}) and said: {reason}\nCarry on accordingly."
            )),
            Answer::Deny { message: None } | Answer::Fill(_) => {}
        }
        self.reject(permission, Rejection { title, rule: None });
    }

    pub(super) async fn withdraw_requests(&mut self) {
        let questions = std::mem::take(&mut self.questions).into_keys();
        for id in std::mem::take(&mut self.approvals).into_keys().chain(questions) {
            self.control.emit(RunEvent::Withdrawn { id }).await;
        }
    }

    fn reject(&mut self, permission: Permission, rejection: Rejection) {
        permission.reject();
        self.seen.was_denied = true;
        self.state.rejection = Some(rejection);
        self.state.continued = false;
    }
}
