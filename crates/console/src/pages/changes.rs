//! What a thread changed, as a diff, and the ways to bring it here. Git runs in this process, as it does for
//! `envlink diff`.

use std::path::Path;

use envlink_api::{Changes, GetTask, Task};
use envlink_policy::text::printable;
use envlink_policy::{Leftover, Listing, Result, protected};
use envlink_worktree::DiffOptions;
use maud::{Markup, html};

use super::thread_view::ThreadView;
use super::{PageContext, patch};
use crate::checkout::in_checkout;
use crate::icons::Icon;
use crate::parts::{self, Tone};

pub(super) async fn of(cx: &PageContext<'_>, work: &ThreadView, task: Option<&Task>) -> Markup {
    let Some(task) = task else { return none(cx, work) };
    html! {
        (diff(cx, work, task).await.unwrap_or_else(|error| parts::error(&error)))
        @if cx.may_start() { (fetch_form(task)) }
    }
}

async fn diff(cx: &PageContext<'_>, work: &ThreadView, task: &Task) -> Result<Markup> {
    let is_open = task.in_worktree && !task.status.is_final();
    let so_far = GetTask { task: task.task_id.to_string(), or_child: false, changes_so_far: true };
    let changes = if is_open { cx.call(so_far).await?.changes } else { task.changes.clone() };
    let Some(changes) = changes else { return Ok(none(cx, work)) };
    let left_behind = Leftover::summary(&changes.left_behind, changes.left_behind_count)
        .filter(|_| !is_open)
        .map(|names| html! { p { "Left in its worktree: " (printable(&names)) "." } });
    if changes.commit == changes.base_commit {
        let untouched = html! { p { "Its worktree is unchanged." } };
        let (title, text) = match left_behind {
            Some(left_behind) => ("No changes came back", left_behind),
            None if is_open => ("It has changed nothing so far", untouched),
            None => ("It changed nothing", untouched),
        };
        return Ok(parts::empty(Icon::File, title, text));
    }

    let (text, paths, is_applied) =
        in_checkout(changes.clone(), |checkout, Changes { base_commit, commit, .. }| {
            let text = checkout.diff(base_commit, commit, DiffOptions::default())?;
            Ok((
                text,
                checkout.changed(base_commit, commit)?,
                checkout.has_applied([base_commit, commit])?,
            ))
        })
        .await?;
    let risky =
        Listing::from_iter(paths.into_iter().filter(|path| protected::includes(Path::new(path))));
    let from = cx.query.get("from").and_then(|typed| typed.parse().ok()).unwrap_or(0);
    Ok(html! {
        @match &changes.branch {
            Some(branch) => (apply_form(cx, task, &changes, branch, is_applied)),
            None => p.hint { "This is its work so far. It can be applied once the task has ended." },
        }
        @if let Some(names) = risky.summary() {
            (parts::callout(Tone::Attention, html! { p { "It changed " (printable(&names)) ", which can make a tool run programs here." } }))
        }
        @if let Some(left_behind) = left_behind { (parts::callout(Tone::Plain, left_behind)) }
        (patch::page(&String::from_utf8_lossy(&text), from, &format!("{}/changes", work.address())))
    })
}

fn apply_form(
    cx: &PageContext<'_>,
    task: &Task,
    changes: &Changes,
    branch: &str,
    is_applied: bool,
) -> Markup {
    html! {
        form.card.ending id="apply" data-action="apply" {
            (parts::hidden("target", &task.task_id))
            (parts::hidden("commit", &changes.commit))
            p {
                b { @if is_applied { "Applied to " } @else { "Not yet applied to " } (printable(&changes.checkout.to_string_lossy())) }
                "They are on the branch " code { (printable(branch)) }
                @if let Some(names) = changes.filtered.summary() {
                    ", except those to " (printable(&names)) ", since a filter of yours applies there"
                }
                "."
            }
            @if cx.may_start() {
                div.buttons {
                    @if is_applied {
                        button.button id="undo" name="undo" value="yes" { "Undo" }
                    } @else {
                        button.button id="with-commits" name="commits" value="yes" title="Also puts its commits on your branch" { "Apply with commits" }
                        button.button.primary id="submit" { "Apply" }
                    }
                }
            }
            (parts::outcome())
        }
    }
}

fn fetch_form(task: &Task) -> Markup {
    html! {
        form.card.fetch id="fetch" data-action="fetch" {
            (parts::hidden("target", &task.task_id))
            label.field {
                span { "Fetch a file " small { "from the folder in which it ran, ignored or not" } }
                input type="text" name="path" required autocomplete="off" spellcheck="false" placeholder="target/report.html";
            }
            button.button { "Download" }
            (parts::outcome())
        }
    }
}

/// For a thread that has run since `task` ended, and so may have changes that no task has brought back.
pub(super) fn later_run(cx: &PageContext<'_>, work: &ThreadView, task: &Task) -> Markup {
    let content = html! {
        p { "It has run again on " (work.machine_name) " since this task ended, for a message from there." }
        @if cx.may_start() {
            form data-action="collect" {
                (parts::hidden("target", &task.task_id))
                button.button { "Fetch its latest changes" }
                (parts::outcome())
            }
        }
    };
    html! { @if task.in_worktree { div id="later-run" { (parts::callout(Tone::Plain, content)) } } }
}

fn none(cx: &PageContext<'_>, work: &ThreadView) -> Markup {
    let advice = match work.origin.as_ref().filter(|origin| *origin != cx.here()) {
        Some(origin) => format!(
            "This work came from {0}. If it runs in a worktree, its changes go back there when each task from {0} \
             ends. To get the changes that it makes for a message sent from here, open the thread in that machine's console.",
            cx.name(origin)
        ),
        None => {
            "A task that runs in a worktree has a diff once it has begun, unless it only plans. \
                 Any other works in the project's folder itself."
                .to_owned()
        }
    };
    parts::empty(Icon::File, "No changes to show", html! { p { (advice) } })
}
