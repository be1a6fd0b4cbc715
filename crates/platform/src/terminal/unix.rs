//! Pseudo-terminals, and termios.

use std::io::{self, stdin};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::termios::{self, InputModes, OptionalActions, Termios, Winsize};
use tokio::process::Command;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::Size;

static IS_RAW: AtomicBool = AtomicBool::new(false);

/// What a command writes to its terminal. A read fails once no process has the terminal open.
pub type Screen = pty_process::OwnedReadPty;
pub type Keyboard = pty_process::OwnedWritePty;

#[derive(Debug)]
pub struct Window(OwnedFd);

/// Makes a new terminal the output of `supervisor`, which hands it to its command.
pub fn open(size: Size, supervisor: &mut Command) -> io::Result<(Screen, Keyboard, Window)> {
    let (terminal, device) = pty_process::open().map_err(|error| match error {
        pty_process::Error::Io(error) => error,
        pty_process::Error::Rustix(error) => error.into(),
        other => io::Error::other(other.to_string()),
    })?;
    let window = Window(terminal.as_fd().try_clone_to_owned()?);
    window.resize(size)?;
    // Backspace then erases a whole character.
    let mut modes = termios::tcgetattr(&device)?;
    modes.input_modes |= InputModes::IUTF8;
    termios::tcsetattr(&device, OptionalActions::Now, &modes)?;

    let device = device.as_fd();
    supervisor.stdout(device.try_clone_to_owned()?).stderr(device.try_clone_to_owned()?);
    let (screen, keyboard) = terminal.into_split();
    Ok((screen, keyboard, window))
}

impl Window {
    /// The command gets a signal if that changes the size.
    pub fn resize(&self, Size { rows, columns }: Size) -> io::Result<()> {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(termios::tcsetwinsize(&self.0, size)?)
    }
}

/// The size of the terminal on standard input.
pub fn own_size() -> io::Result<Size> {
    let size = termios::tcgetwinsize(stdin())?;
    Ok(Size { rows: size.ws_row, columns: size.ws_col })
}

/// While it lives, the terminal on standard input passes every key on, and leaves output as it is.
#[derive(Debug)]
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        IS_RAW.store(true, Ordering::SeqCst);
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // The terminal may have been closed.
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
        IS_RAW.store(false, Ordering::SeqCst);
    }
}

/// Whether a [`RawMode`] is in force, in which a line feed does not return to the margin.
pub fn is_raw() -> bool {
    IS_RAW.load(Ordering::SeqCst)
}

/// The changes of this process's terminal's size.
#[derive(Debug)]
pub struct Resizes(Signal);

impl Resizes {
    pub fn listen() -> io::Result<Self> {
        signal(SignalKind::window_change()).map(Self)
    }

    pub async fn next(&mut self) -> Option<()> {
        self.0.recv().await
    }
}
