//! One thread: what it is, what it has said, and the ways to answer or stop it.

use std::time::Duration;

use envlink_api::{GetTask, GetThreadTasks, Task, ThreadDetails, WatchThread};
use envlink_lifecycle::{Approval, Position, Question, Status, Usage};
use envlink_policy::text::{one_line, quoted};
use envlink_policy::{Code, Error, Result, RuntimeMode, ThreadRef};
use futures::StreamExt;
use maud::{Markup, html};

use super::thread_view::{self, ThreadView};
use super::{
    Page, PageContext, approvals, changes, closed, composer, question, threads, transcript, window,
};
use crate::icons::Icon;
use crate::parts::{self, Tone, property};
use crate::prose;

/// How soon a thread is asked for again when it cannot be watched.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tab {
    Transcript,
    Changes,
}

/// The task's thread, or the task alone until it has one.
pub(super) async fn of_task(cx: &PageContext<'_>, id: &str) -> Result<Page> {
    let task =
        cx.call(GetTask { task: id.to_owned(), or_child: false, changes_so_far: false }).await?;
    let child = task.child_thread_id.clone();
    let work = ThreadView::of_task(cx, task);
    match child {
        Some(thread_id) => {
            page(cx, ThreadRef { environment_id: work.machine, thread_id }, Tab::Transcript).await
        }
        None => Ok(Page {
            body: html! { (heading(cx, &work, None)) (ending(&work)) },
            title: work.title,
        }),
    }
}

pub(super) async fn page(cx: &PageContext<'_>, thread: ThreadRef, tab: Tab) -> Result<Page> {
    let around = if tab == Tab::Changes {
        Some(0)
    } else {
        cx.query.get("around").map(position).transpose()?
    };
    let given = cx.call(GetThreadTasks { thread: thread.clone() }).await?.given;
    // The watch comes first, so that no change falls between the two.
    let read = async { Ok((watch(cx, &thread).await?, window::read(cx, &thread, around).await?)) };
    let (work, details, said) = match (cx.ask(&thread.environment_id, read).await, &given) {
        (Ok((details, (shown, window))), _) => {
            let work = ThreadView::of_thread(cx, shown);
            let latest = details.as_ref().map_or(0, |details| details.last_position);
            let said = transcript::render(&work, &window, latest);
            (work, details, said)
        }
        (Err(error), Some(task)) => {
            let mut work = ThreadView::of_task(cx, task.clone());
            // The note of an open task already describes this error, and what it means for the task.
            let note = work.note.take_if(|note| note.starts_with(&error.message));
            let said = last_known(&work, task, &note.unwrap_or(error.message));
            (work, None, said)
        }
        (Err(error), None) => return Err(error),
    };

    let changed = given.as_ref().and_then(|task| task.changes.as_ref());
    let current = |own| (own == tab).then_some("page");
    let body = html! {
        (heading(cx, &work, details.as_ref().and_then(|details| details.usage)))
        nav.tabs aria-label="Views of the thread" {
            a href=(work.address()) aria-current=[current(Tab::Transcript)] { "Transcript" }
            a href={ (work.address()) "/changes" } aria-current=[current(Tab::Changes)] {
                "Changes"
                @if let Some(changes) = changed { span.count.plain { (changes.file_count) } }
            }
        }
        @if let Some(task) = given.as_ref().filter(|_| details.as_ref().is_some_and(|details| details.has_later_run)) {
            (changes::later_run(cx, &work, task))
        }
        @match tab {
            Tab::Changes => (changes::of(cx, &work, given.as_ref()).await),
            Tab::Transcript => { (said) (below_transcript(cx, &work, given.as_ref(), details).await) }
        }
    };
    Ok(Page { title: work.title, body })
}

