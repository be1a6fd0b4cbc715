//! Merging trees. Only objects are written.

use bstr::{BString, ByteSlice};
use envlink_policy::{Error, ObjectId, Result};

use crate::git::{GIT_TO_APPLY, Git, checked, fields};
use crate::tree::PathChange;

pub(crate) struct Merged {
    pub(crate) tree: ObjectId,
    /// The paths that conflict, unless the merge is clean.
    pub(crate) conflicts: Option<Vec<BString>>,
}

impl Git {
    /// Each of the three is a tree or a commit. A submodule stays at the commit that `ours` has, since its
    /// files are merged in its own repository.
    pub(crate) fn merge(
        &self,
        ours: &ObjectId,
        base: &ObjectId,
        theirs: &ObjectId,
    ) -> Result<Merged> {
        let changes = self.changes(base, theirs)?;
        let moved = changes.iter().filter(|change| change.submodule_move().is_some());
        let theirs = self.edit_tree(theirs, moved.map(PathChange::before))?;

        // Each side gets `base` as its only parent, so that git takes no other commit for the base.
        let base = &self.commit(&self.tree_of(base)?, &[], "The base")?;
        let ours = self.commit(&self.tree_of(ours)?, &[base], "Ours")?;
        let theirs = self.commit(&theirs, &[base], "Theirs")?;
        let merge = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"];
        let args = [&merge[..], &[ours.as_str(), theirs.as_str()]].concat();
        let output = self.clone().setting("merge.renormalize=false").attempt(&args)?;
        let mut listed = fields(&output.stdout).into_iter();
        let (major, minor) = GIT_TO_APPLY;
        match (
            output.status.code(),
            listed.next().and_then(|tree| tree.to_str_lossy().parse().ok()),
        ) {
            (Some(1), Some(tree)) => {
                // Some conflicts, as about a renamed folder, are of no one file.
                let paths = Some(Vec::from_iter(listed)).filter(|paths| !paths.is_empty());
                Ok(Merged { tree, conflicts: Some(paths.unwrap_or_else(|| vec![".".into()])) })
            }
            (Some(0), Some(tree)) => Ok(Merged { tree, conflicts: None }),
            _ => Err(checked(&args, output)
                .err()
                .unwrap_or_else(|| Error::invalid("git could not merge"))
                .help(format!("merging needs git {major}.{minor} or later"))),
        }
    }
}
