//! A file that goes with a task or a message.

use std::path::{Path, PathBuf};

use envlink_policy::{AttachmentId, Result, is_plain_name, limits, protected};

/// In bytes, which leaves room for a number in what file systems allow.
const LONGEST_NAME: usize = 200;
/// An agent obeys the Markdown files that begin with these.
const INSTRUCTIONS: &[&str] = &["agents", "claude", "context", "gemini", "qwen"];
/// Windows has a device for each, some with a number.
const DEVICES: &[&str] = &["aux", "com", "con", "lpt", "nul", "prn"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attachment {
    pub id: AttachmentId,
    /// What its sender called it.
    pub name: String,
    pub size: u64,
    pub sha256: String,
}

impl Attachment {
    pub fn check_all(attachments: &[Self]) -> Result<()> {
        limits::ATTACHMENTS.check(attachments.len())?;
        attachments.iter().try_for_each(|attachment| {
            limits::NAME.check_text(&attachment.name)?;
            limits::ATTACHMENT_BYTES.check(attachment.size.try_into().unwrap_or(usize::MAX))
        })
    }

    /// The receiver's name for it: its own, as far as that is safe on any system. The `copy`th of one name
    /// has its number, from the second on.
    pub fn file_name(&self, copy: usize) -> String {
        let plain =
            |c: char| if c.is_alphanumeric() || " ._-+,=@()[]".contains(c) { c } else { '-' };
        let start = self.name.ceil_char_boundary(self.name.len().saturating_sub(LONGEST_NAME));
        let name: String =
            self.name[start..].trim_end_matches(['.', ' ']).chars().map(plain).collect();
        let (stem, extension) =
            name.split_at(name.rfind('.').filter(|dot| *dot > 0).unwrap_or(name.len()));
        let first_word = name.split('.').next().unwrap_or_default().trim_end().to_lowercase();
        let is_special = name.starts_with(['-', ' '])
            || protected::includes(Path::new(&name))
            || !is_plain_name(&name)
            || first_word.is_empty()
            || DEVICES.contains(&first_word.trim_end_matches(|c: char| c.is_numeric()))
            || (INSTRUCTIONS.contains(&first_word.as_str())
                && extension.eq_ignore_ascii_case(".md"));
        let number = if copy > 1 { format!("-{copy}") } else { String::new() };
        format!("{}{stem}{number}{extension}", if is_special { "_" } else { "" })
    }

    /// A message for an agent, with where its files are.
    pub fn announce(message: &str, paths: &[PathBuf]) -> String {
        let list: String = paths.iter().map(|path| format!("\n- {}", path.display())).collect();
        if list.is_empty() {
            message.to_owned()
        } else {
            format!("{message}\n\nAttached files:{list}")
        }
    }

    /// The files directly in `folder` that a prompt announces.
    pub fn announced<'a>(prompt: &'a str, folder: &Path) -> Vec<&'a Path> {
        let lines = prompt.lines().skip_while(|line| *line != "Attached files:");
        let paths = lines.filter_map(|line| line.strip_prefix("- ")).map(Path::new);
        paths.filter(|path| path.parent() == Some(folder)).take(limits::ATTACHMENTS.max).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_senders_name_cannot_choose_the_place_or_pass_for_configuration() {
        let stored = |name: &str, copy| {
            Attachment { id: [0; 10].into(), name: name.into(), size: 0, sha256: String::new() }
                .file_name(copy)
        };
        for (name, expected) in [
            ("log 1.txt", "log 1.txt"),
            ("größe.tar.gz", "größe.tar.gz"),
            ("../../etc/passwd", "_..-..-etc-passwd"),
            ("AGENTS.md", "_AGENTS.md"),
            ("CLAUDE.local.md", "_CLAUDE.local.md"),
            ("opencode.json", "_opencode.json"),
            (".env", "_.env"),
            ("HEAD", "_HEAD"),
            ("-rf", "_-rf"),
            ("COM1.txt", "_COM1.txt"),
            ("..", "_"),
            ("a\\b\n\u{1b}", "a-b--"),
        ] {
            assert_eq!(stored(name, 1), expected);
        }
        assert_eq!([stored("a.txt", 2), stored("data", 3)], ["a-2.txt", "data-3"]);
        assert_eq!(stored(&"é".repeat(300), 1).len(), 200);
    }
}
