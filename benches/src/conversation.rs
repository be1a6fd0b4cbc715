//! How soon an agent's first words reach its caller, and what a flood of updates costs the nodes.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::measure::{compare, median};
use crate::node::{Node, linked};
use crate::process::output;
use crate::ssh::Ssh;
use crate::{Bench, Result};

/// The argument with which this program is an agent.
pub(crate) const AGENT: &str = "--agent";
const UPDATES: usize = 100_000;
const TURNS: usize = 9;

pub(crate) async fn measure(bench: &Bench) -> Result {
    let ((laptop, mut target), ssh) = (linked(bench, "conversation")?, Ssh::start(bench, None)?);
    let program = std::env::current_exe()?;
    target.restart_with(&provider()?)?;
    let prompt = json!({ "id": 1, "method": "session/prompt", "params": { "prompt": [{ "text": "time" }] } });
    let over_ssh = format!("echo '{prompt}' | {program:?} {AGENT}");
    compare(
        "From an agent's first chunk to its caller's pipe, ms",
        ["envlink", "ssh"],
        async || first_chunks(|| run(&laptop, "time")),
        async || first_chunks(|| ssh.command(&over_ssh)),
    )
    .await?;

    let before = [target.memory("VmRSS")?, laptop.memory("VmRSS")?];
    if output(run(&laptop, &UPDATES.to_string()).stderr(Stdio::null()))?.matches("word").count()
        != UPDATES / 4
    {
        return Err("a part of the reply is missing".into());
    }
    for ((name, node), before) in [("host", &target), ("caller", &laptop)].into_iter().zip(before) {
        let peak = node.memory("VmHWM")?;
        println!(
            "{UPDATES} updates in one run, MiB: the {name}'s node had {before:.1}, and at most {peak:.1}, ratio {:.2}",
            peak / before
        );
    }
    Ok(())
}

/// The config that makes this program the agent "clock".
pub(crate) fn provider() -> Result<String> {
    let program = std::env::current_exe()?;
    Ok(format!("[providers.clock]\ndriver = 'acp'\ncommand = [{program:?}, '{AGENT}']"))
}

pub(crate) fn run(laptop: &Node, task: &str) -> Command {
    let mut command = laptop.command();
    command.args(["run", "--on", "box", "--project", "app", "--provider", "clock", task]);
    command
}

/// The median age of the time that each command prints between two `@`.
fn first_chunks(command: impl Fn() -> Command) -> Result<f64> {
    let mut ages = Vec::new();
    for _ in 0..TURNS {
        let mut child = command().stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let mut printed = BufReader::new(child.stdout.take().ok_or("no output")?);
        let written = printed.by_ref().split(b'@').nth(1).ok_or("no chunk")??;
        ages.push((now()? - String::from_utf8(written)?.parse::<f64>()?) * 1e3);
        std::io::copy(&mut printed, &mut std::io::sink())?;
        child.wait()?;
    }
    Ok(median(ages))
}

fn now() -> Result<f64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64())
}

/// Replies to "time" with the time, after a pause such as a model takes, and to a number with that many updates.
pub(crate) fn be_agent() -> Result {
    let send = |mut message: Value| {
        message["jsonrpc"] = "2.0".into();
        std::io::stdout().write_all(format!("{message}\n").as_bytes())
    };
    let update = |update: Value| {
        send(
            json!({ "method": "session/update", "params": { "sessionId": "s", "update": update } }),
        )
    };
    let chunk = |kind: &str, text: &str| {
        update(json!({ "sessionUpdate": kind, "content": { "type": "text", "text": text } }))
    };
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        match request["params"]["prompt"][0]["text"].as_str() {
            Some("time") => {
                std::thread::sleep(Duration::from_millis(100));
                chunk("agent_message_chunk", &format!("@{}@", now()?))?;
            }
            Some(updates) => {
                for call in 0..updates.parse::<usize>()? / 4 {
                    let id = call.to_string();
                    chunk("agent_thought_chunk", "thinking ")?;
                    update(
                        json!({ "sessionUpdate": "tool_call", "toolCallId": id, "title": "make", "kind": "execute" }),
                    )?;
                    update(
                        json!({ "sessionUpdate": "tool_call_update", "toolCallId": id, "status": "completed", "rawOutput": "line\n".repeat(40) }),
                    )?;
                    chunk("agent_message_chunk", "word ")?;
                }
            }
            None => {}
        }
        send(
            json!({ "id": request["id"], "result": { "protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn" } }),
        )?;
    }
    Ok(())
}
