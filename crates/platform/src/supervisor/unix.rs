//! Supervising a process tree with signals.
//!
//! It uses one thread unless there is input to relay, because every command waits for its supervisor to
//! start.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

use super::drain::{self, Drain};
use super::{Input, stream};

/// In place of a kind of input: the process is to become a command that has a terminal.
pub(super) const SESSION_LEADER: &str = "session-leader";

/// How long an agent gets to save its conversation and exit after its input has closed.
const EXIT_GRACE: Duration = Duration::from_secs(1);
/// How long a tree gets to clean up between SIGTERM and SIGKILL.
const TERM_GRACE: Duration = Duration::from_secs(2);
/// SIGKILL is repeated for processes forked meanwhile, but not for ever: one that changed user, or is
/// stuck in the kernel, cannot be killed from here.
const KILL_ROUNDS: u32 = 100;
const KILL_ROUND: Duration = Duration::from_millis(50);
const MAX_NAMES: usize = 10;

pub(super) fn supervise(
    mut command: Command,
    input: Input,
    open_files: Option<u64>,
) -> io::Result<i32> {
    crate::inherited::reset_for_command()?;
    crate::sandbox::enter_if_first()?;
    // The node raised it for itself, and programs that use `select` fail with a high one.
    if let Some(limit) = open_files {
        // The hard limit may have been lowered since.
        let _ = crate::limits::set_open_files(limit);
    }
    // A new session detaches the tree from the node's terminal and its Ctrl-C.
    process::setsid()?;
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    let signals = Signals::listen()?;

    match input {
        // It starts a session, and with that a group.
        Input::Terminal => command.stdin(io::stdout().as_fd().try_clone_to_owned()?),
        _ => command.process_group(0),
    };
    let mut child = spawn(&mut command, &signals)?;
    let (group, stdin) = (Pid::from_child(&child), child.stdin.take());
    let closing = if input == Input::Streamed { PollFlags::HUP } else { PollFlags::IN };
    let mut tree = ProcessTree { group, signals, closing, status: None, empty: false };
    let mut left_running = None;
    if input == Input::Relayed {
        super::watch_control_pipe(stdin, || drop(low_level::raise(SIGTERM)));
        tree.wait_for_exit_or_stop(None);
        tree.wait(EXIT_GRACE, |tree| tree.status.is_some());
    } else {
        if let Some(stdin) = stdin {
            super::spawn_thread(move || stream::relay(stdin));
        }
        tree.wait_for_exit_or_stop(Some(io::stdin()));
        left_running = tree.drain().then(descendant_names);
    }
    tree.signal(Signal::TERM, TERM_GRACE);
    (0..KILL_ROUNDS).for_each(|_| tree.signal(Signal::KILL, KILL_ROUND));
    if let Some(names) = left_running {
        // The node may be gone.
        let _ = rustix::io::write(io::stdin(), names.as_bytes());
    }
    Ok(tree.status.unwrap_or(128 + Signal::KILL.as_raw()))
}

/// A command that becomes `program` by way of [`lead_session`]. Only a process itself can take a terminal.
pub(super) fn in_terminal(program: &OsStr, arguments: &[OsString]) -> io::Result<Command> {
    let mut leader = Command::new(crate::program::own()?);
    leader.args([super::ARGUMENT, SESSION_LEADER, "-"]).arg(program).args(arguments);
    Ok(leader)
}

/// Replaces this process by `command`, which gets the signals of the terminal on standard input.
pub(super) fn lead_session(mut command: Command) -> io::Result<i32> {
    process::setsid()?;
    process::ioctl_tiocsctty(io::stdin())?;
    Err(command.exec())
}

fn descendant_names() -> String {
    let Some(below) = crate::process_list::descendants(std::process::id()) else {
        return "background processes".to_owned();
    };
    let names = std::collections::BTreeSet::from_iter(below.into_iter().map(|one| one.name));
    Vec::from_iter(names.into_iter().take(MAX_NAMES)).join(", ")
}

/// Retries while the system is out of processes, unless the control pipe closes.
fn spawn(command: &mut Command, signals: &Signals) -> io::Result<Child> {
    let (control_pipe, pause) = (io::stdin(), super::SHORTAGE_PAUSE.try_into().unwrap_or_default());
    loop {
        let error = match command.spawn() {
            Err(error) if crate::limits::is_shortage(&error) => error,
            other => return other,
        };
        let closed = poll(&mut [PollFd::new(&control_pipe, PollFlags::HUP)], Some(&pause));
        if closed.is_ok_and(|sources| sources > 0) || signals.should_stop.load(Ordering::SeqCst) {
            return Err(error);
        }
    }
}

