//! Running git so that nothing in a tree, and nothing in the environment, changes what it does.

mod ancestry;
mod config;
mod objects;
mod reader;
mod refs;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, OnceLock};

use bstr::{BString, ByteSlice};
use envlink_policy::text::one_line;
use envlink_policy::{Code, Error, ObjectId, Result};

use self::config::{Config, Folders};
pub(crate) use self::objects::{Identity, data_in};
use self::reader::Reader;
use crate::confinement::{self, SandboxFolder};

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

/// Git, in one folder.
#[derive(Debug, Clone)]
pub(crate) struct Git {
    pub(crate) folder: PathBuf,
    env: Vec<(&'static str, OsString)>,
    settings: Vec<OsString>,
    is_private: bool,
    /// The command of the filter for files in Git LFS.
    lfs_filter: Option<String>,
    known: Arc<Known>,
}

/// What the copies of a [`Git`] share while they are for the same repository.
#[derive(Debug, Default)]
struct Known {
    config: OnceLock<Config>,
    folders: OnceLock<Folders>,
    reader: Reader,
}

impl Git {
    pub(crate) fn at(folder: &Path) -> Self {
        let (env, settings, known) = Default::default();
        Self {
            folder: folder.to_owned(),
            env,
            settings,
            is_private: false,
            lfs_filter: None,
            known,
        }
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
        let entry = (variable, value.into());
        if self.env.iter().rfind(|(name, _)| *name == variable) == Some(&entry) {
            return self;
        }
        self.env.push(entry);
        match variable {
            "GIT_INDEX_FILE" => self,
            _ => Self { known: Arc::default(), ..self },
        }
    }

    pub(crate) fn setting(mut self, setting: impl Into<OsString>) -> Self {
        self.settings.push(setting.into());
        self
    }

    /// With `folder` as its working tree. The git directory has to be named already.
    pub(crate) fn working_in(self, folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..self }.with("GIT_WORK_TREE", folder)
    }

