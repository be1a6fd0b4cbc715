//! A child's changes in its caller's repositories: the outermost, and each submodule that it changed.

use std::fs::{self, File};
use std::path::Path;

use envlink_policy::text::quoted;
use envlink_policy::{Error, ObjectId, Result};

use crate::Checkout;
use crate::bundle::{Bundle, Entry};
use crate::confinement;
use crate::git::{disk, input_of, quote};
use crate::index::Index;
use crate::paths::below;
use crate::tree::PathChange;

/// One repository's part of the changes.
pub(crate) struct Changed {
    pub(crate) checkout: Checkout,
    /// From the top of the outermost.
    pub(crate) folder: String,
    /// The working trees that the child got and left.
    pub(crate) base: ObjectId,
    pub(crate) commit: ObjectId,
    /// Without the submodules that have a part of their own.
    pub(crate) files: Vec<PathChange>,
}

/// How to show changes.
#[derive(Clone, Copy, Default)]
pub struct DiffOptions<'a> {
    pub format: DiffFormat,
    /// Git's patterns for the files to show, from the folder `from` if that is in the working tree.
    pub paths: &'a [String],
    pub from: Option<&'a Path>,
}

#[derive(Clone, Copy, Default)]
pub enum DiffFormat {
    #[default]
    Patch,
    /// A patch that has binary files too.
    Binary,
    Stat,
}

impl Checkout {
    /// Imports a child's changes from `base` to `commit`, and checks them. No ref is written.
    pub fn import_changes(
        &self,
        bundle: &Bundle,
        base: &ObjectId,
        commit: &ObjectId,
    ) -> Result<()> {
        let mut unread = bundle.packs()?.len();
        let all = self.find_changed("", base, commit, &mut |checkout, folder, base, commit| {
            let Some(pack) = bundle.get(Entry::Pack(folder)) else {
                return if folder.is_empty() {
                    Err(Error::invalid("no changes were sent"))
                } else {
                    Ok(())
                };
            };
            unread -= 1;
            checkout.import(&pack, base, commit)?;
            let objects = bundle.lfs_objects(Some(folder))?;
            objects.iter().try_for_each(|(oid, file)| checkout.lfs_store()?.receive(oid, file))
        })?;
        if unread == 0 {
            return Ok(());
        }
        let mut moved = all.iter().flat_map(|own| {
            own.files
                .iter()
                .filter(|file| file.has_submodule())
                .map(|file| below(&own.folder, &file.path))
        });
        let name = quoted(&moved.next().unwrap_or_default().to_string());
        Err(Error::invalid(format!(
            "the submodule {name} has changes, and is no longer checked out here"
        )))
    }

    /// The paths that are added, changed or removed from `base` to `commit`.
    pub fn changed(&self, base: &ObjectId, commit: &ObjectId) -> Result<Vec<String>> {
        let mut paths =
            Vec::from_iter(flatten(&self.all_changed(base, commit)?).map(|file| file.path));
        paths.sort();
        Ok(paths.iter().map(ToString::to_string).collect())
    }

