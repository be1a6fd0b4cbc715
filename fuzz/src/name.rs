//! Names that become files or are shown.

use std::path::{Component, Path};

use envlink_policy::text::is_hidden;
use envlink_policy::{Tag, is_plain_name};

use crate::accepted;

/// Labels, projects and providers have the same rule as tags.
pub(crate) fn name(text: &str) -> bool {
    if is_plain_name(text) {
        assert!(Path::new(text).components().eq([Component::Normal(text.as_ref())]));
        assert!(!text.eq_ignore_ascii_case(".git"));
    }
    let nearest = Tag::suggest(text);
    assert_eq!(nearest.as_str().parse().as_ref(), Ok(&nearest));
    let Some(tag) = accepted(text.parse::<Tag>()) else { return false };
    assert_eq!(tag, nearest);
    assert!(is_plain_name(text) && !text.starts_with('-'));
    assert!(!text.contains(|c: char| is_hidden(c) || c.is_whitespace()));
    true
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_that_is_accepted_stays_in_its_folder_and_can_be_shown() {
        let inputs = r"[a-zé0-9][a-z._-]{0,70}|(\.|\.git|/|\\|:| |a|\u{3164}){0,4}|.{0,12}";
        crate::holds(inputs, |text| super::name(&text));
    }
}
