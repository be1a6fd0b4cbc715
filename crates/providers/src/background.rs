//! The processes that an agent started during a turn and left running.

use std::collections::HashMap;

use envlink_platform::process_list::{self, Process};
use envlink_policy::text::quoted;
use envlink_policy::words;

const MAX_NAMED: usize = 5;

/// An agent's processes before a turn: its own, and the servers that it started with.
pub(crate) struct ProcessSnapshot {
    supervisor: u32,
    /// Each with its id as it knows it. `None` on a system that cannot list them all.
    pids: Option<HashMap<u32, u32>>,
}

impl ProcessSnapshot {
    pub(crate) async fn take(supervisor: u32) -> Self {
        let pids = below(supervisor)
            .await
            .map(|all| all.iter().map(|process| (process.pid, process.own_pid)).collect());
        Self { supervisor, pids }
    }

    /// The one of them that knows itself by this id, which is another in a sandbox.
    pub(crate) fn find(&self, own_pid: u32) -> Option<u32> {
        let Some(pids) = &self.pids else { return Some(own_pid) };
        pids.iter().find(|(_, own)| **own == own_pid).map(|(pid, _)| *pid)
    }

    /// The names of the processes that have started since, or `None` if they cannot be listed.
    ///
    /// An agent starts some of its servers late. They only answer it, so they are left out, if
    /// `servers_are_idle` says that a command cannot look like one. envlink's own is always left out.
    pub(crate) async fn started_since(&self, servers_are_idle: bool) -> Option<Vec<String>> {
        let (before, mut now) = (self.pids.as_ref()?, below(self.supervisor).await?);
        now.retain(|process| {
            let is_idle =
                process.is_server && (servers_are_idle || process.first_argument == "mcp");
            !is_idle && !before.contains_key(&process.pid)
        });
        Some(now.into_iter().map(|process| process.name).collect())
    }
}

/// What the task says of the tool calls or processes that were ended with its agent.
pub(crate) fn warning(running: Vec<String>, has_exited: bool) -> String {
    let names = names(running);
    if has_exited {
        format!("the agent exited after its turn, with {names} still running")
    } else {
        format!("the agent's turn ended with {names} still running, which envlink stopped")
    }
}

/// A short list of tool calls or processes, for a sentence.
pub(crate) fn names(mut running: Vec<String>) -> String {
    running.sort();
    running.dedup();
    let mut names: Vec<String> = running.iter().take(MAX_NAMED).map(|name| quoted(name)).collect();
    names
        .extend((running.len() > MAX_NAMED).then(|| format!("{} more", running.len() - MAX_NAMED)));
    words::list(&names, "and")
}

async fn below(supervisor: u32) -> Option<Vec<Process>> {
    tokio::task::spawn_blocking(move || process_list::descendants(supervisor)).await.ok()?
}
