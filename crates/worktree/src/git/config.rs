//! A repository's settings and folders, which are read once for each [`Git`].

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use envlink_policy::Result;

use super::{Git, fields, unreadable};

/// Keys and values, in the order in which they override each other.
#[derive(Debug)]
pub(crate) struct Config(Vec<(BString, BString)>);

#[derive(Debug)]
pub(super) struct Folders {
    own: PathBuf,
    common: PathBuf,
}

impl Config {
    /// Git gives the first and the last part of a key in lower case.
    pub(crate) fn get(&self, key: &str) -> Option<String> {
        let (_, value) = self.0.iter().rfind(|(own, _)| own == key)?;
        Some(value.to_string())
    }

    pub(crate) fn starting_with(&self, prefix: &str) -> impl Iterator<Item = &(BString, BString)> {
        self.0.iter().filter(move |(key, _)| key.starts_with_str(prefix))
    }

    pub(crate) fn is_partial_clone(&self) -> bool {
        self.get("extensions.partialclone").is_some()
            || self.starting_with("remote.").any(|(key, _)| key.ends_with(b".promisor"))
    }
}

impl Git {
    pub(crate) fn config(&self) -> Result<&Config> {
        if let Some(config) = self.known.config.get() {
            return Ok(config);
        }
        let pair = |entry: &BString| {
            let (key, value) = entry.split_once_str("\n").unwrap_or((entry, b""));
            (key.into(), value.into())
        };
        let entries = fields(&self.bytes(&["config", "-z", "--list"])?);
        Ok(self.known.config.get_or_init(|| Config(entries.iter().map(pair).collect())))
    }

    /// The git directory of this one working tree.
    pub(crate) fn git_dir(&self) -> Result<&Path> {
        Ok(&self.folders()?.own)
    }

    /// The git directory that all working trees of the repository share.
    pub(crate) fn common_dir(&self) -> Result<&Path> {
        Ok(&self.folders()?.common)
    }

    fn folders(&self) -> Result<&Folders> {
        if let Some(folders) = self.known.folders.get() {
            return Ok(folders);
        }
        let own = match self.named_git_dir() {
            Some(named) => named.to_owned(),
            None => PathBuf::from(self.text(&["rev-parse", "--absolute-git-dir"])?),
        };
        let common = match std::fs::read(own.join("commondir")) {
            Ok(named) => own.join(named.trim_ascii_end().to_path().map_err(|_| unreadable())?),
            Err(_) => own.clone(),
        };
        Ok(self.known.folders.get_or_init(|| Folders { own, common }))
    }
}
