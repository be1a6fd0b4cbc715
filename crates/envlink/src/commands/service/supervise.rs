//! Provides what Windows' Task Scheduler lacks: a PATH, a log, and a restart after a failure.

use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use envlink_node::HOME_VARIABLE;
use envlink_platform::{Home, supervisor};

use crate::output::Exit;

const RESTART_PAUSE: Duration = Duration::from_secs(5);

/// Returns once the node has ended because it was asked to.
pub(super) fn run(home: &Home, path: &str) -> io::Result<Exit> {
    // The scheduler ends only the process that it started.
    supervisor::kill_children_on_exit()?;
    loop {
        let log = std::fs::File::options().append(true).create(true).open(home.log())?;
        let mut node = Command::new(std::env::current_exe()?);
        node.arg("serve").env(HOME_VARIABLE, home.path()).env("PATH", path);
        if node.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).status()?.success() {
            return Ok(Exit::Done);
        }
        std::thread::sleep(RESTART_PAUSE);
    }
}
