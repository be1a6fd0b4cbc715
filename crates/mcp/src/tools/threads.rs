//! The tools for threads, on any machine.

use std::path::PathBuf;
use std::time::Instant;

use envlink_api::{
    AskCaller, ConfigureThread, Launch, ListThreads, Page, ReadThread, SendMessage, SendReport,
    Stop, WaitThread,
};
use envlink_lifecycle::{SendMode, TaskSpec};
use envlink_policy::{Error, Result, limits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::modes::AskedModes;
use crate::fit;
use crate::results::{SENT, Shape, THREAD};
use crate::tool::{Call, ToolHandler};

/// Each empty page means that a thousand threads were scanned. A peer could send such pages for ever.
const MAX_EMPTY_PAGES: usize = 100;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ModelSelection {
    /// A providerInstanceId
    instance_id: Option<String>,
    model: Option<String>,
    effort: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ThreadLaunch {
    title: String,
    message: String,
    project_id: Option<String>,
    #[serde(default)]
    model_selection: ModelSelection,
    #[serde(flatten)]
    modes: AskedModes,
}

impl ToolHandler for ThreadLaunch {
    const RESULT: Shape = THREAD;

    async fn run(self, Call { client, environment, key, .. }: Call<'_>) -> Result<impl Serialize> {
        let brief = TaskSpec {
            message: self.message,
            title: Some(self.title),
            project: self.project_id,
            provider: self.model_selection.instance_id,
            model: self.model_selection.model,
            effort: self.model_selection.effort,
            asked: self.modes.parse()?,
            ..TaskSpec::default()
        };
        client.call(Launch { environment, brief, key }).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ThreadList {
    project_id: Option<String>,
    cursor: Option<String>,
    limit: Option<u32>,
}

impl ToolHandler for ThreadList {
    const RESULT: Shape = &[("array", "threads"), ("string", "nextCursor")];

    async fn run(self, Call { client, environment, .. }: Call<'_>) -> Result<impl Serialize> {
        let page = Page { cursor: self.cursor, limit: self.limit };
        let mut request = ListThreads { environment, project: self.project_id, page };
        // A model would take an empty page for the end of the list.
        for _ in 0..MAX_EMPTY_PAGES {
            let found = client.call(request.clone()).await?;
            if !found.threads.is_empty() || found.next_cursor.is_none() {
                return Ok(found);
            }
            request.page.cursor = found.next_cursor;
        }
        client.call(request).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ThreadRead {
    thread_id: String,
    #[serde(default)]
    after_position: u64,
    limit: Option<u32>,
}

impl ToolHandler for ThreadRead {
    const RESULT: Shape = &[
        ("object", "thread"),
        ("array", "items"),
        ("integer", "nextPosition"),
        ("boolean", "hasMore"),
    ];

    async fn run(self, Call { client, environment, .. }: Call<'_>) -> Result<impl Serialize> {
        let Self { thread_id: thread, after_position, limit } = self;
        let (after_position, offset) = fit::split_position(after_position);
        let mut page =
            client.call(ReadThread { environment, thread, after_position, limit }).await?;
        if let Some(first) = page.items.first_mut().filter(|_| offset > 0) {
            first.content = String::from_iter(first.text().chars().skip(offset)).into();
        }
        Ok(page)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ThreadSend {
    thread_id: String,
    message: String,
    /// auto and queue wait for the current turn; steer joins it; restart interrupts it
    #[schemars(with = "Option<String>", extend("enum" = SendMode::WORDS))]
    mode: Option<SendMode>,
    /// Merge your newer edits into the child's worktree first
    #[serde(default)]
    sync: bool,
    /// Take it out of plan mode, to carry out its plan
    #[serde(default)]
    proceed: bool,
}

impl ToolHandler for ThreadSend {
    const RESULT: Shape = SENT;

    async fn run(self, Call { client, environment, key, .. }: Call<'_>) -> Result<impl Serialize> {
        let mode = self.mode.unwrap_or(SendMode::Auto);
        client
            .call(SendMessage {
                environment,
                target: self.thread_id,
                message: self.message,
                mode,
                key,
                files: Vec::new(),
                sync: self.sync,
                proceed: self.proceed,
            })
            .await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ThreadSendAttachments {
    thread_id: String,
    /// Paths of up to 8 files
    attachments: Vec<PathBuf>,
    message: Option<String>,
}

impl ToolHandler for ThreadSendAttachments {
    const RESULT: Shape = SENT;

    async fn run(self, Call { client, environment, key, .. }: Call<'_>) -> Result<impl Serialize> {
        let Self { thread_id: target, attachments: files, message } = self;
        if files.is_empty() {
            return Err(
                Error::invalid("attachments is empty").help("for text alone, use thread_send")
            );
        }
        // It begins with `#` so that a shell treats it as a comment.
        let message = message.unwrap_or_else(|| "# Files for you".to_owned());
        client
            .call(SendMessage {
                environment,
                target,
                message,
                mode: SendMode::Auto,
                key,
                files,
                sync: false,
                proceed: false,
            })
            .await
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ThreadReport {
    message: String,
}

impl ToolHandler for ThreadReport {
    const RESULT: Shape = SENT;

    async fn run(self, Call { client, key, .. }: Call<'_>) -> Result<impl Serialize> {
        client.call(SendReport { message: self.message, key }).await
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Ask {
    question: String,
    #[serde(default)]
    choices: Vec<String>,
}

impl ToolHandler for Ask {
    const RESULT: Shape = &[("string", "answer"), ("boolean", "timedOut")];

    async fn run(self, Call { client, patience, .. }: Call<'_>) -> Result<impl Serialize> {
        client
            .call(AskCaller { question: self.question, choices: self.choices, timeout: patience })
            .await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ThreadConfigure {
    thread_id: String,
    model_selection: ModelSelection,
}

impl ToolHandler for ThreadConfigure {
    const RESULT: Shape = THREAD;

    async fn run(self, Call { client, environment, key, .. }: Call<'_>) -> Result<impl Serialize> {
        let (thread, ModelSelection { instance_id: provider, model, effort }) =
            (self.thread_id, self.model_selection);
        client
            .call(ConfigureThread {
                environment,
                thread,
                provider,
                model,
                effort,
                task_id: None,
                key,
            })
            .await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ThreadWait {
    thread_id: String,
    /// Default 30000. Prefer long: it is capped at your client's limit
    timeout_ms: Option<u64>,
}

impl ToolHandler for ThreadWait {
    const RESULT: Shape = &[
        ("string", "status"),
        ("boolean", "timedOut"),
        ("object", "pendingApproval pendingQuestion"),
    ];

    async fn run(self, call: Call<'_>) -> Result<impl Serialize> {
        let deadline = Instant::now() + call.wait(self.timeout_ms);
        // A node ends each wait sooner than some clients would.
        loop {
            let (environment, thread) = (call.environment.clone(), self.thread_id.clone());
            let timeout = deadline.saturating_duration_since(Instant::now());
            let waited = call.client.call(WaitThread { environment, thread, timeout }).await?;
            if !waited.timed_out || timeout <= limits::LONGEST_TOOL_WAIT {
                return Ok(waited);
            }
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ThreadInterrupt {
    thread_id: String,
    reason: Option<String>,
}

impl ToolHandler for ThreadInterrupt {
    const RESULT: Shape = THREAD;

    async fn run(self, Call { client, environment, key, .. }: Call<'_>) -> Result<impl Serialize> {
        let stopped = client
            .call(Stop { environment, target: self.thread_id, reason: self.reason, key })
            .await?;
        // While the thread's machine is out of reach, its task is all that is known of it.
        Ok(match stopped.task {
            Some(task) => {
                json!({ "threadId": task.child_thread_id, "status": task.status, "note": task.note })
            }
            None => json!(stopped.thread),
        })
    }
}
