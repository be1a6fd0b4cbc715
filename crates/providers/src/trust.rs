//! Fingerprints of the project files that can make an agent run a program.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use aws_lc_rs::digest::{SHA256, digest};
use data_encoding::HEXLOWER;
use envlink_platform::files::is_repository;
use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, Result};

/// More than anyone reads before trusting it. They also end a walk through links that form a loop.
const MAX_ENTRIES: usize = 1_000;
const MAX_BYTES: u64 = 16 << 20;

/// The project's hooks, skills and servers, which an agent loads only if all of them are trusted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Extensions {
    /// Their digests, by their path from the thread's folder. Empty if they are left out.
    trusted: BTreeMap<String, String>,
    /// Why they are left out, if there are any.
    pub(crate) warning: Option<String>,
}

/// Where an agent finds them. A folder's name ends in `/`.
#[derive(Debug)]
pub(crate) struct ExtensionFiles {
    pub(crate) own: &'static [&'static str],
    /// The files that it obeys only in loading those, and that then need trust too.
    pub(crate) supporting: &'static [&'static str],
}

impl ExtensionFiles {
    pub(crate) const fn at(own: &'static [&'static str]) -> Self {
        Self { own, supporting: &[] }
    }

    pub(crate) fn digests(&self, folder: &Path) -> Result<BTreeMap<String, String>> {
        let mut files = digests(folder, self.own)?;
        if !files.is_empty() {
            files.extend(digests(folder, self.supporting)?);
        }
        Ok(files)
    }
}

impl Extensions {
    pub(crate) fn find(folder: &Path, files: &ExtensionFiles, trusted: &BTreeSet<String>) -> Self {
        let cause = match files.digests(folder) {
            Ok(found) => match found.iter().find(|(_, digest)| !trusted.contains(*digest)) {
                None => return Self { trusted: found, warning: None },
                Some((file, _)) => format!(
                    "{} is not trusted. Read it, then on its machine run `envlink project trust NAME`",
                    quoted(file)
                ),
            },
            Err(error) => error.message,
        };
        let warning = format!("the project's hooks, skills and servers were left out: {cause}");
        Self { trusted: BTreeMap::new(), warning: Some(warning) }
    }

    /// The paths of the files, outermost folder first.
    pub(crate) fn trusted(&self) -> impl Iterator<Item = &String> {
        // `../` sorts before every other name that begins with a dot.
        self.trusted.keys()
    }

    pub(crate) fn are_trusted(&self) -> bool {
        !self.trusted.is_empty()
    }

    /// A name for this very content.
    pub(crate) fn fingerprint(&self) -> String {
        let all: String = self.trusted.values().map(String::as_str).collect();
        HEXLOWER.encode(&digest(&SHA256, all.as_bytes()).as_ref()[..16])
    }
}

/// The digest of every file that is one of `names`, or under one that ends in `/`, by its path from
/// `folder`.
///
/// Agents also look in the folders above, as far as the top of the repository. What lies in the
/// user's home folder itself is the owner's own configuration, and no project's.
pub(crate) fn digests(folder: &Path, names: &[&str]) -> Result<BTreeMap<String, String>> {
    let user_home = envlink_platform::user_home().and_then(|home| home.canonicalize().ok());
    let top = folder.ancestors().find(|level| is_repository(level));
    let mut walk = Walk { top, digests: BTreeMap::new(), entries: 0, bytes: 0 };
    for (height, level) in folder.ancestors().enumerate() {
        if user_home.as_deref() != Some(level) {
            for name in names {
                // A `.env` that is a folder is Python's.
                if name.ends_with('/') || !level.join(name).is_dir() {
                    let name = name.trim_end_matches('/');
                    walk.visit(&level.join(name), format!("{}{name}", "../".repeat(height)))?;
                }
            }
        }
        if top == Some(level) {
            break;
        }
    }
    Ok(walk.digests)
}

struct Walk<'a> {
    /// A digest covers a file's path from here, which is the same in every checkout and subfolder.
    top: Option<&'a Path>,
    digests: BTreeMap<String, String>,
    entries: usize,
    bytes: u64,
}

impl Walk<'_> {
    fn visit(&mut self, path: &Path, name: String) -> Result<()> {
        let unreadable = |error: io::Error| {
            let message = format!("the agent configuration {} cannot be read", quoted(&name));
            Error::new(Code::RuntimeModeUnsupported, format!("{message}: {error}"))
                .help("remove it, or use full-access")
        };
        let metadata = match fs::metadata(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(());
            }
            found => found.map_err(unreadable)?,
        };
        self.entries += 1;
        self.bytes += metadata.len();
        if self.entries > MAX_ENTRIES || self.bytes > MAX_BYTES {
            return Err(unreadable(io::Error::other("it is too large")));
        }
        if metadata.is_dir() {
            for entry in fs::read_dir(path).map_err(unreadable)? {
                let entry = entry.map_err(unreadable)?;
                let file = entry.file_name().into_string();
                let file = file.map_err(|_| unreadable(ErrorKind::InvalidFilename.into()))?;
                self.visit(&entry.path(), format!("{name}/{file}"))?;
            }
            return Ok(());
        }
        if !metadata.is_file() {
            return Err(unreadable(io::Error::other("it is not a plain file")));
        }
        let content = fs::read(path).map_err(unreadable)?;
        let place = self.top.and_then(|top| path.strip_prefix(top).ok()).unwrap_or(path);

        let digest =
            digest(&SHA256, &[place.as_os_str().as_encoded_bytes(), b"\0", &content].concat());
        self.digests.insert(name, HEXLOWER.encode(digest.as_ref()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn repository(files: &[(&str, &str)]) -> TempDir {
        let root = TempDir::new().unwrap();
        for (name, content) in [(".git/HEAD", "")].iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        root
    }

    fn digest_of(name: &str, content: &str) -> String {
        digests(repository(&[(name, content)]).path(), &[".codex/"]).unwrap()[name].clone()
    }

    #[test]
    fn trust_covers_one_content_at_one_path_in_any_checkout() {
        let trusted = digest_of(".codex/a", "allow");
        assert_eq!(digest_of(".codex/a", "allow"), trusted);
        assert_ne!(digest_of(".codex/a", "allow all"), trusted);
        assert_ne!(digest_of(".codex/b", "allow"), trusted);
    }

    #[test]
    fn configuration_above_the_folder_counts_as_far_as_the_top_of_its_repository() {
        let root = repository(&[(".codex/rules/a", ""), ("sub/file", ""), ("other/.git/HEAD", "")]);
        let found = |folder| digests(&root.path().join(folder), &[".codex/"]).unwrap();
        let trusted = found("")[".codex/rules/a"].clone();
        assert_eq!(found("sub"), [("../.codex/rules/a".to_owned(), trusted)].into());
        assert_eq!(found("other").len(), 0);
    }

    #[cfg(unix)]
    #[test]
    fn configuration_that_cannot_be_read_to_its_end_is_refused() {
        for target in [".", "/dev/zero"] {
            let root = repository(&[(".codex/a", "")]);
            std::os::unix::fs::symlink(target, root.path().join(".codex/link")).unwrap();
            let error = digests(root.path(), &[".codex/"]).unwrap_err();
            assert_eq!(error.code, Code::RuntimeModeUnsupported, "{target}");
        }
    }
}
