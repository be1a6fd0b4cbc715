//! Keeping a process tree with a job object, which ends its processes when the supervisor exits.

use std::io;
use std::process::Command;
use std::thread;
use std::time::Duration;

use win32job::{ExtendedLimitInfo, Job};

/// How long an agent gets to save its conversation and leave after its input has closed.
const TO_LEAVE: Duration = Duration::from_secs(1);

pub(super) fn keep(mut command: Command, _open_files: Option<u64>) -> io::Result<i32> {
    enter_job()?;
    let mut child = command.spawn()?;
    let input = child.stdin.take();
    let patience = if input.is_some() { TO_LEAVE } else { Duration::ZERO };
    super::watch_control_pipe(input, move || {
        thread::sleep(patience);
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

/// The job object has done it.
pub(super) fn kill_orphans_of(_keeper: u32) {}
