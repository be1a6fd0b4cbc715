//! The built-in provider that runs a task's text as a command.

use std::io;
#[cfg(unix)]
use std::os::fd::AsFd as Descriptor;
#[cfg(windows)]
use std::os::windows::io::AsHandle as Descriptor;

use envlink_lifecycle::{
    Answer, ApprovalKind, ApprovalRequest, Outcome, RunCommand, RunEvent, RunSpec,
};
use envlink_platform::supervisor::Input;
use envlink_policy::text::one_line;
use envlink_policy::{Code, Error, RuntimeMode};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;

use crate::log_tail::LogTail;
use crate::process::{PIPE_DRAIN_TIMEOUT, Pipes};
use crate::{Processes, Provider, RunControl, shortage};

/// A command is asked about or it is not: the modes between these two would mean nothing.
pub(crate) const MODES: &[RuntimeMode] = &[RuntimeMode::ApprovalRequired, RuntimeMode::FullAccess];

/// The most that one event holds, and the usual size of a pipe.
const CHUNK: usize = 64 << 10;

pub(crate) fn no_models() -> Error {
    Error::new(Code::ModelUnavailable, "the provider \"shell\" has no models")
        .help("leave the model out")
}

pub(crate) async fn run(
    provider: &Provider,
    processes: &Processes,
    spec: &RunSpec,
    control: &RunControl,
) -> Outcome {
    if control.modes().runtime != RuntimeMode::FullAccess {
        match ask(&spec.prompt, control).await {
            Some(Answer::Allow) => {}
            Some(Answer::Deny { message }) => {
                let reason = message.map(|reason| format!(": {reason}")).unwrap_or_default();
                return Error::new(Code::ApprovalDenied, format!("the command was denied{reason}"))
                    .into();
            }
            None => return Outcome::stopped(),
        }
    }
    if control.stop.is_cancelled() {
        return Outcome::stopped();
    }
    execute(provider, processes, spec, control).await.unwrap_or_else(|error| {
        Error::new(Code::ProviderError, format!("the shell could not be started: {error}")).into()
    })
}

/// Waits for a person, however long that takes. `None` if the run is stopped first.
async fn ask(command: &str, control: &RunControl) -> Option<Answer> {
    let (asked, detail) = (control.next_id(), command.to_owned());
    let request = ApprovalRequest { id: asked, kind: ApprovalKind::Command, detail };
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
) -> io::Result<Outcome> {
    let words = envlink_platform::shell::command(&spec.prompt);
    let start = || {
        let command = Processes::command(provider, spec, Input::Nothing, &words)?;
        processes.spawn_without_input(&spec.thread, command)
    };
    let Some(started) = shortage::retry(&control.stop, start).await else {
        return Ok(Outcome::stopped());
    };
    let (mut tree, Pipes { control_pipe, stdout, stderr }) = started?;

    let gone = CancellationToken::new();
    let supervise = async {
        let _gone = gone.drop_guard_ref();
        let exited = control.stop.run_until_cancelled(tree.ended()).await;
        // This closes the control pipe too, which ends a command that is still running.
        let ended = control_pipe.ended_processes();
        if exited.is_none() {
            tree.ended().await;
        }
        (exited, ended)
    };
    let ((exited, ended), _, stderr) = tokio::join!(
        supervise,
        relay(stdout, false, control, &gone),
        relay(stderr, true, control, &gone),
    );

    if let Some(names) = ended {
        let names = one_line(&names, 200);
        let warning = format!("what the command left running was ended: {names}");
        control.emit(RunEvent::Warning(warning)).await;
    }

    Ok(match exited {
        None => Outcome::stopped(),
        Some(Some(0)) => Outcome::completed(Some(0)),
        Some(exit_code) => {
            let message = match exit_code {
                Some(code) => format!("the command exited with status {code}"),
                None => "the command was killed".to_owned(),
            };
            let stderr = Some(stderr.text()).filter(|text| !text.is_empty());
            Outcome::failed(Error { stderr, ..Error::new(Code::CommandFailed, message) }, exit_code)
        }
    })
}

/// Passes a pipe on as events until it closes, and returns the end of it if it is standard error.
async fn relay(
    mut pipe: impl AsyncRead + Unpin + Descriptor,
    stderr: bool,
    control: &RunControl,
    gone: &CancellationToken,
) -> LogTail {
    let (mut pending, tail, mut is_enlarged) = (Vec::new(), LogTail::default(), false);
    loop {
        pending.reserve(CHUNK);
        let silence = async {
            gone.cancelled().await;
            tokio::time::sleep(PIPE_DRAIN_TIMEOUT).await;
        };
        let open = tokio::select! {
            biased;
            read = pipe.read_buf(&mut pending) => read.is_ok_and(|length| length > 0),
            () = silence => false,
        };
        let whole = if open { whole_characters(&pending) } else { pending.len() };
        let unfinished = pending.split_off(whole);
        let chunk = std::mem::replace(&mut pending, unfinished);
        if stderr {
            tail.push(&chunk);
        }
        if chunk.len() >= CHUNK / 2 && !std::mem::replace(&mut is_enlarged, true) {
            enlarge(&pipe);
        }
        if !chunk.is_empty() {
            control.emit(RunEvent::Output { bytes: chunk, stderr }).await;
        }
        if !open {
            return tail;
        }
    }
}

/// Lets a command that prints a lot go on while the store commits, so that the next commit takes full
/// chunks. Others keep the usual size, since a user's pipes share one allowance.
fn enlarge(_pipe: &impl Descriptor) {
    // The system may refuse, which only costs speed.
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(_pipe, 1 << 20);
}

/// The length of `bytes` without a UTF-8 character that has only begun at its end.
fn whole_characters(bytes: &[u8]) -> usize {
    let unfinished = |start: &usize| {
        str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(unfinished).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::whole_characters;

    #[test]
    fn output_is_never_cut_inside_a_character() {
        let text = "a語😀".as_bytes();
        let cuts: Vec<usize> = (0..=text.len()).map(|end| whole_characters(&text[..end])).collect();
        assert_eq!(cuts, [0, 1, 1, 1, 4, 4, 4, 4, 8]);
        assert_eq!(whole_characters(&[0xff, 0xff]), 2, "bytes that are not text pass at once");
    }
}
