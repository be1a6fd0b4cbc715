//! Where a path that an agent names really leads.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use envlink_lifecycle::RunSpec;
use envlink_platform::Home;
use envlink_platform::files::is_repository;

use envlink_policy::protected;

/// The files that agents read of their own accord, in the folders at and above what they work on.
const INSTRUCTIONS: &[&str] =
    &["AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CONTEXT.md", "GEMINI.md"];

/// A thread's folder, and the node's own files, which are never part of it.
#[derive(Debug)]
pub(crate) struct Folder {
    root: PathBuf,
    home: PathBuf,
    /// The state folder, and the config, which can hold providers' keys.
    secrets: [PathBuf; 2],
    /// The top of the worktree that it lies in, whose links another machine may have chosen.
    worktree: Option<PathBuf>,
    /// The files that the thread was sent.
    attachments: Option<PathBuf>,
}

/// From the most harmless to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PathClass {
    Inside,
    /// Sent to the thread, for reading.
    Attached,
    /// Inside, but changing it would change what an agent, git, an editor or a shell runs.
    Configuration,
    /// Also any path that cannot be resolved.
    Outside,
    /// Among the node's key, tokens, store and config.
    Secret,
}

impl Folder {
    pub(crate) fn new(root: &Path, home: &Home) -> Self {
        let real = |path: &Path| resolve(path).unwrap_or_else(|| path.to_owned());
        let (root, worktrees) = (real(root), real(&home.worktrees()));
        let top = root.ancestors().find(|folder| folder.parent() == Some(worktrees.as_path()));
        Self {
            worktree: top.map(Path::to_path_buf),
            root,
            home: real(home.path()),
            secrets: [real(&home.state()), real(&home.config())],
            attachments: None,
        }
    }

    /// The same, with the thread's attachments in reach.
    pub(crate) fn of_thread(spec: &RunSpec, home: &Home) -> Self {
        let attachments = resolve(&home.attachments(spec.thread.as_str()));
        Self { attachments, ..Self::new(&spec.folder, home) }
    }

    /// An instruction file that would bring along with `path` the node's secrets, or from a worktree
    /// anything outside it.
    pub(crate) fn leaking_link(&self, path: &Path) -> Option<PathBuf> {
        let path = without_dots(&self.root.join(path));
        let files =
            path.ancestors().flat_map(|folder| INSTRUCTIONS.iter().map(|name| folder.join(name)));
        let mut links = files.filter(|file| file.is_symlink());
        links.find(|link| self.classify(link) == PathClass::Secret || self.leaves_worktree(link))
    }

    fn leaves_worktree(&self, link: &Path) -> bool {
        let (Some(top), Some(folder)) = (&self.worktree, link.parent().and_then(resolve)) else {
            return false;
        };
        // Followed by hand, since a link to a file that did not travel is harmless.
        let target = link.read_link().ok().and_then(|target| resolve(&folder.join(target)));
        folder.starts_with(top)
            && !target.is_some_and(|target| target.starts_with(top) || self.is_shared(&target))
    }

    /// Whether an instruction file that the owner shares with this worktree leads to `target`. Whatever
    /// else is shared may be a secret, and is not for a tree to pass off as instructions.
    fn is_shared(&self, target: &Path) -> bool {
        let Some(top) = &self.worktree else { return false };
        let listed = std::fs::read_to_string(top.join(Home::SHARED_LIST)).unwrap_or_default();
        let links = listed.split_terminator('\0').map(|path| top.join(path));
        let instructions =
            links.filter(|link| INSTRUCTIONS.iter().any(|name| link.ends_with(name)));
        instructions.filter_map(|link| resolve(&link)).any(|shared| shared == target)
    }

    /// Where the instruction file at `path`, which applies to the folder `level`, really is. `None`
    /// unless it is the project's own, or one that the owner shares.
    pub(crate) fn instructions(&self, path: &Path, level: &Path) -> Option<PathBuf> {
        let real = resolve(path).filter(|real| real.is_file())?;
        let repository = self.root.ancestors().find(|folder| is_repository(folder));
        let top = self.worktree.as_deref().or(repository).unwrap_or(&self.root);
        let is_meant = match self.classify_resolved(&real) {
            PathClass::Inside | PathClass::Configuration => true,
            // What lies in the folder may have come from a thread, and brings in only prose from above.
            PathClass::Outside if level.starts_with(&self.root) => {
                real.starts_with(top) && is_markdown(&real) || self.is_shared(&real)
            }
            PathClass::Outside => {
                real.starts_with(top) || real.starts_with(level) || self.is_shared(&real)
            }
            PathClass::Attached | PathClass::Secret => false,
        };
        is_meant.then_some(real)
    }

