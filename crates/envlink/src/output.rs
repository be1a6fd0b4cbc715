//! Everything that the program prints, and the status that it exits with.
//!
//! Results go to standard output, as text or as exactly one JSON value. Progress goes to standard
//! error. Text from elsewhere is made printable on the way, so that it cannot act on a terminal.

pub(crate) mod stdout;

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use envlink_api::Transfer;
use envlink_policy::text::{is_hidden, printable};
use envlink_policy::{Class, Error, Result};
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

pub(crate) const ERROR: Style = AnsiColor::Red.on_default().bold();
const HELP: Style = AnsiColor::Cyan.on_default().bold();
pub(crate) const ATTENTION: Style = AnsiColor::Yellow.on_default().bold();

#[derive(Debug, Clone, Copy)]
pub(crate) struct Output {
    json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Done,
    NotCompleted,
    Usage,
    Refused,
    Unreachable,
    ClosedPipe,
    /// The status of `exec`: its command's own, where possible.
    Status(u8),
}

impl Exit {
    /// The same as `timeout`'s.
    pub(crate) const TIMED_OUT: Self = Self::Status(124);
    /// What a shell reports for a program that Ctrl-C ended.
    pub(crate) const INTERRUPTED: Self = Self::Status(130);
    /// The same as ssh's.
    pub(crate) const OWN_FAILURE: Self = Self::Status(255);

    /// For a program whose statuses are its command's, so that none of envlink's passes for one.
    pub(crate) fn apart_from_commands(self) -> Self {
        match self {
            Self::NotCompleted | Self::Usage | Self::Refused | Self::Unreachable => {
                Self::OWN_FAILURE
            }
            Self::Done | Self::ClosedPipe | Self::Status(_) => self,
        }
    }
}

impl From<Exit> for u8 {
    fn from(exit: Exit) -> Self {
        match exit {
            Exit::Done => 0,
            Exit::NotCompleted => 1,
            Exit::Usage => 2,
            Exit::Refused => 3,
            Exit::Unreachable => 4,
            // What a shell reports for a program that SIGPIPE ended.
            Exit::ClosedPipe => 141,
            Exit::Status(status) => status,
        }
    }
}

impl Output {
    pub(crate) fn new(json: bool) -> Self {
        Self { json }
    }

    pub(crate) fn is_json(self) -> bool {
        self.json
    }

    /// A command's result: `value` as JSON, or else `text` of it.
    pub(crate) fn result<T: Serialize>(
        self,
        value: &T,
        text: impl FnOnce(&T) -> String,
    ) -> Result<Exit> {
        match self.json {
            true => print_json(value)?,
            false => line(&text(value))?,
        }
        Ok(Exit::Done)
    }

    pub(crate) fn error(self, error: &Error) -> Exit {
        let is_reported = stdout::failure().is_some_and(|failure| failure.error == *error);
        if !is_reported && (!self.json || print_json(error).is_err()) {
            complain(error);
        }
        error.code.class().into()
    }
}

pub(crate) fn cannot_listen(cause: io::Error) -> Error {
    Error::new(
        envlink_policy::Code::OrchestrationError,
        format!("cannot listen for signals: {cause}"),
    )
}

/// The program's exit status: the command's, unless its output could not be written.
pub(crate) fn finish(exit: Exit) -> Exit {
    match stdout::failure() {
        None => exit,
        Some(failure) if failure.is_closed_pipe => Exit::ClosedPipe,
        Some(failure) => {
            complain(&failure.error);
            Exit::NotCompleted
        }
    }
}

/// A line of a result that comes in parts. Nothing is printed for an empty one.
pub(crate) fn line(text: &str) -> Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    stdout::write(|to| writeln!(to, "{}", printable(text.trim_end_matches('\n'))))
}

pub(crate) fn progress(text: &str) {
    // Here and below: a failure of standard error has nowhere to be reported.
    let _ = write!(io::stderr(), "{}", lines(text));
}

/// Progress that the reader has to act on.
pub(crate) fn attention(heading: &str, text: &str) {
    labelled(ATTENTION, heading, text);
}

pub(crate) fn complain(error: &Error) {
    labelled(ERROR, "error", &error.message);
    if let Some(help) = error.help_for_people() {
        labelled(HELP, "help", &with_flags(&help));
    }
}

