//! Supervising a process tree with a job object, which ends its processes when the supervisor exits.

use std::ffi::OsString;
use std::io;
use std::os::windows::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use win32job::{ExtendedLimitInfo, Job};

use super::{Input, stream};

/// How long an agent gets to save its conversation and exit after its input has closed.
const EXIT_GRACE: Duration = Duration::from_secs(1);

pub(super) fn supervise(
    mut command: Command,
    input: Input,
    _open_files: Option<u64>,
) -> io::Result<i32> {
    enter_job()?;
    let mut child = command.spawn()?;
    let timeout = if input == Input::Relayed { EXIT_GRACE } else { Duration::ZERO };
    let on_close = move || {
        thread::sleep(timeout);
        std::process::exit(1);
    };
    match child.stdin.take() {
        Some(stdin) if input == Input::Streamed => super::spawn_thread(move || {
            stream::relay(stdin);
            super::watch_control_pipe(None, on_close);
        }),
        stdin => super::watch_control_pipe(stdin, on_close),
    }
    Ok(child.wait()?.code().unwrap_or(1))
}

/// `cmd /s /c` takes its text between two quotes, and knows no escapes inside them.
pub(super) fn add_arguments(command: &mut Command, arguments: &[OsString]) {
    let is_cmd = crate::shell::name(command.get_program().as_ref()) == "cmd";
    match arguments {
        [options @ .., s, c, text] if is_cmd && s == "/s" && c == "/c" => {
            command.args(options).args([s, c]).raw_arg(format!("\"{}\"", text.display()))
        }
        _ => command.args(arguments),
    };
}

pub(super) fn enter_job() -> io::Result<()> {
    let job = Job::create_with_limit_info(ExtendedLimitInfo::new().limit_kill_on_job_close())?;
    job.assign_current_process()?;
    // This process is in the job too. Closing the handle before it exits would lose its status.
    job.into_handle();
    Ok(())
}

/// The job object has already killed them.
pub(super) fn kill_orphans_of(_supervisor: u32) {}
