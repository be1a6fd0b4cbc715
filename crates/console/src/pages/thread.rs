//! One thread: what it is, what it has said, and the ways to answer or stop it.

use std::time::Duration;

use envlink_api::{
    FollowThread, GetTask, GetThreadTasks, ReadThreadEnd, Task, ThreadTasks, Transcript,
};
use envlink_lifecycle::{Approval, Position, Status};
use envlink_policy::text::{one_line, printable, quoted};
use envlink_policy::{Error, ProviderId, Result, ThreadRef};
use futures::StreamExt;
use maud::{Markup, html};

use super::thread_view::{self, ThreadView};
use super::{Page, PageContext, approvals, changes, question, threads, transcript};
use crate::icons::Icon;
use crate::parts::{self, Tone, property};

/// How soon output is asked for again after its stream broke, if nothing else happens.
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
        None => {
            Ok(Page { body: html! { (heading(cx, &work)) (ending(&work)) }, title: work.title })
        }
    }
}

pub(super) async fn page(cx: &PageContext<'_>, thread: ThreadRef, tab: Tab) -> Result<Page> {
    let through = cx.query.get("through").map(position).transpose()?;
    let ThreadTasks { given, delegated } =
        cx.call(GetThreadTasks { thread: thread.clone() }).await?;
    let request = ReadThreadEnd {
        environment: Some(thread.environment_id.to_string()),
        thread: thread.thread_id.to_string(),
        through_position: through,
    };
    let (work, said) = match (cx.ask(&thread.environment_id, cx.call(request)).await, &given) {
        (Ok(end), _) => {
            if tab == Tab::Transcript && through.is_none() {
                follow(cx, &thread, &end);
            }
            let work = ThreadView::of_thread(cx, end.thread);
            let said = transcript::page(&work, end.items, end.has_more);
            (work, said)
        }
        (Err(error), Some(task)) => {
            let mut work = ThreadView::of_task(cx, task.clone());
            // The note of an open task already describes this error, and what it means for the task.
            let note = work.note.take_if(|note| note.starts_with(&error.message));
            (work, last_known(task, &note.unwrap_or(error.message)))
        }
        (Err(error), None) => return Err(error),
    };

    let asks = open_approval(cx, &thread, &work);
    let children = Vec::from_iter(delegated.into_iter().map(|task| ThreadView::of_task(cx, task)));
    let changed = given.as_ref().and_then(|task| task.changes.as_ref());
    let current = |own| (own == tab).then_some("page");
    let body = html! {
        (heading(cx, &work))
        nav.tabs aria-label="Views of the thread" {
            a href=(work.address()) aria-current=[current(Tab::Transcript)] { "Transcript" }
            a href={ (work.address()) "/changes" } aria-current=[current(Tab::Changes)] {
                "Changes" @if let Some(changes) = changed { span.count.plain { (changes.file_count) } }
            }
        }
        @if tab == Tab::Changes {
            (changes::of(cx, &work, given.as_ref()).await)
        } @else {
            (said)
            (ending(&work))
            @if let Some(approval) = &asks { (approvals::card(approval, Some(&work))) }
            @if let Some(asked) = &work.question { (question::card(asked)) }
            (composer(&work, given.as_ref().is_some_and(|task| task.in_worktree)))
            @if !children.is_empty() {
                section id="children" {
                    header.section { h2 { "Its children" } }
                    (threads::rows(cx, &children))
                }
            }
        }
    };
    Ok(Page { title: work.title, body })
}

/// One on another machine can be answered from here only if this node has been told of it.
fn open_approval(cx: &PageContext<'_>, thread: &ThreadRef, work: &ThreadView) -> Option<Approval> {
    let is_its = |approval: &&Approval| {
        approval.environment_id == thread.environment_id && approval.thread_id == thread.thread_id
    };
    let answerable = work.machine == *cx.here();
    let last_sent = cx.overview.approvals.iter().find(is_its).cloned();
    last_sent.or_else(|| work.approval.clone().map(|approval| Approval { answerable, ..approval }))
}

fn position(typed: &str) -> Result<Position> {
    typed.parse().map_err(|_| Error::invalid(format!("{} is not a position", quoted(typed))))
}

