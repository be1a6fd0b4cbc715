//! Opening and answering the approvals of this machine's threads.

use envlink_api::AnswerApproval;
use envlink_crypto::fingerprint;
use envlink_lifecycle::{Answer, Approval, ApprovalKind, ApprovalRequest, ItemKind, Thread};
use envlink_policy::text::one_line;
use envlink_policy::{Action, Actor, AllowedCommand, Answerer, Error, ThreadId, limits};

use super::runs;
use crate::audit::{self, About};
use crate::failure::{Result, refuse};
use crate::txn::Txn;
use crate::{grants, lookup, projects, received, transcript};

/// How many commands a thread remembers as allowed.
const REMEMBERED: usize = 256;

/// Stands for all of a thread's ordinary edits, among the digests of its commands.
const EDITS: &str = "edits";

/// Asks a person. Returns the answer at once if one has allowed it in advance.
pub fn open(txn: &mut Txn<'_>, id: &ThreadId, request: ApprovalRequest) -> Result<Option<Answer>> {
    let mut thread = lookup::load_thread(txn, id)?;
    let allowed = allowed_for(txn, &thread, &request)?.filter(|_| thread.may_act());
    let ApprovalRequest { kind, detail, .. } = request;
    if let Some(scope) = allowed {
        let what = if kind == ApprovalKind::Edit {
            detail.lines().next().unwrap_or_default()
        } else {
            &detail
        };
        add_item(txn, &thread, &format!("allowed for this {scope}: {what}"))?;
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

/// What the request has been allowed for in advance, if it has.
fn allowed_for(
    txn: &Txn<'_>,
    thread: &Thread,
    request: &ApprovalRequest,
) -> Result<Option<&'static str>> {
    let ApprovalRequest { kind, detail, is_ordinary, .. } = request;
    let grant = grants::active_origin(txn, thread.facts())?;
    // What a person on the caller's machine allowed lasts only while the grant lets that person answer.
    let caller_answers = grant.as_ref().is_some_and(|grant| grant.approvals == Answerer::Caller);
    let key = key_of(*kind, detail).filter(|_| *is_ordinary || *kind == ApprovalKind::Command);
    if key
        .and_then(|key| thread.allowed.get(&key))
        .is_some_and(|by_owner| *by_owner || caller_answers)
    {
        return Ok(Some("thread"));
    }
    if *kind != ApprovalKind::Command || !is_ordinary {
        return Ok(None);
    }
    let project = projects::of_place(txn, &thread.facts().place)?;
    let mut allowed = project.map(|project| project.allow_commands).unwrap_or_default();
    if AllowedCommand::cover(&allowed, detail) {
        return Ok(Some("project"));
    }
    allowed.extend(grant.into_iter().flat_map(|grant| grant.allow_commands));
    Ok(AllowedCommand::cover(&allowed, detail).then_some("link"))
}

/// The key under which a thread remembers an approval.
fn key_of(kind: ApprovalKind, detail: &str) -> Option<String> {
    kind.for_thread()?;
    Some(if kind == ApprovalKind::Edit { EDITS.to_owned() } else { fingerprint(detail) })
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
        let key =
            key_of(approval.kind, &approval.detail).filter(|_| thread.allowed.len() < REMEMBERED);
        let Some(key) = key else {
            let message = format!(
                "only edits, and at most {REMEMBERED} commands without input or variables, can be allowed for a whole thread"
            );
            return refuse(Error::invalid(message).help("approve it without --for-thread"));
        };
        *thread.allowed.entry(key).or_default() |= actor.is_person();
    }
    let scope = approval.kind.for_thread().filter(|_| request.for_thread);
    let scope =
        scope.map(|what| format!(", who allows {what} for the whole thread")).unwrap_or_default();
    let reason = request.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
    let (answer, text) = match request.allow {
        true => (Answer::Allow, format!("approved by {actor}{scope}")),
        false => (
            Answer::Deny { message: request.message.clone() },
            format!("denied by {actor}{reason}"),
        ),
    };
    add_item(txn, &thread, &text)?;
    audit_answer(txn, actor, request, approval)?;
    let effect = thread.answer(&permit, answer);
    runs::save(txn, &mut thread, effect)
}

pub fn audit_answer(
    txn: &mut Txn<'_>,
    actor: &Actor,
    &AnswerApproval { allow, for_thread, .. }: &AnswerApproval,
    approval: &Approval,
) -> Result<()> {
    let Approval { label, kind, detail, thread_id, .. } = approval;
    let action = if allow { Action::Approved } else { Action::Denied };
    let scope = if allow && for_thread { " (for the whole thread)" } else { "" };
    let message = format!("{action} on \"{label}\" the {kind}{scope}: {}", one_line(detail, 500));
    audit::record(txn, actor, action, About::thread(thread_id), message)
}

fn add_item(txn: &mut Txn<'_>, thread: &Thread, text: &str) -> Result<()> {
    transcript::add(txn, thread, ItemKind::Approval, text, None)
}
