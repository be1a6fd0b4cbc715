//! Limiting a sandbox's memory, by a scope of the user's systemd.

use std::io;
use std::time::Duration;

use tokio::process::Command;

pub(super) const NOT_LIMITED: &str = "its memory cannot be limited";

const START_UNIT: &str = "--user --quiet --timeout=5 call org.freedesktop.systemd1 /org/freedesktop/systemd1 \
    org.freedesktop.systemd1.Manager StartTransientUnit ssa(sv)a(sa(sv))";

/// The unit starts a moment after systemd has answered.
const TRIES: u32 = 400;
const PAUSE: Duration = Duration::from_millis(5);

/// Returns once the kernel enforces the limit. Without a memory controller, systemd accepts it to no effect.
pub(super) async fn limit(process: u32, bytes: u64) -> io::Result<()> {
    let unit = format!(
        "envlink-sandbox-{process}.scope fail 4 PIDs au 1 {process} MemoryMax t {bytes} MemorySwapMax t 0 \
         CollectMode s inactive-or-failed 0"
    );
    let asked =
        Command::new("busctl").args(START_UNIT.split(' ')).args(unit.split(' ')).output().await;
    if asked.is_ok_and(|answer| answer.status.success()) {
        for _ in 0..TRIES {
            if limit_of(process) == Some(bytes) {
                return Ok(());
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
    Err(io::Error::other(NOT_LIMITED))
}

fn limit_of(process: u32) -> Option<u64> {
    let groups = std::fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
    let group = groups.lines().find_map(|line| line.strip_prefix("0::"))?;
    let limit = std::fs::read_to_string(format!("/sys/fs/cgroup{group}/memory.max")).ok()?;
    limit.trim().parse().ok().filter(|_| group.ends_with(&format!("-{process}.scope")))
}