/// Renders the page again when the thread has new output. It reads only enough to notice that.
fn follow(cx: &PageContext<'_>, thread: &ThreadRef, shown: &Transcript) {
    let (client, status) = (cx.clients.plain.clone(), shown.thread.status);
    let request = FollowThread {
        environment: Some(thread.environment_id.to_string()),
        thread: thread.thread_id.to_string(),
        after_position: shown.next_position.unwrap_or(0),
        through_position: None,
        task_id: None,
        paced: false,
    };
    let continues_at = async move {
        let mut transcripts = client.stream(request).await?;
        while let Some(next) = transcripts.next().await.transpose()? {
            if !next.items.is_empty() || next.thread.status != status {
                return Result::<()>::Ok(());
            }
        }
        // The thread has ended. If a task or message resumes it, the overview changes.
        futures::future::pending().await
    };
    cx.rerender_on(async {
        if continues_at.await.is_err() {
            tokio::time::sleep(PAUSE).await;
        }
    });
}

fn heading(cx: &PageContext<'_>, work: &ThreadView) -> Markup {
    html! {
        header.page.thread id="thread" {
            (parts::back("#/threads", "Threads"))
            div.line {
                h1 { (work.title) }
                (parts::status(work.status))
                @if !work.status.is_final() && work.status != Status::CancelRequested { (stop(work)) }
            }
            (properties(cx, work))
        }
    }
}

fn properties(cx: &PageContext<'_>, work: &ThreadView) -> Markup {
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
            (property("Mode", html! { (work.modes()) " " small { (work.reason()) } }))
            @if let Some(parent) = &work.parent { (property("Delegated by", starter(parent))) }
            @if let Some(launcher) = &work.launcher { (property("Launched by", starter(launcher))) }
            @if let Some(origin) = work.origin.as_ref().filter(|origin| *origin != cx.here()) {
                (property("Came from", cx.name(origin)))
            }
            (property("Started", parts::time(work.created_at)))
            (property("Id", html! { code.id { (work.target()) } }))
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
                    "A message takes it up again."
                }
                button.button.danger { "Stop it and all below" }
                (parts::outcome())
            }
        }
    }
}

/// What the task here remembers, when the thread's machine cannot be asked.
fn last_known(task: &Task, why: &str) -> Markup {
    html! {
        (parts::callout(Tone::Attention, html! {
            p { strong { "The transcript cannot be fetched." } " " (parts::sentence(why)) }
        }))
        @if task.summary.is_some() || !task.reports.is_empty() {
            ol.card.transcript {
                @for report in &task.reports {
                    li.is-report { b { "Report" } pre { (printable(&report.text)) } }
                }
                @if let Some(summary) = &task.summary {
                    li.is-reply { b { "Its last words" } pre { (printable(summary)) } }
                }
            }
        }
    }
}

fn ending(work: &ThreadView) -> Markup {
    html! {
        @if let Some(error) = &work.error { (parts::error(error)) }
        @else if let Some(note) = &work.note { (parts::callout(Tone::Plain, html! { p { (parts::sentence(note)) } })) }
    }
}

fn composer(work: &ThreadView, can_sync: bool) -> Markup {
    let is_shell = work.provider.as_ref().is_some_and(ProviderId::is_shell);
    let prompt = if is_shell { "Run another command" } else { "Send a message" };
    html! {
        form.card.composer id="composer" data-action="send" {
            (parts::hidden("machine", &work.machine)) (parts::hidden("target", work.target()))
            textarea.mono[is_shell] name="message" rows="2" required aria-label=(prompt) placeholder=(prompt) {}
            div.buttons {
                small { kbd { "Ctrl" } " " kbd { "Enter" } " sends" }
                button.button.primary id="send" { "Send" }
                @if can_sync {
                    button.button id="sync" name="sync" value="yes" title="Merges your newer edits into its worktree first" {
                        "Sync and send"
                    }
                }
                @if work.plans && work.status.is_final() {
                    button.button id="proceed" name="proceed" value="yes" title="Takes it out of plan mode" { "Send and proceed" }
                }
                @if matches!(work.status, Status::Running | Status::Waiting) {
                    @if !is_shell {
                        button.button id="steer" name="mode" value="steer" title="Reaches the turn under way, if the agent can take that" { "Steer" }
                    }
                    button.button id="restart" name="mode" value="restart" title="Cuts the turn under way short" {
                        "Interrupt and send"
                    }
                }
            }
            (parts::outcome())
        }
    }
}
