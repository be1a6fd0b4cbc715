//! A file that goes with a task or a message.

use std::path::PathBuf;

use envlink_policy::{AttachmentId, Result, limits};

use crate::Position;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attachment {
    pub id: AttachmentId,
    /// What its sender called it. Only a hint.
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

    /// The receiver's name for it. The numbers keep it from being another attachment's name, or one
    /// that an agent or git takes for configuration.
    pub fn file_name(&self, message: Position, index: usize) -> String {
        let plain =
            |c: char| if c.is_ascii_alphanumeric() || c == '.' || c == '_' { c } else { '-' };
        let skipped = self.name.chars().count().saturating_sub(80);
        let hint: String = self.name.chars().skip(skipped).map(plain).collect();
        format!("{message}-{}-{}", index + 1, hint.trim_end_matches('.'))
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_senders_name_cannot_choose_the_place_or_pass_for_configuration() {
        let stored = |name: &str| {
            Attachment { id: [0; 10].into(), name: name.into(), size: 0, sha256: String::new() }
                .file_name(7, 0)
        };
        assert_eq!(
            ["log 1.txt", "../../etc/passwd", "AGENTS.md", "..", "a\\b\n\u{1b}"].map(stored),
            ["7-1-log-1.txt", "7-1-..-..-etc-passwd", "7-1-AGENTS.md", "7-1-", "7-1-a-b--"]
        );
    }
}
