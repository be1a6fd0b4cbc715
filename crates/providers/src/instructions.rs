//! A project's instruction files, for an agent whose own search for them is switched off together
//! with the project's settings.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use envlink_platform::files::is_repository;
use envlink_policy::text::quoted;

use crate::folder::Folder;

/// How much goes into the prompt, in bytes. Further files are named, for the model to read.
const MAX_BYTES: usize = 256 << 10;
/// The same for the files of subfolders, most of which a task never touches.
const MAX_NESTED_BYTES: usize = 32 << 10;
const MAX_FILES: usize = 500;
/// As deep as Claude Code follows imports.
const MAX_IMPORT_DEPTH: usize = 5;
/// How many entries one search for files reads, nearest first.
const MAX_ENTRIES: usize = 50_000;
/// Other people's code, and what a build made.
const NOT_SEARCHED: &[&str] = &["__pycache__", "node_modules", "target", "venv"];

const CLAUDE: &[&str] = &["CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"];

pub(crate) struct Instructions<'a> {
    folder: &'a Folder,
    /// The files, each under a heading.
    pub(crate) text: String,
    /// The files that lead where the thread may not read.
    refused: Vec<PathBuf>,
    seen: BTreeSet<PathBuf>,
    room: usize,
}

impl<'a> Instructions<'a> {
    pub(crate) fn new(folder: &'a Folder) -> Self {
        let (text, refused, seen) = Default::default();
        Self { folder, text, refused, seen, room: MAX_BYTES }
    }

    /// What Claude Code reads: the files and rules of the folder, of those above it and of those
    /// below it, with their imports. `AGENTS.md` stands in where a project has no `CLAUDE.md`.
    pub(crate) fn add_for_claude(&mut self) {
        let user_home = envlink_platform::user_home().and_then(|home| home.canonicalize().ok());
        // The `.claude` in a home folder is the user's own, and loads anyway.
        let is_the_projects = |level: &Path, name: &str| {
            user_home.as_deref() != Some(level) || !name.starts_with(".claude")
        };
        let files_of = |level: &Path, names: &[&str]| -> Vec<PathBuf> {
            let own = names.iter().filter(|name| is_the_projects(level, name));
            own.map(|name| level.join(name)).filter(|file| file.is_file()).collect()
        };
        let levels = self.folder.levels();
        let has_its_own = levels.iter().any(|level| !files_of(level, CLAUDE).is_empty());
        let add = |this: &mut Self, level: &Path| {
            let mut files = files_of(level, CLAUDE);
            if files.is_empty() && !has_its_own {
                files = files_of(level, &["AGENTS.md"]);
            }
            if is_the_projects(level, ".claude") {
                files.extend(rules(&level.join(".claude/rules")));
            }
            files.iter().for_each(|file| this.add(file, level, 0));
        };
        levels.iter().for_each(|level| add(self, level));
        self.room = self.room.min(MAX_NESTED_BYTES);
        subfolders(self.folder.root()).iter().skip(1).for_each(|level| add(self, level));
    }

    /// What OpenCode reads at its start: every file, in the folder and above it, with the first of
    /// `names` that any has.
    pub(crate) fn first_of(&mut self, names: &[&str]) -> Vec<PathBuf> {
        let mut levels = self.folder.levels();
        levels.drain(..levels.iter().rposition(|level| is_repository(level)).unwrap_or_default());
        let with = |name: &&str| {
            let found = levels.iter().map(|level| level.join(name)).filter(|file| file.is_file());
            Some(found.collect::<Vec<_>>()).filter(|files| !files.is_empty())
        };
        let files = names.iter().find_map(with).unwrap_or_default().into_iter();
        let (allowed, refused) = files.partition(|file| {
            file.parent().is_some_and(|level| self.folder.instructions(file, level).is_some())
        });
        self.refused = refused;
        allowed
    }

    /// What the task should say of the files that were left out.
    pub(crate) fn warning(&self) -> Option<String> {
        let first = quoted(&self.folder.relative(self.refused.first()?));
        let others = match self.refused.len() - 1 {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        Some(format!("instruction files outside the project were left out: {first}{others}"))
    }

    /// `level` is the folder that the file applies to.
    fn add(&mut self, file: &Path, level: &Path, depth: usize) {
        let Some(real) = self.folder.instructions(file, level) else {
            return self.refused.push(file.to_owned());
        };
        if self.seen.len() >= MAX_FILES || !self.seen.insert(real.clone()) {
            return;
        }
        let (name, scope) = (self.folder.relative(file), self.folder.relative(level));
        let scope = match self.folder.root().starts_with(level) {
            true => String::new(),
            false => format!(", which applies to the files in {scope}"),
        };
        let mut content = Vec::new();
        let read = File::open(&real)
            .and_then(|file| file.take(self.room as u64 + 1).read_to_end(&mut content));
        if !read.is_ok_and(|length| length <= self.room) {
            return self
                .text
                .push_str(&format!("\n\nRead the project's {name} before you work{scope}."));
        }
        self.room -= content.len();
        let content = String::from_utf8_lossy(&content);
        self.text.push_str(&format!("\n\nThe project's {name}{scope}:\n\n{content}"));

        for import in imports(&content).filter(|_| depth < MAX_IMPORT_DEPTH).take(MAX_FILES) {
            let target =
                file.with_file_name("").join(envlink_platform::expand_tilde(Path::new(import)));
            match target.is_file() {
                true if self.folder.may_import(&real, &target) => {
                    self.add(&target, level, depth + 1)
                }
                true => self.refused.push(target),
                false => {}
            }
        }
    }
}

/// The paths that `text` names as `@path`, outside code.
fn imports(text: &str) -> impl Iterator<Item = &str> {
    let mut is_code = false;
    let prose = text.lines().filter(move |line| {
        let is_fence = ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence));
        is_code ^= is_fence;
        !is_code && !is_fence
    });
    let words = prose.flat_map(|line| line.split('`').step_by(2)).flat_map(str::split_whitespace);
    words
        .filter_map(|word| word.strip_prefix('@')?.split('#').next())
        .map(|path| path.trim_end_matches(['.', ',', ';', ':', ')']))
}

