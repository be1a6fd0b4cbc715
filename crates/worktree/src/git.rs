//! Running git so that nothing in a tree, and nothing in the environment, changes what it does.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use envlink_policy::text::one_line;
use envlink_policy::{Code, Error, ObjectId, Result};

/// The first version that can merge without a working tree.
pub const GIT_TO_APPLY: (u32, u32) = (2, 38);

const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.safecrlf=false",
    // A tree can hold a folder that looks like a bare repository, with settings of its own.
    "safe.bareRepository=explicit",
    "submodule.recurse=false",
    "gc.auto=0",
    "maintenance.auto=false",
];

/// As set inside a hook, these would point git at another repository.
const REDIRECTIONS: &[&str] = &[
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_LITERAL_PATHSPECS",
];

/// The longest path, and what a listing puts before it.
const LONGEST_ENTRY: u64 = 4_096 + 128;

/// Git, in one folder.
#[derive(Debug, Clone)]
pub(crate) struct Git {
    pub(crate) folder: PathBuf,
    env: Vec<(&'static str, OsString)>,
    settings: Vec<String>,
}

impl Git {
    pub(crate) fn at(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), env: Vec::new(), settings: Vec::new() }
    }

    pub(crate) fn with(mut self, variable: &'static str, value: impl Into<OsString>) -> Self {
        self.env.push((variable, value.into()));
        self
    }

    pub(crate) fn setting(mut self, setting: String) -> Self {
        self.settings.push(setting);
        self
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("git");
        let settings = SETTINGS.iter().copied().chain(self.settings.iter().map(String::as_str));
        command
            .args(settings.flat_map(|setting| ["-c", setting]))
            .args(args)
            .current_dir(&self.folder);
        for variable in REDIRECTIONS {
            command.env_remove(variable);
        }
        command.envs([
            ("LC_ALL", "C"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
        ]);
        command.envs(self.env.iter().cloned()).stdin(Stdio::null());
        command
    }

    /// Runs it, whatever its exit status.
    pub(crate) fn attempt(&self, args: &[&str]) -> Result<Output> {
        self.command(args).output().map_err(|cause| self.not_started(cause))
    }

    pub(crate) fn succeeds(&self, args: &[&str]) -> Result<bool> {
        Ok(self.attempt(args)?.status.success())
    }

    pub(crate) fn bytes(&self, args: &[&str]) -> Result<Vec<u8>> {
        checked(args, self.attempt(args)?)
    }

    /// Its output, without the last line break.
    pub(crate) fn text(&self, args: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(args)?).trim_end_matches('\n').to_owned())
    }

    /// The paths that it lists with `-z`.
    pub(crate) fn paths(&self, args: &[&str]) -> Result<Vec<String>> {
        Ok(self.text(args)?.split_terminator('\0').map(String::from).collect())
    }

    /// Hands `each` the entries that it lists with `-z`, and never holds them all. An error ends git.
    pub(crate) fn entries(
        &self,
        args: &[&str],
        mut each: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let mut command = self.command(args);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut lister = command.spawn().map_err(|cause| self.not_started(cause))?;
        let read = lister.stdout.take().into_iter().try_for_each(|listing| {
            let (mut listing, mut entry) = (BufReader::new(listing), Vec::new());
            while listing.by_ref().take(LONGEST_ENTRY).read_until(0, &mut entry).map_err(disk)? > 0
            {
                let too_long =
                    || Error::invalid("the code has a path that is too long for any system");
                each(&String::from_utf8_lossy(entry.strip_suffix(&[0]).ok_or_else(too_long)?))?;
                entry.clear();
            }
            Ok(())
        });
        let ended = lister.wait_with_output().map_err(disk)?;
        read.and_then(|()| checked(args, ended).map(drop))
    }

    pub(crate) fn fed(&self, args: &[&str], input: std::fs::File) -> Result<String> {
        let output =
            self.command(args).stdin(input).output().map_err(|cause| self.not_started(cause))?;
        Ok(String::from_utf8_lossy(&checked(args, output)?).into_owned())
    }

    /// The object that `revision` names, if there is one.
    pub(crate) fn find(&self, revision: &str) -> Result<Option<ObjectId>> {
        let output = self.attempt(&["rev-parse", "--quiet", "--verify", revision])?;
        Ok(String::from_utf8_lossy(&output.stdout).trim().parse().ok())
    }

    pub(crate) fn tree_of(&self, commit: &ObjectId) -> Result<ObjectId> {
        self.text(&["rev-parse", &format!("{commit}^{{tree}}")])?.parse()
    }

    pub(crate) fn is_ancestor(&self, ancestor: &ObjectId, of: &ObjectId) -> Result<bool> {
        self.succeeds(&["merge-base", "--is-ancestor", ancestor.as_str(), of.as_str()])
    }

    pub(crate) fn set_ref(&self, name: &str, commit: &ObjectId) -> Result<()> {
        self.bytes(&["update-ref", "--no-deref", name, commit.as_str()]).map(drop)
    }

    /// One of the repository's own files or folders.
    pub(crate) fn path_of(&self, name: &str) -> Result<PathBuf> {
        Ok(self.folder.join(self.text(&["rev-parse", "--git-path", name])?))
    }

    pub(crate) fn commit(
        &self,
        tree: &ObjectId,
        parents: &[&ObjectId],
        message: &str,
    ) -> Result<ObjectId> {
        let mut args = vec!["commit-tree", "--no-gpg-sign", "-m", message, tree.as_str()];
        args.extend(parents.iter().flat_map(|parent| ["-p", parent.as_str()]));
        let named = ["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"]
            .into_iter()
            .fold(self.clone(), |git, name| git.with(name, "envlink"));
        let git = ["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"]
            .into_iter()
            .fold(named, |git, name| git.with(name, "envlink@invalid"));
        git.text(&args)?.parse()
    }

    pub(crate) fn not_started(&self, cause: io::Error) -> Error {
        match cause.kind() {
            _ if !self.folder.is_dir() => {
                Error::invalid(format!("the folder {} is gone", self.folder.display()))
            }
            io::ErrorKind::NotFound => {
                Error::invalid("git is not installed, or is not on the node's PATH")
                    .help("install it there, or name a project and work in its folder as it is")
            }
            _ => disk(cause),
        }
    }
}

/// The major and minor version of the machine's git, if it has one.
pub fn git_version() -> Option<(u32, u32)> {
    let said = Git::at(&std::env::temp_dir()).text(&["--version"]).ok()?;
    let mut numbers = said.strip_prefix("git version ")?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// Lines for git's standard input. They are in a file, so that neither side waits for the other.
pub(crate) fn input(lines: impl IntoIterator<Item = String>) -> Result<std::fs::File> {
    let mut file = tempfile::tempfile().map_err(disk)?;
    let text: String = lines.into_iter().map(|line| line + "\n").collect();
    file.write_all(text.as_bytes()).and_then(|()| file.rewind()).map_err(disk)?;
    Ok(file)
}

pub(crate) fn checked(args: &[&str], output: Output) -> Result<Vec<u8>> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    let cause = one_line(&String::from_utf8_lossy(&output.stderr), 600);
    Err(Error::invalid(format!("git {} failed: {cause}", args.first().unwrap_or(&""))))
}

pub(crate) fn disk(cause: io::Error) -> Error {
    Error::new(Code::OrchestrationError, format!("the code could not be read or written: {cause}"))
}
