//! Everything that the program prints, and the status that it exits with.
//!
//! Results go to standard output, as text or as exactly one JSON value. Progress goes to standard
//! error. Text from elsewhere is made printable on the way, so that it cannot act on a terminal.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use envlink_policy::text::{is_hidden, printable};
use envlink_policy::{Class, Error, Result};
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

const ERROR: Style = AnsiColor::Red.on_default().bold();
const HELP: Style = AnsiColor::Cyan.on_default().bold();
const ATTENTION: Style = AnsiColor::Yellow.on_default().bold();

#[derive(Debug, Clone, Copy)]
pub(crate) struct Output {
    json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Done = 0,
    NotCompleted = 1,
    Usage = 2,
    Refused = 3,
    Unreachable = 4,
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
            true => print_json(value),
            false => line(&text(value)),
        }
        Ok(Exit::Done)
    }

    pub(crate) fn error(self, error: &Error) -> Exit {
        match self.json {
            true => print_json(error),
            false => complain(error),
        }
        error.code.class().into()
    }
}

/// A line of a result that comes in parts. Nothing is printed for an empty one.
pub(crate) fn line(text: &str) {
    if !text.is_empty() {
        // Here and below: if nobody reads the stream any more, there is nobody to tell.
        let _ = writeln!(io::stdout(), "{}", printable(text.trim_end_matches('\n')));
    }
}

pub(crate) fn progress(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

/// Progress that the reader has to act on.
pub(crate) fn attention(heading: &str, text: &str) {
    labelled(ATTENTION, heading, text);
}

pub(crate) fn complain(error: &Error) {
    labelled(ERROR, "error", &error.message);
    if let Some(help) = error.help_for_people() {
        labelled(HELP, "help", &help);
    }
}

fn labelled(style: Style, label: &str, text: &str) {
    let _ =
        writeln!(anstream::stderr(), "{style}{}:{style:#} {}", printable(label), printable(text));
}

/// Passes a child's output on: byte for byte to a pipe or a file, and as plain text to a terminal.
pub(crate) fn relay(mut stream: impl Write + IsTerminal, bytes: &[u8]) -> io::Result<()> {
    if stream.is_terminal() {
        let text = String::from_utf8_lossy(bytes);
        // A carriage return stays, for progress bars. It reaches no further than its own line.
        let pieces = text
            .split('\r')
            .map(|piece| printable(&anstream::adapter::strip_str(piece).to_string()));
        stream.write_all(pieces.collect::<Vec<_>>().join("\r").as_bytes())?;
    } else {
        stream.write_all(bytes)?;
    }
    stream.flush()
}

pub(crate) fn print_json(value: &impl Serialize) {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    let written = value.serialize(&mut Serializer::with_formatter(&mut stdout, Inert));
    let _ = written.map(|()| writeln!(stdout));
}

/// JSON escapes only some of the characters that act on a terminal. This writes the others so too.
struct Inert;

impl Formatter for Inert {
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

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