    /// The changes from `base` to `commit`, with no program of the repository's involved. Those in a
    /// submodule show as changes to its files.
    pub fn diff(
        &self,
        base: &ObjectId,
        commit: &ObjectId,
        options: DiffOptions<'_>,
    ) -> Result<Vec<u8>> {
        let all = self.all_changed(base, commit)?;
        let objects = confinement::temporary_folder().map_err(disk)?;
        let mut alternates = String::new();
        for Changed { checkout, .. } in &all {
            alternates +=
                &(quote(&checkout.git.common_dir()?.join("objects").to_string_lossy()) + "\n");
        }
        let info = objects.path().join("info");
        fs::create_dir(&info)
            .and_then(|()| fs::write(info.join("alternates"), alternates))
            .map_err(disk)?;
        let files = Vec::from_iter(flatten(&all));
        let mut git = self.git.clone().with("GIT_OBJECT_DIRECTORY", objects.path());
        let before = Index::empty(git.clone())?;
        let after = Index::empty(git.clone())?;
        before.set(files.iter().filter(|file| file.old.is_some()).map(PathChange::before))?;
        after.set(files.iter().filter(|file| file.new.is_some()).map(PathChange::after))?;
        let before = before.tree()?;
        let after = after.tree()?;

        if let Some(folder) = options.from.filter(|folder| folder.starts_with(self.top())) {
            git = git.with("GIT_DIR", self.git.git_dir()?).working_in(self.top());
            git.folder = folder.to_owned();
        }
        let format = match options.format {
            DiffFormat::Patch => "--patch",
            DiffFormat::Binary => "--binary",
            DiffFormat::Stat => "--stat",
        };
        let diff = [
            "diff-tree",
            "-r",
            "--find-renames",
            "--no-ext-diff",
            "--no-textconv",
            "--ignore-submodules=none",
        ];
        let paths = options
            .paths
            .iter()
            .map(String::as_str)
            .chain(options.paths.is_empty().then_some(":/"));
        git.setting("core.quotePath=false").bytes(&Vec::from_iter(
            diff.into_iter().chain([format, before.as_str(), after.as_str(), "--"]).chain(paths),
        ))
    }

    /// Each repository comes before those that are in it.
    pub(crate) fn all_changed(&self, base: &ObjectId, commit: &ObjectId) -> Result<Vec<Changed>> {
        let all = self.find_changed("", base, commit, &mut |_, _, _, _| Ok(()))?;
        match all.is_empty() {
            true => Err(Error::invalid("the task's commits are not in this repository")),
            false => Ok(all),
        }
    }

    /// `prepare` is called for each repository before its commits are read. One that lacks them is left out.
    fn find_changed(
        &self,
        folder: &str,
        base: &ObjectId,
        commit: &ObjectId,
        prepare: &mut impl FnMut(&Self, &str, &ObjectId, &ObjectId) -> Result<()>,
    ) -> Result<Vec<Changed>> {
        prepare(self, folder, base, commit)?;
        if !(self.has(base)? && self.has(commit)?) {
            return Ok(Vec::new());
        }
        let (mut files, mut inner) = (Vec::new(), Vec::new());
        for change in self.git.changes(base, commit)? {
            let count = inner.len();
            if let Some((base, commit)) = change.submodule_move()
                && let Some(submodule) = self.submodule(&change.path)?
            {
                inner.extend(submodule.find_changed(
                    &below(folder, &change.path).to_string(),
                    base,
                    commit,
                    prepare,
                )?);
            }
            files.extend((inner.len() == count).then_some(change));
        }
        let own = Changed {
            checkout: self.clone(),
            folder: folder.to_owned(),
            base: base.clone(),
            commit: commit.clone(),
            files,
        };
        Ok([own].into_iter().chain(inner).collect())
    }

    fn import(&self, pack: &Path, base: &ObjectId, commit: &ObjectId) -> Result<()> {
        let git = &self.git;
        let is_partial = self.git.config()?.is_partial_clone();
        git.unpack_strictly(File::open(pack).map_err(disk)?, is_partial)?;
        if !git.has_commit(commit)? || !git.is_ancestor(base, commit)? {
            return Err(Error::invalid("the changes do not descend from the code that was sent"));
        }
        if is_partial {
            let args = ["rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--stdin"];
            git.bytes_with_input(&args, input_of([commit.to_string(), format!("^{base}")])?)?;
        }
        git.without_remotes(commit, |git| git.inventory(commit)).map(drop)
    }
}

/// The changed files of all repositories, by their paths from the top of the outermost.
fn flatten(all: &[Changed]) -> impl Iterator<Item = PathChange> {
    all.iter().flat_map(|own| {
        own.files
            .iter()
            .map(|file| PathChange { path: below(&own.folder, &file.path), ..file.clone() })
    })
}
