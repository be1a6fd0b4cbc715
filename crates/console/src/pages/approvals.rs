//! Pending approvals.

use envlink_api::{GetThreadTasks, Overview};
use envlink_lifecycle::{Approval, ApprovalKind};
use envlink_policy::ThreadRef;
use envlink_policy::text::{one_line, printable};
use futures::future::join_all;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::thread_view::{self, ThreadView};
use super::{PageContext, closed, question, tree};
use crate::icons::Icon;
use crate::parts;

/// Each takes a call or two to describe. The rest move up as these are answered.
const SHOWN: usize = 20;

pub(super) async fn cards(cx: &PageContext<'_>) -> Markup {
    let Overview { approvals, approval_count, .. } = cx.overview;
    let shown = &approvals[..approvals.len().min(SHOWN)];
    let rest = approval_count.saturating_sub(shown.len() as u64);
    let askers = join_all(shown.iter().map(|approval| asker(cx, approval)));
    let (askers, closed) = tokio::join!(askers, closed::notes(cx, shown));
    html! {
        @for (approval, asker) in shown.iter().zip(askers) { (card(cx, approval, asker.as_ref())) }
        @if rest > 0 { p.hint { "And " (rest) " more waiting." } }
        @for question in &cx.overview.questions { (question::card(question)) }
        (closed)
    }
}

/// The thread that asks, if this machine has a task for it or a way to it.
async fn asker(cx: &PageContext<'_>, approval: &Approval) -> Option<ThreadView> {
    let (environment_id, thread_id) = (approval.environment_id.clone(), approval.thread_id.clone());
    let thread = ThreadRef { environment_id, thread_id };
    if let Ok(asker) = tree::describe(cx, &thread).await {
        return Some(asker);
    }
    let task = cx.call(GetThreadTasks { thread }).await.ok()?.given?;
    Some(ThreadView::of_task(cx, task))
}

pub(super) fn card(
    cx: &PageContext<'_>,
    approval: &Approval,
    asker: Option<&ThreadView>,
) -> Markup {
    let Approval { approval_id: id, label, kind, detail, .. } = approval;
    html! {
        article.card.approval id={ "approval-" (id) } data-reveal[cx.query.get("approval") == Some(id.as_str())] {
            header {
                (Icon::Shield)
                h2 { (request_phrase(*kind)) " on " (label) }
                (parts::time(approval.opened_at))
            }
            p.facts {
                @if let Some(asker) = asker {
                    @if asker.opens { a href=(asker.address()) { (asker.title) } } @else { span { (asker.title) } }
                    span { (thread_view::place(asker.project.as_ref())) }
                    @if let Some(provider) = &asker.provider { span { (provider) } }
                } @else {
                    span { "thread " (approval.thread_id) }
                }
            }
            @if *kind == ApprovalKind::Edit {
                (parts::folded_diff(detail))
            } @else {
                // A browser drops a line break that opens a `pre`.
                pre.detail { span { (printable(detail)) } }
            }
            @if approval.answerable { (answers(approval)) } @else {
                p.elsewhere {
                    (Icon::Lock)
                    span {
                        "This is answered on " b { (label) } ": in its console, or with "
                        code { "envlink approve " (approval.id_to_answer()) }
                    }
                }
            }
        }
    }
}

fn answers(approval: &Approval) -> Markup {
    html! {
        form.answers data-action="answer" {
            (parts::hidden("approval", &approval.approval_id))
            // Enter in the reason presses a form's first button, which therefore denies.
            div.refusal {
                input type="text" name="reason" aria-label="Reason for a denial" autocomplete="off"
                    placeholder="Reason, if you deny";
                button.button name="verdict" value="deny" { "Deny" }
            }
            div.buttons {
                @if let Some(what) = approval.kind.for_thread() {
                    button.button name="verdict" value="allow-for-thread"
                        title={ "Also allows " (what) " for the rest of this thread" } {
                        "Always in this thread"
                    }
                }
                button.button.primary name="verdict" value="allow" { (Icon::Check) "Approve" }
            }
            (parts::outcome())
        }
    }
}

/// What the browser's notification says.
pub(super) fn notification(approval: &Approval) -> Value {
    let title = format!("{} on {}", request_phrase(approval.kind), approval.label);
    json!({ "id": approval.approval_id, "title": title, "body": one_line(&approval.detail, 120) })
}

fn request_phrase(kind: ApprovalKind) -> &'static str {
    match kind {
        ApprovalKind::Command => "Run a command",
        ApprovalKind::Edit => "Make an edit",
        ApprovalKind::Read => "Read a file",
        ApprovalKind::Other => "Use a tool",
        ApprovalKind::Unknown => "An action of an unknown kind",
    }
}
