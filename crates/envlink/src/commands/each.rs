//! One task on each of several machines: their lines as they come, and a table at the end.

use envlink_api::{DelegateToEach, Delegation, Delegations, FollowTask, Stop, Task, TaskProgress};
use envlink_client::{AttachedTask, Client};
use envlink_lifecycle::{Item, ItemKind, Status};
use envlink_policy::{Code, Error, Result};
use futures::future::{join_all, try_join_all};
use unicode_width::UnicodeWidthStr;

use super::follow::QUIET;
use super::items::{missing_output, progress_line};
use super::prompt::Open;
use crate::output::{self, Exit, Output};
use crate::table::{or_dash, table};

/// A longer line is broken, so that output without line ends is still passed on.
const LONGEST_LINE: usize = 64 << 10;

pub(super) async fn run(
    client: &Client,
    output: Output,
    request: DelegateToEach,
    detach: bool,
) -> Result<Exit> {
    let failed =
        if request.request.brief.exec.is_some() { Exit::Status(1) } else { Exit::NotCompleted };
    // From before the tasks exist, so that no Ctrl-C leaves one running.
    let mut interrupts = envlink_platform::signal::interrupts().map_err(output::cannot_listen)?;
    let dry_run = request.dry_run;
    let mut all = client.call(request).await?;
    if dry_run || detach {
        all.machines
            .iter()
            .filter_map(|own| own.error.as_ref().filter(|_| !output.is_json()))
            .for_each(output::complain);
        output.result(&all, started)?;
        return Ok(if all.machines.iter().all(|own| own.error.is_none()) {
            Exit::Done
        } else {
            failed
        });
    }

    let width = all.machines.iter().map(|own| own.machine.as_str().width()).max().unwrap_or(0);
    let following =
        try_join_all(all.machines.iter_mut().map(|own| follow(client, output, own, width)));
    let cut_short = tokio::select! {
        written = following => written.err().map(Err),
        _ = interrupts.recv() => Some(Ok(Exit::INTERRUPTED)),
    };
    if cut_short.is_some() {
        output::progress("Stopping the tasks.");
        join_all(all.machines.iter_mut().map(|own| stop(client, own))).await;
    }
    match output.is_json() {
        true => output::print_json(&all)?,
        false => output::progress(&format!("\n{}", results(&all).trim_end())),
    }
    let has_completed = |own: &Delegation| {
        own.error.is_none()
            && own.task.as_ref().is_some_and(|task| task.status == Status::Completed)
    };
    cut_short.unwrap_or(Ok(if all.machines.iter().all(has_completed) {
        Exit::Done
    } else {
        failed
    }))
}

/// Keeps `one` up to date until its task has ended. It fails only if the output cannot be written.
async fn follow(client: &Client, output: Output, one: &mut Delegation, width: usize) -> Result<()> {
    let Delegation { machine, task: Some(task), error, .. } = one else { return Ok(()) };
    let prefix = format!("{machine}{} | ", " ".repeat(width - machine.as_str().width()));
    let request = FollowTask {
        task: task.task_id.to_string(),
        after_position: 0,
        without_output: output.is_json(),
        paced: true,
    };
    let (mut attached, mut lines, mut told) =
        (AttachedTask::follow(client, request), Lines::new(prefix), None);
    loop {
        let TaskProgress { task: latest, items, output_error, .. } =
            match tokio::time::timeout(QUIET, attached.next()).await {
                Ok(Ok(progress)) => progress,
                Ok(Err(cause)) if client.comes_back_after(&cause).await => continue,
                Ok(Err(cause)) => break *error = Some(cause),
                Err(_) => {
                    let news = task.note.as_ref().filter(|note| {
                        !task.status.eq(&Status::Waiting) && told.as_ref() != Some(*note)
                    });
                    news.inspect(|note| lines.say(note));
                    told = news.cloned().or(told);
                    continue;
                }
            };
        *error =
            output_error.or(items.iter().any(Item::is_gap).then(missing_output)).or(error.take());
        for item in Item::join_replies(items) {
            lines.show(item).await?;
        }
        let Some(latest) = latest else { continue };
        *task = latest;
        if task.status.is_final() {
            break;
        }
        if let Some(open) = Open::of(task).filter(|open| told.replace(open.id()) != Some(open.id()))
        {
            let (heading, text) = open.describe();
            lines.say(&format!("{heading}: {text}\n{}", open.how_to_answer()));
        }
    }
    lines.finish().await
}

