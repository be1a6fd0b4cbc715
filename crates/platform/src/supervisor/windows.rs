//! Supervising a process tree with a job object, which ends its processes when the supervisor exits.

use std::io;
use std::process::Command;
use std::thread;
use std::time::Duration;

use win32job::{ExtendedLimitInfo, Job};

/// How long an agent gets to save its conversation and exit after its input has closed.
const EXIT_GRACE: Duration = Duration::from_secs(1);

pub(super) fn supervise(mut command: Command, _open_files: Option<u64>) -> io::Result<i32> {
    enter_job()?;
    let mut child = command.spawn()?;
    let input = child.stdin.take();
    let timeout = if input.is_some() { EXIT_GRACE } else { Duration::ZERO };
    super::watch_control_pipe(input, move || {
        thread::sleep(timeout);
        std::process::exit(1);
    });
    Ok(child.wait()?.code().unwrap_or(1))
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
