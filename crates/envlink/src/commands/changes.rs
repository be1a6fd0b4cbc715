//! `diff`, `apply` and `collect`. Git runs in this process, as whoever typed the command.

use std::io::{IsTerminal, stdout};
use std::path::Path;

use envlink_api::{Changes, CollectChanges, GetTask, Task};
use envlink_client::Client;
use envlink_lifecycle::{CodeOrigin, SentFiles};
use envlink_platform::{Home, real_path};
use envlink_policy::{Error, InteractionMode, Listing, Result, TaskId, protected, words};
use envlink_worktree::{Applied, ApplyOptions, Checkout, DiffFormat, DiffOptions};
use serde_json::{Value, json};

use crate::output::{self, Exit, Output};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  envlink diff 3f9a | less
  envlink diff 3f9a --stat -- src")]
pub(crate) struct Diff {
    /// The task's id
    id: String,
    /// Show only these files (git pathspecs)
    paths: Vec<String>,
    /// Show how much each file changed
    #[arg(long)]
    stat: bool,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  envlink apply 3f9a
  envlink apply 3f9a --commits
  envlink apply --undo

On a conflict, nothing is changed. If it is interrupted, run it again or undo it.")]
pub(crate) struct Apply {
    /// The task's id
    #[arg(required_unless_present = "undo")]
    id: Option<String>,
    /// Also put the task's commits on your current branch
    #[arg(long, conflicts_with = "undo")]
    commits: bool,
    /// Restore the files and the branch that the latest apply in this working tree changed
    #[arg(long)]
    undo: bool,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink collect 3f9a")]
pub(crate) struct Collect {
    /// The task's id
    id: String,
}

impl Collect {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let task = client.call(CollectChanges { task: self.id }).await?;
        output.result(&task, |task| task.changes.as_ref().map(describe).unwrap_or_default())
    }
}

impl Diff {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let Found { changes, checkout, .. } = Found::find(client, self.id, true).await?;
        let is_terminal = stdout().is_terminal();
        let format = match (self.stat, is_terminal) {
            (true, _) => DiffFormat::Stat,
            (false, true) => DiffFormat::Patch,
            (false, false) => DiffFormat::Binary,
        };
        let folder = std::env::current_dir().and_then(|folder| real_path(&folder)).ok();
        let options = DiffOptions { format, paths: &self.paths, from: folder.as_deref() };
        let patch = checkout.diff(&changes.base_commit, &changes.commit, options)?;
        if !(is_terminal || output.is_json()) {
            output::relay(&patch)?;
            return Ok(Exit::Done);
        }
        // Not relayed: a carriage return or a dropped escape sequence would hide a part of the change.
        let text = String::from_utf8_lossy(&patch);
        output.result(&json!({ "changes": changes, "diff": text }), |_| text.to_string())
    }
}

impl Apply {
    pub(crate) async fn run(self, home: &Home, client: &Client, output: Output) -> Result<Exit> {
        let Some(id) = self.id else { return undo(&here()?.to_undo()?, None, output) };
        let found = Found::find(client, id, false).await?;
        if self.undo {
            return undo(&found.checkout, Some(&found.changes), output);
        }
        let (result, text) = found.apply(home, self.commits)?;
        output.result(&result, |_| text)
    }
}

/// A task's changes, and a checkout that has them: the current one if possible, or else the one they were fetched into.
pub(super) struct Found {
    task: TaskId,
    subject: String,
    pub(super) changes: Changes,
    checkout: Checkout,
}

impl Found {
    pub(super) async fn find(client: &Client, id: String, changes_so_far: bool) -> Result<Self> {
        // Not a wait, which would mark the task's result and reports as seen.
        Self::of(client.call(GetTask { task: id, or_child: true, changes_so_far }).await?)
    }

    pub(super) fn of(task: Task) -> Result<Self> {
        Self::seen_from(here().ok(), task)
    }

    pub(super) fn seen_from(here: Option<Checkout>, mut task: Task) -> Result<Self> {
        let changes = task.changes.take().ok_or_else(|| why_no_changes(&task))?;
        let here = here.filter(|checkout| checkout.has(&changes.commit).unwrap_or(false));
        let checkout = here.unwrap_or_else(|| Checkout::at(&changes.checkout));
        let is_command = task.provider_instance_id.is_some_and(|provider| provider.is_shell());
        Ok(Self {
            task: task.task_id,
            subject: CodeOrigin::subject(&task.title, is_command),
            changes,
            checkout,
        })
    }

    pub(super) fn patch(&self) -> Result<String> {
        let options = DiffOptions { format: DiffFormat::Patch, paths: &[], from: None };
        let patch = self.checkout.diff(&self.changes.base_commit, &self.changes.commit, options)?;
        Ok(String::from_utf8_lossy(&patch).into_owned())
    }

    pub(super) fn are_unapplied(&self) -> Result<bool> {
        let Changes { base_commit, commit, branch, .. } = &self.changes;
        Ok(branch.is_some() && !self.checkout.has_applied([base_commit, commit])?)
    }

    /// Why a person has to agree before these are applied unread, if one has to.
    pub(super) fn warning(&self) -> Result<Option<String>> {
        let paths = self.checkout.changed(&self.changes.base_commit, &self.changes.commit)?;
        let names = Listing::from_iter(
            paths.into_iter().filter(|path| protected::includes(Path::new(path))),
        )
        .summary();
        Ok(names
            .map(|names| format!("it changed {names}, which can make a tool run programs here")))
    }

