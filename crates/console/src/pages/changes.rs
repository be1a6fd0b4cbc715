//! What a thread changed, as a diff. Git runs in this process, as it does for `envlink diff`.

use envlink_api::{Changes, GetTask, Task};
use envlink_policy::text::printable;
use envlink_policy::{Code, Error, Leftover, Result};
use envlink_worktree::{Checkout, DiffOptions};
use maud::{Markup, html};

use super::PageContext;
use super::thread_view::ThreadView;
use crate::icons::Icon;
use crate::parts::{self, Tone};

/// About ten thousand lines, past which a browser is slow and a reader is better off elsewhere.
const SHOWN_BYTES: usize = 400 << 10;
const FILE: &str = "diff --git ";

pub(super) async fn of(cx: &PageContext<'_>, work: &ThreadView, task: Option<&Task>) -> Markup {
    let is_open = task.is_some_and(|task| task.in_worktree && !task.status.is_final());
    let changes = match task {
        Some(task) if is_open => {
            match cx
                .call(GetTask {
                    task: task.task_id.to_string(),
                    or_child: false,
                    changes_so_far: true,
                })
                .await
            {
                Ok(task) => task.changes,
                Err(error) => return parts::error(&error),
            }
        }
        _ => task.and_then(|task| task.changes.clone()),
    };
    let Some(changes) = changes else { return none(cx, work) };
    let left_behind = Leftover::summary(&changes.left_behind, changes.left_behind_count)
        .filter(|_| !is_open)
        .map(|names| html! { p { "Left in its worktree: " (names) "." } });
    if changes.commit == changes.base_commit {
        let (title, text) = match left_behind {
            Some(left_behind) => ("No changes came back", left_behind),
            None if is_open => {
                ("It has changed nothing so far", html! { p { "Its worktree is as it found it." } })
            }
            None => ("It changed nothing", html! { p { "Its worktree is as it found it." } }),
        };
        return parts::empty(Icon::File, title, text);
    }
    let patch = match patch(changes.clone()).await {
        Ok(patch) => patch,
        Err(error) => return parts::error(&error),
    };
    let (shown, rest) = patch.split_at(patch.floor_char_boundary(SHOWN_BYTES));
    let lines = Vec::from_iter(shown.split_terminator('\n'));
    html! {
        @if let Some((branch, apply)) = changes.branch.as_ref().zip(changes.apply_command.as_ref()) {
            p.hint {
                code { (apply) } " brings these into your working tree. They are on the branch "
                code { (branch) }
                @if let Some(names) = changes.filtered.summary() {
                    ", except those to " (names) ", since a filter of yours applies there"
                }
                "."
            }
        } @else {
            p.hint { "This is its work so far. It can be applied once the task has ended." }
        }
        @if let Some(left_behind) = left_behind { (parts::callout(Tone::Plain, left_behind)) }
        @for lines in lines.chunk_by(|_, next| !next.starts_with(FILE)) { (file(lines)) }
        @if !rest.is_empty() {
            (parts::callout(Tone::Attention, html! {
                p {
                    (rest.len()) " more bytes are left out here. "
                    code { "envlink diff " (work.target()) } " shows them all."
                }
            }))
        }
    }
}

async fn patch(changes: Changes) -> Result<String> {
    let diff = move || {
        Checkout::at(&changes.checkout).diff(
            &changes.base_commit,
            &changes.commit,
            DiffOptions::default(),
        )
    };
    let patch = tokio::task::spawn_blocking(diff).await;
    let patch =
        patch.map_err(|_| Error::new(Code::OrchestrationError, "git could not be run"))??;
    Ok(String::from_utf8_lossy(&patch).into_owned())
}

fn file(lines: &[&str]) -> Markup {
    let body = lines.iter().position(|line| line.starts_with("@@")).unwrap_or(lines.len());
    let (heading, hunks) = lines.split_at(body);
    let count = |sign| hunks.iter().filter(|line| line.starts_with(sign)).count();
    // What the name and the counts do not say: a new mode, a move, or that the file is binary.
    let is_news =
        |line: &&str| ![FILE, "index ", "--- ", "+++ "].iter().any(|known| line.starts_with(known));
    html! {
        details.card.file open {
            summary {
                (Icon::File) b { (printable(name(heading.first().unwrap_or(&"")))) }
                span.added { "+" (count('+')) } span.removed { "−" (count('-')) }
            }
            (parts::diff(heading.iter().copied().filter(is_news).chain(hunks.iter().copied())))
        }
    }
}

/// The path in git's heading, or both of its paths if they differ.
fn name(heading: &str) -> &str {
    let paths = heading.trim_start_matches(FILE);
    let halves = paths.split_at_checked(paths.len() / 2);
    let old = halves.and_then(|(old, new)| {
        old.strip_prefix("a/").filter(|old| new.strip_prefix(" b/") == Some(old))
    });
    old.unwrap_or(paths)
}

fn none(cx: &PageContext<'_>, work: &ThreadView) -> Markup {
    let advice = match work.origin.as_ref().filter(|origin| *origin != cx.here()) {
        Some(origin) => format!(
            "This work came from {0}. If it runs in a worktree, its changes go back there, \
             and the console on {0} shows them.",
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

#[cfg(test)]
mod tests {
    use super::name;

    #[test]
    fn a_file_is_named_once_unless_it_moved() {
        assert_eq!(name("diff --git a/my b/notes.md b/my b/notes.md"), "my b/notes.md");
        assert_eq!(name("diff --git a/old b/new"), "a/old b/new");
    }
}
