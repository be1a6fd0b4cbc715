//! Making the child's repository answer as its caller's does.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use bstr::ByteSlice;
use envlink_policy::{ObjectId, Result};

use super::append;
use super::repository::Repository;
use crate::confinement::{self, SETTINGS_FOR_CHILD};
use crate::context::{Context, Upstream};
use crate::git::{Git, disk, object_format, quote};
use crate::paths::{create_subfolder, in_git, make_way};

/// Stands for the address of the caller's remote, which may have credentials in it and never travels.
/// It is a path that cannot exist, so git's error quotes it.
const NO_URL: &str = "/dev/null/only-the-callers-machine-can-reach-this-remote";

/// These outrank the settings of this machine's user.
const SETTINGS: &str = "\
[core]
logAllRefUpdates = true
hooksPath = .git/hooks
excludesFile = \"\"
attributesFile = \"\"
autocrlf = false
eol = native
safecrlf = false
fsmonitor = false
ignoreStat = false
sparseCheckout = false
splitIndex = false
[status]
showUntrackedFiles = normal
[commit]
gpgSign = false
[tag]
gpgSign = false
";

impl Repository<'_> {
    /// They outrank the tree's own attributes, which could otherwise pick a program to run. With LFS, that
    /// is the only filter that is defined.
    pub(super) fn attributes(&self) -> &'static str {
        if self.context.uses_lfs { "* !diff !merge\n" } else { "* -filter !diff !merge\n" }
    }

    /// Makes the child's git directory, without an index, in `draft`, which will be the worktree.
    pub(super) fn init_child(&self, draft: &Path, head: &ObjectId) -> Result<()> {
        let git_dir = create_subfolder(draft, &self.child_git_dir)?;
        let top = draft.join(&self.folder);
        let git = Git::private(&git_dir).working_in(&top);
        git.bytes(&["init", "--quiet", "--template=", object_format(head)])?;
        // `git init` recorded the temporary folder's path.
        git.attempt(&["config", "--unset", "core.worktree"])?;
        self.write_git_files(draft, &self.child_git_dir)?;
        if !self.folder.is_empty() {
            let up = "../".repeat(self.folder.split('/').count());
            fs::write(
                make_way(&top, Path::new(".git"))?,
                format!("gitdir: {up}{}\n", in_git(&self.child_git_dir)),
            )
            .map_err(disk)?;
        }

        git.set_refs(self.context.refs_with(head))?;
        self.set_default_branches(&git)?;
        match &self.context.refs.branch {
            Some(branch) => drop(git.bytes(&["symbolic-ref", "HEAD", branch])?),
            None => git.set_ref("HEAD", head)?,
        }
        let included = quote(&self.own.join(SETTINGS_FOR_CHILD).to_string_lossy());
        append(
            &git_dir.join("config"),
            format!("{SETTINGS}[include]\npath = {included}\n").as_bytes(),
        )
    }

    /// Gives the git directory at `git_dir` below `top` its objects and attributes, and the caller's ignore
    /// rules and end of history.
    pub(super) fn write_git_files(&self, top: &Path, git_dir: &Path) -> Result<()> {
        let write = |name: &str, text: &[u8]| {
            fs::write(make_way(top, &git_dir.join(name))?, text).map_err(disk)
        };
        let borrowed = self
            .object_folders()
            .into_iter()
            .filter(|folder| *folder != top.join(git_dir).join("objects"));
        write(
            "objects/info/alternates",
            &bstr::join("\n", borrowed.map(|folder| folder.into_os_string().into_encoded_bytes())),
        )?;
        write("info/attributes", self.attributes().as_bytes())?;
        write("info/exclude", self.context.ignore_rules.as_bytes())?;
        match String::from_iter(self.context.shallow.iter().map(|commit| format!("{commit}\n"))) {
            none if none.is_empty() => make_way(top, &git_dir.join("shallow")).map(drop),
            listed => write("shallow", listed.as_bytes()),
        }
    }

    pub(super) fn set_default_branches(&self, child: &Git) -> Result<()> {
        let mut all = self.context.refs.default_branches.iter();
        all.try_for_each(|(name, target)| child.bytes(&["symbolic-ref", name, target]).map(drop))
    }

    /// Call before each run: the program of the LFS filter, and this machine's own filters, may have changed.
    pub(super) fn write_settings(&self) -> Result<()> {
        let Context { refs, user, abbrev, submodules, .. } = &self.context;
        let mut settings = Settings::default();
        if let Some(user) = user {
            settings.add("user", None, &[("name", &user.name), ("email", &user.email)]);
        }
        abbrev
            .iter()
            .for_each(|length| settings.add("core", None, &[("abbrev", &length.to_string())]));
        for path in submodules.keys() {
            settings.add("submodule", None, &[("active", &format!(":(top,literal){path}"))]);
        }
        if let Some((branch, Upstream { remote, merge, tracking })) =
            refs.branch.as_ref().zip(refs.upstream.as_ref())
        {
            let branch = branch.trim_start_matches("refs/heads/");
            settings.add("branch", Some(branch), &[("remote", remote), ("merge", merge)]);
            if remote != "." {
                settings.add("remote", Some(remote), &[("fetch", &format!("+{merge}:{tracking}"))]);
            }
        }
        let remotes = refs
            .others
            .keys()
            .filter_map(|name| name.strip_prefix("refs/remotes/")?.split('/').next());
        for remote in BTreeSet::from_iter(remotes.chain((!self.is_whole).then_some("origin"))) {
            settings.add("remote", Some(remote), &[("url", NO_URL)]);
        }
        if !self.is_whole {
            // Git then commits and repacks without the objects that are missing.
            settings.add("remote", Some("origin"), &[("promisor", "true")]);
        }
        if self.context.uses_lfs {
            for name in self.filters_of_this_machine()? {
                settings.add(
                    "filter",
                    Some(&name),
                    &[("clean", ""), ("smudge", ""), ("process", ""), ("required", "false")],
                );
            }
            settings.add(
                "filter",
                Some("lfs"),
                &[("process", &self.child_lfs_store().filter()?), ("required", "true")],
            );
        }
        let file = self.own.join(SETTINGS_FOR_CHILD);
        let draft = file.with_added_extension("new");
        fs::write(&draft, settings.0).and_then(|()| fs::rename(draft, file)).map_err(disk)
    }

    fn filters_of_this_machine(&self) -> Result<BTreeSet<String>> {
        // A sandbox has none of this machine's settings.
        if confinement::current().is_some() {
            return Ok(BTreeSet::new());
        }
        let names = Git::at(&self.own).with("GIT_DIR", &self.own).filter_names()?;
        Ok(names.iter().map(|name| name.to_str_lossy().into_owned()).collect())
    }
}

/// The text of a file of git's settings.
#[derive(Default)]
struct Settings(String);

impl Settings {
    fn add(&mut self, section: &str, name: Option<&str>, values: &[(&str, &str)]) {
        let name = name.map(|name| format!(" {}", quote(name))).unwrap_or_default();
        let _ = writeln!(self.0, "[{section}{name}]");
        self.0.extend(values.iter().map(|(key, value)| format!("{key} = {}\n", quote(value))));
    }
}