    /// Whether the instruction file at `importer` may name `target`. A thread that can edit the first
    /// could otherwise read the second.
    pub(crate) fn may_import(&self, importer: &Path, target: &Path) -> bool {
        !importer.starts_with(&self.root) || self.instructions(target, &self.root).is_some()
    }

    /// The folders whose instructions apply here, outermost first. Above a worktree lies only the node.
    pub(crate) fn levels(&self) -> Vec<PathBuf> {
        let applies =
            |level: &&Path| self.worktree.as_ref().is_none_or(|top| level.starts_with(top));
        let mut levels: Vec<_> =
            self.root.ancestors().filter(applies).map(Path::to_owned).collect();
        levels.reverse();
        levels
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// The way from the folder to `path`.
    pub(crate) fn relative(&self, path: &Path) -> String {
        let path = without_dots(path);
        let way = self.root.ancestors().enumerate().find_map(|(height, level)| {
            Some(format!("{}{}", "../".repeat(height), path.strip_prefix(level).ok()?.display()))
        });
        way.unwrap_or_else(|| path.display().to_string())
    }

    pub(crate) fn is_root(&self, path: &Path) -> bool {
        resolve(&self.root.join(path)).is_some_and(|path| path == self.root)
    }

    pub(crate) fn classify(&self, path: impl AsRef<Path>) -> PathClass {
        let path = path.as_ref();
        // Agents differ in what they make of these.
        if ["~", "@", "file:"].iter().any(|sign| path.to_string_lossy().starts_with(sign)) {
            return PathClass::Outside;
        }
        // The system follows a link before the `..` after it, and most agents drop both first.
        let whole = self.root.join(path);
        let [followed, dropped] = [&whole, &without_dots(&whole)].map(|path| {
            resolve(path).map_or(PathClass::Outside, |real| self.classify_resolved(&real))
        });
        let as_named = if self.is_configuration(&whole) {
            PathClass::Configuration
        } else {
            PathClass::Inside
        };
        followed.max(dropped).max(as_named)
    }

    fn classify_resolved(&self, path: &Path) -> PathClass {
        // Scratch folders and worktrees lie under the node's home. Nothing else there is work.
        let works_under_home = self.root != self.home && self.root.starts_with(&self.home);
        let is_the_nodes = path.starts_with(&self.home) && !works_under_home;
        // A search of a folder reads everything under it.
        let leads_to_secrets = self.secrets.iter().any(|secret| secret.starts_with(path));
        if self.secrets.iter().any(|secret| path.starts_with(secret)) {
            PathClass::Secret
        } else if self.attachments.as_ref().is_some_and(|folder| path.starts_with(folder)) {
            PathClass::Attached
        } else if !path.starts_with(&self.root) || is_the_nodes || leads_to_secrets {
            PathClass::Outside
        } else if self.is_configuration(path) {
            PathClass::Configuration
        } else {
            PathClass::Inside
        }
    }

    fn is_configuration(&self, path: &Path) -> bool {
        // A listed name may be a link to a harmless one.
        let targets = protected::NAMES.iter().chain(protected::PATHS);
        let mut targets = targets.filter_map(|name| resolve(&self.root.join(name)));
        path.strip_prefix(&self.root).is_ok_and(protected::includes)
            || targets.any(|target| path.starts_with(target))
    }
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == "md")
}

