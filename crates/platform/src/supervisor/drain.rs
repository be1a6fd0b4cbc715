//! Decides whether the processes that outlive a command, such as a filter, are still producing its
//! output.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// How often to check.
pub(super) const INTERVAL: Duration = Duration::from_millis(50);
/// Processes that neither write nor compute for this long are assumed to be servers.
const MAX_IDLE: Duration = Duration::from_secs(1);
/// The total wait, not counting the time that they are blocked by a slow reader.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// Hundredths of a second of processor time. A loop that only polls uses fewer while it counts as idle.
const BUSY_TICKS: u64 = 5;

pub(super) struct Drain {
    checked_at: Instant,
    waited: Duration,
    latest: Usage,
    active_at: Instant,
    ticks_when_active: u64,
}

/// Totals for all remaining processes.
#[derive(Default, Clone, Copy, PartialEq, Eq)]
struct Usage {
    written: u64,
    ticks: u64,
}

impl Drain {
    pub(super) fn new() -> Self {
        let (now, latest) = (Instant::now(), Usage::default());
        Self {
            checked_at: now,
            waited: Duration::ZERO,
            latest,
            active_at: now,
            ticks_when_active: 0,
        }
    }

    pub(super) fn should_keep_waiting(&mut self) -> bool {
        let Some(usage) = usage() else { return false };
        let (now, is_blocked) =
            (Instant::now(), is_full(io::stdout().as_fd()) || is_full(io::stderr().as_fd()));
        if !is_blocked || usage != self.latest {
            self.waited += now - self.checked_at;
        }
        if is_blocked
            || usage.written != self.latest.written
            || usage.ticks.abs_diff(self.ticks_when_active) >= BUSY_TICKS
        {
            (self.active_at, self.ticks_when_active) = (now, usage.ticks);
        }
        (self.checked_at, self.latest) = (now, usage);
        now - self.active_at < MAX_IDLE && self.waited < MAX_WAIT
    }
}

fn is_full(pipe: BorrowedFd<'_>) -> bool {
    poll(&mut [PollFd::new(&pipe, PollFlags::OUT)], Some(&Timespec::default())) == Ok(0)
}

/// `None` if no process has the command's output open.
#[cfg(target_os = "linux")]
fn usage() -> Option<Usage> {
    use std::fs;

    use procfs::FromRead;
    use procfs::process::Io;

    use crate::process::{descendants, stat};

    let pipes =
        Vec::from_iter(["/proc/self/fd/1", "/proc/self/fd/2"].iter().flat_map(fs::read_link));
    // A process that cannot be inspected may have it open, and one that just exited may have passed it
    // on.
    let may_hold = |pid: &u32| {
        fs::read_dir(format!("/proc/{pid}/fd")).ok().is_none_or(|files| {
            files
                .flatten()
                .flat_map(|file| fs::read_link(file.path()))
                .any(|to| pipes.contains(&to))
        })
    };
    let written = |pid: &u32| Io::from_file(format!("/proc/{pid}/io")).ok().map(|io| io.wchar);
    let ticks = |pid: &u32| stat(*pid).map(|stat| stat.utime + stat.stime);
    let left = descendants(std::process::id());
    (left.is_empty() || left.iter().any(may_hold)).then(|| Usage {
        written: left.iter().filter_map(written).sum(),
        ticks: left.iter().filter_map(ticks).sum(),
    })
}

/// On these systems, only a full pipe shows that they are still working.
#[cfg(not(target_os = "linux"))]
fn usage() -> Option<Usage> {
    Some(Usage::default())
}
