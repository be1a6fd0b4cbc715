//! Looking after a node: its config, restarts and disk.

use std::time::Duration;

use envlink_policy::TaskId;
use jiff::Timestamp;

use crate::Thread;

messages! {
    Reload = v1::ReloadRequest {}

    Drain = v1::DrainRequest {}

    Draining = v1::Draining { threads: Vec<Thread> }

    #[derive(Default)]
    RemoveTasks = v1::RemoveTasksRequest {
        task: String,
        all: bool,
        older_than: Option<Duration>,
        cursor: Option<String>,
        force: bool,
        dry_run: bool,
    }
}

answers! {
    Reloaded = v1::Reloaded { changed: Vec<String>, needs_restart: Vec<String> }

    #[derive(Default)]
    Removals = v1::Removals {
        removed: Vec<Removal>,
        kept: Vec<Removal>,
        workspaces: u64,
        #[serde(skip)]
        next_cursor: Option<String>,
    }

    Removal = v1::Removal { task_id: TaskId, title: String, branches: Vec<String>, note: Option<String> }

    DiskUsage = v1::DiskUsage { workspaces: u64, mirrors: u64, store: u64, other: u64, measured_at: Timestamp }
}
