//! A node, and a terminal to type at it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{Finished, Started, eventually, text};

pub(crate) const ENVLINK: &str = env!("CARGO_BIN_EXE_envlink");

/// Its folder holds the node's `home`, the project `app`, and `work`, where commands are typed.
pub(crate) struct Machine {
    /// Declared first, so that the node is gone before its folder is.
    node: Option<Started>,
    folder: TempDir,
    label: String,
    pub(crate) address: String,
    /// Where it serves the console to devices, if it does.
    pub(crate) console: Option<String>,
    /// Added to the environment of the node and of every command.
    pub(crate) env: Vec<(String, String)>,
    /// A program and its arguments that start the node, in a network namespace for example.
    pub(crate) launcher: Vec<String>,
    /// The words that stand for `envlink`.
    pub(crate) envlink: Vec<String>,
}

impl Machine {
    pub(crate) fn start(label: &str) -> Self {
        Self::with_config(label, "")
    }

    pub(crate) fn with_config(label: &str, config: &str) -> Self {
        let mut machine = Self::new(label);
        machine.configure(config);
        machine.serve();
        machine.ok("project add ../app");
        machine
    }

    /// A machine whose node has never run.
    pub(crate) fn new(label: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("envlink-").tempdir().unwrap();
        for name in ["app", "work"] {
            std::fs::create_dir(folder.path().join(name)).unwrap();
        }
        Self {
            node: None,
            folder,
            label: label.into(),
            address: format!("{}:0", own_loopback()),
            console: None,
            env: Vec::new(),
            launcher: Vec::new(),
            envlink: vec![ENVLINK.into()],
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    /// The content of a file in the machine's folder, or nothing if it is not there.
    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn write(&self, name: &str, content: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Takes effect at the next start.
    pub(crate) fn configure(&self, config: &str) {
        self.write("home/config.toml", config);
    }

    /// Starts the node, at the address that it had before.
    pub(crate) fn serve(&mut self) {
        let serve = ["serve", "--json", "--label", &self.label, "--listen", &self.address];
        let words: Vec<_> =
            self.launcher.iter().chain(&self.envlink).map(String::as_str).chain(serve).collect();
        let mut node = Started::new(self.program(words[0]).args(&words[1..]), b"");
        let (_, started, log) = eventually(
            || (node.has_exited(), node.stdout(), node.stderr()),
            |(has_exited, line, _)| *has_exited || line.ends_with('\n'),
        );
        let started: Value = serde_json::from_str(&started).unwrap_or_else(|_| panic!("{log}"));
        self.address = started["listen"].as_str().unwrap_or_else(|| panic!("{started}")).into();
        self.console = started["console"].as_str().map(String::from);
        self.node = Some(node);
    }

    pub(crate) fn node(&self) -> &Started {
        self.node.as_ref().expect("the node is running")
    }

    pub(crate) fn has_died(&mut self) -> bool {
        self.node.as_mut().is_none_or(Started::has_exited)
    }

    /// As a power cut would: with no chance to write or to say anything.
    pub(crate) fn kill(&mut self) {
        self.node = None;
    }

    /// As a service manager would. Returns the node's log.
    pub(crate) fn shut_down(&mut self) -> String {
        self.node().signal(Signal::TERM);
        self.node.take().unwrap().finish().exited(0).stderr
    }

    pub(crate) fn id(&self) -> String {
        text(&self.json("status")["environmentId"]).into()
    }

    pub(crate) fn invite(&self, options: &str) -> String {
        self.ok(&format!("invite {options}"))
    }

    pub(crate) fn link_to(&self, other: &Self, options: &str) -> Value {
        self.pipe("link - --json", other.invite(options).as_bytes()).exited(0).json()
    }

    /// A program in an environment that holds nothing of the person who runs the tests.
    pub(crate) fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let folder_of =
            |name| std::env::split_paths(&inherited).find(|folder| folder.join(name).exists());
        let own = [Path::new(ENVLINK).parent().unwrap().into(), "/usr/bin".into(), "/bin".into()];
        let tools =
            [folder_of("git").expect("git is installed")].into_iter().chain(folder_of("git-lfs"));
        let path = std::env::join_paths(own.into_iter().chain(tools)).unwrap();
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.path(""))
            .env("SHELL", "/bin/sh")
            .env("ENVLINK_HOME", self.path("home"));
        command.envs(self.env.iter().cloned()).current_dir(self.path("work"));
        command
    }

    /// `envlink` with the words of `line`, split as a shell would.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = self.program(&self.envlink[0]);
        command.args(&self.envlink[1..]).args(shlex::split(line).unwrap());
        command
    }

    pub(crate) fn spawn(&self, line: &str) -> Started {
        Started::new(&mut self.command(line), b"")
    }

    #[track_caller]
    pub(crate) fn pipe(&self, line: &str, input: &[u8]) -> Finished {
        Started::new(&mut self.command(line), input).finish()
    }

    #[track_caller]
    pub(crate) fn run(&self, line: &str) -> Finished {
        self.pipe(line, b"")
    }

    /// The output of a command that succeeds.
    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        self.run(line).exited(0).stdout
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Value {
        self.fails(0, line)
    }

    /// The JSON of a command that exits with `status`.
    #[track_caller]
    pub(crate) fn fails(&self, status: i32, line: &str) -> Value {
        self.run(&format!("--json {line}")).exited(status).json()
    }

    /// Starts a task, and returns its id.
    #[track_caller]
    pub(crate) fn detach(&self, line: &str) -> String {
        self.ok(&format!("run --detach {line}")).trim().into()
    }

    /// Waits until there is a task, and returns the id of the newest.
    #[track_caller]
    pub(crate) fn newest_task(&self) -> String {
        let newest = || self.json("tasks")["tasks"][0]["taskId"].clone();
        text(&eventually(newest, Value::is_string)).into()
    }

    /// Waits until a task has this status, and returns it.
    #[track_caller]
    pub(crate) fn task_is(&self, id: &str, status: &str) -> Value {
        eventually(|| self.json(&format!("show {id}")), |task| task["status"] == status)
    }

    /// Waits until this machine's only link has `field` at `value`, and returns it.
    #[track_caller]
    pub(crate) fn link_has(&self, field: &str, value: &str) -> Value {
        eventually(|| self.json("links")["links"][0].clone(), |link| link[field] == value)
    }

    /// Waits until a command has written a whole line to a file, and returns what the file holds.
    #[track_caller]
    pub(crate) fn await_file(&self, name: &str) -> String {
        eventually(|| self.read(name), |content| content.ends_with('\n'))
    }
}

/// On Linux every machine gets a loopback address of its own, so that the port of a node that is down
/// cannot go to another test.
fn own_loopback() -> String {
    static MACHINES: AtomicU16 = AtomicU16::new(0);
    if !cfg!(target_os = "linux") {
        return "127.0.0.1".into();
    }
    let number = MACHINES.fetch_add(1, Ordering::Relaxed);
    format!("127.{}.{}.{}", 1 + std::process::id() % 250, number / 250, 1 + number % 250)
}
