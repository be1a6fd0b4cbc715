//! `show`.

use envlink_api::{FollowThread, GetTask, ReadThread, Thread, Transcript};
use envlink_client::Client;
use envlink_lifecycle::{Item, ItemKind};
use envlink_policy::{Code, Result};
use futures::StreamExt;

use super::follow::Follower;
use super::tasks;
use super::threads::{modes, origin};
use crate::output::{self, Exit, Output};
use crate::table::fields;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink show 3f9a --follow")]
pub(crate) struct Show {
    id: String,
    /// The machine that the thread runs on, if no task here leads to it
    #[arg(long, value_name = "PEER")]
    on: Option<String>,
    /// Stream its output until it ends. Ctrl-C leaves it running
    #[arg(long)]
    follow: bool,
}

impl Show {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        match client.call(GetTask { task: self.id.clone(), or_child: false }).await {
            Ok(task) if self.follow => Follower::new(client, output, task).follow().await,
            Ok(task) => output.result(&task, tasks::describe),
            Err(error) if error.code == Code::TaskNotFound => self.thread(client, output).await,
            Err(error) => Err(error),
        }
    }

    async fn thread(self, client: &Client, output: Output) -> Result<Exit> {
        let read = |after_position| ReadThread {
            environment: self.on.clone(),
            thread: self.id.clone(),
            after_position,
            limit: Some(u32::MAX),
        };
        let mut whole = client.call(read(0)).await?;
        let mut printer = Printer { is_on: !output.is_json(), in_reply: false };
        printer.heading(&whole.thread)?;
        printer.take(&mut whole.items)?;

        let mut absorb = |whole: &mut Transcript, mut page: Transcript| {
            printer.take(&mut page.items)?;
            whole.items.append(&mut page.items);
            (whole.thread, whole.has_more) = (page.thread, page.has_more);
            whole.next_position = page.next_position.or(whole.next_position);
            Result::<()>::Ok(())
        };
        if self.follow {
            let ReadThread { environment, thread, after_position, .. } =
                read(whole.next_position.unwrap_or(0));
            let mut stream = client
                .stream(FollowThread {
                    environment,
                    thread,
                    after_position,
                    through_position: None,
                })
                .await?;
            while let Some(page) = stream.next().await.transpose()? {
                absorb(&mut whole, page)?;
            }
        }
        while let Some(position) = whole.next_position.filter(|_| whole.has_more) {
            absorb(&mut whole, client.call(read(position)).await?)?;
        }
        printer.end_reply()?;
        whole.items = Item::join_replies(whole.items);
        output.result(&whole, |whole| {
            whole.thread.error.as_ref().map(|error| format!("[error] {error}")).unwrap_or_default()
        })
    }
}

/// Prints a transcript as it arrives.
struct Printer {
    is_on: bool,
    in_reply: bool,
}

impl Printer {
    fn heading(&self, thread: &Thread) -> Result<()> {
        let starter = thread.delegated_from.as_ref().or(thread.launched_by.as_ref());
        let heading = fields([
            ("thread", Some(thread.thread_id.to_string())),
            ("title", Some(thread.title.clone())),
            ("status", Some(thread.status.to_string())),
            ("project", thread.project_id.as_ref().map(ToString::to_string)),
            ("provider", Some(thread.provider_instance_id.to_string())),
            ("model", thread.model.clone()),
            ("mode", Some(modes(thread))),
            ("from", origin(thread)),
            ("started by", starter.map(|starter| format!("thread {}", starter.thread_id))),
        ]);
        if self.is_on { output::line(&format!("{heading} ")) } else { Ok(()) }
    }

    /// What is printed need not be kept.
    fn take(&mut self, items: &mut Vec<Item>) -> Result<()> {
        for item in items.extract_if(.., |_| self.is_on).collect::<Vec<_>>() {
            if item.kind == ItemKind::Reply {
                self.in_reply = !item.content.ends_with(b"\n");
                output::relay(&item.content)?;
            } else {
                self.end_reply()?;
                output::line(&format!(
                    "[{}] {}",
                    item.kind,
                    item.text().trim_end().replace('\n', "\n    ")
                ))?;
            }
        }
        Ok(())
    }

    fn end_reply(&mut self) -> Result<()> {
        if std::mem::take(&mut self.in_reply) { output::line("\n") } else { Ok(()) }
    }
}
