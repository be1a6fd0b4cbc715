//! `tasks`, `wait` and `stop`.

use std::time::{Duration, Instant};

use envlink_api::{GetEnvironment, ListTasks, Task, ThreadFilter, WaitTasks};
use envlink_client::Client;
use envlink_lifecycle::Status;
use envlink_policy::{Result, duration};

use super::pages::Pages;
use super::{answer, approvals};
use crate::output::{Exit, Output};
use crate::table::{fields, in_sandbox, or_dash, table, when};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  envlink tasks\n  envlink tasks --status failed --on box upload test"
)]
pub(crate) struct Tasks {
    /// Only those with all these words in their title
    words: Vec<String>,
    /// Only those with this status, such as running or failed; repeat for more
    #[arg(long = "status", value_name = "STATUS")]
    statuses: Vec<Status>,
    /// Only those on this machine, which may be this one's own label
    #[arg(long, value_name = "PEER")]
    on: Option<String>,
    /// Only those in this project
    #[arg(long)]
    project: Option<String>,
    #[command(flatten)]
    pages: Pages,
}

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  envlink wait \"$(envlink run --on box --detach 'update the changelog')\"\n\nThe exit status is 0 only if the tasks completed."
)]
pub(crate) struct Wait {
    /// The ids of the tasks
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Return as soon as one task ends, reports or needs a person
    #[arg(long)]
    any: bool,
    /// Stop waiting after this long. The tasks keep running
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    timeout: Option<Duration>,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink stop 3f9a")]
pub(crate) struct Stop {
    /// The task's or thread's id
    id: String,
    /// The machine that the thread runs on, if it is not the thread of a task from here
    #[arg(long, value_name = "PEER")]
    on: Option<String>,
    /// The reason, which is saved with the thread
    #[arg(long)]
    reason: Option<String>,
}

impl Tasks {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let filter = ThreadFilter {
            statuses: self.statuses,
            text: self.words.join(" "),
            project: self.project,
        };
        let is_filtered = filter != ThreadFilter::default() || self.on.is_some();
        let fetch = async |page| {
            client
                .call(ListTasks {
                    all_callers: true,
                    page,
                    filter: Some(filter.clone()),
                    environment: self.on.clone(),
                })
                .await
                .map(|list| (list.tasks, list.next_cursor))
        };
        let (tasks, next_cursor) = self.pages.read(output, fetch).await?;
        output.result(&envlink_api::Tasks { tasks, next_cursor }, |list| {
            let rows = list.tasks.iter().map(|task| {
                let (id, status) = (task.task_id.to_string(), task.status.to_string());
                [
                    id,
                    status,
                    machine(task),
                    or_dash(mode(task)),
                    when(task.last_activity_at),
                    task.title.clone(),
                ]
            });
            table(
                ["TASK", "STATUS", "ON", "MODE", "ACTIVE", "TITLE"],
                rows,
                if is_filtered {
                    "No task matches."
                } else {
                    "No tasks yet. `envlink run` starts one."
                },
            )
        })
    }
}

impl Wait {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let began = Instant::now();
        // A node that is not running now is an error. One that goes away during the wait may come back.
        client.call(GetEnvironment { environment: None }).await?;
        let waited = loop {
            let timeout = self.timeout.map(|timeout| {
                timeout.saturating_sub(began.elapsed()).max(Duration::from_nanos(1))
            });
            match client.call(WaitTasks { tasks: self.ids.clone(), any: self.any, timeout }).await {
                Err(error) if client.comes_back_after(&error).await => {}
                answer => break answer?,
            }
        };
        output.result(&waited, |waited| {
            waited.tasks.iter().map(describe).collect::<Vec<_>>().join("\n")
        })?;
        let mut completed = waited.tasks.iter().map(|task| task.status == Status::Completed);
        let is_done = if self.any { completed.any(|is| is) } else { completed.all(|is| is) };
        Ok(if is_done { Exit::Done } else { Exit::NotCompleted })
    }
}

impl Stop {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let request = envlink_api::Stop {
            environment: self.on,
            target: self.id,
            reason: self.reason,
            key: None,
        };
        let stopped = client.call(request).await?;
        match (stopped.thread, stopped.task) {
            (Some(thread), _) => output.result(&thread, |thread| {
                format!("Thread {} is {}.", thread.thread_id, thread.status)
            }),
            (None, task) => output.result(&task, |task| {
                let line = |task: &Task| {
                    let note = task.note.as_ref().filter(|_| task.status != Status::Cancelled);
                    format!(
                        "Task {} is {}.\n{}",
                        task.task_id,
                        task.status,
                        note.map_or("", String::as_str)
                    )
                };
                task.iter().map(line).collect()
            }),
        }
    }
}

pub(super) fn describe(task: &Task) -> String {
    let mut text = fields([
        ("task", Some(task.task_id.to_string())),
        ("title", Some(task.title.clone())),
        ("status", Some(task.status.to_string())),
        ("on", Some(machine(task))),
        ("thread", task.child_thread_id.as_ref().map(ToString::to_string)),
        ("project", task.project_id.as_ref().map(ToString::to_string)),
        ("provider", task.provider_instance_id.as_ref().map(ToString::to_string)),
        ("model", task.model.clone()),
        ("mode", mode(task)),
        ("exit code", task.exit_code.map(|code| code.to_string())),
        ("usage", task.usage.map(|usage| usage.to_string())),
        ("untracked", task.sent.as_ref().and_then(|sent| sent.untracked.summary())),
        ("error", task.error.as_ref().map(ToString::to_string)),
        ("note", task.note.clone().filter(|_| task.pending_approval.is_none())),
    ]);
    text.extend(
        task.changes.iter().map(|changes| format!("\n{}\n", super::changes::describe(changes))),
    );
    if let Some(approval) = &task.pending_approval {
        text += &format!(
            "\nIt needs approval for {}\n{}\n",
            approvals::describe(approval),
            approvals::how_to_answer(approval)
        );
    }
    if let Some(question) = &task.pending_question {
        text += &format!(
            "\nIt is waiting, because {}\n{}\n",
            answer::describe(question),
            answer::how_to_answer(question)
        );
    }
    text.extend(
        task.reports
            .iter()
            .map(|report| format!("\nReport, {}:\n{}\n", when(report.at), report.text)),
    );
    text.extend(
        task.summary
            .iter()
            .filter(|summary| !summary.is_empty())
            .map(|summary| format!("\n{summary}")),
    );
    text
}

fn machine(task: &Task) -> String {
    let here = task.child_thread_id.as_ref().map(|_| "here".to_owned());
    or_dash(task.remote_child.as_ref().map(|remote| remote.label.to_string()).or(here))
}

fn mode(task: &Task) -> Option<String> {
    task.runtime_mode.map(|mode| format!("{mode}{}", in_sandbox(task.sandboxed)))
}
