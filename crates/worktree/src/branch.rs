//! Rewriting a child's commits so that their branch is safe to push.
//!
//! The child's trees include its caller's untracked files. They are also unfiltered, so a file that the
//! caller's repository encrypts is in the clear there.

use std::collections::{BTreeSet, HashMap, HashSet};

use bstr::{BString, ByteSlice};
use envlink_policy::{ObjectId, Result};

use crate::Checkout;
use crate::filters::Filters;
use crate::git::{Git, file_of};
use crate::index::Index;
use crate::tree::{PathChange, unreadable};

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
        let filters = Filters::of(&self.git, &[base, commit])?;
        let originals = filters.originals(&self.git.changes(base, commit)?)?;
        let is_unfiltered = |change: &&PathChange| {
            change
                .new
                .as_ref()
                .is_some_and(|new| new.is_regular() && !originals.contains_key(&new.id))
        };
        let (mut seen, mut left_out) = (HashSet::new(), BTreeSet::new());
        let mut draft = TreeBuilder::new(&self.git, base, tracked)?;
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

            let changes = self.git.changes(base, old)?;
            let written = changes.iter().filter(is_unfiltered).map(|change| &change.path);
            left_out.extend(
                filters
                    .pick(&Vec::from_iter(written.filter(|path| seen.insert((*path).clone()))))?,
            );
            if left_out.is_empty() && base == tracked && parents == old_parents {
                continue;
            }
            let kept = changes
                .iter()
                .filter(|change| !(is_unfiltered(change) && left_out.contains(&change.path)));
            let tree = draft.tree_with(kept)?;
            rewritten.insert(old.clone(), self.recommit(headers, message, &tree, &parents)?);
        }
        Ok((rewritten.remove(commit).unwrap_or_else(|| commit.clone()), left_out))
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
        self.git.bytes_with_input(&args, file_of(&object)?)?.to_str_lossy().trim().parse()
    }
}

/// One index for all commits, in which only what differs from the last one is changed.
struct TreeBuilder {
    index: Index,
    untracked: HashSet<BString>,
    made: HashMap<BString, PathChange>,
}

impl TreeBuilder {
    fn new(git: &Git, base: &ObjectId, tracked: &ObjectId) -> Result<Self> {
        let untracked = git.changes(tracked, base)?.into_iter().map(|file| file.path).collect();
        Ok(Self { index: Index::of_tree(git.clone(), tracked)?, untracked, made: HashMap::new() })
    }

    /// The tracked files that were sent, with just these changes.
    fn tree_with<'a>(&mut self, changes: impl Iterator<Item = &'a PathChange>) -> Result<ObjectId> {
        let wanted = changes.map(|change| (change.path.clone(), change.clone())).collect();
        let earlier = std::mem::replace(&mut self.made, wanted);
        let undone = earlier.values().filter(|own| !self.made.contains_key(&own.path));
        let undone = undone.map(|own| {
            (&own.path, own.old.as_ref().filter(|_| !self.untracked.contains(&own.path)))
        });
        let new = self
            .made
            .values()
            .filter(|own| earlier.get(&own.path).is_none_or(|was| was.new != own.new));
        self.index.set(undone.chain(new.map(|own| (&own.path, own.new.as_ref()))))?;
        self.index.tree()
    }
}
