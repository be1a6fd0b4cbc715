//! Opening and answering the approvals of this machine's threads.

use envlink_api::AnswerApproval;
use envlink_lifecycle::{Answer, Approval, ApprovalKind, ApprovalRequest, ItemKind, Thread};
use envlink_mesh::crypto::fingerprint;
use envlink_policy::text::one_line;
use envlink_policy::{Actor, Answerer, Error, Result, ThreadId, limits};
use envlink_store::Action;

use super::transcript;
use crate::approvals::identified;
use crate::step::{About, Step};
use crate::{links, lookup};

/// How many commands a thread remembers as allowed.
const REMEMBERED: usize = 256;

pub(super) enum Asked {
    Open,
    /// A person allowed this exact command for the whole thread.
    AllowedBefore,
}

pub(super) fn open(step: &mut Step<'_>, id: &ThreadId, request: ApprovalRequest) -> Result<Asked> {
    let (mut thread, host) = (super::load(step, id)?, &step.node.host);
    let ApprovalRequest { kind, detail, .. } = request;
    if kind == ApprovalKind::Command && thread.may_act() && is_allowed(step, &thread, &detail) {
        transcript::add_from(
            step,
            &thread,
            ItemKind::Approval,
            &format!("allowed for this thread: {detail}"),
            None,
        )?;
        return Ok(Asked::AllowedBefore);
    }
    let text = format!("needs approval ({kind}): {detail}");
    let approval = identified(Approval {
        approval_id: [0; 10].into(),
        environment_id: host.environment_id.clone(),
        label: host.label.clone(),
        thread_id: id.clone(),
        kind,
        detail,
        answerable: true,
        opened_at: step.now,
    });
    if thread.ask(approval) {
        transcript::add_from(step, &thread, ItemKind::Approval, &text, None)?;
        super::save(step, &mut thread, None)?;
    }
    Ok(Asked::Open)
}

/// Closes the open approval unanswered. Returns false if it has been answered.
pub(super) fn withdraw(step: &mut Step<'_>, id: &ThreadId) -> Result<bool> {
    let mut thread = super::load(step, id)?;
    let was_open = thread.withdraw_question();
    if was_open {
        transcript::add_from(step, &thread, ItemKind::Approval, "withdrawn by the agent", None)?;
        super::save(step, &mut thread, None)?;
    }
    Ok(was_open)
}

/// What the caller's person allowed lasts only while the grant lets that person answer.
fn is_allowed(step: &Step<'_>, thread: &Thread, command: &str) -> bool {
    thread.allowed_commands.get(&fingerprint(command)).is_some_and(|by_owner| {
        let origin = links::grants::origin_of(step, thread.facts()).ok().flatten();
        *by_owner || origin.is_some_and(|guest| guest.grant.approvals == Answerer::Caller)
    })
}

/// The first answer wins: it closes the approval, and the next finds none.
pub(crate) fn answer(
    step: &mut Step<'_>,
    actor: &Actor,
    approval: &Approval,
    request: AnswerApproval,
) -> Result<()> {
    let mut thread = super::load(step, &approval.thread_id)?;
    let permit = lookup::reach(step, actor, thread.facts())?.answer()?;
    request.message.iter().try_for_each(|message| limits::REASON.check_text(message))?;

    if request.allow && request.for_thread {
        if approval.kind != ApprovalKind::Command || thread.allowed_commands.len() >= REMEMBERED {
            let message = format!(
                "only commands, and at most {REMEMBERED} of them, can be allowed for a whole thread"
            );
            return Err(Error::invalid(message).help("approve it without --for-thread"));
        }
        thread
            .allowed_commands
            .insert(fingerprint(&approval.detail), matches!(actor, Actor::Owner));
    }
    let reason = request.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
    let (action, answer, text) = match request.allow {
        true => (Action::Approved, Answer::Allow, format!("approved by {actor}")),
        false => (
            Action::Denied,
            Answer::Deny { message: request.message },
            format!("denied by {actor}{reason}"),
        ),
    };
    transcript::add_from(step, &thread, ItemKind::Approval, &text, None)?;
    audit(step, actor, action, approval)?;
    let effect = thread.answer(&permit, answer);
    super::save(step, &mut thread, effect)
}

pub(crate) fn audit(
    step: &Step<'_>,
    actor: &Actor,
    action: Action,
    approval: &Approval,
) -> Result<()> {
    let message = format!(
        "{action} on \"{}\" the {}: {}",
        approval.label,
        approval.kind,
        one_line(&approval.detail, 500)
    );
    step.audit(actor, action, About::thread(&approval.thread_id), message)
}
