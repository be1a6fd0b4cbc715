//! Finding the files that a caller's filters apply to. A child gets those as git stores them, encrypted
//! for example, and writes its own unfiltered.

use std::collections::{BTreeSet, HashMap, HashSet};

use bstr::BString;
use envlink_policy::{ObjectId, Result};

use crate::git::{Git, fields, input};
use crate::index::Index;
use crate::tree::PathChange;

pub(crate) struct Filters {
    git: Git,
    names: Vec<BString>,
    /// The trees whose attributes count besides the working tree's. The first is the one that was sent.
    trees: Vec<Index>,
}

impl Filters {
    pub(crate) fn of(git: &Git, trees: &[&ObjectId]) -> Result<Self> {
        let mut names = git.filter_names()?;
        // A child's git and the node's have a filter for LFS too.
        names.retain(|name| name != "lfs");
        let trees = trees.iter().filter(|_| !names.is_empty());
        let trees = trees.map(|tree| Index::of_tree(git.clone(), tree)).collect::<Result<_>>()?;
        Ok(Self { git: git.clone(), names, trees })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// Those of `paths` that a filter applies to.
    pub(crate) fn pick(&self, paths: &[&BString]) -> Result<BTreeSet<BString>> {
        let mut picked = BTreeSet::new();
        if self.is_empty() || paths.is_empty() {
            return Ok(picked);
        }
        let of_trees = self.trees.iter().map(|index| (&index.git, "--cached"));
        for (git, source) in of_trees.chain([(&self.git, "--no-cached")]) {
            let args = ["check-attr", "-z", "--stdin", source, "filter"];
            let answers = fields(&git.bytes_with_input(&args, input(paths, 0)?)?);
            let own = answers.as_chunks().0.iter().filter(|[_, _, name]| self.names.contains(name));
            picked.extend(own.map(|[path, ..]| path.clone()));
        }
        Ok(picked)
    }

    /// The filtered files that were sent and that `changes` copy or move, by their content.
    pub(crate) fn originals(&self, changes: &[PathChange]) -> Result<HashMap<ObjectId, BString>> {
        let Some(sent) = self.trees.first() else { return Ok(HashMap::new()) };
        let written: HashSet<_> =
            changes.iter().flat_map(|own| &own.new).map(|new| &new.id).collect();
        let mut files = sent.files(|file| written.contains(&file.entry.id))?;
        let picked = self.pick(&Vec::from_iter(files.iter().map(|file| &file.path)))?;
        files.retain(|file| picked.contains(&file.path));
        Ok(files.into_iter().map(|file| (file.entry.id, file.path)).collect())
    }
}
