//! What is measured.

use std::cell::Cell;
use std::process::Command;
use std::time::Duration;

use envlink_api::{ListTasks, ListThreads, Page, ReadThread};
use envlink_client::Client;
use envlink_lifecycle::Status;

use crate::measure::{compare, latency, rate};
use crate::node::{self, Node};
use crate::process::{Server, output, prints};
use crate::{AT_ONCE, Bench, Result, a2a, ssh};

const OUTPUT: usize = 50_000_000;
const LARGE_RESULT: usize = 16 << 10;

/// A task of 256 bytes. The provider `nothing` and the A2A agent reply with as many bytes as its first
/// word says.
pub(crate) fn payload(result_bytes: usize) -> String {
    format!("{:x<256}", format!("{result_bytes} "))
}

/// Tasks per second, for `count` of them.
pub(crate) async fn many_tasks(laptop: &Node, count: usize, result_bytes: usize) -> Result<f64> {
    let (mut clients, text) = (vec![laptop.client.clone(); AT_ONCE], payload(result_bytes));
    let call =
        async |client: &mut Client| node::round_trip(client, &text, result_bytes).await.map(drop);
    rate(&mut clients, count.div_ceil(AT_ONCE), call).await
}

async fn one_task_at_a_time(laptop: &Node, result_bytes: usize) -> Result<f64> {
    let text = payload(result_bytes);
    latency(500, async || node::round_trip(&laptop.client, &text, result_bytes).await.map(drop))
        .await
}

/// The time to list a page of tasks and one of the box's threads.
async fn list_pages(client: &Client) -> Result<f64> {
    let list = async || {
        let (environment, page) = (Some("box".into()), Page::default());
        let tasks = client
            .call(ListTasks { all_callers: true, page: page.clone(), ..ListTasks::default() })
            .await?
            .tasks;
        let threads = client.call(ListThreads { environment, project: None, page }).await?.threads;
        if tasks.is_empty() || threads.is_empty() { Err("a page is empty".into()) } else { Ok(()) }
    };
    latency(100, list).await
}

/// As [`list_pages`], while 64 callers delegate one task after another.
async fn list_pages_under_load(laptop: &Node) -> Result<f64> {
    let (is_done, text, reader) = (Cell::new(false), payload(0), laptop.new_client()?);
    let load = (0..AT_ONCE).map(async |_| {
        while !is_done.get() {
            node::round_trip(&laptop.client, &text, 0).await?;
        }
        Result::Ok(())
    });
    let measure = async {
        let time = list_pages(&reader).await;
        is_done.set(true);
        time
    };
    Ok(tokio::try_join!(futures::future::try_join_all(load), measure)?.1)
}

pub(crate) async fn delegation(bench: &Bench) -> Result {
    let ((laptop, _box), agent) = (node::linked(bench, "pair")?, a2a::Agent::start(bench)?);
    let mut connections =
        futures::future::try_join_all((0..AT_ONCE).map(|_| agent.connect())).await?;

    for (result, bytes) in [("", 0), (", 16 KiB result", LARGE_RESULT)] {
        let (names, text) = (["envlink", "A2A"], payload(bytes));
        let call =
            async |connection: &mut a2a::Connection| connection.round_trip(&text, bytes).await;
        let ours = async || many_tasks(&laptop, 4_096, bytes).await;
        let theirs = async || rate(&mut connections, 32, call).await;
        compare(&format!("tasks per second, 64 at once{result}"), names, ours, theirs).await?;

        let ours = async || one_task_at_a_time(&laptop, bytes).await;
        let theirs = async || latency(500, async || call(&mut connections[0]).await).await;
        compare(&format!("one at a time{result}, p50 in ms"), names, ours, theirs).await?;
    }

    // New nodes, so that both sides list tasks with empty results.
    let (laptop, _box) = node::linked(bench, "lists")?;
    many_tasks(&laptop, 1_000, 0).await?;
    compare(
        "listing a page of tasks and one of threads, p50 in ms",
        ["during 64 tasks at once", "idle"],
        async || list_pages_under_load(&laptop).await,
        async || list_pages(&laptop.client).await,
    )
    .await
}