/// What is around the thread. Its next change renders the page again.
async fn watch(cx: &PageContext<'_>, thread: &ThreadRef) -> Result<Option<ThreadDetails>> {
    let request = WatchThread {
        environment: Some(thread.environment_id.to_string()),
        thread: thread.thread_id.to_string(),
    };
    let watching = async {
        let mut changes = cx.clients.plain.stream(request).await?;
        let details = changes.next().await.transpose()?;
        cx.rerender_on(async move { drop(changes.next().await) });
        Ok(details)
    };
    watching.await.or_else(|error: Error| {
        let can_be_read = error.code == Code::LinkIncompatible;
        if can_be_read || error.retryable {
            cx.rerender_on(tokio::time::sleep(PAUSE));
        }
        if can_be_read { Ok(None) } else { Err(error) }
    })
}

async fn below_transcript(
    cx: &PageContext<'_>,
    work: &ThreadView,
    given: Option<&Task>,
    details: Option<ThreadDetails>,
) -> Markup {
    let children = details.into_iter().flat_map(|details| details.children);
    let children =
        Vec::from_iter(children.map(|task| ThreadView::of_child(cx, &work.machine, task)));
    let open = open_approvals(cx, work, &children, given);
    let asker = |approval: &Approval| {
        std::iter::once(work)
            .chain(&children)
            .find(|own| own.target() == approval.thread_id.as_str())
    };
    let is_closed = cx
        .query
        .get("approval")
        .is_some_and(|id| open.iter().all(|own| own.approval_id.as_str() != id));
    let closed = closed::notes(cx, &open).await;
    html! {
        (ending(work))
        @for approval in &open { (approvals::card(cx, approval, asker(approval))) }
        @if let Some(asked) = open_question(work, given) { (question::card(asked)) }
        @if is_closed && closed.0.is_empty() {
            div id="answered" data-reveal { (parts::callout(Tone::Plain, html! { p { "That approval is no longer pending." } })) }
        }
        (closed)
        (composer::form(cx, work, given.is_some_and(|task| task.in_worktree)))
        @if !children.is_empty() {
            section id="children" {
                header.section { h2 { "Its children" } }
                (threads::rows(cx, &children))
            }
        }
    }
}

/// Its own and those below it. One on another machine can be answered from here only if this node has been
/// told of it.
fn open_approvals(
    cx: &PageContext<'_>,
    work: &ThreadView,
    children: &[ThreadView],
    given: Option<&Task>,
) -> Vec<Approval> {
    let below =
        given.and_then(|task| task.pending_approval.as_ref()).map(|open| open.approval_id.as_str());
    let is_its = |approval: &&Approval| {
        let asker = ThreadRef {
            environment_id: approval.environment_id.clone(),
            thread_id: approval.thread_id.clone(),
        };
        let id = Some(approval.approval_id.as_str());
        id == below
            || id == cx.query.get("approval")
            || std::iter::once(work).chain(children).any(|own| own.is(&asker))
    };
    let mut all = Vec::from_iter(cx.overview.approvals.iter().filter(is_its).cloned());
    let own = work
        .approval
        .clone()
        .map(|approval| Approval { answerable: work.machine == *cx.here(), ..approval });
    for approval in given.and_then(|task| task.pending_approval.clone()).into_iter().chain(own) {
        if all.iter().all(|known| known.approval_id != approval.approval_id) {
            all.push(approval);
        }
    }
    all
}

fn open_question<'a>(work: &'a ThreadView, given: Option<&'a Task>) -> Option<&'a Question> {
    work.question.as_ref().or(given.and_then(|task| task.pending_question.as_ref()))
}

fn position(typed: &str) -> Result<Position> {
    typed.parse().map_err(|_| Error::invalid(format!("{} is not a position", quoted(typed))))
}

fn heading(cx: &PageContext<'_>, work: &ThreadView, usage: Option<Usage>) -> Markup {
    html! {
        header.page.thread id="thread" {
            (parts::back("#/threads", "Threads"))
            div.line {
                h1 { (work.title) }
                (parts::status(work.status))
                @if !work.status.is_final() && work.status != Status::CancelRequested { (stop(work)) }
            }
            (properties(cx, work, usage))
        }
    }
}

