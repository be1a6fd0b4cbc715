//! The processes below a supervisor.

/// A process that has not exited.
#[derive(Debug, Clone)]
pub struct Process {
    pub pid: u32,
    /// Its id as it knows it, which is another in a sandbox or a container.
    pub own_pid: u32,
    pub name: String,
    pub first_argument: String,
    /// Its parent is alive and feeds it through a pipe of its own, as a client does a server.
    pub is_server: bool,
}

/// Every process below `supervisor`, parents first. `None` where orphans cannot be traced to it.
#[cfg(not(target_os = "linux"))]
pub fn descendants(_supervisor: u32) -> Option<Vec<Process>> {
    None
}

/// Every process below `supervisor`, parents first. `None` where orphans cannot be traced to it.
#[cfg(target_os = "linux")]
pub fn descendants(supervisor: u32) -> Option<Vec<Process>> {
    descendants_in("/proc", supervisor)
}

#[cfg(target_os = "linux")]
fn descendants_in(proc: &str, supervisor: u32) -> Option<Vec<Process>> {
    use procfs::process::{self, FDTarget};

    let open = |pid: i32| process::Process::new(pid).ok();
    let input = |pid| match open(pid)?.fd_from_fd(0).ok()?.target {
        FDTarget::Pipe(inode) | FDTarget::Socket(inode) => Some(inode),
        _ => None,
    };
    let describe = |pid: u32| {
        let stat = crate::process::stat(pid).filter(|stat| stat.state != 'Z')?;
        let is_server = stat.ppid.cast_unsigned() != supervisor
            && input(stat.pid).is_some_and(|own| Some(own) != input(stat.ppid));
        let arguments = open(stat.pid)?.cmdline().unwrap_or_default();
        let first_argument = arguments.into_iter().nth(1).unwrap_or_default();
        let ids = open(stat.pid)?.status().ok().and_then(|status| status.nspid).unwrap_or_default();
        let own_pid = ids.last().map_or(pid, |own| own.cast_unsigned());
        Some(Process { pid, own_pid, name: stat.comm, first_argument, is_server })
    };
    // An unreadable `/proc` must not look like an empty list.
    crate::process::stat(std::process::id())?;
    let below = crate::process::descendants_among(crate::process::listed_in(proc)?, supervisor);
    Some(below.into_iter().filter_map(describe).collect())
}

#[cfg(all(test, target_os = "linux"))]
#[test]
fn a_listing_that_fails_does_not_say_that_nothing_is_running() {
    assert!(descendants_in("/proc", std::process::id()).is_some());
    assert!(descendants_in("/proc/missing", std::process::id()).is_none());
}
