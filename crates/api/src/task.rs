//! Starting, following and stopping tasks.

use std::path::PathBuf;
use std::time::Duration;

use envlink_lifecycle::{
    Approval, Item, Position, Question, Report, SentFiles, Status, TaskSpec, Usage,
};
use envlink_policy::{
    EnvironmentId, Error, InteractionMode, Label, Leftover, Limit, Listing, ObjectId, ProjectName,
    ProviderId, RuntimeMode, Tag, TaskId, ThreadId,
};
use jiff::Timestamp;

use crate::{CommandResult, Page, Preview, Thread, ThreadFilter};

messages! {
    #[derive(Default)]
    Delegate = v1::DelegateRequest {
        environment: Option<String>,
        brief: TaskSpec,
        key: Option<String>,
        fail_if_unreachable: bool,
        files: Vec<PathBuf>,
        wait: Option<Duration>,
        any: Option<Selector>,
    }

    #[derive(Default)]
    Selector = v1::Selector { tags: Vec<Tag> }

    DelegateToEach = v1::DelegateToEachRequest {
        request: Delegate,
        environments: Vec<String>,
        all: Option<Selector>,
        dry_run: bool,
    }
    Launch = v1::LaunchRequest { environment: Option<String>, brief: TaskSpec, key: Option<String> }
    Stop = v1::StopRequest {
        environment: Option<String>,
        target: String,
        reason: Option<String>,
        key: Option<String>,
    }
    Stopped = v1::Stopped { task: Option<Task>, thread: Option<Thread> }

    GetTask = v1::GetTaskRequest { task: String, or_child: bool, changes_so_far: bool }
    CollectChanges = v1::CollectChangesRequest { task: String }
    BeginApply = v1::BeginApplyRequest { task: String, commit: ObjectId, undo: bool }
#[derive(Default)]
    ListTasks = v1::ListTasksRequest {
        all_callers: bool,
        page: Page,
        filter: Option<ThreadFilter>,
        environment: Option<String>,
    }
    WaitTasks = v1::WaitTasksRequest { tasks: Vec<String>, any: bool, timeout: Option<Duration> }
    FollowTask = v1::FollowTaskRequest {
        task: String,
        after_position: Position,
        without_output: bool,
        paced: bool,
    }
    #[derive(Default)]
    TaskProgress = v1::TaskProgress {
        task: Option<Task>,
        items: Vec<Item>,
        output_error: Option<Error>,
        command_result: Option<CommandResult>,
    }
}

answers! {
    Task = v1::Task {
        task_id: TaskId,
        title: String,
        status: Status,
        child_thread_id: Option<ThreadId>,
        remote_child: Option<RemoteChild>,
        project_id: Option<ProjectName>,
        runtime_mode: Option<RuntimeMode>,
        interaction_mode: Option<InteractionMode>,
        limited_by: Vec<Limit>,
        sandboxed: bool,
        provider_instance_id: Option<ProviderId>,
        model: Option<String>,
        summary: Option<String>,
        exit_code: Option<i32>,
        pending_approval: Option<Approval>,
        pending_question: Option<Question>,
        usage: Option<Usage>,
        reports: Vec<Report>,
        error: Option<Error>,
        in_worktree: bool,
        sent: Option<SentFiles>,
        changes: Option<Changes>,
        #[serde(skip_serializing_if = "Option::is_none")]
        transfer: Option<Transfer>,
        note: Option<String>,
        wait_timed_out: bool,
        created_at: Timestamp,
        last_activity_at: Timestamp,
    }

    Changes = v1::Changes {
        branch: Option<String>,
        base_commit: ObjectId,
        commit: ObjectId,
        files: Vec<String>,
        file_count: u64,
        apply_command: Option<String>,
        checkout: PathBuf,
        filtered: Listing,
        left_behind: Vec<Leftover>,
        left_behind_count: u64,
    }

    Transfer = v1::Transfer { done_bytes: u64, total_bytes: u64 }

    RemoteChild = v1::task::RemoteChild {
        environment_id: EnvironmentId,
        label: Label,
        thread_id: Option<ThreadId>,
    }

    Tasks = v1::Tasks { tasks: Vec<Task>, next_cursor: Option<String> }

    Delegations = v1::Delegations { machines: Vec<Delegation> }

    Delegation = v1::Delegation {
        machine: Label,
        task: Option<Task>,
        #[serde(skip_serializing_if = "Option::is_none")]
        preview: Option<Preview>,
        error: Option<Error>,
    }
}