fn properties(cx: &PageContext<'_>, work: &ThreadView, usage: Option<Usage>) -> Markup {
    let starter = |ThreadRef { environment_id: machine, thread_id }: &ThreadRef| {
        let name = format!("a thread on {}", cx.name(machine));
        match cx.can_call(machine) {
            true => html! { a href=(thread_view::address(machine, thread_id)) { (name) } },
            false => html! { (name) },
        }
    };
    let model = work.model.as_ref().map(|model| one_line(model, 80)).unwrap_or_default();
    html! {
        dl.properties {
            (property("Machine", &work.machine_name))
            @if let Some(provider) = &work.provider {
                (property("Project", thread_view::place(work.project.as_ref())))
                (property("Provider", html! { (provider) " " small { (model) } }))
            }
            (property("Mode", html! { (work.modes()) " " small { (work.reason()) } (mode_form(cx, work)) }))
            @if let Some(parent) = &work.parent { (property("Delegated by", starter(parent))) }
            @if let Some(launcher) = &work.launcher { (property("Launched by", starter(launcher))) }
            @if let Some(origin) = work.origin.as_ref().filter(|origin| *origin != cx.here()) {
                (property("Came from", cx.name(origin)))
            }
            @if let Some(usage) = usage { (property("Usage", usage.to_string())) }
            (property("Started", parts::time(work.created_at)))
            (property("Id", html! { code.id { (work.target()) } }))
        }
    }
}

/// Only a machine's owner sets the modes of its threads.
fn mode_form(cx: &PageContext<'_>, work: &ThreadView) -> Markup {
    let Some(mode) = work.mode.filter(|_| cx.is_owner() && work.machine == *cx.here()) else {
        return html! {};
    };
    html! {
        details.confirm.inline id="mode" {
            summary { "Change" span.spoken { " the mode" } }
            form.card data-action="mode" {
                (parts::hidden("target", work.target()))
                p { "It takes effect at once, also for the current run." }
                @for other in RuntimeMode::ALL.iter().filter(|other| **other != mode) {
                    button.button name="mode" value=(other) { (other) }
                }
                (parts::outcome())
            }
        }
    }
}

fn stop(work: &ThreadView) -> Markup {
    html! {
        details.confirm id="stop" {
            summary.button { (Icon::Stop) "Stop" }
            form.card data-action="stop" {
                (parts::hidden("machine", &work.machine)) (parts::hidden("target", work.target()))
                p {
                    "This stops the thread and everything that it delegated, on every machine. "
                    "Send a message to resume it."
                }
                button.button.danger { "Stop it and all below" }
                (parts::outcome())
            }
        }
    }
}

/// What the task here remembers, when the thread's machine cannot be asked.
fn last_known(work: &ThreadView, task: &Task, why: &str) -> Markup {
    html! {
        (parts::callout(Tone::Attention, html! {
            p { strong { "The transcript cannot be fetched." } " " (prose::sentence(why)) }
        }))
        @if task.summary.is_some() || !task.reports.is_empty() {
            ol.card.transcript tabindex="0" aria-label="What is known of it" {
                @for report in &task.reports {
                    li.is-report { b { "Report" } (transcript::reply(&report.text, work.is_shell())) }
                }
                @if let Some(summary) = &task.summary {
                    li.is-reply { b { "Last reply" } (transcript::reply(summary, work.is_shell())) }
                }
            }
        }
    }
}

fn ending(work: &ThreadView) -> Markup {
    html! {
        @if let Some(error) = &work.error { (parts::error(error)) }
        @else if let Some(note) = &work.note { (parts::callout(Tone::Plain, html! { p { (prose::sentence(note)) } })) }
    }
}
