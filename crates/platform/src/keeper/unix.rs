//! Keeping a process tree with signals.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// How long an agent gets to save its conversation and leave after its input has closed.
const TO_LEAVE: Duration = Duration::from_secs(1);
/// How long a tree gets to clean up between SIGTERM and SIGKILL.
const TO_CLEAN_UP: Duration = Duration::from_secs(2);
/// SIGKILL is sent again for whatever was forked meanwhile, but not for ever: a process that
/// changed user, or is stuck in the kernel, cannot be ended from here.
const KILL_ROUNDS: u32 = 100;
const KILL_ROUND: Duration = Duration::from_millis(50);

enum Event {
    /// The command itself exited with this status.
    Exited(i32),
    /// The keeper was told to end the tree.
    Cut,
    /// No child is left.
    Empty,
}

pub(super) fn keep(mut command: Command) -> io::Result<i32> {
    // A session of its own keeps the node's terminal, and the keys pressed on it, from the tree.
    process::setsid()?;
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;

    let mut child = command.process_group(0).spawn()?;
    let (pid, input) = (Pid::from_child(&child), child.stdin.take());
    let reads_input = input.is_some();

    let (sender, events) = mpsc::channel();
    let (on_lifeline, on_signal) = (sender.clone(), sender.clone());
    super::watch_lifeline(input, move || drop(on_lifeline.send(Event::Cut)));
    thread::spawn(move || signals.forever().try_for_each(|_| on_signal.send(Event::Cut)));
    thread::spawn(move || reap(pid, &sender));

    let mut tree = Tree { group: pid, events, status: None, empty: false };
    tree.next(Duration::MAX);
    if reads_input {
        tree.wait(TO_LEAVE, |tree| tree.status.is_some());
    }
    tree.end();
    Ok(tree.status.unwrap_or(128 + Signal::KILL.as_raw()))
}

/// The keeper led a session, whose id stays taken for as long as any process is in it.
pub(super) fn end_orphans_of(keeper: u32) {
    let pid = |raw: u32| Pid::from_raw(raw.try_into().ok()?);
    let all = crate::process::all().into_iter().filter_map(pid);
    for orphan in all.filter(|process| crate::process::session_of(*process) == Some(keeper)) {
        // It may have exited by now.
        let _ = process::kill_process(orphan, Signal::KILL);
    }
}

/// Collects the command and every orphan that is handed to the keeper.
fn reap(command: Pid, events: &Sender<Event>) {
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == command => {
                let signalled = status.terminating_signal().map(|signal| 128 + signal);
                let _ = events.send(Event::Exited(status.exit_status().or(signalled).unwrap_or(1)));
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return drop(events.send(Event::Empty)),
        }
    }
}

struct Tree {
    group: Pid,
    events: Receiver<Event>,
    status: Option<i32>,
    empty: bool,
}

impl Tree {
    fn end(&mut self) {
        // Nearly always nothing is left, and the reaper says so at once.
        if self.status.is_some() {
            self.wait(Duration::from_millis(5), Self::is_gone);
        }
        self.signal(Signal::TERM, TO_CLEAN_UP);
        (0..KILL_ROUNDS).for_each(|_| self.signal(Signal::KILL, KILL_ROUND));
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
        while !done(self) && self.next(deadline.saturating_duration_since(Instant::now())) {}
    }

    /// Takes in one event, or returns false if none came in time.
    fn next(&mut self, patience: Duration) -> bool {
        match self.events.recv_timeout(patience) {
            Ok(Event::Exited(status)) => self.status = Some(status),
            Ok(Event::Empty) => self.empty = true,
            Ok(Event::Cut) => {}
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => return false,
        }
        true
    }
}
