//! `threads`, `configure` and `mode`.

use std::collections::{HashMap, HashSet};

use envlink_api::{ConfigureThread, ListThreads, SetMode, Thread};
use envlink_client::Client;
use envlink_policy::{EnvironmentId, InteractionMode, Result, RuntimeMode, ThreadId};

use super::pages::Pages;
use crate::output::{Exit, Output};
use crate::table::{in_sandbox, or_dash, table};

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
#[command(after_help = "Example:\n  envlink configure 3f9a --provider codex")]
#[command(group(clap::ArgGroup::new("change").required(true).multiple(true)))]
pub(crate) struct Configure {
    /// The task's or thread's id
    id: String,
    /// The machine that the thread runs on, if it is not the thread of a task from here
    #[arg(long, value_name = "PEER")]
    on: Option<String>,
    /// The agent for its next turns [default: the same]
    #[arg(long, group = "change")]
    provider: Option<String>,
    /// That agent's model [default: the agent's own]
    #[arg(long, group = "change")]
    model: Option<String>,
    /// How hard that model thinks; alone, it keeps the model [default: the agent's own]
    #[arg(long, group = "change")]
    effort: Option<String>,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink mode 3f9a auto-accept-edits")]
pub(crate) struct Mode {
    /// The task's or thread's id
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

/// A peer can claim any parent id, including a local thread's, so the key includes the machine.
type Key<'a> = (&'a EnvironmentId, &'a ThreadId);

fn key(thread: &Thread) -> Key<'_> {
    (&thread.environment_id, &thread.thread_id)
}

impl Configure {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let Self { id: thread, on: environment, provider, model, effort } = self;
        let request =
            ConfigureThread { environment, thread, provider, model, effort, ..Default::default() };
        output.result(&client.call(request).await?, |thread| {
            format!("You {}.", thread.note.as_deref().unwrap_or("configured the thread"))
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
    let plan = if thread.interaction_mode == InteractionMode::Plan { ", plan" } else { "" };
    format!("{}{}{plan}", thread.runtime_mode, in_sandbox(thread.sandboxed))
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
            sandboxed: false,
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
            effort: None,
            delegated_from: parents_machine.map(|machine| ThreadRef {
                environment_id: machine.into(),
                thread_id: [0; 10].into(),
            }),
            launched_by: None,
            link_origin: None,
            claimed_path: Vec::new(),
            pending_approval: None,
            pending_question: None,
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
