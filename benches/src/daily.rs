//! The daily loop: an edit and a command, a build, and typing.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::line::Line;
use crate::measure::{compare, latency};
use crate::node::{self, Node};
use crate::process::{output, prints};
use crate::ssh::Ssh;
use crate::terminal::Terminal;
use crate::{Bench, Result};

const FILES: usize = 20_000;
const ROUND_TRIP: Duration = Duration::from_millis(300);
const SHORT_ROUND_TRIP: Duration = Duration::from_millis(2);
const KEYS: usize = 200;

/// A repository of many files, of which the box has a clone.
struct Tree<'a> {
    laptop: &'a Node,
    ssh: &'a Ssh,
    work: PathBuf,
}

pub(crate) async fn on_loopback(bench: &Bench) -> Result {
    let ((laptop, target), ssh) = (node::linked(bench, "pair")?, Ssh::start(bench, None)?);
    let tree = Tree::new(bench, [&laptop, &target], &ssh)?;
    compare(
        "one edit in 20,000 files, then a command, ms",
        ["envlink exec", "rsync and ssh"],
        async || latency(5, async || tree.edit_and_exec()).await,
        async || latency(5, async || tree.edit_and_rsync()).await,
    )
    .await?;
    build([&laptop, &target], bench.folder.path()).await?;
    type_keys(&laptop, &ssh).await
}

/// A round trip is counted by how much longer the job takes once the line is slow.
pub(crate) async fn on_a_slow_line(bench: &Bench) -> Result {
    let line = Line::default();
    let (laptop, target) = node::linked_over(bench, "pair", Some(&line))?;
    let ssh = Ssh::start(bench, Some(&line))?;
    let tree = Tree::new(bench, [&laptop, &target], &ssh)?;
    let round_trips = async |job: &dyn Fn() -> Result| {
        let mut times = Vec::new();
        for round_trip in [Duration::ZERO, ROUND_TRIP] {
            line.set_round_trip(round_trip);
            times.push(latency(3, async || job()).await?);
        }
        Ok((times[1] - times[0]) / ROUND_TRIP.as_millis() as f64)
    };
    compare(
        "one edit in 20,000 files, then a command, round trips",
        ["envlink exec", "rsync and ssh"],
        async || round_trips(&|| tree.edit_and_exec()).await,
        async || round_trips(&|| tree.edit_and_rsync()).await,
    )
    .await?;
    line.set_round_trip(SHORT_ROUND_TRIP);
    type_keys(&laptop, &ssh).await
}

impl<'a> Tree<'a> {
    fn new(bench: &Bench, [laptop, target]: [&'a Node; 2], ssh: &'a Ssh) -> Result<Self> {
        let work = bench.folder.path().join("many");
        for number in 0..FILES {
            let parent = work.join((number / 100).to_string());
            fs::create_dir_all(&parent)?;
            fs::write(parent.join(number.to_string()), format!("{number}\n").repeat(80))?;
        }
        share(&work, target).map(|()| Self { laptop, ssh, work })
    }

    fn edit_and_exec(&self) -> Result {
        let size = append(&self.work.join("0/0"), "more")?;
        let exec = ["exec", "--on", "box", "cat", "0/0"];
        prints(self.laptop.command().args(exec).current_dir(&self.work), size)
    }

    fn edit_and_rsync(&self) -> Result {
        let (size, copy) =
            (append(&self.work.join("0/0"), "more")?, self.work.with_extension("copy"));
        let options =
            ["-a", "--delete", "--exclude=.git", "./", &format!("box:{}", copy.display())];
        output(self.ssh.rsync().args(options).current_dir(&self.work))?;
        prints(&mut self.ssh.command(&format!("cat {}/0/0", copy.display())), size)
    }
}

/// The project is two of envlink's own crates, and the edit is in the one that the other depends on.
async fn build([laptop, target]: [&Node; 2], folder: &Path) -> Result {
    let (work, source) = (folder.join("crates"), concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    fs::create_dir(&work)?;
    let copy = r#"git -C "$0" archive HEAD | tar x"#;
    output(Command::new("sh").args(["-c", copy, source]).current_dir(&work))?;
    share(&work, target)?;

    let names = ["PATH", "HOME", "CARGO_HOME", "RUSTUP_HOME"].into_iter();
    let variables =
        Vec::from_iter(names.filter_map(|name| Some((name, std::env::var(name).ok()?))));
    let time = async |command: &mut Command| {
        append(&work.join("crates/policy/src/lib.rs"), "// more")?;
        command.args(["build", "--offline", "--package", "envlink-lifecycle"]).current_dir(&work);
        latency(1, async || output(command).map(drop)).await
    };
    let ours = async || {
        let options = variables.iter().map(|(name, value)| format!("--env={name}={value}"));
        time(laptop.command().args(["exec", "--on", "box"]).args(options).arg("cargo")).await
    };
    let in_place = async || time(Command::new("cargo").env_clear().envs(variables.clone())).await;
    compare("an incremental cargo build, ms", ["envlink exec", "in place"], ours, in_place).await
}

async fn type_keys(laptop: &Node, ssh: &Ssh) -> Result {
    let line = "echo ready; cat";
    let mut ours = Terminal::start(laptop.command().args(["exec", "--on", "box", "-t", line]))?;
    let mut theirs = Terminal::start(ssh.program("ssh").args(["-t", "box", line]))?;
    [&mut ours, &mut theirs]
        .into_iter()
        .try_for_each(|terminal| terminal.read_through(b"ready"))?;
    let echo = async |terminal: &mut Terminal| latency(KEYS, async || terminal.echo(b"x")).await;
    compare(
        "a keystroke's echo, ms",
        ["envlink exec -t", "ssh -t"],
        async || echo(&mut ours).await,
        async || echo(&mut theirs).await,
    )
    .await
}

/// Makes `work` a repository, and a clone of it a project of `target`.
pub(crate) fn share(work: &Path, target: &Node) -> Result {
    let commit = r#"git init -q && git add . && git -c user.name=bench -c user.email=bench@invalid \
                    -c gc.auto=0 commit -qm first && git gc -q && git clone -q . "$0""#;
    let clone = work.with_added_extension("clone");
    output(
        Command::new("sh").args(["-c", commit]).arg(&clone).env("HOME", work).current_dir(work),
    )?;
    output(target.command().args(["project", "add"]).arg(clone)).map(drop)
}

/// Returns the file's new size.
fn append(path: &Path, line: &str) -> Result<usize> {
    let mut file = File::options().append(true).open(path)?;
    writeln!(file, "{line}")?;
    Ok(usize::try_from(file.metadata()?.len())?)
}
