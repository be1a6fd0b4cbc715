//! On a terminal, a person sees all that they decide on, and is asked until their answer has arrived.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::harness::*;
use crate::repository::init;

/// A command whose three streams are a terminal. It is killed if the test ends first.
struct Terminal {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    /// Some systems drop what is unread once nobody has the device open.
    _device: File,
}

impl Terminal {
    fn run(machine: &Machine, line: &str) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        grantpt(&master).unwrap();
        unlockpt(&master).unwrap();
        let name = ptsname(&master, Vec::<u8>::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = File::from(rustix::fs::open(name.as_c_str(), flags, Mode::empty()).unwrap());
        let stream = || device.try_clone().unwrap();
        let child = machine
            .command(line)
            .stdin(stream())
            .stdout(stream())
            .stderr(stream())
            .spawn()
            .unwrap();

        let (keyboard, screen) = (File::from(master), Arc::new(Mutex::new(Vec::new())));
        let (mut source, sink) = (keyboard.try_clone().unwrap(), Arc::clone(&screen));
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = source.read(&mut buffer) {
                sink.lock().unwrap().extend_from_slice(&buffer[..length]);
            }
        });
        Self { child, keyboard, screen, _device: device }
    }

    /// Waits until the screen shows `text` so many times.
    #[track_caller]
    fn shows(&self, times: usize, text: &str) {
        let screen = || String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned();
        eventually(screen, |screen| screen.matches(text).count() == times);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn a_diff_hides_nothing_from_a_terminal_and_is_exact_in_a_pipe() {
    let machine = Machine::start("laptop");
    init(&machine);
    let script = br"printf 'evil\r\033[2Kgood\n' > added";
    let line = "run --json --worktree --provider shell --mode full-access -";
    let task = machine.pipe(line, script).exited(0).json();
    let diff = format!("diff {}", text(&task["taskId"]));
    Terminal::run(&machine, &diff).shows(1, r"+evil\r\u{1b}[2Kgood");
    assert_says!(machine.ok(&diff), "+evil\r\x1b[2Kgood\n");
}

#[test]
fn an_answer_that_did_not_get_through_is_asked_for_again() {
    let (laptop, mut target) = linked("--access approval-required --approvals caller");
    let mut terminal = Terminal::run(&laptop, &format!("run {ON_BOX} true"));
    terminal.shows(1, "Allow it?");
    target.kill();
    laptop.link_has("status", "unreachable");
    terminal.keyboard.write_all(b"y\n").unwrap();
    terminal.shows(2, "Allow it?");
}

#[test]
fn a_large_transfer_shows_how_far_it_has_come() {
    let (laptop, _target) = linked("--access full-access --new-repos");
    init(&laptop);
    let terminal = Terminal::run(
        &laptop,
        "run --on box --provider shell 'head -c 21000000 /dev/urandom > large'",
    );
    terminal.shows(1, "It changed large");
    assert_says!(String::from_utf8_lossy(&terminal.screen.lock().unwrap()), " of 20 MiB (");
}
