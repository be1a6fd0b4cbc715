//! How long the console takes to draw a page, with much stored and with a tenth of that.

use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use serde_json::Value;

use crate::cases::many_tasks;
use crate::measure::{compare, latency};
use crate::node::{Node, linked};
use crate::process::{Server, output};
use crate::{Bench, Result, conversation, http};

const THREADS: usize = 10_000;
const ITEMS: usize = 50_000;

pub(crate) async fn measure(bench: &Bench) -> Result {
    let (large, small) = (Console::new(bench, 1).await?, Console::new(bench, 10).await?);
    for (what, path, expected) in [
        ("the overview", "/", "Overview"),
        ("the threads", "/threads", "completed"),
        ("a search that finds nothing", "/threads?text=nowhere", "Nothing"),
        ("the end of the transcript", "/tasks/TASK", "word"),
        ("its middle", "/tasks/TASK?around=2500", "word"),
    ] {
        compare(
            &format!("drawing {what}, p50 in ms"),
            ["with 10,000 threads and 50,000 items", "with a tenth"],
            async || latency(20, async || large.draw(path, expected).await).await,
            async || latency(20, async || small.draw(path, expected).await).await,
        )
        .await?;
    }
    Ok(())
}

/// The laptop's console, with the work done on the box.
struct Console {
    host: String,
    session: String,
    /// The one with the long transcript.
    task: String,
    _running: (Server, Node, Node),
}

impl Console {
    async fn new(bench: &Bench, divisor: usize) -> Result<Self> {
        let (laptop, mut target) = linked(bench, &divisor.to_string())?;
        target.restart_with(&conversation::provider()?)?;
        for _ in 0..THREADS / divisor / 1_000 {
            many_tasks(&laptop, 1_000, 0).await?;
        }
        let flood = (ITEMS / divisor).to_string();
        let task = output(conversation::run(&laptop, &flood).arg("--json"))?;
        let task = text(&task, "taskId")?;

        let mut server = Server::start(laptop.command().args(["console", "--no-open", "--json"]))?;
        let link = text(&server.first_line()?, "url")?;
        let (host, key) =
            link.trim_start_matches("http://").split_once("/#key=").ok_or("no key")?;
        let (host, session) = (host.to_owned(), key.to_owned());
        let mut console = Self { host, session, task, _running: (server, laptop, target) };
        let session = console.send(Request::post("/session")).await?.collect().await?;
        console.session = String::from_utf8(session.to_bytes().into())?;
        Ok(console)
    }

    /// From a new connection until the whole view has arrived.
    async fn draw(&self, path: &str, expected: &str) -> Result {
        let path = format!("/live{}", path.replace("TASK", &self.task));
        let (mut events, mut view) = (self.send(Request::get(&path)).await?, Vec::new());
        while !view.ends_with(b"\n\n") {
            let frame = events.frame().await.ok_or("the view ended")??;
            view.extend(frame.into_data().unwrap_or_default());
        }
        match String::from_utf8(view)? {
            view if view.contains(expected) => Ok(()),
            view => Err(format!("{path} lacks {expected:?}: {view:.2000}").into()),
        }
    }

    async fn send(&self, request: hyper::http::request::Builder) -> Result<Incoming> {
        let request = request
            .header("host", &self.host)
            .header("origin", format!("http://{}", self.host))
            .header("authorization", format!("Bearer {}", self.session));
        let mut connection = http::connect(&self.host).await?;
        Ok(connection.send_request(request.body(String::new())?).await?.into_body())
    }
}

fn text(json: &str, field: &str) -> Result<String> {
    let value: Value = serde_json::from_str(json)?;
    Ok(value[field].as_str().ok_or_else(|| format!("{json} has no {field}"))?.to_owned())
}
