//! Running git so that nothing in a tree, and nothing in the environment, changes what it does.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use bstr::{BString, ByteSlice};
use envlink_policy::text::one_line;
use envlink_policy::{Code, Error, ObjectId, Result};

/// The first version that can merge without a working tree.
pub const GIT_TO_APPLY: (u32, u32) = (2, 38);

const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.safecrlf=false",
    "core.ignoreStat=false",
    "index.sparse=false",
    "i18n.commitEncoding=UTF-8",
    // A tree can hold a folder that looks like a bare repository, with settings of its own.
    "safe.bareRepository=explicit",
    "submodule.recurse=false",
    "gc.auto=0",
    "maintenance.auto=false",
];

/// As set inside a hook, these would point git at another repository, or change how it reads paths.
const REDIRECTIONS: &[&str] = &[
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_SHALLOW_FILE",
    "GIT_ATTR_SOURCE",
    "GIT_LITERAL_PATHSPECS",
    "GIT_GLOB_PATHSPECS",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
    "GIT_DIFF_OPTS",
];

/// Git's messages for a full disk, which is not the request's fault.
const DISK_FAULTS: &[&str] = &["No space left", "Out of diskspace", "quota exceeded"];

/// The longest path, and what a listing puts before it.
const MAX_ENTRY_BYTES: u64 = 4_096 + 128;

/// The address on the commits that envlink makes.
const AUTHOR: &str = "envlink@invalid";

