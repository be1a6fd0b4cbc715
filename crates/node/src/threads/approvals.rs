//! Opening, listing and answering approvals.

use async_stream::try_stream;
use envlink_api::{AnswerApproval, Approvals, WatchApprovals};
use envlink_lifecycle::{Answer, Approval, ApprovalKind, ItemKind, Thread};
use envlink_mesh::crypto::{fingerprint, random};
use envlink_policy::text::{one_line, quoted};
use envlink_policy::{Actor, Answerer, Code, Error, Result, TaskId, ThreadId, limits};
use envlink_providers::{Question, QuestionKind};
use envlink_store::{Action, LinkRecord};
use futures::Stream;

use super::transcript;
use crate::credentials::Credentials;
use crate::lookup::{self, Route};
use crate::node::Node;
use crate::signals::Topic;
use crate::step::{About, Step};
use crate::{links, tasks};

/// How many commands a thread remembers as allowed.
const REMEMBERED: usize = 256;

pub(super) enum Asked {
    Open,
    /// A person allowed this exact command for the whole thread.
    AllowedBefore,
}

/// An open approval, and the way to it.
struct Pending {
    approval: Approval,
    route: Route,
    task: Option<TaskId>,
}

pub(super) fn open(step: &mut Step<'_>, id: &ThreadId, question: Question) -> Result<Asked> {
    let (mut thread, host) = (super::load(step, id)?, &step.node.host);
    let kind = match question.kind {
        QuestionKind::Command => ApprovalKind::Command,
        QuestionKind::Edit => ApprovalKind::Edit,
        QuestionKind::Read => ApprovalKind::Read,
        QuestionKind::Other => ApprovalKind::Other,
    };
    if kind == ApprovalKind::Command
        && thread.may_act()
        && is_allowed(step, &thread, &question.detail)
    {
        transcript::add_from(
            step,
            &thread,
            ItemKind::Approval,
            &format!("allowed for this thread: {}", question.detail),
            None,
        )?;
        return Ok(Asked::AllowedBefore);
    }
    let text = format!("needs approval ({kind}): {}", question.detail);
    let approval = Approval {
        approval_id: random()?.into(),
        environment_id: host.environment_id.clone(),
        label: host.label.clone(),
        thread_id: id.clone(),
        kind,
        detail: question.detail,
        answerable: true,
        opened_at: step.now,
    };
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

/// Records an answer that the owner gave from here, and returns once the approval is off the list.
pub(crate) async fn answered_elsewhere(
    node: &Node,
    approval: Approval,
    allowed: bool,
) -> Result<()> {
    let (changes, id) = (node.signals.subscribe([Topic::Approvals]), approval.approval_id.clone());
    let action = if allowed { Action::Approved } else { Action::Denied };
    node.step(move |step| audit(step, &Actor::Owner, action, &approval)).await?;
    let closed = async {
        loop {
            let open = node.step(|step| pending(step, &Actor::Owner)).await?;
            if open.iter().all(|open| open.approval.approval_id != id) {
                return Ok(());
            }
            changes.changed().await;
        }
    };
    tokio::time::timeout(limits::LINK_PATIENCE, closed).await.unwrap_or(Ok(()))
}

fn audit(step: &Step<'_>, actor: &Actor, action: Action, approval: &Approval) -> Result<()> {
    let message = format!(
        "{action} on \"{}\" the {}: {}",
        approval.label,
        approval.kind,
        one_line(&approval.detail, 500)
    );
    step.audit(actor, action, About::thread(&approval.thread_id), message)
}

pub(crate) fn check_answerable(approval: &Approval, link: &LinkRecord) -> Result<()> {
    if approval.answerable {
        return Ok(());
    }
    let (label, known_as, id) = (&link.peer.label, &link.terms.known_as, &approval.approval_id);
    Err(Error::denied(format!("the link to \"{label}\" does not let this machine answer that approval"))
        .help(format!("on {} run `envlink approve {id}`, or on {label} allow it with `envlink access {known_as} --approvals caller`", approval.label))
        .link(link.reference()))
}

/// An open approval by its own id, or by that of its thread or task.
pub(crate) fn find(step: &Step<'_>, actor: &Actor, typed: &str) -> Result<(Approval, Route)> {
    let prefix = lookup::prefix(typed)?;
    let mut found = pending(step, actor)?;
    let local_task = step
        .tx
        .tasks
        .with_prefix(&prefix)?
        .into_iter()
        .find_map(|task| task.pending_approval().cloned());
    found.retain(|Pending { approval, task, .. }| {
        let ids = [
            Some(approval.approval_id.as_str()),
            Some(approval.thread_id.as_str()),
            task.as_ref().map(TaskId::as_str),
        ];
        ids.iter().flatten().any(|id| id.starts_with(&prefix))
            || local_task
                .as_ref()
                .is_some_and(|of_task| of_task.approval_id == approval.approval_id)
    });
    let found = lookup::unique(found, typed)?.ok_or_else(|| {
        Error::new(Code::ApprovalNotFound, format!("the approval {} is no longer open, or never was", quoted(typed)))
            .help("it may have been answered, or its run may have ended; `envlink approvals` lists the open ones")
    })?;
    Ok((found.approval, found.route))
}

pub(crate) fn watch(
    node: Node,
    who: Credentials,
    _: WatchApprovals,
) -> impl Stream<Item = Result<Approvals>> {
    try_stream! {
        let changes = node.signals.subscribe([Topic::Approvals]);
        let mut told = None;
        loop {
            let open = node.act(&who, |step, asker| {
                asker.actor.owner("list approvals")?;
                pending(step, &asker.actor)
            }).await?;
            let open = Approvals { approvals: open.into_iter().map(|open| open.approval).collect() };
            if told.replace(open.clone()).as_ref() != Some(&open) {
                yield open;
            }
            changes.changed().await;
        }
    }
}

/// The open approvals that `actor` may know of, oldest first: this machine's, and for its owner those
/// of tasks on other machines.
fn pending(step: &Step<'_>, actor: &Actor) -> Result<Vec<Pending>> {
    let here =
        step.tx.threads.waiting()?.into_iter().filter(|thread| actor.sees_thread(thread.facts()));
    let mut all: Vec<Pending> = here
        .filter_map(|thread| thread.run().approval().cloned())
        .map(|approval| Pending { approval, route: Route::Here, task: None })
        .collect();
    if matches!(actor, Actor::Owner) {
        for task in step.tx.tasks.waiting_elsewhere()? {
            let Some(link) =
                task.link.as_ref().map(|peer| lookup::link_of(step, peer)).transpose()?
            else {
                continue;
            };
            // Work that came back to this machine shows its approval twice, and the first is the real one.
            let approval = tasks::pending_approval(&task, Some(&link)).filter(|approval| {
                all.iter().all(|known| known.approval.approval_id != approval.approval_id)
            });
            all.extend(approval.map(|approval| Pending {
                approval,
                route: Route::Link(link.into()),
                task: Some(task.id),
            }));
        }
    }
    all.sort_by_key(|open| open.approval.opened_at);
    Ok(all)
}
