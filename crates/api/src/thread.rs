//! Threads, their transcripts and their approvals.

use std::path::PathBuf;
use std::time::Duration;

use envlink_lifecycle::{
    Approval, Child, Delivery, Item, ItemKind, Position, Question, SendMode, Status, Usage,
};
use envlink_policy::{
    EnvironmentId, Error, InteractionMode, Limit, PeerRef, ProjectName, ProviderId, RuntimeMode,
    TaskId, ThreadId, ThreadRef,
};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::Page;

messages! {
    ListThreads = v1::ListThreadsRequest {
        environment: Option<String>,
        project: Option<String>,
        page: Page,
    }
    ReadThread = v1::ReadThreadRequest {
        environment: Option<String>,
        thread: String,
        after_position: Position,
        limit: Option<u32>,
    }
    #[derive(Default)]
    WatchThreads = v1::WatchThreadsRequest { environment: Option<String>, page: Page, filter: Option<ThreadFilter> }

    #[derive(Default)]
    ThreadFilter = v1::ThreadFilter { statuses: Vec<Status>, text: String, project: Option<String> }

    WatchThread = v1::WatchThreadRequest { environment: Option<String>, thread: String }

    ThreadDetails = v1::ThreadDetails {
        status: Status,
        last_position: Position,
        children: Vec<ChildTask>,
        usage: Option<Usage>,
        has_later_run: bool,
    }

    ChildTask = v1::ChildTask {
        machine: Option<PeerRef>,
        task_id: TaskId,
        child: Option<Child>,
        title: String,
        status: Status,
        created_at: Timestamp,
        last_activity_at: Timestamp,
    }
    ReadThreadEnd = v1::ReadThreadEndRequest {
        environment: Option<String>,
        thread: String,
        through_position: Option<Position>,
    }
    #[derive(Default)]
FollowThread = v1::FollowThreadRequest {
        environment: Option<String>,
        thread: String,
        after_position: Position,
        through_position: Option<Position>,
        task_id: Option<TaskId>,
        paced: bool,
        attended: bool,
    }
    WaitThread = v1::WaitThreadRequest {
        environment: Option<String>,
        thread: String,
        timeout: Duration,
    }
    #[derive(Default)]
ConfigureThread = v1::ConfigureThreadRequest {
        environment: Option<String>,
        thread: String,
        provider: Option<String>,
        model: Option<String>,
        effort: Option<String>,
        task_id: Option<TaskId>,
        key: Option<String>,
    }
    SetMode = v1::SetModeRequest { target: String, mode: RuntimeMode }
    SendMessage = v1::SendRequest {
        environment: Option<String>,
        target: String,
        message: String,
        mode: SendMode,
        key: Option<String>,
        files: Vec<PathBuf>,
        sync: bool,
        proceed: bool,
    }
    SendReport = v1::SendReportRequest { message: String, key: Option<String> }

    AskCaller = v1::AskCallerRequest { question: String, choices: Vec<String>, timeout: Option<Duration> }

    WatchApprovals = v1::WatchApprovalsRequest {}
    AnswerApproval = v1::AnswerApprovalRequest {
        approval: String,
        allow: bool,
        for_thread: bool,
        message: Option<String>,
    }
    #[derive(Default)]
    AnswerQuestion = v1::AnswerQuestionRequest {
        target: String,
        position: Option<Position>,
        answers: Vec<String>,
        decline: bool,
        by_person: bool,
    }
}

answers! {
    Thread = v1::Thread {
        thread_id: ThreadId,
        environment_id: EnvironmentId,
        title: String,
        project_id: Option<ProjectName>,
        status: Status,
        runtime_mode: RuntimeMode,
        interaction_mode: InteractionMode,
        limited_by: Vec<Limit>,
        sandboxed: bool,
        provider_instance_id: ProviderId,
        model: Option<String>,
        effort: Option<String>,
        delegated_from: Option<ThreadRef>,
        launched_by: Option<ThreadRef>,
        link_origin: Option<PeerRef>,
        claimed_path: Vec<PeerRef>,
        pending_approval: Option<Approval>,
        pending_question: Option<Question>,
        error: Option<Error>,
        note: Option<String>,
        created_at: Timestamp,
        last_activity_at: Timestamp,
        #[serde(skip_serializing_if = "Option::is_none")]
        context: Option<Continuity>,
    }

    Threads = v1::Threads { threads: Vec<Thread>, next_cursor: Option<String> }

    Transcript = v1::Transcript {
        thread: Thread,
        #[serde(serialize_with = "as_text")]
        items: Vec<Item>,
        next_position: Option<Position>,
        has_more: bool,
    }

    Waited = v1::Waited {
        status: Status,
        timed_out: bool,
        pending_approval: Option<Approval>,
        pending_question: Option<Question>,
    }

    Sent = v1::Sent {
        delivery: Delivery,
        #[serde(skip_serializing_if = "Option::is_none")]
        task_id: Option<TaskId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<String>,
    }

    CallerAnswer = v1::CallerAnswer { answer: Option<String>, timed_out: bool }

    Approvals = v1::Approvals { approvals: Vec<Approval> }
}

envlink_policy::words! {
    /// How a conversation goes on after a change of provider or model.
    Continuity, "a way to carry context" {
        Native = "native",
        Transcript = "transcript",
        Unknown = "unknown",
    }
}

impl ThreadFilter {
    pub fn matches(
        &self,
        id: &str,
        title: &str,
        status: Status,
        project: Option<&ProjectName>,
    ) -> bool {
        (self.statuses.is_empty() || self.statuses.contains(&status))
            && self
                .project
                .as_deref()
                .is_none_or(|name| project.is_some_and(|own| own.as_str() == name))
            && self.matches_text(id, title)
    }

    /// Whether each word is in the title, or begins the id.
    pub fn matches_text(&self, id: &str, title: &str) -> bool {
        let (text, title) = (self.text.to_lowercase(), title.to_lowercase());
        text.split_whitespace().all(|word| title.contains(word) || id.starts_with(word))
    }

    /// Whether no thread that has ended can match.
    pub fn is_for_open_threads(&self) -> bool {
        !self.statuses.is_empty() && !self.statuses.iter().any(|status| status.is_final())
    }
}

/// JSON has no bytes, so output that is not UTF-8 shows replacement characters there.
fn as_text<S: Serializer>(items: &[Item], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Text<'a> {
        position: Position,
        r#type: ItemKind,
        text: std::borrow::Cow<'a, str>,
        sender_thread_id: &'a Option<ThreadId>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        stderr: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        missing_bytes: Option<u64>,
        run: u32,
        at: Option<Timestamp>,
        #[serde(skip_serializing_if = "Option::is_none")]
        call_id: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<Status>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        queued: bool,
    }

    serializer.collect_seq(items.iter().map(|item| Text {
        position: item.position,
        r#type: item.kind,
        text: item.text(),
        sender_thread_id: &item.sender_thread_id,
        stderr: item.stderr,
        missing_bytes: item.is_gap().then_some(item.missing_bytes),
        run: item.run,
        at: item.at,
        call_id: item.call_id,
        status: (item.kind == ItemKind::ToolResult).then_some(if item.failed {
            Status::Failed
        } else {
            Status::Completed
        }),
        queued: item.queued,
    }))
}
