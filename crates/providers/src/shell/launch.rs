//! Starting a command: its words, its variables and its streams.

use std::ffi::OsString;
use std::io;

use envlink_lifecycle::{Exec, RunSpec, Variable, WindowSize};
use envlink_platform::shell;
use envlink_platform::supervisor::{self, ControlPipe, Input, InputStream};
use envlink_platform::terminal::{self, Keyboard, Screen, Size, Window};
use envlink_policy::Result;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStderr, ChildStdout};

use crate::input::Reader;
use crate::process::ProcessTree;
use crate::provider::Login;
use crate::sandbox::Plan;
use crate::{Processes, Provider};

/// A supervisor whose streams are not yet connected.
pub(super) struct Started {
    pub(super) tree: ProcessTree,
    pub(super) control_pipe: ControlPipe,
    terminal: Option<(Screen, Keyboard, Window)>,
    path: OsString,
}

pub(super) struct Launched {
    pub(super) tree: ProcessTree,
    pub(super) control_pipe: ControlPipe,
    pub(super) input: Option<Feed>,
    pub(super) output: Output,
    /// Where its programs are looked for.
    pub(super) path: OsString,
}

pub(super) enum Output {
    Pipes(ChildStdout, ChildStderr),
    Terminal(Screen),
}

/// Passes a caller's input to its command.
pub(super) struct Feed(Reader, Sink);

enum Sink {
    Pipe(InputStream),
    Terminal(Keyboard),
}

pub(super) fn plan(provider: &Provider, spec: &RunSpec, login: &Login) -> Result<Option<Plan>> {
    let shell = provider.settings.own_command().unwrap_or_else(|| vec![login.shell.clone()]);
    Plan::new(provider, spec, &search_path(provider, login), &shell)
}

pub(super) fn start(
    provider: &Provider,
    processes: &Processes,
    spec: &RunSpec,
    login: &Login,
    plan: Option<&Plan>,
) -> io::Result<Started> {
    let plain = Exec::default();
    let exec = spec.exec.as_ref().unwrap_or(&plain);
    let input = match (&exec.terminal, exec.takes_input) {
        (Some(_), _) => Input::Terminal,
        (None, true) => Input::Streamed,
        (None, false) => Input::Nothing,
    };
    let mut path = search_path(provider, login);
    let mut command =
        Processes::command(provider, spec, plan, &path, input, &words(provider, spec, login)?)?;

    let mut opened = None;
    if let Some(wanted) = &exec.terminal {
        for name in provider.unattended_variables(spec.for_guest) {
            command.env_remove(name);
        }
        let WindowSize { rows, columns } = wanted.size;
        opened = Some(terminal::open(Size { rows, columns }, command.env("TERM", &wanted.term))?);
    }
    for Variable { name, value } in &exec.variables {
        command.env(supervisor::for_command(name), value);
        if name == "PATH" {
            path = value.into();
        }
    }

    let (tree, control_pipe) = match (plan, &opened) {
        (None, None) => processes.spawn_plain_command(&spec.thread, command)?,
        _ => processes.spawn_command(&spec.thread, command)?,
    };
    Ok(Started { tree, control_pipe, terminal: opened, path })
}

impl Started {
    pub(super) fn connect(self, processes: &Processes, spec: &RunSpec) -> io::Result<Launched> {
        let Self { mut tree, control_pipe, terminal, path } = self;
        let feed = |sink, window| Feed(processes.inputs.add(&spec.thread, window), sink);
        let (input, output) = match terminal {
            Some((screen, keyboard, window)) => {
                (Some(feed(Sink::Terminal(keyboard), Some(window))), Output::Terminal(screen))
            }
            None => {
                let (stdout, stderr) = tree.output()?;
                let takes_input = spec.exec.as_ref().is_some_and(|exec| exec.takes_input);
                let stream = takes_input.then(|| control_pipe.input()).transpose()?;
                (stream.map(|to| feed(Sink::Pipe(to), None)), Output::Pipes(stdout, stderr))
            }
        };
        Ok(Launched { tree, control_pipe, input, output, path })
    }
}

fn words(provider: &Provider, spec: &RunSpec, login: &Login) -> io::Result<Vec<OsString>> {
    let exact = spec.exec.as_ref().map_or(Ok(None), |exec| exec.words(&spec.prompt));
    if let Some(words) = exact.map_err(io::Error::other)? {
        return Ok(words.into_iter().map(OsString::from).collect());
    }
    let default =
        || vec![if spec.exec.is_some() { login.shell.clone() } else { shell::standard() }];
    Ok(shell::command(&provider.settings.own_command().unwrap_or_else(default), &spec.prompt))
}

/// The node's folders, and then those of the login.
fn search_path(provider: &Provider, login: &Login) -> OsString {
    let own = provider.settings.variable("PATH").unwrap_or_default();
    let mut folders = Vec::from_iter(std::env::split_paths(&own).filter(|_| !own.is_empty()));
    for folder in &login.path {
        if !folders.contains(folder) {
            folders.push(folder.clone());
        }
    }
    std::env::join_paths(folders).unwrap_or(own)
}

impl Feed {
    /// Returns only when the command can take no more.
    pub(super) async fn run(&mut self) -> io::Result<()> {
        let Self(reader, sink) = self;
        while let Some(piece) = reader.pieces.recv().await {
            match sink {
                Sink::Pipe(stream) => stream.send(&piece).await?,
                Sink::Terminal(keyboard) => keyboard.write_all(&piece).await?,
            }
        }
        Ok(())
    }
}