    /// With nothing that is particular to one repository, except that it stays offline.
    pub(crate) fn without_repository(mut self) -> Self {
        self.env.retain(|(name, _)| !REDIRECTIONS.contains(name));
        Self { settings: Vec::new(), lfs_filter: None, known: Arc::default(), ..self }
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
    fn filter_settings(&self) -> Result<Vec<BString>> {
        Ok(self.config()?.starting_with("filter.").map(|(key, _)| key.clone()).collect())
    }

    /// The names of the filters that its settings define. A name can repeat.
    pub(crate) fn filter_names(&self) -> Result<Vec<BString>> {
        let name =
            |key: &BString| Some(key.strip_prefix(b"filter.")?.rsplit_once_str(".")?.0.into());
        Ok(self.filter_settings()?.iter().filter_map(name).collect())
    }

    pub(crate) fn with_lfs_filter(self, command: Option<String>) -> Self {
        Self { lfs_filter: command, ..self }
    }

    /// No hook that its settings define runs, and no filter but envlink's own for LFS.
    pub(crate) fn without_programs(self) -> Result<Self> {
        let hooks = self.config()?.starting_with("hook.").map(|(key, _)| key.clone());
        let hooks = hooks.filter(|key| key.ends_with(b".event"));
        Vec::from_iter(self.filter_settings()?.into_iter().chain(hooks)).into_iter().try_fold(
            self,
            |git, key| {
                if key.contains(&b'=') {
                    return Err(Error::invalid(
                        "the repository has a filter or a hook with \"=\" in its name",
                    ));
                }
                Ok(git.setting([key.as_slice(), b"="].concat().to_os_str_lossy()))
            },
        )
    }

    fn spawn(&self, args: &[&str], [input, output, errors]: [Stdio; 3]) -> io::Result<Child> {
        let (mut command, is_sandboxed) = match confinement::current() {
            Some(scope) => {
                let obeys_sandbox = !self.is_private
                    || self
                        .named_git_dir()
                        .is_none_or(|named| named.starts_with(scope.top.join(".git")));
                (scope.git(&self.folder, obeys_sandbox)?, obeys_sandbox)
            }
            None if SandboxFolder::containing(&self.folder).is_some() => {
                return Err(io::Error::other(
                    "a sandbox can write to that folder, so envlink does not run git there",
                ));
            }
            None => {
                let mut command = Command::new("git");
                command.current_dir(&self.folder);
                (command, false)
            }
        };
        self.prepare(&mut command, args).stdin(input).stdout(output).stderr(errors);
        if is_sandboxed { confinement::spawn_outside(command) } else { command.spawn() }
    }

    fn named_git_dir(&self) -> Option<&Path> {
        self.env.iter().rfind(|(name, _)| *name == "GIT_DIR").map(|(_, folder)| Path::new(folder))
    }

    fn prepare<'a>(&self, command: &'a mut Command, args: &[&str]) -> &'a mut Command {
        let own = self.settings.iter().map(OsString::as_os_str);
        let settings = SETTINGS.iter().map(OsStr::new).chain(own);
        command.args(settings.flat_map(|setting| [OsStr::new("-c"), setting]));
        if let Some(filter) = &self.lfs_filter {
            let process = format!("filter.lfs.process={filter}");
            command.args(["-c", &process, "-c", "filter.lfs.required=true"]);
        }
        command.args(args);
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
        command.envs(self.env.iter().cloned())
    }

    fn output(&self, args: &[&str], input: Stdio) -> Result<Output> {
        let git = self.spawn(args, [input, Stdio::piped(), Stdio::piped()]);
        git.and_then(Child::wait_with_output).map_err(|cause| self.not_started(cause))
    }

    /// Runs it, whatever its exit status.
    pub(crate) fn attempt(&self, args: &[&str]) -> Result<Output> {
        self.output(args, Stdio::null())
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

    /// Its output, or `None` if it says with the status 1 that there is no answer.
    pub(crate) fn answer(&self, args: &[&str]) -> Result<Option<String>> {
        let output = self.attempt(args)?;
        if output.status.code() == Some(1) {
            return Ok(None);
        }
        Ok(Some(checked(args, output)?.to_str_lossy().trim_end_matches('\n').to_owned()))
    }

    /// Hands its output to `read` as it comes. An error stops git.
    pub(crate) fn stream<T>(
        &self,
        args: &[&str],
        input: Option<File>,
        read: impl FnOnce(&mut dyn BufRead) -> Result<T>,
    ) -> Result<T> {
        // In a file, so that git never waits for its warnings to be read.
        let mut warnings = confinement::temporary_file().map_err(disk)?;
        let (output, pipe) = io::pipe().map_err(disk)?;
        let streams = [
            input.map_or_else(Stdio::null, Stdio::from),
            pipe.into(),
            warnings.try_clone().map_err(disk)?.into(),
        ];
        let mut git = self.spawn(args, streams).map_err(|cause| self.not_started(cause))?;
        let read = read(&mut BufReader::new(output));
        let status = git.wait().map_err(disk)?;
        let mut stderr = Vec::new();
        warnings
            .rewind()
            .and_then(|()| warnings.take(1 << 16).read_to_end(&mut stderr))
            .map_err(disk)?;
        let value = read?;
        checked(args, Output { status, stdout: Vec::new(), stderr }).map(|_| value)
    }

    /// Streams the entries that it lists with `-z` to `each`.
    pub(crate) fn entries(
        &self,
        args: &[&str],
        each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.stream(args, None, |listing| for_each_entry(listing, 0, each))
    }

    pub(crate) fn lines(
        &self,
        args: &[&str],
        input: File,
        mut each: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let each = |line: &[u8]| each(&line.to_str_lossy());
        self.stream(args, Some(input), |listing| for_each_entry(listing, b'\n', each))
    }

    /// Runs it with `input`, whatever its exit status.
    pub(crate) fn attempt_with_input(&self, args: &[&str], input: File) -> Result<Output> {
        self.output(args, input.into())
    }

    pub(crate) fn bytes_with_input(&self, args: &[&str], input: File) -> Result<Vec<u8>> {
        checked(args, self.attempt_with_input(args, input)?)
    }

    /// One of the repository's own files or folders.
    pub(crate) fn path_of(&self, name: &str) -> Result<PathBuf> {
        Ok(self.folder.join(self.text(&["rev-parse", "--git-path", name])?))
    }

    /// Ends the process that it keeps. Windows removes no folder that one is in.
    pub(crate) fn close(&self) {
        self.known.reader.close();
    }

    pub(crate) fn not_started(&self, cause: io::Error) -> Error {
        match cause.kind() {
            _ if !self.folder.is_dir() => {
                Error::invalid(format!("the folder {} no longer exists", self.folder.display()))
            }
            io::ErrorKind::NotFound => Error::invalid(
                "git is not installed, or is not on the node's PATH",
            )
            .help(
                "install git there, or use shared isolation to work directly in a project's folder",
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
pub(crate) fn input(records: impl IntoIterator<Item = impl AsRef<[u8]>>, end: u8) -> Result<File> {
    let mut bytes = Vec::new();
    for record in records {
        bytes.extend(record.as_ref().iter().chain([&end]));
    }
    file_of(&bytes)
}

pub(crate) fn file_of(bytes: &[u8]) -> Result<File> {
    let mut file = confinement::temporary_file().map_err(disk)?;
    file.write_all(bytes).and_then(|()| file.rewind()).map_err(disk)?;
    Ok(file)
}

/// One to a line.
pub(crate) fn input_of(lines: impl IntoIterator<Item = impl ToString>) -> Result<File> {
    input(lines.into_iter().map(|line| line.to_string()), b'\n')
}

fn for_each_entry(
    listing: &mut dyn BufRead,
    end: u8,
    mut each: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut entry = Vec::new();
    while listing.take(MAX_ENTRY_BYTES).read_until(end, &mut entry).map_err(disk)? > 0 {
        let too_long = || Error::invalid("the code has a path that is too long for any system");
        each(entry.strip_suffix(&[end]).ok_or_else(too_long)?)?;
        entry.clear();
    }
    Ok(())
}

/// `text` in the quotes that git reads in its settings and in a list of folders.
pub(crate) fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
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

pub(crate) fn unreadable() -> Error {
    Error::invalid("git's output cannot be parsed")
}