/// The node words its advice for every surface. This puts it in the command line's terms.
pub(crate) fn with_flags(advice: &str) -> String {
    let flags = [
        ("with shared isolation", "with --shared"),
        ("with overwrite", "with `envlink get --overwrite`"),
        ("with sync", "with --sync"),
        ("without syncing", "without --sync"),
        ("name the project \"scratch\"", "add --project scratch"),
    ];
    flags.iter().fold(advice.to_owned(), |text, (words, flag)| text.replace(words, flag))
}

/// Draws how far a transfer has come, over what it drew last. `None` clears the line.
pub(crate) fn transfer(transfer: Option<&Transfer>) {
    let text = transfer.map(|Transfer { done_bytes, total_bytes }| {
        format!(
            "{} of {} MiB ({}%)",
            done_bytes >> 20,
            total_bytes >> 20,
            done_bytes.saturating_mul(100) / total_bytes.max(&1)
        )
    });
    let _ = write!(io::stderr(), "\r{:30}\r{}", "", text.unwrap_or_default());
}

fn labelled(style: Style, label: &str, text: &str) {
    let _ = write!(anstream::stderr(), "{style}{}:{style:#} {}", printable(label), lines(text));
}

/// `text` as whole lines, also while the terminal is a command's.
fn lines(text: &str) -> String {
    let lines = format!("{}\n", printable(text));
    if envlink_platform::terminal::is_raw() { lines.replace('\n', "\r\n") } else { lines }
}

/// Passes on the output of a command that was given this terminal.
pub(crate) fn relay_raw(bytes: &[u8]) -> Result<()> {
    stdout::write(|to| to.write_all(bytes))
}

/// Passes a child's output on: byte for byte to a pipe or a file, and as plain text to a terminal.
pub(crate) fn relay(bytes: &[u8]) -> Result<()> {
    stdout::write(|to| to.write_all(&fit_for(&io::stdout(), bytes)))
}

/// Prints a drawing in block characters: on a terminal black on white, whatever its own colours are.
pub(crate) fn picture(drawing: &str) -> Result<()> {
    let paper = AnsiColor::Black.on(AnsiColor::BrightWhite);
    let style = if io::stdout().is_terminal() { paper } else { Style::new() };
    stdout::write(|to| drawing.lines().try_for_each(|line| writeln!(to, "{style}{line}{style:#}")))
}

/// As [`relay`], for a child's standard error. That is a part of the result, so it is checked too.
pub(crate) fn relay_stderr(bytes: &[u8]) -> Result<()> {
    let written = io::stderr().write_all(&fit_for(&io::stderr(), bytes));
    written.map_err(|cause| stdout::fail("standard error", &cause))
}

fn fit_for<'a>(stream: &impl IsTerminal, bytes: &'a [u8]) -> Cow<'a, [u8]> {
    if !stream.is_terminal() {
        return bytes.into();
    }
    let text = String::from_utf8_lossy(bytes);
    // A carriage return stays, for progress bars. It reaches no further than its own line.
    let pieces =
        text.split('\r').map(|piece| printable(&anstream::adapter::strip_str(piece).to_string()));
    pieces.collect::<Vec<_>>().join("\r").into_bytes().into()
}

pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    stdout::write(|to| write_json(to, value).and_then(|()| writeln!(to)))
}

pub(crate) fn write_json(to: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut Serializer::with_formatter(to, EscapeHidden))?)
}

/// JSON escapes only some of the characters that act on a terminal. This writes the others so too.
struct EscapeHidden;

impl Formatter for EscapeHidden {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        to: &mut W,
        text: &str,
    ) -> io::Result<()> {
        for piece in text.split_inclusive(is_hidden) {
            let plain = piece.trim_end_matches(is_hidden);
            to.write_all(plain.as_bytes())?;
            piece[plain.len()..].encode_utf16().try_for_each(|unit| write!(to, "\\u{unit:04x}"))?;
        }
        Ok(())
    }
}

impl From<Class> for Exit {
    fn from(class: Class) -> Self {
        match class {
            Class::Failed => Self::NotCompleted,
            Class::Usage => Self::Usage,
            Class::Refused | Class::Missing | Class::Unlinked => Self::Refused,
            Class::Unreachable => Self::Unreachable,
        }
    }
}
