//! `run`.

use std::path::PathBuf;

use envlink_api::{Delegate, Preview, PreviewStart, StartTask, Task};
use envlink_client::{AttachedTask, Client};
use envlink_lifecycle::{Isolation, TaskSpec};
use envlink_policy::{Asked, Code, Error, InteractionMode, Result, RuntimeMode, held_by};

use super::changes::describe_sent;
use super::follow::Follower;
use crate::input;
use crate::output::{self, Exit, Output};

/// A mode, or `inherit`. clap would take a bare `Option` for "not given".
type OrInherit = std::option::Option<RuntimeMode>;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  envlink run --on box --project app --provider shell 'cargo test'
  envlink run --on box --project app 'make the flaky upload test pass'

Ctrl-C stops the task. Closing the terminal leaves it running.")]
pub(crate) struct Run {
    /// What to do, in quotes, or - to read it from standard input
    task: String,
    /// The machine to run it on [default: this one]
    #[arg(long, value_name = "PEER")]
    on: Option<String>,
    /// The project to run it in [default: this folder; on another machine the one that holds this repository, or else "scratch"]
    #[arg(long)]
    project: Option<String>,
    /// An agent, or "shell" to run the task as a command [default: that machine's default agent]
    #[arg(long)]
    provider: Option<String>,
    /// The agent's model
    #[arg(long)]
    model: Option<String>,
    /// approval-required, auto-accept-edits, auto or full-access [default: the broadest allowed, up to the project's default; without one, the owner's local tasks get approval-required]
    #[arg(long, value_parser = RuntimeMode::or_inherit)]
    mode: Option<OrInherit>,
    /// Plan, and change nothing
    #[arg(long)]
    plan: bool,
    /// Work on a copy of your git working tree, and get the changes back as a branch [default: on another machine, if the project holds this repository]
    #[arg(long, conflicts_with = "shared")]
    worktree: bool,
    /// Work in the project's folder as it is there
    #[arg(long)]
    shared: bool,
    /// The branch for its changes; implies --worktree [default: envlink/ and the title's first words]
    #[arg(long, value_name = "NAME", conflicts_with = "shared")]
    branch: Option<String>,
    /// Send a file along; repeat for up to 8
    #[arg(long = "attach", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What lists call it [default: its first line]
    #[arg(long)]
    title: Option<String>,
    /// Makes the command safe to repeat: the same key gives the same task
    #[arg(long)]
    key: Option<String>,
    /// Print the task's id and leave it running
    #[arg(long)]
    detach: bool,
    /// If the link is down, fail instead of waiting for it
    #[arg(long)]
    no_queue: bool,
    /// Say how it would run, and start nothing
    #[arg(long, conflicts_with = "detach")]
    dry_run: bool,
}

impl Run {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let Self { task, on: environment, project, provider, model, title, key, .. } = self;
        let asked = Asked {
            runtime: self.mode.flatten(),
            interaction: self.plan.then_some(InteractionMode::Plan),
        };
        let isolation = self
            .worktree
            .then_some(Isolation::Worktree)
            .or(self.shared.then_some(Isolation::Shared));
        let brief = TaskSpec {
            message: input::text(task)?,
            title,
            project,
            provider,
            model,
            asked,
            isolation,
            branch: self.branch,
            ..TaskSpec::default()
        };
        let files = input::paths(self.files);
        if self.dry_run {
            let request = PreviewStart { environment, brief, key, files, without_tree: false };
            return output.result(&client.call(request).await?, describe);
        }

        let request = Delegate {
            environment,
            brief,
            key,
            fail_if_unreachable: self.no_queue,
            files,
            wait: None,
        };
        if self.detach {
            let task = client.call(request).await?;
            tell_sent(&task, output);
            task.note
                .iter()
                .filter(|_| task.child_thread_id.is_none())
                .for_each(|note| output::progress(note));
            return output.result(&task, |task| task.task_id.to_string());
        }
        // From before the task exists, so that no Ctrl-C leaves one running.
        let interrupts = envlink_platform::signal::interrupts().map_err(|cause| {
            Error::new(Code::OrchestrationError, format!("cannot listen for Ctrl-C: {cause}"))
        })?;
        let start = StartTask { request, without_output: output.is_json() };
        let (task, attached) = AttachedTask::start(client, start).await?;
        tell_sent(&task, output);
        Follower::new(client, output, task).started_here(attached, interrupts).follow().await
    }
}

fn tell_sent(task: &Task, output: Output) {
    let sent = task.sent.as_ref().filter(|_| !output.is_json()).and_then(describe_sent);
    sent.iter().for_each(|text| output::progress(text));
}

fn describe(preview: &Preview) -> String {
    let held = match preview.limited_by.is_empty() {
        true => String::new(),
        false => format!(", {}", held_by(&preview.limited_by)),
    };
    let place = preview.project_id.as_ref().map(|name| format!("the project \"{name}\""));
    let plan = if preview.interaction_mode == InteractionMode::Plan { " in plan mode" } else { "" };
    let verdict = format!(
        "It would run on {} in {}{plan}, with {}{held}. Nothing was started.",
        preview.provider_instance_id,
        match preview.isolation {
            Isolation::Shared => place.unwrap_or_else(|| "this folder".to_owned()),
            Isolation::Worktree =>
                format!("a worktree of {}", place.as_deref().unwrap_or("this repository")),
        },
        preview.runtime_mode,
    );
    let details =
        preview.sent.as_ref().and_then(describe_sent).into_iter().chain(preview.note.clone());
    details.fold(verdict, |text, line| format!("{text}\n{line}"))
}