fn rules(folder: &Path) -> Vec<PathBuf> {
    let entries = subfolders(folder).into_iter().flat_map(fs::read_dir).flatten().flatten();
    let is_rule =
        |file: &PathBuf| file.extension().is_some_and(|end| end == "md") && file.is_file();
    let mut files: Vec<_> =
        entries.take(MAX_ENTRIES).map(|entry| entry.path()).filter(is_rule).collect();
    files.sort();
    files
}

/// `root` and the folders below it, without following links.
fn subfolders(root: &Path) -> Vec<PathBuf> {
    let (mut found, mut unread, mut left) =
        (Vec::new(), VecDeque::from([root.to_owned()]), MAX_ENTRIES);
    while let Some(folder) = unread.pop_front() {
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten().take(left);
        let is_searched = |entry: &fs::DirEntry| {
            let name = entry.file_name();
            entry.file_type().is_ok_and(|kind| kind.is_dir())
                && !name.as_encoded_bytes().starts_with(b".")
                && !NOT_SEARCHED.iter().any(|skipped| name == *skipped)
        };
        let below = entries.inspect(|_| left -= 1).filter(is_searched).map(|entry| entry.path());
        unread.extend(below.collect::<BTreeSet<_>>());
        found.push(folder);
    }
    found
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use envlink_platform::Home;
    use tempfile::TempDir;

    use super::*;

    /// What Claude is told in `repository/app`, and the warning.
    fn told(files: &[(&str, &str)], links: &[(&str, &str)]) -> (String, Option<String>) {
        let machine = TempDir::new().unwrap();
        let at = |name: &str| {
            let path = machine.path().join("repository").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            path
        };
        for (name, content) in [(".git/HEAD", ""), ("app/file", "")].iter().chain(files) {
            fs::write(at(name), content).unwrap();
        }
        for (link, target) in links {
            std::os::unix::fs::symlink(target, at(link)).unwrap();
        }
        let folder = Folder::new(&at("app"), &Home::at(&at("app/node")).unwrap());
        let mut instructions = Instructions::new(&folder);
        instructions.add_for_claude();
        (instructions.text.clone(), instructions.warning())
    }

    #[test]
    fn imports_are_followed_once_and_not_from_code() {
        let main = "See @../shared.md, `@in-code.md` and\n```\n@in-code.md\n```\nme@in-code.md";
        let files = [
            ("app/CLAUDE.md", main),
            ("shared.md", "SHARED @app/CLAUDE.md"),
            ("app/in-code.md", "CODE"),
        ];
        let (text, warning) = told(&files, &[]);
        assert_eq!(
            (text.matches("SHARED").count(), text.contains("CODE"), warning),
            (1, false, None)
        );
    }

    #[test]
    fn no_import_or_link_brings_in_what_the_thread_may_not_read() {
        let secrets =
            [("../outside.md", "SECRET"), (".env", "SECRET"), ("app/node/state/key", "SECRET")];
        for import in ["@../../outside.md", "@../.env", "@node/state/key", "@link.md"] {
            let files = [&secrets[..], &[("app/CLAUDE.md", import)]].concat();
            let (text, warning) = told(&files, &[("app/link.md", "../.env")]);
            assert!(!text.contains("SECRET") && warning.is_some(), "{import}: {text}");
        }
        for link in [
            ("app/.claude/rules/a.md", "../../../../outside.md"),
            ("app/part/CLAUDE.md", "../node/state/key"),
            ("app/CLAUDE.md", "../.env"),
        ] {
            let (text, warning) = told(&secrets, &[link]);
            assert!(!text.contains("SECRET") && warning.is_some(), "{link:?}: {text}");
        }
    }

    #[test]
    fn a_file_that_does_not_fit_is_named_for_the_model_to_read() {
        let (text, _) = told(&[("app/part/CLAUDE.md", &"x".repeat(MAX_NESTED_BYTES + 1))], &[]);
        assert!(
            text.contains("Read the project's part/CLAUDE.md") && !text.contains("xx"),
            "{text}"
        );
    }

    #[test]
    fn an_import_is_one_word_after_an_at_sign_and_never_in_a_code_block() {
        envlink_fuzz::holds(r"( @a| @\.\./é|[@`#.) \n]|.){0,6}", |text| {
            for path in imports(&text) {
                assert!(text.contains(&format!("@{path}")));
                assert!(!path.contains(|c: char| c.is_whitespace() || "`#".contains(c)));
            }
            let has_fence = text.contains("```") || text.contains("~~~");
            assert!(has_fence || imports(&format!("```\n{text}\n```")).next().is_none());
            imports(&text).next().is_some()
        });
    }
}
