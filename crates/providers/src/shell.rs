//! The built-in provider that runs a task's text as a command.

mod launch;
mod login;
mod output;

use std::convert::Infallible;
use std::ffi::OsStr;
use std::io;

use envlink_lifecycle::{
    Answer, ApprovalKind, ApprovalRequest, Outcome, RunCommand, RunEvent, RunSpec,
};
use envlink_policy::text::one_line;
use envlink_policy::{Code, Error, Result, RuntimeMode};
use tokio_util::sync::CancellationToken;

use self::launch::{Feed, Launched, Output};
use self::output::{enlarge, relay};
use crate::log_tail::LogTail;
use crate::{Processes, Provider, RunControl, shortage};

/// The status with which a shell says that it found no such command.
const NOT_FOUND: i32 = 127;

pub(crate) async fn run(
    provider: &Provider,
    processes: &Processes,
    spec: &RunSpec,
    control: &RunControl,
) -> Outcome {
    if control.modes().runtime != RuntimeMode::FullAccess {
        let request = match approval_request(spec, control) {
            Ok(request) => request,
            Err(error) => return error.into(),
        };
        match ask(request, control).await {
            Some(Answer::Allow) => {}
            Some(Answer::Deny { message }) => {
                let reason = message.map(|reason| format!(": {reason}")).unwrap_or_default();
                return Error::new(Code::ApprovalDenied, format!("the command was denied{reason}"))
                    .into();
            }
            None | Some(Answer::Fill(_)) => return Outcome::stopped(),
        }
    }
    if control.stop.is_cancelled() {
        return Outcome::stopped();
    }
    execute(provider, processes, spec, control).await.unwrap_or_else(Outcome::from)
}

fn not_started(cause: io::Error) -> Error {
    Error::new(Code::ProviderError, format!("the shell could not be started: {cause}"))
}

fn approval_request(spec: &RunSpec, control: &RunControl) -> Result<ApprovalRequest> {
    let (kind, detail) = match &spec.exec {
        Some(exec) => (exec.approval_kind(), exec.approval_detail(&spec.prompt)?),
        None => (ApprovalKind::Command, spec.prompt.clone()),
    };
    Ok(ApprovalRequest { id: control.next_id(), kind, detail, is_ordinary: true })
}

/// Waits for a person, however long that takes. `None` if the run is stopped first.
async fn ask(request: ApprovalRequest, control: &RunControl) -> Option<Answer> {
    let asked = request.id;
    control.emit(RunEvent::ApprovalRequested(request)).await;
    let answer = |command| match command {
        RunCommand::Answer { id, answer } if id == asked => Some(answer),
        _ => None,
    };
    control.receive(answer).await
}

async fn execute(
    provider: &Provider,
    processes: &Processes,
    spec: &RunSpec,
    control: &RunControl,
) -> Result<Outcome> {
    let login = control.stop.run_until_cancelled(login::of(provider, processes, spec));
    let Some(login) = login.await.transpose().map_err(not_started)? else {
        return Ok(Outcome::stopped());
    };
    let plan = launch::plan(provider, spec, login)?;
    let start = || launch::start(provider, processes, spec, login, plan.as_ref());
    let Some(started) = shortage::retry(&control.stop, start).await else {
        return Ok(Outcome::stopped());
    };
    let mut started = started.map_err(not_started)?;
    if let Some(plan) = &plan {
        processes
            .open_sandbox(&spec.thread, &mut started.tree, &started.control_pipe, plan)
            .await?;
    }
    let Launched { mut tree, control_pipe, input, output, path } =
        started.connect(processes, spec).map_err(not_started)?;

    let gone = CancellationToken::new();
    let supervise = async {
        let _gone = gone.drop_guard_ref();
        let has_input = input.is_some();
        let exited = tokio::select! {
            exited = control.stop.run_until_cancelled(tree.ended()) => exited,
            never = feed(input) => match never {},
        };
        // This closes the control pipe too, which ends a command that is still running.
        let ended = control_pipe.ended_processes();
        if exited.is_none() {
            if has_input {
                tree.end_despite_input();
            }
            tree.ended().await;
        }
        (exited, ended)
    };
    let print = async {
        match output {
            Output::Terminal(screen) => relay(screen, |_| (), false, control, &gone).await,
            Output::Pipes(stdout, stderr) => {
                let stdout = relay(stdout, enlarge, false, control, &gone);
                tokio::join!(stdout, relay(stderr, enlarge, true, control, &gone)).1
            }
        }
    };
    let ((exited, ended), stderr) = tokio::join!(supervise, print);

    if let Some(names) = ended {
        let names = one_line(&names, 200);
        let mut warning = format!("stopped the processes that the command left running: {names}");
        if spec.exec.is_some() {
            warning +=
                "; to keep a process running, make it the command of `envlink exec --detach`";
        }
        control.emit(RunEvent::Warning(warning)).await;
    }

    Ok(match exited {
        None => Outcome::stopped(),
        Some(Some(0)) => Outcome::completed(Some(0)),
        Some(exit_code) => {
            Outcome::failed(failure(exit_code, &stderr, &path, plan.is_some()), exit_code)
        }
    })
}

async fn feed(mut input: Option<Feed>) -> Infallible {
    if let Some(input) = &mut input {
        // A write fails when the command has gone, and its status says the rest.
        let _ = input.run().await;
    }
    std::future::pending().await
}

fn failure(exit_code: Option<i32>, stderr: &LogTail, path: &OsStr, sandboxed: bool) -> Error {
    let message = match exit_code {
        Some(code) => format!("the command exited with status {code}"),
        None => "the command was killed".to_owned(),
    };
    let help = (exit_code == Some(NOT_FOUND)).then(|| {
        if sandboxed {
            return "a sandbox has the system's programs and the usual toolchains; its owner adds others with --allow-read".into();
        }
        format!(
            "if a program was not found, give its absolute path; it was looked for in {}",
            path.display()
        )
    });
    let stderr = Some(stderr.text()).filter(|text| !text.is_empty());
    Error { stderr, help, ..Error::new(Code::CommandFailed, message) }
}
