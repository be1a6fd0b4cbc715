//! A pseudo-terminal to type at.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::harness::*;

/// A command whose three streams are a terminal. It is killed if the test ends first.
pub(crate) struct Terminal {
    pub(crate) child: Child,
    pub(crate) keyboard: File,
    pub(crate) screen: Arc<Mutex<Vec<u8>>>,
    /// Some systems drop what is unread once nobody has the device open.
    pub(crate) device: File,
}

impl Terminal {
    pub(crate) fn run(machine: &Machine, line: &str) -> Self {
        Self::of(machine.command(line))
    }

    pub(crate) fn of(mut command: Command) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        grantpt(&master).unwrap();
        unlockpt(&master).unwrap();
        let name = ptsname(&master, Vec::<u8>::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = File::from(rustix::fs::open(name.as_c_str(), flags, Mode::empty()).unwrap());
        let stream = || device.try_clone().unwrap();
        let child = command.stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap();

        let (keyboard, screen) = (File::from(master), Arc::new(Mutex::new(Vec::new())));
        let (mut source, sink) = (keyboard.try_clone().unwrap(), Arc::clone(&screen));
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = source.read(&mut buffer) {
                sink.lock().unwrap().extend_from_slice(&buffer[..length]);
            }
        });
        Self { child, keyboard, screen, device }
    }

    /// Waits until the screen shows `text` so many times.
    #[track_caller]
    pub(crate) fn shows(&self, times: usize, text: &str) {
        let screen = || String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned();
        eventually(screen, |screen| screen.matches(text).count() == times);
    }

    pub(crate) fn is_raw(&self) -> bool {
        !tcgetattr(&self.device).unwrap().local_modes.contains(LocalModes::ICANON)
    }

    /// Waits until the command has the terminal.
    #[track_caller]
    pub(crate) fn types(&mut self, keys: &str) {
        eventually(|| self.is_raw(), |is_raw| *is_raw);
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub(crate) fn resize(&self, ws_row: u16, ws_col: u16) {
        tcsetwinsize(&self.keyboard, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        // The system signals only a process whose controlling terminal this is.
        kill_process(Pid::from_child(&self.child), Signal::WINCH).unwrap();
    }

    #[track_caller]
    pub(crate) fn exits(&mut self, status: i32) {
        let (exit, screen) = eventually(
            || {
                (
                    self.child.try_wait().unwrap(),
                    String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned(),
                )
            },
            |(exit, _)| exit.is_some(),
        );
        assert_eq!(exit.unwrap().code(), Some(status), "{screen}");
        assert!(!self.is_raw(), "the terminal is as it was");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