/// The supervisor led a session, whose id stays taken for as long as any process is in it.
pub(super) fn kill_orphans_of(supervisor: u32) {
    let pid = |raw: u32| Pid::from_raw(raw.try_into().ok()?);
    let all = crate::process::all().into_iter().filter_map(pid);
    for orphan in all.filter(|process| crate::process::session_of(*process) == Some(supervisor)) {
        // It may have exited by now.
        let _ = process::kill_process(orphan, Signal::KILL);
    }
}

struct Signals {
    /// Becomes readable when a child exits or the supervisor is told to stop.
    wakeup: UnixStream,
    should_stop: Arc<AtomicBool>,
}

impl Signals {
    fn listen() -> io::Result<Self> {
        let ((wakeup, wakeup_writer), should_stop) = (UnixStream::pair()?, Arc::default());
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            flag::register(signal, Arc::clone(&should_stop))?;
        }
        for signal in [SIGHUP, SIGINT, SIGTERM, SIGCHLD] {
            low_level::pipe::register(signal, wakeup_writer.try_clone()?)?;
        }
        wakeup.set_nonblocking(true)?;
        Ok(Self { wakeup, should_stop })
    }
}

struct ProcessTree {
    group: Pid,
    signals: Signals,
    /// The event on the control pipe that means that it has closed. Without input, any does.
    closing: PollFlags,
    /// The command's, once it has exited.
    status: Option<i32>,
    /// No child is left.
    empty: bool,
}

impl ProcessTree {
    fn wait_for_exit_or_stop(&mut self, control_pipe: Option<io::Stdin>) {
        while self.status.is_none() && !self.signals.should_stop.load(Ordering::SeqCst) {
            let mut sources = vec![PollFd::new(&self.signals.wakeup, PollFlags::IN)];
            sources.extend(control_pipe.iter().map(|input| PollFd::new(input, self.closing)));
            let has_failed = poll(&mut sources, None).is_err_and(|cause| cause != Errno::INTR);
            let has_ended = sources.get(1).is_some_and(|input| !input.revents().is_empty());
            self.reap();
            if has_failed || has_ended {
                return;
            }
        }
    }

    /// After the command's exit, lets its output drain. Returns whether processes remain after that.
    fn drain(&mut self) -> bool {
        let (mut drain, control_pipe) = (Drain::new(), io::stdin());
        while self.status.is_some() && !self.is_gone() {
            let closed =
                poll(&mut [PollFd::new(&control_pipe, self.closing)], Some(&Default::default()));
            if closed == Ok(1)
                || self.signals.should_stop.load(Ordering::SeqCst)
                || !drain.should_keep_waiting()
            {
                self.reap();
                return !self.is_gone();
            }
            self.wait(drain::INTERVAL, Self::is_gone);
        }
        false
    }

    fn signal(&mut self, signal: Signal, timeout: Duration) {
        if self.is_gone() {
            return;
        }
        // Errors are ignored, because any of these may have exited by now.
        let below = crate::process::descendants(std::process::id()).into_iter();
        for pid in below.filter_map(|pid| Pid::from_raw(pid.try_into().ok()?)) {
            let _ = process::kill_process(pid, signal);
        }
        if !cfg!(target_os = "linux") {
            let _ = process::kill_process_group(self.group, signal);
        }
        self.wait(timeout, Self::is_gone);
    }

    /// Where orphans are not adopted, they can be found only by their process group.
    fn is_gone(&self) -> bool {
        self.empty
            && (cfg!(target_os = "linux") || process::test_kill_process_group(self.group).is_err())
    }

    fn wait(&mut self, timeout: Duration, done: fn(&Self) -> bool) {
        let deadline = Instant::now() + timeout;
        while !done(self)
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            let mut wakeup = [PollFd::new(&self.signals.wakeup, PollFlags::IN)];
            // No SIGCHLD comes for an orphan that was not adopted, so poll.
            let left = if self.empty { left.min(KILL_ROUND) } else { left };
            // Whatever `poll` returns, check the children again.
            let _ = poll(&mut wakeup, Some(&left.try_into().unwrap_or_default()));
            self.reap();
        }
    }

    /// Reaps the command and any adopted orphans that have exited.
    fn reap(&mut self) {
        while self.signals.wakeup.read(&mut [0; 64]).is_ok_and(|length| length > 0) {}
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.group => {
                    let signalled = status.terminating_signal().map(|signal| 128 + signal);
                    self.status = status.exit_status().or(signalled).or(Some(1));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return,
                Err(_) => return self.empty = true,
            }
        }
    }
}