/// Git, in one folder.
#[derive(Debug, Clone)]
pub(crate) struct Git {
    pub(crate) folder: PathBuf,
    env: Vec<(&'static str, OsString)>,
    settings: Vec<OsString>,
    is_private: bool,
}

impl Git {
    pub(crate) fn at(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), env: Vec::new(), settings: Vec::new(), is_private: false }
    }

    /// For a git directory of envlink's own. No setting, ignore rule or attribute of this machine or
    /// its user applies.
    pub(crate) fn private(git_dir: &Path) -> Self {
        Self { is_private: true, ..Self::at(git_dir) }
            .with("GIT_DIR", git_dir)
            .with("HOME", git_dir)
            .with("XDG_CONFIG_HOME", git_dir)
            .with("GIT_CONFIG_NOSYSTEM", "1")
            .with("GIT_ATTR_NOSYSTEM", "1")
            .offline()
    }

    /// Makes a [`Self::private`] one. `like` is any id of the repository, which tells how its objects
    /// are hashed, and `attributes` outrank those of any tree.
    pub(crate) fn init(git_dir: &Path, like: &ObjectId, attributes: &str) -> Result<Self> {
        let (git, info) = (Self::private(git_dir), git_dir.join("info"));
        std::fs::create_dir_all(&info)
            .and_then(|()| std::fs::write(info.join("attributes"), attributes))
            .map_err(disk)?;
        git.bytes(&["init", "--quiet", "--bare", "--template=", object_format(like)])?;
        Ok(git)
    }

    pub(crate) fn with(mut self, variable: &'static str, value: impl Into<OsString>) -> Self {
        self.env.push((variable, value.into()));
        self
    }

    pub(crate) fn setting(mut self, setting: impl Into<OsString>) -> Self {
        self.settings.push(setting.into());
        self
    }

    /// With `folder` as its working tree. The git directory has to be named already.
    pub(crate) fn working_in(self, folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..self }.with("GIT_WORK_TREE", folder)
    }

    /// In a partial clone, it does not fetch the objects that are missing.
    pub(crate) fn offline(self) -> Self {
        self.with("GIT_NO_LAZY_FETCH", "1").with("GIT_ALLOW_PROTOCOL", "")
    }

    /// It can fetch from a folder, and from nowhere else.
    pub(crate) fn local(self) -> Self {
        self.offline().with("GIT_ALLOW_PROTOCOL", "file")
    }

    /// The keys of the settings that define filters.
    pub(crate) fn filter_settings(&self) -> Result<Vec<BString>> {
        let listed =
            self.attempt(&["config", "-z", "--name-only", "--get-regexp", r"^filter\."])?;
        Ok(fields(&listed.stdout))
    }

    /// No filter runs, whichever attributes pick one.
    pub(crate) fn without_filters(self) -> Result<Self> {
        self.filter_settings()?.into_iter().try_fold(self, |git, key| {
            if key.contains(&b'=') {
                return Err(Error::invalid("the repository has a filter with \"=\" in its name"));
            }
            Ok(git.setting([key.as_slice(), b"="].concat().to_os_str_lossy()))
        })
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("git");
        let own = self.settings.iter().map(OsString::as_os_str);
        let settings = SETTINGS.iter().map(OsStr::new).chain(own);
        command
            .args(settings.flat_map(|setting| [OsStr::new("-c"), setting]))
            .args(args)
            .current_dir(&self.folder);
        let is_unwanted = |name: &str| match self.is_private {
            true => name.starts_with("GIT_") && name != "GIT_EXEC_PATH",
            false => REDIRECTIONS.contains(&name),
        };
        for (name, _) in std::env::vars_os() {
            if is_unwanted(&name.to_string_lossy()) {
                command.env_remove(name);
            }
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
    pub(crate) fn paths(&self, args: &[&str]) -> Result<Vec<BString>> {
        Ok(fields(&self.bytes(args)?))
    }

    /// Streams the entries that it lists with `-z` to `each`. An error stops git.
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
            while listing.by_ref().take(MAX_ENTRY_BYTES).read_until(0, &mut entry).map_err(disk)?
                > 0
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

    /// Runs it with `input`, whatever its exit status.
    pub(crate) fn attempt_with_input(&self, args: &[&str], input: std::fs::File) -> Result<Output> {
        self.command(args).stdin(input).output().map_err(|cause| self.not_started(cause))
    }

    pub(crate) fn bytes_with_input(&self, args: &[&str], input: std::fs::File) -> Result<Vec<u8>> {
        checked(args, self.attempt_with_input(args, input)?)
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

    /// As [`Self::set_ref`], unless it is at `commit` or past it.
    pub(crate) fn advance_ref(&self, name: &str, commit: &ObjectId) -> Result<()> {
        match self.find(name)? {
            Some(old) if self.is_ancestor(commit, &old)? => Ok(()),
            _ => self.set_ref(name, commit),
        }
    }

    /// The refs at or below `prefix` with their objects, in the order of `sort`.
    pub(crate) fn refs(&self, prefix: &str, sort: &str) -> Result<Vec<(String, ObjectId)>> {
        let sort = format!("--sort={sort}");
        let listed =
            self.text(&["for-each-ref", &sort, "--format=%(refname) %(objectname)", prefix])?;
        let pairs = listed.lines().filter_map(|line| line.split_once(' '));
        pairs.map(|(name, id)| Ok((name.to_owned(), id.parse()?))).collect()
    }

    pub(crate) fn delete_refs(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let commands = Vec::from_iter(names.into_iter().map(|name| format!("delete {name}")));
        if commands.is_empty() {
            return Ok(());
        }
        self.bytes_with_input(&["update-ref", "--no-deref", "--stdin"], input(commands, b'\n')?)
            .map(drop)
    }

    pub(crate) fn is_shallow(&self) -> Result<bool> {
        Ok(self.text(&["rev-parse", "--is-shallow-repository"])? == "true")
    }

    pub(crate) fn is_partial_clone(&self) -> Result<bool> {
        let packs =
            std::fs::read_dir(self.path_of("objects/pack")?).into_iter().flatten().flatten();
        Ok(packs.into_iter().any(|pack| pack.path().extension() == Some(OsStr::new("promisor"))))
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
            .fold(named, |git, name| git.with(name, AUTHOR));
        git.text(&args)?.parse()
    }

    pub(crate) fn not_started(&self, cause: io::Error) -> Error {
        match cause.kind() {
            _ if !self.folder.is_dir() => {
                Error::invalid(format!("the folder {} is gone", self.folder.display()))
            }
            io::ErrorKind::NotFound => Error::invalid(
                "git is not installed, or is not on the node's PATH",
            )
            .help(
                "install it there, or work in a project's folder as it is, with shared isolation",
            ),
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

pub(crate) fn object_format(like: &ObjectId) -> &'static str {
    if like.as_str().len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" }
}

/// Records for git's standard input, each followed by `end`. They are in a file, so that neither side
/// waits for the other.
pub(crate) fn input(
    records: impl IntoIterator<Item = impl AsRef<[u8]>>,
    end: u8,
) -> Result<std::fs::File> {
    let mut bytes = Vec::new();
    for record in records {
        bytes.extend(record.as_ref().iter().chain([&end]));
    }
    file_of(&bytes)
}

pub(crate) fn file_of(bytes: &[u8]) -> Result<std::fs::File> {
    let mut file = tempfile::tempfile().map_err(disk)?;
    file.write_all(bytes).and_then(|()| file.rewind()).map_err(disk)?;
    Ok(file)
}

/// What git prints with `-z`.
pub(crate) fn fields(output: &[u8]) -> Vec<BString> {
    let Some(output) = output.strip_suffix(&[0]) else { return Vec::new() };
    output.split(|byte| *byte == 0).map(BString::from).collect()
}

pub(crate) fn checked(args: &[&str], output: Output) -> Result<Vec<u8>> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    let cause = one_line(&String::from_utf8_lossy(&output.stderr), 600);
    let is_the_disks = DISK_FAULTS.iter().any(|fault| output.stderr.contains_str(fault));
    let code = if is_the_disks { Code::OrchestrationError } else { Code::InvalidRequest };
    Err(Error::new(code, format!("git {} failed: {cause}", args.first().unwrap_or(&""))))
}

pub(crate) fn disk(cause: io::Error) -> Error {
    Error::new(Code::OrchestrationError, format!("the code could not be read or written: {cause}"))
}
