//! The options of a new task, and starting it.

use std::path::PathBuf;
use std::time::Duration;

use envlink_api::{Delegate, DelegateToEach, PreviewStart, Selector, StartTask, Task};
use envlink_client::{AttachedTask, Client};
use envlink_lifecycle::{Isolation, TaskSpec};
use envlink_policy::{Asked, InteractionMode, Result, RuntimeMode, Tag, duration};

use super::changes::describe_sent;
use super::follow::Follower;
use super::{each, preview};
use crate::input;
use crate::output::{self, Exit, Output};

/// A mode, or `inherit`. clap would take a bare `Option` for "not given".
type OrInherit = std::option::Option<RuntimeMode>;

#[derive(Debug, clap::Args)]
pub(super) struct AgentOptions {
    /// An agent, or for `run`, "shell" to run the task as a command [default: that machine's default agent]
    #[arg(long)]
    provider: Option<String>,
    /// The agent's model; `envlink models` lists them
    #[arg(long)]
    model: Option<String>,
    /// How hard the model thinks, such as low or high [default: the agent's own]
    #[arg(long)]
    effort: Option<String>,
    /// Plan, and change nothing
    #[arg(long)]
    plan: bool,
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("chosen").args(["any", "all"]))]
struct MachineOptions {
    /// The machine to run it on; repeat to run it on each of several [default: this one]
    #[arg(long, value_name = "PEER", conflicts_with = "chosen")]
    on: Vec<String>,
    /// Run it on the least busy linked machine that can run it
    #[arg(long)]
    any: bool,
    /// Run it on every linked machine
    #[arg(long)]
    all: bool,
    /// With --any or --all: only machines with this tag, such as gpu or linux; repeat for more
    #[arg(long = "tag", value_name = "TAG", requires = "chosen")]
    tags: Vec<Tag>,
}

#[derive(Debug, clap::Args)]
pub(super) struct PlaceOptions {
    /// The project to run it in [default: this folder; on another machine the one that has this repository, or else "scratch"]
    #[arg(long)]
    project: Option<String>,
    /// approval-required, auto-accept-edits, auto or full-access [default: the most permissive allowed, up to the project's default mode; if there is none, your local tasks get approval-required]
    #[arg(long, value_parser = RuntimeMode::or_inherit)]
    mode: Option<OrInherit>,
    /// Work on a copy of your git working tree, and get the changes back as a branch [default: on another machine, if the project has this repository]
    #[arg(long, conflicts_with = "shared")]
    worktree: bool,
    /// Work directly in the project's folder, without a worktree
    #[arg(long)]
    shared: bool,
    /// The branch for its changes; implies --worktree [default: envlink/ and the title's first words]
    #[arg(long, value_name = "NAME", conflicts_with = "shared")]
    branch: Option<String>,
    /// Start in a new workspace, without the ignored files of earlier tasks; implies --worktree
    #[arg(long, conflicts_with = "shared")]
    fresh: bool,

    /// Run it in a sandbox, without access to that machine's files, keys or network; on this machine, the default mode is then full-access
    #[arg(long)]
    sandbox: bool,
}

#[derive(Debug, clap::Args)]
pub(super) struct StartOptions {
    #[command(flatten)]
    machines: MachineOptions,
    #[command(flatten)]
    place: PlaceOptions,
    /// Attach a file; repeat for up to 8
    #[arg(long = "attach", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The task's title in lists [default: its first line]
    #[arg(long)]
    title: Option<String>,
    /// Makes the command safe to repeat: the same key gives the same task
    #[arg(long)]
    key: Option<String>,
    /// Stop it after this long, such as 90s or 2h; the machine that runs it enforces this
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    timeout: Option<Duration>,
    /// Print the task's id and leave it running
    #[arg(long)]
    detach: bool,
    /// If the link is down, fail instead of waiting for it
    #[arg(long)]
    no_queue: bool,
    /// Show how it would run, and start nothing
    #[arg(long, conflicts_with = "detach")]
    dry_run: bool,
}

