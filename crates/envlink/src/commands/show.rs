//! `show`.

mod printer;

use envlink_api::{FollowThread, GetTask, ReadThread};
use envlink_client::Client;
use envlink_lifecycle::{Position, Status};
use envlink_policy::{Code, Result};
use futures::StreamExt;

use self::printer::Printer;
use super::follow::Follower;
use super::tasks;
use crate::output::{Exit, Output};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink show 3f9a --follow")]
pub(crate) struct Show {
    /// The task's or thread's id
    id: String,
    /// The machine that the thread runs on, if it is not the thread of a task from here
    #[arg(long, value_name = "PEER")]
    on: Option<String>,
    /// Stream its output until it ends. Ctrl-C leaves it running
    #[arg(long)]
    follow: bool,
}

impl Show {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        match client
            .call(GetTask { task: self.id.clone(), or_child: false, changes_so_far: false })
            .await
        {
            Ok(task) if self.follow => Follower::new(client, output, task).follow().await,
            Ok(task) => output.result(&task, tasks::describe),
            Err(error) if error.code == Code::TaskNotFound => self.thread(client, output).await,
            Err(error) => Err(error),
        }
    }

    async fn thread(self, client: &Client, output: Output) -> Result<Exit> {
        let first = client.call(self.page_after(0)).await?;
        let mut printer = Printer::new(output, first)?;
        let read = self.read_on(client, &mut printer).await;
        let status = printer.status();
        let has_failed = self.follow && status.is_final() && status != Status::Completed;
        Ok(match printer.finish(read)? {
            Exit::Done if has_failed => Exit::NotCompleted,
            exit => exit,
        })
    }

    async fn read_on(&self, client: &Client, printer: &mut Printer) -> Result<()> {
        if self.follow {
            let request = FollowThread {
                environment: self.on.clone(),
                thread: self.id.clone(),
                after_position: printer.position(),
                ..FollowThread::default()
            };
            let mut stream = client.stream(request).await?;
            while let Some(page) = stream.next().await.transpose()? {
                printer.print(page)?;
            }
        }
        while printer.has_more() {
            printer.print(client.call(self.page_after(printer.position())).await?)?;
        }
        Ok(())
    }

    fn page_after(&self, after_position: Position) -> ReadThread {
        let (environment, thread) = (self.on.clone(), self.id.clone());
        ReadThread { environment, thread, after_position, limit: Some(u32::MAX) }
    }
}
