//! `rm` and `clean`.

use std::time::Duration;

use envlink_api::{Removal, Removals, RemoveTasks};
use envlink_client::Client;
use envlink_policy::{Result, duration, words};

use crate::output::{self, Exit, Output};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  envlink rm 3f9a

This also removes the other tasks of its thread, and everything that the thread delegated.")]
pub(crate) struct Remove {
    /// The ids of the tasks
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  envlink clean --dry-run
  envlink clean --older-than 7d")]
pub(crate) struct Clean {
    /// Remove only tasks that ended at least this long ago, such as 7d
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    older_than: Option<Duration>,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Clone, Copy, clap::Args)]
struct Options {
    /// Also remove changes that you have not applied
    #[arg(long)]
    force: bool,
    /// List what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

impl Remove {
    /// It stops at the first task that has to stay.
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let mut all = Removals::default();
        for task in self.ids {
            let page = client.call(RemoveTasks { task, ..self.options.request() }).await?;
            self.options.add(&mut all, page, output)?;
        }
        output.result(&all, |_| String::new())?;
        Ok(if all.kept.is_empty() { Exit::Done } else { Exit::Refused })
    }
}

impl Clean {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let (mut all, older_than) = (Removals::default(), self.older_than);
        loop {
            let cursor = all.next_cursor.take();
            let page = client
                .call(RemoveTasks { all: true, older_than, cursor, ..self.options.request() })
                .await?;
            self.options.add(&mut all, page, output)?;
            if all.next_cursor.is_none() {
                return output.result(&all, |all| self.options.summary(all));
            }
        }
    }
}

impl Options {
    fn request(self) -> RemoveTasks {
        RemoveTasks { force: self.force, dry_run: self.dry_run, ..RemoveTasks::default() }
    }

    /// As text, each page is printed as it comes.
    fn add(self, all: &mut Removals, page: Removals, output: Output) -> Result<()> {
        if !output.is_json() {
            let verb = if self.dry_run { "Would remove" } else { "Removed" };
            let lines = page
                .removed
                .iter()
                .map(|one| line(verb, one))
                .chain(page.kept.iter().map(|one| line("Kept", one)));
            output::line(&String::from_iter(lines))?;
        }
        all.removed.extend(page.removed);
        all.kept.extend(page.kept);
        (all.workspaces, all.next_cursor) = (all.workspaces + page.workspaces, page.next_cursor);
        Ok(())
    }

    fn summary(self, Removals { removed, kept, workspaces, .. }: &Removals) -> String {
        let count =
            |count: u64, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let verb = if self.dry_run { "Would remove" } else { "Removed" };
        let guests = (*workspaces > 0)
            .then(|| format!(", and {} of other machines", count(*workspaces, "idle workspace")));
        let kept = (!kept.is_empty() && !self.force)
            .then(|| format!(" --force also removes the {} kept.", kept.len()));
        format!(
            "{verb} {}{}.{}",
            count(removed.len() as u64, "task"),
            guests.unwrap_or_default(),
            kept.unwrap_or_default()
        )
    }
}

fn line(verb: &str, Removal { task_id, title, branches, note }: &Removal) -> String {
    let with = (!branches.is_empty())
        .then(|| format!(", with the branch {}", words::list(branches, "and")));
    let note = note.as_ref().map(|note| format!(": {note}"));
    format!("{verb} {task_id} ({title}){}{}\n", with.unwrap_or_default(), note.unwrap_or_default())
}
