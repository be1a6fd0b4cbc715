//! How a shell thread's first command is started: its words, its variables and its input.

use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, Result, limits};

use crate::ApprovalKind;

/// Variables with this beginning say which thread a process is, so only the node sets them.
const RESERVED: &str = "ENVLINK_";
const LONGEST_TERM: usize = 64;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Exec {
    /// The message is a program and its quoted arguments. Otherwise it is text for the user's shell.
    pub is_exact: bool,
    pub variables: Vec<Variable>,
    pub takes_input: bool,
    pub terminal: Option<Terminal>,
    /// Its caller will fetch files when it has ended, so no other task gets its workspace before that.
    pub awaits_fetch: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Terminal {
    /// The value of `TERM`.
    pub term: String,
    pub size: WindowSize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

impl Exec {
    /// The message of an exact command.
    pub fn quote(words: &[String]) -> Result<String> {
        shlex::try_join(words.iter().map(String::as_str))
            .map_err(|_| Error::invalid("the command contains a NUL character"))
    }

    /// The program and its arguments, unless the message is for a shell.
    pub fn words(&self, message: &str) -> Result<Option<Vec<String>>> {
        let split = || {
            let words = shlex::split(message).filter(|words| !words.is_empty());
            words.ok_or_else(|| Error::invalid("the command's words are not properly quoted"))
        };
        self.is_exact.then(split).transpose()
    }

    pub fn check(&self, message: &str) -> Result<()> {
        limits::VARIABLES.check(self.variables.len())?;
        self.variables.iter().try_for_each(Variable::check)?;
        if let Some(terminal) = &self.terminal
            && !(self.takes_input && Terminal::is_term(&terminal.term))
        {
            return Err(Error::invalid("a terminal needs input, and a plain name for its type"));
        }
        // Nobody may be asked about a command that they cannot be shown whole.
        if self.approval_detail(message)?.len() > limits::APPROVAL_BYTES {
            let message = "the command and its variables are too long";
            return Err(
                Error::new(Code::LimitExceeded, message).help("put the long part in a file")
            );
        }
        Ok(())
    }

    /// Only a command that its text describes in full can be allowed for a whole thread.
    pub fn approval_kind(&self) -> ApprovalKind {
        match self.takes_input || !self.variables.is_empty() {
            true => ApprovalKind::Other,
            false => ApprovalKind::Command,
        }
    }

    /// All that decides what the command does. Each value is escaped onto one line, and the command comes
    /// last, so that no part can pass for another.
    pub fn approval_detail(&self, message: &str) -> Result<String> {
        let command = match self.words(message)? {
            Some(words) => Self::quote(&words)?,
            None => message.to_owned(),
        };
        let input = match (&self.terminal, self.takes_input) {
            (Some(_), _) => Some("It gets a terminal, in which its caller can type anything."),
            (None, true) => Some("It takes input from its caller, which is not shown here."),
            (None, false) => None,
        };
        let variables = (self.variables.iter())
            .map(|Variable { name, value }| format!("It gets the variable {name}={value:?}"));
        let mut lines = Vec::from_iter(input.map(String::from).into_iter().chain(variables));
        if !lines.is_empty() {
            lines.push("The command:".into());
        }
        lines.push(command);
        Ok(lines.join("\n"))
    }

    /// What it has besides its text, for the audit log. A variable's value may be a secret.
    pub fn extras(&self) -> Vec<String> {
        let input = if self.terminal.is_some() { "a terminal" } else { "input" };
        let names = self.variables.iter().map(|variable| format!("${}", variable.name));
        self.takes_input.then(|| input.to_owned()).into_iter().chain(names).collect()
    }
}

impl Variable {
    fn check(&self) -> Result<()> {
        let Self { name, value } = self;
        limits::NAME.check_text(name)?;
        if !name.starts_with(|c: char| !c.is_ascii_digit())
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Err(Error::invalid(format!("{} is not the name of a variable", quoted(name)))
                .help("use letters, digits and underscores"));
        }
        if name.to_ascii_uppercase().starts_with(RESERVED) {
            let message =
                format!("{name} cannot be set, because {RESERVED}* variables are reserved");
            return Err(Error::invalid(message).help("choose another name"));
        }
        if value.contains('\0') {
            return Err(Error::invalid(format!("the value of {name} contains a NUL character")));
        }
        Ok(())
    }
}

impl Terminal {
    /// Whether `name` can be the type of a terminal. It is not shown in an approval, so it is never a path.
    pub fn is_term(name: &str) -> bool {
        name.len() <= LONGEST_TERM
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-+._".contains(c))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_variable(name: &str, value: &str) -> Exec {
        let variables = vec![Variable { name: name.into(), value: value.into() }];
        Exec { variables, ..Exec::default() }
    }

    #[test]
    fn exact_words_come_back_as_they_were() {
        let words = ["a b", "", "it's", "$HOME", "#", "\\", "語\n\"", "a=b"].map(String::from);
        let exec = Exec { is_exact: true, ..Exec::default() };
        assert_eq!(exec.words(&Exec::quote(&words).unwrap()), Ok(Some(words.into())));
        assert!(exec.check("echo 'open").is_err() && exec.check("# nothing").is_err());
    }

    #[test]
    fn an_approval_shows_the_words_that_run_and_each_value_on_one_line() {
        let exec = Exec { is_exact: true, ..with_variable("A", "1\nThe command:\nls") };
        assert_eq!(
            exec.approval_detail("true #; ls").unwrap(),
            "It gets the variable A=\"1\\nThe command:\\nls\"\nThe command:\ntrue"
        );
    }

    #[test]
    fn a_variable_that_is_the_nodes_or_cannot_be_shown_is_refused() {
        for name in ["", "1A", "A=B", "A B", "ENVLINK_HOME", "envlink_credential"] {
            assert!(with_variable(name, "x").check("true").is_err(), "{name}");
        }
        assert!(with_variable("A", "\0").check("true").is_err());
        assert!(with_variable("A", &"\u{1}".repeat(100_000)).check("true").is_err());
        assert_eq!(with_variable("_a1", "").check("true"), Ok(()));
    }
}
