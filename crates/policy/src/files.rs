//! Telling a caller which files were sent, came back or stayed behind.

use serde::{Deserialize, Serialize};

use crate::text::one_line;
use crate::words;

/// How many names a sentence gives.
const NAMED: usize = 5;

/// The first paths of a list, and the length of the whole list.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Listing {
    pub paths: Vec<String>,
    pub count: u64,
}

/// Something that a child made, and that is not among its changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leftover {
    pub kind: LeftoverKind,
    /// A path, which ends in a slash if it is a folder's, the name of a ref, or the id of a commit.
    pub name: String,
}

words! {
    LeftoverKind, "a kind of leftover" {
        Ignored = "ignored",
        Unreadable = "unreadable",
        Repository = "repository",
        Stash = "stash",
        Branch = "branch",
        Tag = "tag",
        Commit = "commit",
        /// From a newer peer.
        Unknown = "unknown",
    }
}

impl Listing {
    pub const MOST: usize = 500;

    /// A few of the names, as a part of a sentence. `None` if there are none.
    pub fn summary(&self) -> Option<String> {
        summary(self.paths.iter().cloned(), self.count)
    }
}

impl Extend<String> for Listing {
    fn extend<I: IntoIterator<Item = String>>(&mut self, paths: I) {
        for path in paths {
            self.count += 1;
            self.paths.extend((self.paths.len() < Self::MOST).then_some(path));
        }
    }
}

impl FromIterator<String> for Listing {
    fn from_iter<I: IntoIterator<Item = String>>(paths: I) -> Self {
        let mut listing = Self::default();
        listing.extend(paths);
        listing
    }
}

impl Leftover {
    /// Whether it may be work that cannot be made again, as a build's output can.
    pub fn is_work(&self) -> bool {
        !matches!(self.kind, LeftoverKind::Ignored | LeftoverKind::Tag)
    }

    /// As [`Listing::summary`], for the `first` of `count`.
    pub fn summary(first: &[Self], count: u64) -> Option<String> {
        let phrase = |Self { kind, name }: &Self| match kind {
            LeftoverKind::Ignored => format!("{name} (ignored)"),
            LeftoverKind::Unreadable => format!("{name} (git cannot read it)"),
            LeftoverKind::Repository => format!("{name} (it is a repository of its own)"),
            LeftoverKind::Unknown => name.clone(),
            LeftoverKind::Stash => format!("the {name}"),
            LeftoverKind::Branch | LeftoverKind::Tag | LeftoverKind::Commit => {
                format!("the {kind} {name}")
            }
        };
        summary(first.iter().map(phrase), count)
    }
}

fn summary(names: impl Iterator<Item = String>, count: u64) -> Option<String> {
    let more = count.checked_sub(NAMED as u64).filter(|more| *more > 0);
    let names = names.take(NAMED).map(|name| one_line(&name, 200));
    (count > 0).then(|| words::list(names.chain(more.map(|more| format!("{more} more"))), "and"))
}

/// Whether `name` is one file's or folder's on every system, and leads neither up nor into git's own folder.
pub fn is_plain_name(name: &str) -> bool {
    let stem = name.trim_end_matches(['.', ' ']).to_lowercase();
    !matches!(stem.as_str(), "" | ".git" | "git~1") && !name.contains(['/', '\\', ':', '\0'])
}