    /// Applies what nobody has read. `agrees` says whether a person accepted the [warning](Self::warning).
    pub(super) fn apply_unread(&self, home: &Home, agrees: bool) -> Result<(Value, String)> {
        let Self { task: id, changes, .. } = self;
        if !agrees && let Some(warning) = self.warning()? {
            return Err(Error::denied(format!("{warning}, so nothing was applied")).help(format!(
                "`envlink diff {id}` shows the changes, and `envlink apply {id}` applies them"
            )));
        }
        self.apply(home, false).map_err(|error| Error {
            message: format!(
                "{}; the changes are kept on the branch {}",
                error.message,
                changes.branch.as_deref().unwrap_or_default()
            ),
            ..error
        })
    }

    /// Returns what it did, as JSON and as text.
    pub(super) fn apply(&self, home: &Home, with_commits: bool) -> Result<(Value, String)> {
        let Self { subject, changes, checkout, .. } = self;
        let secret = real_path(home.path())
            .map_err(|cause| Error::invalid(format!("cannot find the node's home: {cause}")))?;
        let applied = match &changes.branch {
            Some(branch) => {
                let commits = with_commits.then_some(subject.as_str());
                let options = ApplyOptions { branch, secret: &secret, commits };
                checkout.apply([&changes.base_commit, &changes.commit], options)?
            }
            None => Applied::default(),
        };
        let Applied { files, saved, commits, submodules } = &applied;
        let result = json!({
            "changes": changes, "applied": files, "saved": saved, "commits": commits, "submodules": submodules,
        });
        let text = match changes.branch {
            Some(_) => describe_applied(&applied, checkout),
            None => "No changes came back, so there is nothing to apply.".to_owned(),
        };
        Ok((result, text))
    }
}

fn describe_applied(
    Applied { files, saved, commits, submodules }: &Applied,
    checkout: &Checkout,
) -> String {
    if saved.is_none() {
        return "The working tree has all of these changes already.".to_owned();
    }
    let lines = [
        (!files.is_empty()).then(|| listed("Changed", checkout, files)),
        (*commits > 0).then(|| {
            format!("Put {commits} commit{} on your branch.", if *commits == 1 { "" } else { "s" })
        }),
        (!submodules.is_empty()).then(|| {
            format!(
                "HEAD has moved in {}. Push there before you push your branch.",
                words::list(submodules, "and")
            )
        }),
        Some("`envlink apply --undo` undoes this.".to_owned()),
    ];
    Vec::from_iter(lines.into_iter().flatten()).join("\n")
}

fn undo(checkout: &Checkout, of: Option<&Changes>, output: Output) -> Result<Exit> {
    let files = checkout.undo(of.map(|changes| &changes.commit))?;
    let result = json!({ "checkout": checkout.top().to_string_lossy(), "restored": files });
    output.result(&result, |_| match files.len() {
        0 => "The working tree already matches its state before the apply.".to_owned(),
        _ => listed("Restored", checkout, &files),
    })
}

fn listed(what: &str, checkout: &Checkout, files: &[String]) -> String {
    format!("{what} in {}:\n  {}", checkout.top().display(), files.join("\n  "))
}

fn here() -> Result<Checkout> {
    let folder = std::env::current_dir()
        .map_err(|cause| Error::invalid(format!("cannot find the current folder: {cause}")))?;
    Checkout::containing(&folder).map_err(|error| error.help("run this in the working tree"))
}

fn why_no_changes(task: &Task) -> Error {
    let (id, status) = (&task.task_id, task.status);
    if !task.in_worktree {
        Error::invalid("that task has no changes to bring back, since it has no worktree")
            .help("`envlink run --worktree` brings a task's changes back")
    } else if !status.is_final() {
        Error::invalid(format!("that task is {status}, and its changes are fetched when it ends"))
            .help(format!("wait for it with `envlink wait {id}`"))
    } else if task.interaction_mode == Some(InteractionMode::Plan) {
        Error::invalid("that task only made a plan")
    } else {
        Error::invalid(format!("that task is {status}, and no changes have come back from it"))
            .help(format!(
                "`envlink show {id}` says why; for the changes of an earlier task in its thread, give that task's id"
            ))
    }
}

/// Names the untracked files that were sent.
pub(super) fn describe_sent(sent: &SentFiles) -> Option<String> {
    sent.untracked.summary().map(|names| format!("Untracked files are included: {names}."))
}

/// Where a task's changes are, and what to do with them.
pub(super) fn describe(changes: &Changes) -> String {
    let (Some(branch), Some(apply)) = (&changes.branch, &changes.apply_command) else {
        return match changes.left_behind_count {
            0 => "It changed nothing.".to_owned(),
            _ => "No changes came back.".to_owned(),
        };
    };
    let files = match changes.file_count {
        0 => return format!("It changed no file. Its branch is {branch}."),
        1..=5 => words::list(&changes.files, "and"),
        count => format!("{count} files"),
    };
    format!(
        "It changed {files}, on the branch {branch}.\n`{apply}` merges that into your working tree."
    )
}
