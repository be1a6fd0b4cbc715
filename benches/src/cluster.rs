//! `--any` and `--all` on a node with a hundred links.

use std::process::{Command, Stdio};

use envlink_api::{Delegate, Selector};

use crate::cases::payload;
use crate::measure::{compare, latency};
use crate::node::{Node, completes, request};
use crate::process::{output, prints};
use crate::ssh::Ssh;
use crate::{Bench, Result};

const LINKS: usize = 100;

pub(crate) async fn measure(bench: &Bench) -> Result {
    let (hub, mut peers) = (Node::new(bench, "cluster", "hub")?, Vec::new());
    for number in 0..LINKS {
        let peer = Node::new(bench, "cluster", &format!("box-{number}"))?;
        let invite = output(peer.command().args(["invite", "--access", "full-access"]))?;
        output(hub.command().args(["link", &invite]))?;
        peers.push(peer);
    }

    let task = |environment: Option<&str>| {
        let (mut task, any) =
            (request("nothing", &payload(0)), environment.is_none().then(Selector::default));
        task.brief.project = Some("scratch".into());
        Delegate { environment: environment.map(String::from), any, ..task }
    };
    let time = async |environment| {
        latency(200, async || completes(&hub.client, task(environment), 0).await.map(drop)).await
    };
    compare(
        "a task, p50 in ms",
        ["--any", "--on"],
        async || time(None).await,
        async || time(Some("box-0")).await,
    )
    .await?;

    let ssh = Ssh::start(bench, None)?;
    let all =
        async || prints(hub.command().args(["exec", "--all", "true"]).stderr(Stdio::null()), 0);
    let each = async || at_once((0..LINKS).map(|_| ssh.command("true")));
    compare(
        "`true` on each, in ms",
        ["exec --all", "ssh"],
        async || latency(3, &all).await,
        async || latency(3, &each).await,
    )
    .await
}

fn at_once(commands: impl Iterator<Item = Command>) -> Result {
    let children = commands.map(|mut command| command.stdin(Stdio::null()).spawn());
    for mut child in children.collect::<std::io::Result<Vec<_>>>()? {
        child.wait()?.success().then_some(()).ok_or("ssh failed")?;
    }
    Ok(())
}
