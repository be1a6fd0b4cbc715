//! `threads`, `send` and `mode`.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use envlink_api::{ListThreads, SendMessage, SetMode, Thread};
use envlink_client::Client;
use envlink_lifecycle::SendMode;
use envlink_policy::{EnvironmentId, InteractionMode, Result, RuntimeMode, ThreadId};

use super::pages::Pages;
use crate::input;
use crate::output::{self, Exit, Output};
use crate::table::{or_dash, table};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink threads --on box")]
pub(crate) struct Threads {
    /// The machine to ask [default: this one]
    #[arg(long, value_name = "PEER")]
    on: Option<String>,
    /// Only the threads of this project
    #[arg(long)]
    project: Option<String>,
    #[command(flatten)]
    pages: Pages,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink send 3f9a 'now add a test for it'")]
pub(crate) struct Send {
    id: String,
    /// The message, or - to read it from standard input
    message: String,
    /// The machine that the thread runs on, if no task here leads to it
    #[arg(long, value_name = "PEER")]
    on: Option<String>,
    /// Send a file along; repeat for up to 8
    #[arg(long = "attach", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Cut the turn under way short, instead of waiting for its end
    #[arg(long)]
    restart: bool,
    /// Merge your newer edits into its worktree first; on a conflict nothing is changed or run
    #[arg(long)]
    sync: bool,
    /// Makes the command safe to repeat
    #[arg(long)]
    key: Option<String>,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink mode 3f9a auto-accept-edits")]
pub(crate) struct Mode {
    id: String,
    /// approval-required, auto-accept-edits, auto or full-access
    mode: RuntimeMode,
}

impl Threads {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let fetch = async |page| {
            let request =
                ListThreads { environment: self.on.clone(), project: self.project.clone(), page };
            client.call(request).await.map(|list| (list.threads, list.next_cursor))
        };
        let (threads, next_cursor) = self.pages.read(output, fetch).await?;
        output.result(&envlink_api::Threads { threads, next_cursor }, |list| {
            let rows = tree(&list.threads).into_iter().map(|(depth, thread)| {
                let branch = if depth == 0 {
                    String::new()
                } else {
                    format!("{}└ ", "  ".repeat(depth - 1))
                };
                [
                    format!("{branch}{}", thread.thread_id),
                    thread.status.to_string(),
                    modes(thread),
                    thread.provider_instance_id.to_string(),
                    or_dash(thread.project_id.as_ref()),
                    or_dash(origin(thread)),
                    thread.title.clone(),
                ]
            });
            table(
                ["THREAD", "STATUS", "MODE", "PROVIDER", "PROJECT", "FROM", "TITLE"],
                rows,
                "No threads yet.",
            )
        })
    }
}

/// Each thread with its depth, children after their parent. One whose parent is elsewhere is a root.
fn tree(threads: &[Thread]) -> Vec<(usize, &Thread)> {
    let listed: HashSet<Key<'_>> = threads.iter().map(key).collect();
    let mut children: HashMap<Option<Key<'_>>, Vec<&Thread>> = HashMap::new();
    for thread in threads {
        let parent = thread.delegated_from.as_ref();
        let parent = parent.map(|parent| (&parent.environment_id, &parent.thread_id));
        children.entry(parent.filter(|parent| listed.contains(parent))).or_default().push(thread);
    }
    let mut stack: Vec<_> =
        children.remove(&None).into_iter().flatten().rev().map(|root| (0, root)).collect();
    let mut rows = Vec::new();
    while let Some((depth, thread)) = stack.pop() {
        rows.push((depth, thread));
        stack.extend(
            children
                .remove(&Some(key(thread)))
                .into_iter()
                .flatten()
                .map(|child| (depth + 1, child)),
        );
    }
    rows
}

/// A peer names its thread's parent as it likes, so an id alone could be that of a thread here.
type Key<'a> = (&'a EnvironmentId, &'a ThreadId);

fn key(thread: &Thread) -> Key<'_> {
    (&thread.environment_id, &thread.thread_id)
}

impl Send {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let mode = if self.restart { SendMode::Restart } else { SendMode::Auto };
        let request = SendMessage {
            environment: self.on,
            target: self.id,
            message: input::text(self.message)?,
            mode,
            key: self.key,
            files: input::paths(self.files),
            sync: self.sync,
        };
        output.result(&client.call(request).await?, |sent| {
            let note = sent
                .note
                .as_ref()
                .map(|note| format!(": {}", output::with_flags(note)))
                .unwrap_or_default();
            let task = sent
                .task_id
                .as_ref()
                .map(|id| format!(" `envlink show {id} --follow` streams the answer."));
            format!("Sent ({}){note}.{}", sent.delivery, task.unwrap_or_default())
        })
    }
}

impl Mode {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        output.result(&client.call(SetMode { target: self.id, mode: self.mode }).await?, |thread| {
            let note =
                thread.note.as_deref().filter(|_| !thread.status.is_final()).unwrap_or_default();
            format!("Thread {} now runs in {}.\n{note}", thread.thread_id, thread.runtime_mode)
        })
    }
}

pub(super) fn modes(thread: &Thread) -> String {
    match thread.interaction_mode {
        InteractionMode::Plan => format!("{}, plan", thread.runtime_mode),
        InteractionMode::Default => thread.runtime_mode.to_string(),
    }
}

/// The link that a thread came over, and where that peer says it had the work from.
pub(super) fn origin(thread: &Thread) -> Option<String> {
    let peer = &thread.link_origin.as_ref()?.label;
    let path: Vec<_> = thread.claimed_path.iter().map(|hop| hop.label.as_str()).collect();
    Some(match path.is_empty() {
        true => peer.to_string(),
        false => format!("{peer} (from {}, {peer} says)", path.join(", from ")),
    })
}

#[cfg(test)]
mod tests {
    use envlink_lifecycle::Status;
    use envlink_policy::{ProviderId, ThreadRef};
    use jiff::Timestamp;

    use super::*;

    const HERE: [u8; 32] = [0; 32];
    const ELSEWHERE: [u8; 32] = [1; 32];

    /// Its parent, if it has one, is the thread 0 of that machine.
    fn thread(id: u8, parents_machine: Option<[u8; 32]>) -> Thread {
        Thread {
            thread_id: [id; 10].into(),
            environment_id: HERE.into(),
            title: String::new(),
            project_id: None,
            status: Status::Running,
            runtime_mode: RuntimeMode::Auto,
            interaction_mode: InteractionMode::Default,
            limited_by: Vec::new(),
            provider_instance_id: ProviderId::shell(),
            model: None,
            delegated_from: parents_machine.map(|machine| ThreadRef {
                environment_id: machine.into(),
                thread_id: [0; 10].into(),
            }),
            launched_by: None,
            link_origin: None,
            claimed_path: Vec::new(),
            pending_approval: None,
            error: None,
            note: None,
            created_at: Timestamp::UNIX_EPOCH,
            last_activity_at: Timestamp::UNIX_EPOCH,
            context: None,
        }
    }

    #[test]
    fn a_thread_is_not_put_under_a_namesake_of_its_parent() {
        let threads = [thread(0, None), thread(1, Some(HERE)), thread(2, Some(ELSEWHERE))];
        let depths = Vec::from_iter(tree(&threads).into_iter().map(|(depth, _)| depth));
        assert_eq!(depths, [0, 1, 0]);
    }
}
