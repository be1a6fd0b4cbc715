//! Reading the child's repository, only as data: its index by path, and its commits by a fetch, which git
//! keeps safe against the settings of the repository that it reads.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use envlink_policy::{ObjectId, Result};
use walkdir::WalkDir;

use super::repository::Repository;
use crate::git::Git;
use crate::index::Index;
use crate::paths::{Files, in_git};
use crate::tree::TreeEntry;

/// The refs of the child's repository, by name.
pub(super) type ChildRefs = BTreeMap<String, ObjectId>;

/// A child's git directory that leads nowhere outside its worktree.
pub(super) struct ChildGit<'a> {
    repository: &'a Repository<'a>,
    pub(super) folder: PathBuf,
    pub(super) refs: ChildRefs,
}

/// What the child's index says that its files do not.
#[derive(Default)]
pub(super) struct ChildIndex {
    pub(super) submodules: HashMap<BString, TreeEntry>,
    /// The files that its sparse checkout leaves out.
    pub(super) sparse: HashSet<BString>,
    /// The files that it tracks although they are ignored.
    pub(super) ignored: HashSet<BString>,
}

impl<'a> ChildGit<'a> {
    /// `None` if the child has left no repository that git can read, or one that is partly elsewhere.
    pub(super) fn of(repository: &'a Repository<'a>) -> Result<Option<Self>> {
        let folder = repository.worktree.top.join(&repository.child_git_dir);
        if !is_contained(repository, &folder) {
            return Ok(None);
        }
        let listed = local(repository).attempt(&["ls-remote", "--", &folder.to_string_lossy()])?;
        let text = String::from_utf8_lossy(&listed.stdout);
        let refs = text.lines().filter_map(|line| line.split_once('\t'));
        let refs =
            refs.map(|(id, name)| Ok((name.to_owned(), id.parse()?))).collect::<Result<_>>()?;
        Ok(listed.status.success().then_some(Self { repository, folder, refs }))
    }

    pub(super) fn head(&self) -> Option<&ObjectId> {
        self.refs.get("HEAD")
    }

    /// Fetches into the node's git directory.
    pub(super) fn fetch(&self, wanted: &str) -> Result<()> {
        let fetch =
            ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--update-shallow", "--"];
        local(self.repository)
            .bytes(&[&fetch[..], &[&self.folder.to_string_lossy(), wanted]].concat())
            .map(drop)
    }

    pub(super) fn copy_index(&self) -> Result<Index> {
        Index::copy_of(self.repository.git.clone(), &self.folder.join("index"))
    }

    /// `None` if it is empty, or git cannot read it.
    pub(super) fn index(&self) -> Option<ChildIndex> {
        let index = self.copy_index().ok()?;
        let disk = Files::new(&self.repository.top, []);
        let mut found = ChildIndex {
            ignored: index.ignored().ok()?.into_iter().collect(),
            ..ChildIndex::default()
        };
        let mut is_empty = true;
        let special = index.files(|file| {
            is_empty = false;
            file.is_hidden || file.entry.is_submodule()
        });
        for file in special.ok()? {
            if file.is_hidden && disk.at(&file.path).is_none() {
                found.sparse.insert(file.path.clone());
            }
            if file.entry.is_submodule() {
                found.submodules.insert(file.path, file.entry);
            }
        }
        (!is_empty).then_some(found)
    }
}

fn local(repository: &Repository<'_>) -> Git {
    repository.bare().local().setting("gc.auto=0")
}

/// Git follows links in its directory, and the files `commondir` and `alternates`, when it reads and
/// when it writes.
fn is_contained(repository: &Repository<'_>, folder: &std::path::Path) -> bool {
    let is_folder =
        Files::new(&repository.worktree.top, []).has_folder(&in_git(&repository.child_git_dir));
    // A submodule's has no part in this one, and the node runs no hook.
    let is_read = |entry: &walkdir::DirEntry| {
        entry.depth() != 1 || !["modules", "hooks"].iter().any(|name| entry.file_name() == *name)
    };
    let is_plain = || {
        let mut entries = WalkDir::new(folder).into_iter().filter_entry(is_read);
        entries.all(|entry| {
            entry.is_ok_and(|entry| entry.file_type().is_file() || entry.file_type().is_dir())
        })
    };
    let borrows_only_from_node = || {
        let allowed =
            repository.object_folders().map(|own| own.into_os_string().into_encoded_bytes());
        let listed = fs::read(folder.join("objects/info/alternates")).unwrap_or_default();
        listed.lines().all(|line| allowed.iter().any(|own| own == line))
    };
    // In a submodule, a folder of that name is a repository that the child has made instead.
    let is_in_use = repository.folder.is_empty() || repository.top.join(".git").is_file();
    is_folder
        && is_in_use
        && is_plain()
        && !folder.join("commondir").exists()
        && borrows_only_from_node()
}
