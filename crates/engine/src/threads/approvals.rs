//! Opening and answering the approvals of this machine's threads.

use envlink_api::AnswerApproval;
use envlink_crypto::fingerprint;
use envlink_lifecycle::{Answer, Approval, ApprovalKind, ApprovalRequest, ItemKind, Thread};
use envlink_policy::text::one_line;
use envlink_policy::{Action, Actor, Answerer, Error, ThreadId, limits};

use super::runs;
use crate::audit::{self, About};
use crate::failure::{Result, refuse};
use crate::txn::Txn;
use crate::{grants, lookup, received, transcript};

/// How many commands a thread remembers as allowed.
const REMEMBERED: usize = 256;

/// Asks a person. Returns the answer at once if one has allowed this command for the whole thread.
pub fn open(
    txn: &mut Txn<'_>,
    id: &ThreadId,
    ApprovalRequest { kind, detail, .. }: ApprovalRequest,
) -> Result<Option<Answer>> {
    let mut thread = lookup::load_thread(txn, id)?;
    if kind == ApprovalKind::Command && thread.may_act() && is_allowed(txn, &thread, &detail)? {
        add_item(txn, &thread, &format!("allowed for this thread: {detail}"))?;
        return Ok(Some(Answer::Allow));
    }
    let text = format!("needs approval ({kind}): {detail}");
    let approval = received::with_id(Approval {
        approval_id: [0; 10].into(),
        environment_id: txn.here().clone(),
        label: txn.host().label.clone(),
        thread_id: id.clone(),
        kind,
        detail,
        answerable: true,
        opened_at: txn.now,
    });
    if thread.ask(approval) {
        add_item(txn, &thread, &text)?;
        runs::save(txn, &mut thread, None)?;
    }
    Ok(None)
}

/// Closes the open approval or question unanswered. Returns false if it has been answered.
pub fn withdraw(txn: &mut Txn<'_>, id: &ThreadId) -> Result<bool> {
    let mut thread = lookup::load_thread(txn, id)?;
    let kind = thread.run().question().map_or(ItemKind::Approval, |_| ItemKind::Question);
    let was_open = thread.withdraw();
    if was_open {
        transcript::add(txn, &thread, kind, "withdrawn by the agent", None)?;
        runs::save(txn, &mut thread, None)?;
    }
    Ok(was_open)
}

/// What a person on the caller's machine allowed lasts only while the grant lets that person answer.
fn is_allowed(txn: &Txn<'_>, thread: &Thread, command: &str) -> Result<bool> {
    let Some(by_owner) = thread.allowed_commands.get(&fingerprint(command)) else {
        return Ok(false);
    };
    let grant = grants::active_origin(txn, thread.facts())?;
    Ok(*by_owner || grant.is_some_and(|grant| grant.approvals == Answerer::Caller))
}

/// The first answer wins: it closes the approval, and the next finds none.
pub(crate) fn answer(
    txn: &mut Txn<'_>,
    actor: &Actor,
    approval: &Approval,
    request: &AnswerApproval,
) -> Result<()> {
    let mut thread = lookup::load_thread(txn, &approval.thread_id)?;
    let permit = lookup::reach(txn, actor, thread.facts())?.answer()?;
    request.message.iter().try_for_each(|message| limits::REASON.check_text(message))?;
    if request.allow && request.for_thread {
        if approval.kind != ApprovalKind::Command || thread.allowed_commands.len() >= REMEMBERED {
            let message = format!(
                "only commands without input or variables, and at most {REMEMBERED} of them, can be allowed for a whole thread"
            );
            return refuse(Error::invalid(message).help("approve it without --for-thread"));
        }
        let by_owner = matches!(actor, Actor::Owner);
        thread.allowed_commands.insert(fingerprint(&approval.detail), by_owner);
    }
    let reason = request.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
    let (answer, text) = match request.allow {
        true => (Answer::Allow, format!("approved by {actor}")),
        false => (
            Answer::Deny { message: request.message.clone() },
            format!("denied by {actor}{reason}"),
        ),
    };
    add_item(txn, &thread, &text)?;
    audit_answer(txn, actor, request.allow, approval)?;
    let effect = thread.answer(&permit, answer);
    runs::save(txn, &mut thread, effect)
}

pub fn audit_answer(
    txn: &mut Txn<'_>,
    actor: &Actor,
    allow: bool,
    approval: &Approval,
) -> Result<()> {
    let Approval { label, kind, detail, thread_id, .. } = approval;
    let action = if allow { Action::Approved } else { Action::Denied };
    let message = format!("{action} on \"{label}\" the {kind}: {}", one_line(detail, 500));
    audit::record(txn, actor, action, About::thread(thread_id), message)
}

fn add_item(txn: &mut Txn<'_>, thread: &Thread, text: &str) -> Result<()> {
    transcript::add(txn, thread, ItemKind::Approval, text, None)
}
