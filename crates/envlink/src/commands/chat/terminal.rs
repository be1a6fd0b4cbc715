//! A line editor at the bottom of the screen, and output above it.

use std::cell::Cell;
use std::io::{IsTerminal, stdin, stdout};
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Instant;

use anstyle::Style;
use envlink_policy::text::printable;
use envlink_policy::{Error, Result};
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{Context, ExternalPrinter};
use tokio::sync::oneshot;

use crate::output::{self, ATTENTION, ERROR};

const PROMPT: &str = "> ";
const ASIDE: Style = Style::new().dimmed();
/// The editor can only print whole lines, so a paragraph is broken to be shown as it arrives.
const LONGEST_LINE: usize = 120;

pub(super) enum Input {
    /// With when its first key was pressed.
    Line(String, Instant),
    Interrupt,
    End,
}

type Editor = rustyline::Editor<FirstKey, DefaultHistory>;

/// Notes when the line in the editor was begun. The editor asks for a hint after each key.
#[derive(Default)]
struct FirstKey(Cell<Option<Instant>>);

impl rustyline::hint::Hinter for FirstKey {
    type Hint = String;

    fn hint(&self, line: &str, _: usize, _: &Context<'_>) -> Option<String> {
        self.0.set((!line.is_empty()).then(|| self.0.get().unwrap_or_else(Instant::now)));
        None
    }
}

impl rustyline::completion::Completer for FirstKey {
    type Candidate = String;
}

impl rustyline::highlight::Highlighter for FirstKey {}
impl rustyline::validate::Validator for FirstKey {}
impl rustyline::Helper for FirstKey {}

/// The editor and the printer both block, so each has a thread.
pub(super) struct Terminal {
    reads: mpsc::Sender<oneshot::Sender<Input>>,
    reading: Option<oneshot::Receiver<Input>>,
    lines: mpsc::Sender<String>,
    printer: JoinHandle<()>,
    /// The end of a reply, which is not yet a whole line.
    unfinished: String,
    width: usize,
    has_colors: bool,
}

impl Terminal {
    pub(super) fn is_available() -> bool {
        stdin().is_terminal() && stdout().is_terminal()
    }

    pub(super) fn open() -> Result<Self> {
        let unusable = |cause| {
            Error::invalid(format!("this terminal cannot edit lines: {cause}"))
                .help("check TERM, or use `envlink run`")
        };
        let mut editor = Editor::new().map_err(unusable)?;
        editor.set_helper(Some(FirstKey::default()));
        let mut screen = editor.create_external_printer().map_err(unusable)?;
        let columns = editor.dimensions().map(|(columns, _)| usize::from(columns));

        let (reads, wanted) = mpsc::channel::<oneshot::Sender<Input>>();
        std::thread::spawn(move || {
            wanted.iter().try_for_each(|to| to.send(read(&mut editor)).ok())
        });
        let (lines, unprinted) = mpsc::channel::<String>();
        let printer = std::thread::spawn(move || {
            // A terminal that is gone ends the input too.
            while let Ok(line) = unprinted.recv() {
                let _ = screen.print([line].into_iter().chain(unprinted.try_iter()).collect());
            }
        });
        let width = columns.map_or(LONGEST_LINE, |own| own.clamp(20, LONGEST_LINE)) - 1;
        let has_colors = anstream::AutoStream::choice(&stdout()) != anstream::ColorChoice::Never;
        Ok(Self {
            reads,
            reading: None,
            lines,
            printer,
            unfinished: String::new(),
            width,
            has_colors,
        })
    }

    /// The editor has the terminal only until this resolves. Dropping the future loses nothing.
    pub(super) async fn read(&mut self) -> Input {
        let reading = self.reading.get_or_insert_with(|| {
            let (to, reading) = oneshot::channel();
            let _ = self.reads.send(to);
            reading
        });
        let input = reading.await.unwrap_or(Input::End);
        self.reading = None;
        input
    }

    /// More of a reply.
    pub(super) fn stream(&mut self, text: &str) {
        let all = std::mem::take(&mut self.unfinished) + text;
        let mut rest = all.as_str();
        while let Some((line, more)) = first_line(rest, self.width) {
            self.send(Style::new(), line, "");
            rest = more;
        }
        self.unfinished = rest.to_owned();
    }

    pub(super) fn print(&mut self, text: &str) {
        self.between_replies(Style::new(), text.trim_end(), "");
    }

    /// What is not the agent's reply.
    pub(super) fn aside(&mut self, text: &str) {
        self.between_replies(ASIDE, text, "");
    }

    /// A message of an earlier session.
    pub(super) fn recall(&mut self, message: &str) {
        self.print(&format!("{PROMPT}{message}"));
    }

    pub(super) fn attention(&mut self, heading: &str, text: &str) {
        self.between_replies(ATTENTION, heading, &format!(": {text}"));
    }

    pub(super) fn complain(&mut self, error: &Error) {
        let help =
            error.help_for_people().map(|help| format!("\nhelp: {}", output::with_flags(&help)));
        self.between_replies(
            ERROR,
            "error",
            &format!(": {}{}", error.message, help.unwrap_or_default()),
        );
    }

    /// Waits until everything is on the screen.
    pub(super) fn close(mut self) {
        self.end_reply();
        drop((self.reads, self.lines));
        let _ = self.printer.join();
    }

    fn between_replies(&mut self, style: Style, styled: &str, plain: &str) {
        self.end_reply();
        self.send(style, styled, plain);
    }

    fn end_reply(&mut self) {
        if !self.unfinished.is_empty() {
            self.stream("\n");
        }
    }

    fn send(&self, style: Style, styled: &str, plain: &str) {
        let style = if self.has_colors { style } else { Style::new() };
        let _ =
            self.lines.send(format!("{style}{}{style:#}{}\n", printable(styled), printable(plain)));
    }
}

fn read(editor: &mut Editor) -> Input {
    match editor.readline(PROMPT) {
        Ok(line) => {
            // The history is in memory alone.
            let _ = editor.add_history_entry(&line);
            let begun = editor.helper().and_then(|first_key| first_key.0.take());
            Input::Line(line.trim().to_owned(), begun.unwrap_or_else(Instant::now))
        }
        Err(ReadlineError::Interrupted) => Input::Interrupt,
        Err(_) => Input::End,
    }
}

/// A whole line and the rest, if `text` has a line break, or a space at which to break a line over `width`.
fn first_line(text: &str, width: usize) -> Option<(&str, &str)> {
    let limit = text.char_indices().nth(width).map(|(at, _)| at);
    let end = match (text[..limit.unwrap_or(text.len())].find('\n'), limit) {
        (Some(end), _) => end,
        (None, Some(limit)) => text[..limit].rfind(' ').or_else(|| text.find([' ', '\n']))?,
        (None, None) => return None,
    };
    Some((text[..end].trim_end_matches('\r'), &text[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::first_line;

    #[test]
    fn a_paragraph_is_broken_between_words() {
        assert_eq!(first_line("één twee", 9), None);
        assert_eq!(first_line("één twee drie", 9), Some(("één twee", "drie")));
        assert_eq!(first_line("a\r\nb c d e f g", 9), Some(("a", "b c d e f g")));
        assert_eq!(first_line("unbreakable word", 9), Some(("unbreakable", "word")));
    }
}
