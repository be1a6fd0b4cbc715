//! A machine in the demo: a node, and a terminal in which commands are typed.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use envlink_node::{CREDENTIAL_VARIABLE, HOME_VARIABLE};
use envlink_platform::supervisor::{self, Input};
use envlink_policy::{Code, Error, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, Command};

use crate::output::{self, Exit, Output};

/// Far longer than any step takes, so that a fault ends the demo instead of hanging it.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) struct Demo<'a> {
    pub(super) folder: &'a Path,
    pub(super) output: Output,
}

pub(super) struct Machine<'a> {
    demo: Demo<'a>,
    label: &'static str,
    node: Option<Child>,
    /// Where in its folder commands are typed.
    subfolder: &'static str,
}

/// A command that has been started.
pub(super) struct Started<'a> {
    demo: Demo<'a>,
    started: io::Result<(Child, Lines<BufReader<ChildStderr>>)>,
    shows_output: bool,
}

impl Demo<'_> {
    pub(super) fn narrate(self, text: &str) {
        self.print(&format!("\n# {text}"));
    }

    fn print(self, text: &str) {
        match self.output.is_json() {
            true => output::progress(text.trim_end()),
            // A failed write ends the demo from outside, so that it cleans up.
            false => drop(output::line(text)),
        }
    }
}

impl<'a> Machine<'a> {
    pub(super) fn new(demo: Demo<'a>, label: &'static str) -> Result<Self> {
        let machine = Self { demo, label, node: None, subfolder: "" };
        std::fs::create_dir(machine.folder()).map_err(failed)?;
        Ok(machine)
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.demo.folder.join(self.label)
    }

    pub(super) fn working_folder(&self) -> PathBuf {
        self.folder().join(self.subfolder)
    }

    /// Makes a git repository with one empty file committed, and types the next commands in it.
    pub(super) async fn enter_repository(&mut self, file: &str) -> Result<()> {
        self.subfolder = "notes";
        std::fs::create_dir(self.working_folder())
            .and_then(|()| std::fs::write(self.working_folder().join(file), ""))
            .map_err(failed)?;
        let settings = [
            "user.name=demo",
            "user.email=demo@invalid",
            "commit.gpgSign=false",
            "core.hooksPath=/dev/null",
        ];
        for words in [&["init"][..], &["add", "--force", file], &["commit", "--message=first"]] {
            let mut git = Command::new("git");
            git.args(settings.iter().flat_map(|setting| ["-c", setting]))
                .args(words)
                .env_remove("GIT_DIR")
                .env_remove("GIT_INDEX_FILE");
            let ended = with_timeout(self.set_environment(&mut git).output()).await?;
            if !ended.status.success() {
                return Err(failed(format_args!(
                    "git said: {}",
                    String::from_utf8_lossy(&ended.stderr).trim()
                )));
            }
        }
        Ok(())
    }

    pub(super) async fn await_access(&self, access: &str) -> Result<()> {
        for _ in 0..100 {
            if self.start(&["links"]).keep_output().finish(Exit::Done).await?.contains(access) {
                return Ok(());
            }
        }
        Err(failed("the change of access did not arrive"))
    }

    /// Returns once the node listens. It runs under a supervisor, so it ends however the demo does.
    pub(super) async fn serve(&mut self) -> Result<()> {
        self.show("envlink serve");
        let program = std::env::current_exe().map_err(failed)?.into_os_string();
        let words = ["serve", "--label", self.label, "--listen", "127.0.0.1:0"].map(Into::into);
        let command = supervisor::command(Input::Nothing, &[&[program], &words[..]].concat())
            .map_err(failed)?;
        let node = self.node.insert(
            self.set_environment(&mut command.into())
                .env("RUST_LOG", "off")
                .spawn()
                .map_err(failed)?,
        );

        let mut lines =
            BufReader::new(node.stdout.take().ok_or_else(|| failed("no pipe"))?).lines();
        if with_timeout(lines.next_line()).await?.is_some() {
            return Ok(());
        }
        let mut message = String::new();
        if let Some(mut stderr) = node.stderr.take() {
            with_timeout(stderr.read_to_string(&mut message)).await?;
        }
        Err(failed(format_args!("a node did not start: {}", message.trim())))
    }

    pub(super) async fn shut_down(&mut self) {
        // Waiting closes the supervisor's input, and it exits once the node has.
        if let Some(node) = &mut self.node {
            let _ = with_timeout(node.wait()).await;
        }
    }

    pub(super) fn show(&self, line: &str) {
        self.demo.print(&format!("{}$ {line}", self.label));
    }

    /// Shows a command as a person would type it, and starts it.
    pub(super) fn enter(&self, words: &[&str]) -> Started<'a> {
        self.show(&format!(
            "envlink {}",
            shlex::try_join(words.iter().copied()).unwrap_or_default()
        ));
        self.start(words)
    }

    pub(super) fn start(&self, words: &[&str]) -> Started<'a> {
        let started = std::env::current_exe().and_then(|program| {
            let mut command = Command::new(program);
            command.args(words).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut child = self.set_environment(&mut command).kill_on_drop(true).spawn()?;
            let stderr = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
            Ok((child, BufReader::new(stderr).lines()))
        });
        Started { demo: self.demo, started, shows_output: true }
    }

    fn set_environment<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command
            .current_dir(self.working_folder())
            .env(HOME_VARIABLE, self.folder().join("home"))
            .env_remove(CREDENTIAL_VARIABLE)
    }
}

impl Started<'_> {
    /// Its output is for the next command, and not for the screen.
    pub(super) fn keep_output(self) -> Self {
        Self { shows_output: false, ..self }
    }

    /// Shows its progress up to the line that contains `text`, and returns that line.
    pub(super) async fn read_until(&mut self, text: &str) -> Result<String> {
        let (_, progress) = self.started.as_mut().map_err(failed)?;
        while let Some(line) = with_timeout(progress.next_line()).await? {
            self.demo.print(&line);
            if line.contains(text) {
                return Ok(line);
            }
        }
        Err(failed("a command ended too early"))
    }

    /// Shows the rest, checks how it exits, and returns its standard output.
    pub(super) async fn finish(self, expected: Exit) -> Result<String> {
        let (child, mut progress) = self.started.map_err(failed)?;
        while let Some(line) = with_timeout(progress.next_line()).await? {
            self.demo.print(&line);
        }
        let ended = with_timeout(child.wait_with_output()).await?;
        let printed = String::from_utf8_lossy(&ended.stdout).into_owned();
        if self.shows_output {
            self.demo.print(&printed);
        }
        match ended.status.code() == Some(u8::from(expected).into()) {
            true => Ok(printed),
            false => Err(failed(format_args!("that command ended with {}", ended.status))),
        }
    }
}

async fn with_timeout<T>(step: impl Future<Output = io::Result<T>>) -> Result<T> {
    tokio::time::timeout(TIMEOUT, step)
        .await
        .map_err(|_| failed("a step took too long"))?
        .map_err(failed)
}

pub(super) fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::OrchestrationError, format!("the demo failed: {cause}"))
}