impl AgentOptions {
    pub(super) fn into_spec(self) -> TaskSpec {
        let Self { provider, model, effort, plan } = self;
        let asked = Asked { runtime: None, interaction: plan.then_some(InteractionMode::Plan) };
        TaskSpec { provider, model, effort, asked, ..TaskSpec::default() }
    }
}

impl PlaceOptions {
    pub(super) fn apply_to(self, spec: TaskSpec) -> TaskSpec {
        let Self { project, mode, worktree, shared, branch, fresh, sandbox } = self;
        let isolation = worktree
            .then_some(Isolation::Worktree)
            .or(shared.then_some(Isolation::Shared))
            .or(spec.isolation);
        let asked = Asked { runtime: mode.flatten(), ..spec.asked };
        TaskSpec { project, asked, isolation, branch, fresh, sandbox, ..spec }
    }
}

impl StartOptions {
    pub(super) fn is_local(&self) -> bool {
        self.machines.on.is_empty() && !self.machines.any && !self.machines.all
    }

    pub(super) fn is_for_several(&self) -> bool {
        self.machines.all || self.machines.on.len() > 1
    }

    /// Starts `spec` on each of several machines, and prints all that follows.
    pub(super) async fn start_each(
        self,
        spec: TaskSpec,
        client: &Client,
        output: Output,
    ) -> Result<Exit> {
        let (environments, detach, dry_run) = (self.machines.on.clone(), self.detach, self.dry_run);
        let all = self.machines.all.then(|| Selector { tags: self.machines.tags.clone() });
        let request = Delegate { environment: None, ..self.request(spec) };
        each::run(client, output, DelegateToEach { request, environments, all, dry_run }, detach)
            .await
    }

    fn request(self, spec: TaskSpec) -> Delegate {
        let Self {
            machines: MachineOptions { mut on, any, tags, .. },
            place,
            files,
            title,
            key,
            timeout,
            no_queue,
            ..
        } = self;
        Delegate {
            environment: on.pop(),
            any: any.then_some(Selector { tags }),
            brief: place.apply_to(TaskSpec { title, timeout, ..spec }),
            key,
            fail_if_unreachable: no_queue,
            files: input::paths(files),
            wait: None,
        }
    }

    pub(super) fn detaches(&self) -> bool {
        self.detach
    }

    /// Starts `spec` with these options. `None` if there is nothing to follow, and the result is printed.
    pub(super) async fn start(
        self,
        spec: TaskSpec,
        client: &Client,
        output: Output,
    ) -> Result<Option<Follower<'_>>> {
        let (dry_run, detach, is_chosen, request) =
            (self.dry_run, self.detach, self.machines.any, self.request(spec));
        if dry_run {
            let Delegate { environment, any, brief, key, files, .. } = request;
            let request = PreviewStart { environment, any, brief, key, files, without_tree: false };
            return output.result(&client.call(request).await?, preview::describe).map(|_| None);
        }
        let is_quiet = output.is_json() || request.brief.exec.is_some();
        let tell_sent = |task: &Task| {
            let sent = task.sent.as_ref().filter(|_| !is_quiet).and_then(describe_sent);
            sent.iter().for_each(|text| output::progress(text));
        };
        if detach {
            let task = client.call(request).await?;
            tell_sent(&task);
            task.note
                .iter()
                .filter(|_| task.child_thread_id.is_none())
                .for_each(|note| output::progress(note));
            return output.result(&task, |task| task.task_id.to_string()).map(|_| None);
        }
        // From before the task exists, so that no Ctrl-C leaves one running.
        let interrupts = envlink_platform::signal::interrupts().map_err(output::cannot_listen)?;
        let start = StartTask { request, without_output: output.is_json() };
        let (task, attached) = AttachedTask::start(client, start).await?;
        tell_sent(&task);
        Ok(Some(
            Follower::new(client, output, task)
                .tells_machine(is_chosen)
                .started_here(attached, interrupts),
        ))
    }
}