pub(crate) async fn commands(bench: &Bench) -> Result {
    let ((laptop, _box), ssh) = (node::linked(bench, "pair")?, ssh::Ssh::start(bench, None)?);
    let run = |line: &str| {
        let mut command = laptop.command();
        command.args(["run", "--on", "box", "--provider", "shell", line]);
        command
    };
    let time = async |count, mut command: Command, bytes| {
        latency(count, async || prints(&mut command, bytes)).await
    };

    let much = format!("yes 'a line of output' | head -c {OUTPUT}");
    for (what, line, count, bytes) in
        [("`true`", "true", 100, 0), ("50 MB of output", much.as_str(), 1, OUTPUT)]
    {
        let (ours, theirs) = (
            async || time(count, run(line), bytes).await,
            async || time(count, ssh.command(line), bytes).await,
        );
        compare(&format!("{what}, whole process, ms"), ["envlink", "ssh"], ours, theirs).await?;
    }

    let flooded = async || {
        // Nobody reads what it prints, and it is soon past the limit on stored output.
        let _reader = Server::start(run("yes").args(["--title", "flood"]))?;
        tokio::time::sleep(Duration::from_secs(2)).await;
        let newest = ListTasks {
            all_callers: true,
            page: Page { cursor: None, limit: Some(1) },
            ..ListTasks::default()
        };
        let flood =
            laptop.client.call(newest).await?.tasks.pop().filter(|task| task.title == "flood");
        let time = time(100, run("true"), 0).await;
        output(
            laptop.command().args(["stop", flood.ok_or("there is no flood")?.task_id.as_str()]),
        )?;
        time
    };
    let quiet = async || time(100, run("true"), 0).await;
    compare("`true`, ms", ["beside a command that prints without end", "alone"], flooded, quiet)
        .await
}

pub(crate) async fn memory(bench: &Bench) -> Result {
    let (laptop, target) = node::linked(bench, "pair")?;
    let show = |when: &str, field: &str| {
        println!(
            "memory {when}, MiB: caller {:.1}, host {:.1}",
            laptop.memory(field)?,
            target.memory(field)?
        );
        Result::Ok(())
    };
    output(laptop.command().args(["run", "--on", "box", "--provider", "shell", "true"]))?;
    tokio::time::sleep(Duration::from_secs(15)).await;
    show("when linked and idle", "VmRSS")?;

    // The first few take all the room there is.
    let (mut clients, line) =
        (vec![laptop.client.clone(); 50], format!("sleep 600 #{}", payload(0)));
    let queue = async |client: &mut Client| match client.call(node::request("shell", &line)).await?
    {
        task if [Status::Queued, Status::Running].contains(&task.status) => Ok(()),
        task => Err(format!("{task:?}").into()),
    };
    rate(&mut clients, 200, queue).await?;
    show("at its peak with 10,000 tasks queued", "VmHWM")
}

pub(crate) async fn scale(bench: &Bench) -> Result {
    let (mut large, mut small) =
        (Stored::new(bench, 100_000).await?, Stored::new(bench, 10_000).await?);
    for (what, job) in [
        ("listing a page of tasks and one of threads", Job::List),
        ("reading a thread", Job::Read),
        ("starting both nodes", Job::Start),
        ("delegating", Job::Delegate),
    ] {
        let (what, names) = (format!("{what}, p50 in ms"), ["with 100,000 tasks", "with 10,000"]);
        compare(&what, names, async || large.time(job).await, async || small.time(job).await)
            .await?;
    }
    Ok(())
}

/// Two nodes with many finished tasks.
struct Stored {
    laptop: Node,
    target: Node,
    /// Some of those tasks, from all through their history.
    samples: Vec<String>,
}

#[derive(Clone, Copy)]
enum Job {
    List,
    Read,
    Start,
    Delegate,
}

impl Stored {
    async fn new(bench: &Bench, count: usize) -> Result<Self> {
        let ((laptop, target), mut samples) =
            (node::linked(bench, &count.to_string())?, Vec::new());
        for _ in 0..count / 1_000 {
            many_tasks(&laptop, 1_000, 0).await?;
            samples
                .push(node::round_trip(&laptop.client, &payload(0), 0).await?.task_id.to_string());
        }
        Ok(Self { laptop, target, samples })
    }

    async fn time(&mut self, job: Job) -> Result<f64> {
        let (client, mut samples) = (self.laptop.client.clone(), self.samples.iter().cycle());
        let read = async || {
            let thread = samples.next().ok_or("there are no tasks")?.clone();
            let request = ReadThread { environment: None, thread, after_position: 0, limit: None };
            client.call(request).await?.items.first().map(drop).ok_or("a thread is empty".into())
        };
        match job {
            Job::List => list_pages(&client).await,
            Job::Read => latency(500, read).await,
            Job::Delegate => one_task_at_a_time(&self.laptop, 0).await,
            Job::Start => {
                (self.laptop.server, self.target.server) = (None, None);
                latency(1, async || self.target.serve().and_then(|()| self.laptop.serve())).await
            }
        }
    }
}
