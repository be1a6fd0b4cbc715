//! Keeping a process tree with signals.
//!
//! It takes one thread, unless there is input to pass on, since every command waits for its supervisor to start.

use std::io::{self, Read};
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

/// How long an agent gets to save its conversation and leave after its input has closed.
const TO_LEAVE: Duration = Duration::from_secs(1);
/// How long a tree gets to clean up between SIGTERM and SIGKILL.
const TO_CLEAN_UP: Duration = Duration::from_secs(2);
/// SIGKILL is sent again for whatever was forked meanwhile, but not for ever: a process that
/// changed user, or is stuck in the kernel, cannot be ended from here.
const KILL_ROUNDS: u32 = 100;
const KILL_ROUND: Duration = Duration::from_millis(50);
const MOST_NAMES: usize = 10;

pub(super) fn keep(mut command: Command, open_files: Option<u64>) -> io::Result<i32> {
    crate::inherited::reset_for_command()?;
    // The node raised it for itself, and programs that use `select` fail with a high one.
    if let Some(limit) = open_files {
        // The hard limit may have been lowered since.
        let _ = crate::limits::set_open_files(limit);
    }
    // A session of its own keeps the node's terminal, and the keys pressed on it, from the tree.
    process::setsid()?;
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    let signals = Signals::listen()?;

    let mut child = spawn(command.process_group(0), &signals)?;
    let (group, input) = (Pid::from_child(&child), child.stdin.take());
    let mut tree = Tree { group, signals, status: None, empty: false };
    let mut left_running = None;
    if input.is_some() {
        super::watch_control_pipe(input, || drop(low_level::raise(SIGTERM)));
        tree.wait_for_exit_or_cut(None);
        tree.wait(TO_LEAVE, |tree| tree.status.is_some());
    } else {
        tree.wait_for_exit_or_cut(Some(io::stdin()));
        left_running = tree.drain().then(names_below);
    }
    tree.signal(Signal::TERM, TO_CLEAN_UP);
    (0..KILL_ROUNDS).for_each(|_| tree.signal(Signal::KILL, KILL_ROUND));
    if let Some(names) = left_running {
        // The node may be gone.
        let _ = rustix::io::write(io::stdin(), names.as_bytes());
    }
    Ok(tree.status.unwrap_or(128 + Signal::KILL.as_raw()))
}

fn names_below() -> String {
    let Some(below) = crate::process_list::descendants(std::process::id()) else {
        return "background processes".to_owned();
    };
    let names = std::collections::BTreeSet::from_iter(below.into_iter().map(|one| one.name));
    Vec::from_iter(names.into_iter().take(MOST_NAMES)).join(", ")
}

/// While the system has no process to give, it waits for one, or for the end of its lifeline.
fn spawn(command: &mut Command, signals: &Signals) -> io::Result<Child> {
    let (control_pipe, pause) = (io::stdin(), super::SHORTAGE_PAUSE.try_into().unwrap_or_default());
    loop {
        let error = match command.spawn() {
            Err(error) if crate::limits::is_shortage(&error) => error,
            other => return other,
        };
        let closed = poll(&mut [PollFd::new(&control_pipe, PollFlags::HUP)], Some(&pause));
        if closed.is_ok_and(|sources| sources > 0) || signals.is_cut.load(Ordering::SeqCst) {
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
    /// It gets a byte when a child has exited, or the supervisor is told to end.
    bell: UnixStream,
    is_cut: Arc<AtomicBool>,
}

impl Signals {
    fn listen() -> io::Result<Self> {
        let ((bell, ringer), is_cut) = (UnixStream::pair()?, Arc::default());
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            flag::register(signal, Arc::clone(&is_cut))?;
        }
        for signal in [SIGHUP, SIGINT, SIGTERM, SIGCHLD] {
            low_level::pipe::register(signal, ringer.try_clone()?)?;
        }
        bell.set_nonblocking(true)?;
        Ok(Self { bell, is_cut })
    }
}

struct Tree {
    group: Pid,
    signals: Signals,
    /// The command's, once it has exited.
    status: Option<i32>,
    /// No child is left.
    empty: bool,
}

impl Tree {
    /// Nothing is written to a `control_pipe` that is given here, so whatever happens to it is its end.
    fn wait_for_exit_or_cut(&mut self, control_pipe: Option<io::Stdin>) {
        while self.status.is_none() && !self.signals.is_cut.load(Ordering::SeqCst) {
            let mut sources = vec![PollFd::new(&self.signals.bell, PollFlags::IN)];
            sources.extend(control_pipe.iter().map(|input| PollFd::new(input, PollFlags::IN)));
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
                poll(&mut [PollFd::new(&control_pipe, PollFlags::IN)], Some(&Default::default()));
            if closed == Ok(1) || self.signals.is_cut.load(Ordering::SeqCst) || !drain.goes_on() {
                self.reap();
                return !self.is_gone();
            }
            self.wait(drain::INTERVAL, Self::is_gone);
        }
        false
    }

    fn signal(&mut self, signal: Signal, patience: Duration) {
        if self.is_gone() {
            return;
        }
        // Any of these may have exited by now, which is all that is wanted of it.
        let below = crate::process::descendants().into_iter();
        for pid in below.filter_map(|pid| Pid::from_raw(pid.try_into().ok()?)) {
            let _ = process::kill_process(pid, signal);
        }
        if !cfg!(target_os = "linux") {
            let _ = process::kill_process_group(self.group, signal);
        }
        self.wait(patience, Self::is_gone);
    }

    /// Where orphans are not adopted, the group is the only trace of them.
    fn is_gone(&self) -> bool {
        self.empty
            && (cfg!(target_os = "linux") || process::test_kill_process_group(self.group).is_err())
    }

    fn wait(&mut self, patience: Duration, done: fn(&Self) -> bool) {
        let deadline = Instant::now() + patience;
        while !done(self)
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            let mut bell = [PollFd::new(&self.signals.bell, PollFlags::IN)];
            // No signal tells of the end of an orphan that was not adopted.
            let left = if self.empty { left.min(KILL_ROUND) } else { left };
            // However it ends, the children are looked at again.
            let _ = poll(&mut bell, Some(&left.try_into().unwrap_or_default()));
            self.reap();
        }
    }

    /// Collects the command and every orphan that has been handed to the supervisor, if they have exited.
    fn reap(&mut self) {
        while self.signals.bell.read(&mut [0; 64]).is_ok_and(|rings| rings > 0) {}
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
