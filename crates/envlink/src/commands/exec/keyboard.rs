//! Passing this terminal's keys and size on to a command's.

use std::io::{self, IsTerminal, stdin, stdout};

use envlink_lifecycle::{Terminal, WindowSize};
use envlink_platform::signal;
use envlink_platform::terminal::{self, RawMode, Resizes, Size};
use envlink_policy::{Code, Error, Result, limits};
use tokio::sync::mpsc;

use super::writer::Writer;
use crate::input::{CHUNK_BYTES, SharedStdin};
use crate::output::{self, Output};

/// For a terminal that does not know its size, or its type.
const DEFAULT_SIZE: WindowSize = WindowSize { rows: 24, columns: 80 };
const DEFAULT_TERM: &str = "xterm";
/// How many reads may queue during an outage. Until the queue is full, `~.` still detaches.
const QUEUED_READS: usize = 4_096;
/// One short, for a `~` that was held back from the read before.
const READS_PER_PIECE: usize = limits::INPUT_BYTES.max / CHUNK_BYTES - 1;
/// Undoes what a full-screen program sets: its own screen, colours, a hidden cursor, and reports of the
/// mouse, the focus and pasting.
const RESET: &str = "\x1b[?1047l\x1b[0m\x1b[?25h\x1b[?1000;1002;1003;1004;1006;2004l\n";

/// The terminal to ask for. A detached command's is for whoever attaches later.
pub(super) fn describe(detaches: bool, output: Output) -> Result<Terminal> {
    if !detaches {
        if !stdin().is_terminal() {
            return Err(Error::invalid("standard input is not a terminal").help(
                "run this in a terminal; to pipe input to a command, use `envlink exec` without -t",
            ));
        }
        if output.is_json() {
            return Err(Error::invalid("a terminal cannot be shown as JSON").help("remove --json"));
        }
        terminal::own_size().map_err(unusable)?;
    }
    let term = std::env::var("TERM").ok().filter(|name| Terminal::is_term(name));
    Ok(Terminal { term: term.unwrap_or_else(|| DEFAULT_TERM.into()), size: size() })
}

/// Returns only if the person leaves, or the terminal is lost, before the command has ended.
pub(super) async fn send(mut writer: Writer<'_>) -> Result<()> {
    let mut resizes = Resizes::listen().map_err(unusable)?;
    // Until the command runs, this terminal is for its approval and for Ctrl-C.
    if !writer.claim(Some(size())).await? {
        return std::future::pending().await;
    }
    let ending = signal::termination().map_err(unusable)?;
    let mut input = SharedStdin::take().await;
    let _raw = RawMode::enter().map_err(unusable)?;

    let (queue, mut reads) = mpsc::channel(QUEUED_READS);
    let read = async {
        let mut escape = Escape::LineStart;
        while let Ok(Some(typed)) = input.read().await
            && let Some(keys) = escape.filter(&typed)
            && queue.send(keys).await.is_ok()
        {}
    };
    let write = async {
        loop {
            let mut keys: Vec<Vec<u8>> = Vec::new();
            tokio::select! {
                _ = reads.recv_many(&mut keys, READS_PER_PIECE) => {}
                Some(()) = resizes.next() => {}
            }
            if !writer.write(keys.concat(), Some(size())).await? {
                return std::future::pending().await;
            }
        }
    };
    tokio::select! {
        () = read => Ok(()),
        () = ending => Ok(()),
        failed = write => failed,
    }
}

/// For a terminal that a command is left in the middle of drawing on.
pub(super) fn reset_screen() {
    if stdout().is_terminal() {
        // A failure is recorded, and decides the exit status.
        let _ = output::relay_raw(RESET.as_bytes());
    }
}

fn size() -> WindowSize {
    match terminal::own_size() {
        Ok(Size { rows: rows @ 1.., columns: columns @ 1.. }) => WindowSize { rows, columns },
        _ => DEFAULT_SIZE,
    }
}

fn unusable(cause: io::Error) -> Error {
    Error::new(Code::OrchestrationError, format!("cannot use this terminal: {cause}"))
}

/// As in ssh: at the start of a line, `~.` leaves and `~~` is one tilde.
#[derive(Clone, Copy)]
enum Escape {
    LineStart,
    Tilde,
    MidLine,
}

impl Escape {
    /// The keys to pass on, or `None` to leave.
    fn filter(&mut self, typed: &[u8]) -> Option<Vec<u8>> {
        let mut keys = Vec::with_capacity(typed.len());
        for &key in typed {
            match (*self, key) {
                (Self::LineStart, b'~') => {
                    *self = Self::Tilde;
                    continue;
                }
                (Self::Tilde, b'.') => return None,
                (Self::Tilde, b'~') => keys.push(key),
                (Self::Tilde, _) => keys.extend([b'~', key]),
                _ => keys.push(key),
            }
            *self = if matches!(key, b'\r' | b'\n') { Self::LineStart } else { Self::MidLine };
        }
        Some(keys)
    }
}

#[cfg(test)]
mod tests {
    use super::Escape;

    #[test]
    fn a_tilde_is_special_only_at_the_start_of_a_line() {
        let mut escape = Escape::LineStart;
        assert_eq!(escape.filter(b"~/a~.\r~~.\r~").unwrap(), b"~/a~.\r~.\r");
        assert_eq!(escape.filter(b"."), None);
    }

    #[test]
    fn keys_mean_the_same_however_they_are_split_into_reads() {
        envlink_fuzz::holds((r"(~|\.|\r|\n|é|~\.){0,12}", 1..6_usize), |(typed, size)| {
            let mut escape = Escape::LineStart;
            let reads = typed.as_bytes().chunks(size).map(|read| escape.filter(read));
            let passed = reads.collect::<Option<Vec<_>>>().map(|keys| keys.concat());
            let lines = typed.split_inclusive(['\r', '\n']).map(|line| match line {
                _ if line.starts_with("~.") => None,
                _ if line == "~" || line.starts_with("~~") => Some(&line[1..]),
                _ => Some(line),
            });
            assert_eq!(passed, lines.collect::<Option<String>>().map(String::into_bytes));
            passed.is_some()
        });
    }
}
