//! Rewriting a child's commits so that their branch is safe to push.
//!
//! The child's trees include its caller's untracked files. They are also unfiltered, so a file that the
//! caller's repository encrypts is in the clear there.

use std::collections::{BTreeSet, HashMap};

use bstr::{BString, ByteSlice};
use envlink_policy::{ObjectId, Result};

use crate::Checkout;
use crate::git::{Git, fields, file_of, input};
use crate::index::Index;
use crate::tree::{Change, unreadable};

/// The message of a commit that only puts back files which its parent stopped tracking. It makes the
/// child's tree whole, and has no place on a branch.
pub(crate) const STILL_ON_DISK: &str = "envlink: files that are no longer tracked";

impl Checkout {
    /// The commits from `base` to `commit`, with their changes made on `tracked` instead. Returns the
    /// last, and the filtered files whose changes were left out.
    ///
    /// The same commits always give the same ids, so a follow-up only adds to its branch.
    pub(crate) fn publishable(
        &self,
        base: &ObjectId,
        tracked: &ObjectId,
        commit: &ObjectId,
    ) -> Result<(ObjectId, BTreeSet<BString>)> {
        let range = format!("{base}..{commit}");
        let history =
            self.git.text(&["rev-list", "--reverse", "--topo-order", "--parents", &range])?;
        let mut rewritten = HashMap::from([(base.clone(), tracked.clone())]);
        let mut left_out = BTreeSet::new();
        for line in history.lines() {
            let ids: Vec<ObjectId> = line.split(' ').map(str::parse).collect::<Result<_>>()?;
            let (old, old_parents) = ids.split_first().ok_or_else(unreadable)?;
            let parents = Vec::from_iter(
                old_parents.iter().map(|id| rewritten.get(id).unwrap_or(id).clone()),
            );
            let object = self.git.bytes(&["cat-file", "commit", old.as_str()])?;
            let (headers, message) = object.split_once_str("\n\n").unwrap_or((&object, b""));
            if let [parent] = &parents[..]
                && message.trim_ascii() == STILL_ON_DISK.as_bytes()
            {
                rewritten.insert(old.clone(), parent.clone());
                continue;
            }

            let mut changes = self.git.changes(base, old)?;
            let written = changes.iter().filter(|change| has_new_content(change));
            let filtered =
                self.filtered(&Vec::from_iter(written.map(|change| &change.path)), &[base, old])?;
            if filtered.is_empty() && base == tracked && parents == old_parents {
                continue;
            }
            changes.retain(|change| !filtered.contains(&change.path));
            left_out.extend(filtered);
            let index = Index::of_tree(self.git.clone(), tracked)?;
            index.set(changes.iter().map(|change| (&change.path, change.new.as_ref())))?;
            rewritten
                .insert(old.clone(), self.recommit(headers, message, &index.tree()?, &parents)?);
        }
        Ok((rewritten.remove(commit).unwrap_or_else(|| commit.clone()), left_out))
    }

    /// Those of `paths` that one of this repository's filters applies to, by the attributes of the
    /// working tree or of any of `trees`.
    pub(crate) fn filtered(
        &self,
        paths: &[&BString],
        trees: &[&ObjectId],
    ) -> Result<BTreeSet<BString>> {
        let settings = self.git.filter_settings()?;
        let names = Vec::from_iter(
            settings
                .iter()
                .filter_map(|key| Some(key.strip_prefix(b"filter.")?.rsplit_once_str(".")?.0)),
        );
        if names.is_empty() || paths.is_empty() {
            return Ok(BTreeSet::new());
        }
        let look_up = |git: &Git, source: &str| -> Result<Vec<BString>> {
            let listed =
                git.fed(&["check-attr", "-z", "--stdin", source, "filter"], input(paths, 0)?)?;
            let answers = fields(&listed);
            let picked = answers
                .as_chunks()
                .0
                .iter()
                .filter(|[_, _, name]| names.contains(&name.as_slice()));
            Ok(picked.map(|[path, ..]| path.clone()).collect())
        };
        let mut filtered = BTreeSet::from_iter(look_up(&self.git, "--no-cached")?);
        for tree in trees {
            filtered.extend(look_up(&Index::of_tree(self.git.clone(), tree)?.git, "--cached")?);
        }
        Ok(filtered)
    }

    /// A commit with the author, committer and message of another. A signature would no longer hold.
    fn recommit(
        &self,
        headers: &[u8],
        message: &[u8],
        tree: &ObjectId,
        parents: &[ObjectId],
    ) -> Result<ObjectId> {
        let mut object = format!("tree {tree}\n").into_bytes();
        object.extend(parents.iter().flat_map(|parent| format!("parent {parent}\n").into_bytes()));
        let is_kept = |line: &&[u8]| {
            ["author ", "committer ", "encoding "].iter().any(|name| line.starts_with_str(name))
        };
        object.extend(headers.lines().filter(is_kept).flat_map(|line| [line, b"\n"].concat()));
        object.extend([b"\n", message].concat());
        // Its headers were checked when it arrived.
        let args = ["hash-object", "-t", "commit", "-w", "--literally", "--stdin"];
        self.git.fed(&args, file_of(&object)?)?.to_str_lossy().trim().parse()
    }
}

fn has_new_content(Change { old, new, .. }: &Change) -> bool {
    new.as_ref()
        .is_some_and(|new| new.is_regular() && old.as_ref().is_none_or(|old| old.id != new.id))
}
