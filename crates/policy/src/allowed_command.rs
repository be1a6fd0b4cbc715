//! Commands that an owner has allowed in advance, by their leading words.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tree_sitter::{Node, Parser};

use crate::text::{is_hidden, quoted};
use crate::{Error, Result, limits};

/// In bytes. A person is asked about a longer line.
const LONGEST_LINE: usize = 4_000;
/// What may stand outside quotes, besides letters and digits. No shell runs anything for these.
const BARE: &str = if cfg!(windows) { "-_./:=+*" } else { "-_./:=+*,@%~?[]" };
/// What may not stand inside them, since some shell would act on it or end the quote there.
const UNSAFE_IN_QUOTES: &str =
    if cfg!(windows) { "\\$`‘’‚‛“”„&|<>^%!()" } else { "\\$`‘’‚‛“”„" };

/// The words that a command has to begin with, such as `cargo test`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct AllowedCommand {
    text: String,
    words: Vec<String>,
}

impl AllowedCommand {
    /// For wherever one is granted.
    pub const CAUTION: &str = "Any arguments may follow. A command that builds or tests runs the caller's code, and most others can be made to read or write any file of yours.";

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether `line` is nothing but simple commands, each of which begins as one of `allowed` does.
    pub fn cover(allowed: &[Self], line: &str) -> bool {
        let is_allowed =
            |words: &Vec<String>| allowed.iter().any(|own| words.starts_with(&own.words));
        !allowed.is_empty() && simple_commands(line).is_some_and(|all| all.iter().all(is_allowed))
    }
}

impl FromStr for AllowedCommand {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        let text = typed.trim();
        limits::NAME.check_text(text)?;
        match simple_commands(text).as_deref() {
            Some([words]) if !words.iter().any(|word| word.contains('*')) => {
                Ok(Self { text: text.to_owned(), words: words.clone() })
            }
            _ => Err(Error::invalid(format!("{} is not a plain prefix of one command", quoted(text)))
                .help("give a program and its first arguments, such as 'cargo test'; further arguments are always allowed, so leave out any *")),
        }
    }
}

impl TryFrom<String> for AllowedCommand {
    type Error = Error;

    fn try_from(typed: String) -> Result<Self> {
        typed.parse()
    }
}

impl From<AllowedCommand> for String {
    fn from(command: AllowedCommand) -> Self {
        command.text
    }
}

/// As one argument to type.
impl fmt::Display for AllowedCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}'", self.text.replace('\'', r"'\''"))
    }
}

/// The words of each command in `line`. `None` unless it has some, and nothing else but `&&`, `||`, `|`
/// and `;`. The grammar is that of bash, and the line may run in another shell, so only what all read
/// alike is taken.
fn simple_commands(line: &str) -> Option<Vec<Vec<String>>> {
    let is_odd = |c: char| c != '\n' && (c.is_control() || is_hidden(c) || c == '\\');
    if line.len() > LONGEST_LINE || line.contains(is_odd) {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let tree = parser.parse(line, None).filter(|tree| !tree.root_node().has_error())?;

    let (mut commands, mut unread) = (Vec::new(), vec![tree.root_node()]);
    while let Some(node) = unread.pop() {
        let text = &line[node.byte_range()];
        if !is_plain(node, text) {
            return None;
        }
        if node.kind() == "command" {
            commands.push(shlex::split(text)?);
        }
        unread.extend(node.children(&mut node.walk()));
    }
    Some(commands).filter(|commands| !commands.is_empty())
}

fn is_plain(node: Node<'_>, text: &str) -> bool {
    match node.kind() {
        "program" | "list" | "pipeline" | "&&" | "||" | "|" | ";" => true,
        "command_name" | "concatenation" | "string_content" | "\"" => true,
        "command" => !text.contains('\n'),
        "word" | "number" => text.chars().all(|c| c.is_alphanumeric() || BARE.contains(c)),
        "string" | "raw_string" => !text.contains(|c| UNSAFE_IN_QUOTES.contains(c)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_covered(line: &str) -> bool {
        AllowedCommand::cover(&["cargo test", " tail "].map(|own| own.parse().unwrap()), line)
    }

    #[test]
    fn every_command_of_a_line_has_to_begin_with_allowed_words() {
        for line in [
            "cargo test",
            "  cargo  'test' -p \"my crate\" --features=a\n",
            "cargo test 'a; b' | tail -n 20 && cargo test || tail x; tail y\ntail z",
        ] {
            assert!(is_covered(line), "{line}");
        }
        for line in
            ["", "cargo", "cargo testing", "./cargo test", "'cargo test'", "cargo test; rm x"]
        {
            assert!(!is_covered(line), "{line}");
        }
    }

    #[test]
    fn anything_but_plain_words_asks() {
        let endings = [
            "$(id)",
            "`id`",
            "\"$(id)\"",
            "\"`id`\"",
            "$A",
            "${A:=b}",
            "$'a'",
            "$((1))",
            "<(id)",
            "> x",
            "2>&1",
            "< x",
            "<<< x",
            "<<A\nid\nA",
            "&",
            "& id",
            "|& tail",
            "\nid",
            "\rid",
            "\\\nid",
            "'a\\' ';id;' 'b'",
            "*(e:id:)",
            "(id)",
            "{a,b}",
            "\n# in /etc",
            "a#;id",
            "'open",
            "‘a’",
            "\u{202e}",
            "&& (tail)",
            "&& { tail; }",
            "&& ! tail",
            "&& A=1 tail",
            "&& A=1",
            "; f() { tail; }",
            "; if tail; then tail; fi",
        ];
        for ending in endings {
            assert!(!is_covered(&format!("cargo test {ending}")), "{ending}");
        }
        assert!(!is_covered(&"(".repeat(LONGEST_LINE)));
        assert!(!is_covered(&format!("tail {}", "a".repeat(LONGEST_LINE))));
    }

    #[test]
    fn only_the_beginning_of_one_command_can_be_allowed() {
        for typed in ["", " ", "a && b", "A=1 make", "make > x", "cargo *", "cargo test:*"] {
            assert!(typed.parse::<AllowedCommand>().is_err(), "{typed}");
        }
    }
}
