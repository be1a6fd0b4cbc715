//! A process's ancestors and descendants.

#[cfg(target_os = "linux")]
use procfs::{FromRead, process::Stat};

/// No real chain of parents is this long. It bounds a walk over a table that changes underneath.
const MAX_ANCESTORS: usize = 4096;

/// `pid`, its parent, and so on up to the first process. `None` if one of them went away during
/// the walk, which leaves the rest of the chain unknown.
pub fn ancestry(pid: u32) -> Option<Vec<u32>> {
    let mut chain = vec![pid];
    let mut current = pid;
    while chain.len() < MAX_ANCESTORS {
        match parent(current) {
            Parent::Is(parent) if !chain.contains(&parent) => current = parent,
            Parent::Is(_) | Parent::None => return Some(chain),
            Parent::Gone => return None,
        }
        chain.push(current);
    }
    None
}

enum Parent {
    Is(u32),
    None,
    Gone,
}

#[cfg(target_os = "linux")]
fn parent(pid: u32) -> Parent {
    // Where /proc is mounted with `hidepid`, every chain ends at another user's process.
    let others_are_hidden = || {
        std::fs::File::open("/proc/1/stat").is_err_and(|error| !crate::limits::is_shortage(&error))
    };
    match stat(pid).map(|stat| stat.ppid.cast_unsigned()) {
        Some(0) => Parent::None,
        Some(parent) => Parent::Is(parent),
        None if others_are_hidden() => Parent::None,
        None => Parent::Gone,
    }
}

#[cfg(not(target_os = "linux"))]
fn parent(pid: u32) -> Parent {
    use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

    let Ok(mut system) = System::new() else { return Parent::Gone };
    let mut look = |pid| {
        let only = ProcessesToUpdate::Some(&[pid]);
        system.refresh_processes_specifics(only, true, ProcessRefreshKind::nothing());
        system.process(pid).map(|process| (process.parent(), process.start_time()))
    };
    let Some((Some(parent), born)) = look(Pid::from_u32(pid)) else { return Parent::None };
    match look(parent) {
        // Windows keeps the id of a parent that has exited, and gives that id to later processes.
        Some((_, parent_born)) if parent_born > born && born != 0 => Parent::None,
        _ => Parent::Is(parent.as_u32()),
    }
}

/// Kills every process below `root`, which has to be a child that has not been waited for.
pub fn kill_descendants(root: u32) {
    #[cfg(unix)]
    for pid in descendants(root)
        .into_iter()
        .filter_map(|pid| rustix::process::Pid::from_raw(pid.cast_signed()))
    {
        // It may have exited by now.
        let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
    }
    #[cfg(not(unix))]
    let _ = std::process::Command::new("taskkill")
        .args(["/T", "/F", "/PID", &root.to_string()])
        .output();
}

/// Every process below `root`, parents first.
#[cfg(unix)]
pub(crate) fn descendants(root: u32) -> Vec<u32> {
    descendants_among(all(), root)
}

#[cfg(unix)]
pub(crate) fn descendants_among(processes: Vec<u32>, root: u32) -> Vec<u32> {
    let table: Vec<(u32, u32)> = processes
        .into_iter()
        .filter_map(|pid| match parent(pid) {
            Parent::Is(parent) => Some((pid, parent)),
            Parent::None | Parent::Gone => None,
        })
        .collect();
    let mut found = vec![root];
    let mut next = 0;
    while let Some(&ancestor) = found.get(next).filter(|_| found.len() <= table.len()) {
        found.extend(table.iter().filter(|(_, parent)| *parent == ancestor).map(|(pid, _)| pid));
        next += 1;
    }
    found.split_off(1)
}

#[cfg(target_os = "linux")]
pub(crate) fn all() -> Vec<u32> {
    listed_in("/proc").unwrap_or_default()
}

/// `None` if the folder cannot be listed to its end.
#[cfg(target_os = "linux")]
pub(crate) fn listed_in(proc: &str) -> Option<Vec<u32>> {
    let entries: Vec<_> = std::fs::read_dir(proc).and_then(Iterator::collect).ok()?;
    Some(entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

#[cfg(all(unix, not(target_os = "linux")))]
pub(crate) fn all() -> Vec<u32> {
    use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

    let Ok(mut system) = System::new() else { return Vec::new() };
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing());
    system.processes().keys().map(|pid| pid.as_u32()).collect()
}

#[cfg(target_os = "linux")]
pub(crate) fn session_of(process: rustix::process::Pid) -> Option<u32> {
    Some(stat(process.as_raw_pid().cast_unsigned())?.session.cast_unsigned())
}

#[cfg(all(unix, not(target_os = "linux")))]
pub(crate) fn session_of(process: rustix::process::Pid) -> Option<u32> {
    Some(rustix::process::getsid(Some(process)).ok()?.as_raw_pid().cast_unsigned())
}

#[cfg(target_os = "linux")]
pub(crate) fn stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// Whether reading the terminal would work, instead of stopping this process as a background job.
pub fn is_foreground() -> bool {
    #[cfg(unix)]
    return rustix::termios::tcgetpgrp(std::io::stdin())
        .ok()
        .is_none_or(|group| group == rustix::process::getpgrp());
    #[cfg(not(unix))]
    return true;
}

#[cfg(all(test, unix))]
mod tests {
    #[test]
    fn the_ancestry_of_a_process_starts_with_itself_and_its_parent() {
        let chain = super::ancestry(std::process::id()).unwrap();
        assert_eq!(chain[..2], [std::process::id(), std::os::unix::process::parent_id()]);
    }
}
