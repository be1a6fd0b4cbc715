//! The tools for delegating, and for a caller's own tasks.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use envlink_api::{
    AnswerQuestion, Delegate, FetchFiles, GetTask, ListTasks, Page, Selector, Stop, Task, WaitTasks,
};
use envlink_client::Client;
use envlink_lifecycle::{Isolation, TaskSpec};
use envlink_policy::{Code, Error, Result, duration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::modes::AskedModes;
use crate::results::{Shape, TASK};
use crate::tool::{Call, ToolHandler};

/// How long the delegating call itself waits. Quick work then takes one call, and for slow work the id
/// is known even if the node goes away.
const FIRST_WAIT: Duration = Duration::from_secs(1);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct DelegateTask {
    task: String,
    title: Option<String>,
    #[serde(default)]
    target: Target,
    #[serde(flatten)]
    modes: AskedModes,
    /// worktree gives the child a copy of your git working tree, and returns its changes as a branch. It is the default on another machine, unless you name a project that is not your repository. shared works in the project's folder as it is
    #[schemars(with = "Option<String>", extend("enum" = Isolation::WORDS))]
    isolation: Option<Isolation>,
    /// The name of the branch for a worktree's changes. Default: from the title
    branch: Option<String>,
    /// Give its worktree none of the ignored files, such as build output, that earlier tasks left
    #[serde(default)]
    fresh: bool,
    /// Run it in a sandbox, which reaches no other files, keys or network
    #[serde(default)]
    sandbox: bool,
    /// Resume its agent if its machine restarts
    #[serde(default)]
    resume: bool,
    /// Paths of up to 8 files for the child to read
    #[serde(default)]
    attachments: Vec<PathBuf>,
    /// wait also waits for the result, up to timeoutMs. The task continues either way
    mode: Option<WaitMode>,
    /// Default 30000. Prefer long: it is capped at your client's limit
    timeout_ms: Option<u64>,
    /// Stop the task if it runs longer than this, such as 90s or 2h
    time_limit: Option<String>,
    /// What to do if the link is down. Default queue
    if_unreachable: Option<IfUnreachable>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Target {
    /// A linked machine's label or id. Default: this machine
    environment_id: Option<String>,
    /// Let the node choose the least busy linked machine that fits, in place of environmentId
    #[serde(default)]
    any: bool,
    /// Choose only among machines with all these tags, from environment_links. Implies any
    #[serde(default)]
    tags: Vec<String>,
    /// From project_list. Default: your folder, or the project there with your repository
    project_id: Option<String>,
    /// From orchestrator_capabilities. Default: an agent like you
    provider_instance_id: Option<String>,
    model: Option<String>,
    effort: Option<String>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum WaitMode {
    Async,
    Wait,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum IfUnreachable {
    Queue,
    Fail,
}

impl ToolHandler for DelegateTask {
    const RESULT: Shape = TASK;

    async fn run(self, call: Call<'_>) -> Result<impl Serialize> {
        let timeout = (self.mode == Some(WaitMode::Wait)).then(|| call.wait(self.timeout_ms));
        let Call { client, environment, key, .. } = call;
        let (began, target) = (Instant::now(), self.target);
        if environment
            .as_ref()
            .zip(target.environment_id.as_ref())
            .is_some_and(|(one, other)| one != other)
        {
            return Err(
                Error::invalid("two machines are named").help("give environmentId in target only")
            );
        }
        let brief = TaskSpec {
            message: self.task,
            title: self.title,
            project: target.project_id,
            provider: target.provider_instance_id,
            model: target.model,
            effort: target.effort,
            isolation: self.isolation,
            branch: self.branch,
            fresh: self.fresh,
            sandbox: self.sandbox,
            resume: self.resume,
            asked: self.modes.parse()?,
            timeout: self.time_limit.as_deref().map(duration::parse).transpose()?,
            ..TaskSpec::default()
        };
        let fail_if_unreachable = self.if_unreachable == Some(IfUnreachable::Fail);
        let environment = target.environment_id.or(environment);
        let (files, wait) = (self.attachments, timeout.map(|whole| whole.min(FIRST_WAIT)));
        let tags = target.tags.iter().map(|tag| tag.parse()).collect::<Result<Vec<_>>>()?;
        let any = (target.any || !tags.is_empty()).then_some(Selector { tags });
        let request = Delegate { environment, brief, key, fail_if_unreachable, files, wait, any };
        let task = client.call(request).await?;
        let left = timeout.unwrap_or_default().saturating_sub(began.elapsed());
        if !task.wait_timed_out || left.is_zero() {
            return Ok(task);
        }
        // An error would invite the agent to delegate the work again.
        Ok(status(client, task.task_id.to_string(), left).await.unwrap_or(task))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct TaskStatus {
    task_id: String,
    /// Wait this long for an end, a report, a question or an approval. Default 0. Prefer long: it is capped at your client's limit
    timeout_ms: Option<u64>,
}

impl ToolHandler for TaskStatus {
    const RESULT: Shape = TASK;

    async fn run(self, call: Call<'_>) -> Result<impl Serialize> {
        status(call.client, self.task_id, call.wait(self.timeout_ms.or(Some(0)))).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct TaskAnswer {
    task_id: String,
    /// One for each field: a choice's words or number, or text. Leave out to decline
    #[serde(default)]
    answers: Vec<String>,
    /// The question's position, so that a retry cannot answer the next one
    position: Option<u64>,
}

impl ToolHandler for TaskAnswer {
    const RESULT: Shape = &[
        ("string", "environmentId label threadId message openedAt"),
        ("integer", "position"),
        ("array", "fields"),
        ("boolean", "needsPerson"),
    ];

    async fn run(self, call: Call<'_>) -> Result<impl Serialize> {
        let Self { task_id: target, answers, position } = self;
        let decline = answers.is_empty();
        call.client
            .call(AnswerQuestion { target, position, answers, decline, by_person: false })
            .await
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct TaskList {
    cursor: Option<String>,
    limit: Option<u32>,
}

impl ToolHandler for TaskList {
    const RESULT: Shape = &[("array", "tasks"), ("string", "nextCursor")];

    async fn run(self, call: Call<'_>) -> Result<impl Serialize> {
        let page = Page { cursor: self.cursor, limit: self.limit };
        call.client.call(ListTasks { page, ..ListTasks::default() }).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct TaskCancel {
    task_id: String,
    reason: Option<String>,
}

impl ToolHandler for TaskCancel {
    const RESULT: Shape = TASK;

    async fn run(self, Call { client, key, .. }: Call<'_>) -> Result<impl Serialize> {
        let target = client
            .call(GetTask { task: self.task_id, or_child: false, changes_so_far: false })
            .await?
            .task_id
            .to_string();
        client
            .call(Stop { environment: None, target, reason: self.reason, key })
            .await?
            .task
            .ok_or_else(no_answer)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct TaskFetch {
    task_id: String,
    /// Files, folders or globs, from the task's folder
    paths: Vec<String>,
    /// Default: your folder
    to: Option<PathBuf>,
    /// Also replace files that no earlier fetch wrote
    #[serde(default)]
    overwrite: bool,
}

impl ToolHandler for TaskFetch {
    const RESULT: Shape = &[("string", "folder note"), ("array", "files")];

    async fn run(self, call: Call<'_>) -> Result<impl Serialize> {
        let Self { task_id: task, paths: patterns, to, overwrite } = self;
        call.client.call(FetchFiles { task, patterns, to, overwrite }).await
    }
}

async fn status(client: &Client, task: String, timeout: Duration) -> Result<Task> {
    let request = WaitTasks { tasks: vec![task], any: false, timeout: Some(timeout) };
    client.call(request).await?.tasks.pop().ok_or_else(no_answer)
}

fn no_answer() -> Error {
    Error::new(Code::OrchestrationError, "the node's answer contains no task")
}