/// `path` with every link followed, though its last parts may not exist yet.
fn resolve(path: &Path) -> Option<PathBuf> {
    let is_absent = |part: &Path| {
        part.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    let existing = path.ancestors().find(|part| !is_absent(part))?;
    let mut real = existing.canonicalize().ok()?;
    for part in path.strip_prefix(existing).ok()?.components() {
        let Component::Normal(name) = part else { return None };
        real.push(name);
    }
    Some(real)
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut path, part| {
        if part == Component::ParentDir {
            path.pop();
        } else {
            path.push(part);
        }
        path
    })
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;

    use super::PathClass::{Configuration, Inside, Outside, Secret};
    use super::*;

    fn assert_classes(root: &str, cases: &[(&str, PathClass)]) {
        let top = TempDir::new().unwrap();
        for folder in ["work/src/deep", "work/settings", "work/.git", "away/deep", "node/state"] {
            fs::create_dir_all(top.path().join(folder)).unwrap();
        }
        for (link, target) in [
            ("out", "../away/deep"),
            ("in", "src/deep"),
            ("dangling", "../away/new"),
            ("key", "../node/state"),
            ("hooks", ".git"),
            (".claude", "settings"),
        ] {
            symlink(target, top.path().join("work").join(link)).unwrap();
        }
        let home = Home::at(&top.path().join("node")).unwrap();
        let folder = Folder::new(&top.path().join(root), &home);
        for (path, place) in cases {
            assert_eq!(folder.classify(path), *place, "{path}");
        }
    }

    #[test]
    fn a_path_is_inside_only_after_links_and_dots_are_resolved() {
        assert_classes(
            "work",
            &[
                ("new/folder/file", Inside),
                ("src/../file", Inside),
                ("in/file", Inside),
                ("../away/file", Outside),
                ("../work-too/file", Outside),
                ("out/file", Outside),
                ("out/../file", Outside),
                ("in/../../file", Outside),
                ("new/../../file", Outside),
                ("dangling", Outside),
                ("~/file", Outside),
                ("/etc/passwd", Outside),
            ],
        );
    }

    #[test]
    fn a_worktrees_instructions_lead_out_of_it_only_where_its_owner_shares_them() {
        for (target, leaks) in [
            ("../README.md", false),
            ("../absent", false),
            ("../CLAUDE.md", false),
            ("../.env", true),
            ("../../../../app/.env", true),
            ("../../../config.toml", true),
            ("../../another/absent", true),
            ("../dangling", true),
        ] {
            let machine = TempDir::new().unwrap();
            let at = |name: &str| machine.path().join(name);
            let top = at("node/worktrees/one");
            for folder in [at("app"), top.join(".git"), top.join("part")] {
                fs::create_dir_all(folder).unwrap();
            }
            for file in ["app/CLAUDE.md", "app/.env", "node/config.toml"] {
                fs::write(at(file), "").unwrap();
            }
            fs::write(top.join("README.md"), "").unwrap();
            fs::write(top.join(Home::SHARED_LIST), "CLAUDE.md\0.env\0").unwrap();
            for name in ["CLAUDE.md", ".env"] {
                symlink(at("app").join(name), top.join(name)).unwrap();
            }
            symlink(at("absent"), top.join("dangling")).unwrap();
            symlink(target, top.join("part/AGENTS.md")).unwrap();
            symlink("../elsewhere", at("app/AGENTS.md")).unwrap();

            let home = Home::at(&at("node")).unwrap();
            let leak = |root: &Path, path: &str| {
                Folder::new(root, &home).leaking_link(Path::new(path)).is_some()
            };
            assert_eq!(leak(&top, "part/file"), leaks, "{target}");
            assert_eq!(leak(&top.join("part"), "file"), leaks, "{target}");
            assert!(!leak(&top, "file") && !leak(&at("app"), "file"), "{target}");

            let is_passed_on =
                Folder::new(&top, &home).instructions(&top.join("part/AGENTS.md"), &top).is_some();
            assert_eq!(is_passed_on, !leaks && target != "../absent", "{target}");
        }
    }

    #[test]
    fn configuration_is_known_under_any_name() {
        let names = [".git/config", "src/.GIT/config", "hooks/x", "settings/x", "opencode.json"];
        assert_classes("work", &names.map(|name| (name, Configuration)));
        assert_classes("work", &[(".gitignore", Inside), (".github/ci.yml", Inside)]);
    }

    #[test]
    fn the_nodes_own_files_are_never_inside() {
        assert_classes("work", &[("key/node.key", Secret)]);
        assert_classes("node/scratch/one", &[("file", Inside), ("../../state/key", Secret)]);
        assert_classes(
            "",
            &[
                ("node/state/key", Secret),
                ("node/config.toml", Secret),
                ("node/node.log", Outside),
                (".", Outside),
                ("work", Inside),
            ],
        );
    }
}