async fn stop(client: &Client, one: &mut Delegation) {
    let Some(task) = one.task.as_ref().filter(|task| !task.status.is_final()) else { return };
    match client
        .call(Stop { environment: None, target: task.task_id.to_string(), reason: None, key: None })
        .await
    {
        Ok(stopped) => one.task = stopped.task.or(one.task.take()),
        Err(error) => one.error = Some(error),
    }
}

/// One machine's output, written in whole lines so that those of several do not mix.
struct Lines {
    prefix: String,
    /// The unfinished line of standard output, and of standard error.
    rest: [Vec<u8>; 2],
}

impl Lines {
    fn new(prefix: String) -> Self {
        Self { prefix, rest: Default::default() }
    }

    async fn show(&mut self, item: Item) -> Result<()> {
        if item.kind != ItemKind::Reply {
            let Some(text) = progress_line(&item) else { return Ok(()) };
            return self.finish().await.map(|()| self.say(&text));
        }
        let rest = &mut self.rest[usize::from(item.stderr)];
        rest.extend(item.content);
        let whole = rest.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let ready = Vec::from_iter(
            rest.drain(..if rest.len() - whole > LONGEST_LINE { rest.len() } else { whole }),
        );
        self.write(ready, item.stderr).await
    }

    async fn finish(&mut self) -> Result<()> {
        let [stdout, stderr] = std::mem::take(&mut self.rest);
        self.write(stdout, false).await?;
        self.write(stderr, true).await
    }

    /// On another thread, so that Ctrl-C still works while a full pipe blocks the write.
    async fn write(&self, text: Vec<u8>, stderr: bool) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let lines = text.strip_suffix(b"\n").unwrap_or(&text).split(|byte| *byte == b'\n');
        let bytes =
            Vec::from_iter(lines.flat_map(|line| [self.prefix.as_bytes(), line, b"\n"])).concat();
        let relay = if stderr { output::relay_stderr } else { output::relay };
        let written = tokio::task::spawn_blocking(move || relay(&bytes)).await;
        written.unwrap_or_else(|cause| Err(Error::new(Code::OrchestrationError, cause.to_string())))
    }

    fn say(&self, text: &str) {
        text.lines().for_each(|line| output::progress(&format!("{}{line}", self.prefix)));
    }
}

/// The ids of tasks that were left running, or what a dry run found.
fn started(Delegations { machines }: &Delegations) -> String {
    let line = |Delegation { machine, task, preview, .. }: &Delegation| {
        let verdict = preview
            .as_ref()
            .map(|preview| format!("{machine}: {}", super::preview::describe(preview)));
        Some(task.as_ref().map(|task| task.task_id.to_string()).or(verdict)? + "\n")
    };
    machines.iter().filter_map(line).collect()
}

fn results(Delegations { machines }: &Delegations) -> String {
    let row = |Delegation { machine, task, error, .. }: &Delegation| {
        let task = task.as_ref();
        let detail = error.as_ref().map(|error| error.message.clone()).or_else(|| detail(task?));
        [
            machine.to_string(),
            task.map_or("not started".into(), |task| task.status.to_string()),
            or_dash(task.and_then(|task| task.exit_code)),
            or_dash(task.map(|task| &task.task_id)),
            detail.unwrap_or_default(),
        ]
    };
    table(["MACHINE", "STATUS", "EXIT", "TASK", ""], machines.iter().map(row), "")
}

fn detail(task: &Task) -> Option<String> {
    let error = task
        .error
        .as_ref()
        .filter(|error| error.code != Code::CommandFailed)
        .map(|error| error.message.clone());
    let branch = task
        .changes
        .as_ref()
        .and_then(|changes| Some(format!("Its changes are on {}.", changes.branch.as_ref()?)));
    error
        .or(task.note.clone())
        .into_iter()
        .chain(branch)
        .reduce(|first, second| format!("{first} {second}"))
}
