//! Recording a caller's current working tree, with its submodules.

mod compare;
mod context;
mod inspect;

use std::collections::BTreeMap;
use std::path::Path;

use bstr::BString;
use envlink_policy::limits::CODE_BYTES;
use envlink_policy::{Listing, ObjectId, Result};
use tempfile::TempDir;

use self::inspect::Inspected;
use crate::Checkout;
use crate::bundle::Writer;
use crate::context::{Context, Sent, Update};
use crate::git::disk;
use crate::parallel::both;
use crate::paths::below;
use crate::send::Known;
use crate::tree::TreeEntry;
use crate::working_tree::WorkingTree;

const SNAPSHOTS: &str = "refs/envlink/snapshots";
/// How many snapshots keep a ref. The ref protects them from `git gc`, and tells a later task what the
/// other machine may already have.
const MIN_KEPT: usize = 64;
const MAX_KEPT: usize = 96;

/// What to record.
#[derive(Clone, Copy)]
pub struct SnapshotOptions<'a> {
    /// A folder that git must not look into.
    pub secret: &'a Path,
    /// Whether the ignored files that `.worktreeinclude` lists go along.
    pub includes_ignored: bool,
    /// For a child that has an earlier snapshot: that one's `base`, and the branch of its changes.
    pub follows: Option<(&'a ObjectId, &'a str)>,
}

pub struct Snapshot {
    /// Stands for all that is sent.
    pub context: ObjectId,
    /// The working tree: staged, unstaged and untracked files, ignored ones aside. If it is clean, `HEAD`.
    pub base: ObjectId,
    pub report: SnapshotReport,
}

/// What its user may not expect of a snapshot.
#[derive(Default)]
pub struct SnapshotReport {
    pub untracked: Listing,
    /// What git does not see: edits to files that it was told not to look at, and what it cannot read.
    pub withheld: Listing,
    /// Repositories in the tree that are no submodules. They stay.
    pub repositories: Listing,
    /// The files that `.worktreeinclude` lists, whether they go along or not.
    pub included: Listing,
    pub is_merging: bool,
}

impl Checkout {
    /// Records the working tree. One that is over the limits is refused before any file is read.
    pub fn snapshot(&self, options: SnapshotOptions<'_>) -> Result<Snapshot> {
        Recorder { options, scratch: None, report: SnapshotReport::default() }.record_all(self)
    }

    /// Refuses what [`Self::snapshot`] would, and a tree whose own changes are too much to send. It
    /// writes only to `scratch`.
    pub fn try_snapshot(&self, options: SnapshotOptions<'_>, scratch: &Path) -> Result<Snapshot> {
        let (checkout, objects) = self.in_scratch(scratch)?;
        Recorder { options, scratch: Some(objects.path()), report: SnapshotReport::default() }
            .record_all(&checkout)
    }

    /// The contexts of the latest snapshots, newest first.
    pub(crate) fn snapshots(&self) -> Result<Vec<ObjectId>> {
        Ok(self.git.refs(SNAPSHOTS, "-committerdate")?.into_iter().map(|(_, id)| id).collect())
    }

    /// The same checkout, with new objects going to a folder in `scratch`. The system's temporary folder
    /// may be in memory.
    pub(crate) fn in_scratch(&self, scratch: &Path) -> Result<(Self, TempDir)> {
        envlink_platform::private::folder(scratch).map_err(disk)?;
        let objects = tempfile::tempdir_in(scratch).map_err(disk)?;
        Ok((self.writing_to(objects.path())?, objects))
    }

    /// The oldest of the `earlier` ones go a batch at a time.
    fn keep_snapshot(&self, context: &ObjectId, earlier: &[ObjectId]) -> Result<()> {
        self.git.set_ref(&format!("{SNAPSHOTS}/{context}"), context)?;
        if earlier.len() >= MAX_KEPT {
            let oldest = earlier.iter().skip(MIN_KEPT).filter(|id| *id != context);
            // Another task may be clearing out the same ones.
            let _ = self.git.delete_refs(oldest.map(|id| format!("{SNAPSHOTS}/{id}")));
        }
        Ok(())
    }
}

struct Recorder<'a> {
    options: SnapshotOptions<'a>,
    /// Set for a dry run.
    scratch: Option<&'a Path>,
    report: SnapshotReport,
}

impl Recorder<'_> {
    fn record_all(mut self, checkout: &Checkout) -> Result<Snapshot> {
        checkout.check_not_applying()?;
        let inspected = Inspected::of(checkout.clone(), String::new(), self.options.secret)?;
        inspected.check_limits()?;
        let included = inspected.included(self.options.secret)?;
        self.report.included = included.iter().cloned().collect();
        let included = if self.options.includes_ignored { included } else { Vec::new() };
        inspected.check_included_size(&included)?;
        let earlier = self.options.follows.map(|(base, _)| base.clone());
        let (context, base) = self.record(inspected, earlier, included)?;
        Ok(Snapshot { context, base, report: self.report })
    }

    /// Returns the commits of a repository's context and of its working tree. `earlier` is the working
    /// tree that its child has.
    fn record(
        &mut self,
        found: Inspected,
        earlier: Option<ObjectId>,
        included: Vec<String>,
    ) -> Result<(ObjectId, ObjectId)> {
        let bytes = found.changed_bytes();
        let Inspected {
            checkout,
            folder,
            head,
            staged,
            index,
            unstaged,
            withheld,
            submodules,
            is_merging,
            ..
        } = found;
        let git = &checkout.git;
        let mut contexts = BTreeMap::new();
        for (path, submodule) in submodules {
            let earlier =
                earlier.as_ref().map(|base| git.submodule_in(base, path.as_bytes())).transpose()?;
            let (context, state) = self.record(submodule, earlier.flatten(), Vec::new())?;
            index.set([(&path.as_str().into(), Some(&TreeEntry::submodule(state)))])?;
            contexts.insert(path, context);
        }

        let store_files = || {
            let mut refused = index.add(&unstaged.modified)?;
            let tracked = index.tree()?;
            refused.extend(index.add(&unstaged.untracked)?);
            let files =
                if unstaged.untracked.is_empty() { tracked.clone() } else { index.tree()? };
            let state = match files == tracked && files == git.tree_of(&head)? {
                true => head.clone(),
                false => WorkingTree::of_caller(git, [&files, &tracked], &head)?,
            };
            Ok((refused, state))
        };
        let read_rest = || Ok((checkout.context(&head, &staged.tree()?)?, checkout.snapshots()?));
        let ((refused, state), (context, snapshots)) = both(store_files, read_rest)?;

        let update = earlier.zip(self.options.follows).map(|(follows, (_, branch))| {
            Ok::<_, envlink_policy::Error>(Update {
                merge_base: checkout.merge_base_for_sync(&follows, branch)?,
                follows,
            })
        });
        let nonce = (!included.is_empty()).then(envlink_crypto::random).transpose()?;
        let context = Context {
            state,
            included,
            nonce,
            submodules: contexts,
            update: update.transpose()?,
            ..context
        };
        let id = context.commit(git)?;
        let (state, sent) =
            (context.state.clone(), Sent { folder, nesting: Vec::new(), id, context });
        match self.scratch {
            None => checkout.keep_snapshot(&sent.id, &snapshots)?,
            Some(scratch) if bytes > CODE_BYTES.max as u64 => {
                let commits = [&snapshots[..], &[head]].concat();
                let known = Known { commits, snapshots, allows_deltas: false };
                let mut file = tempfile::tempfile_in(scratch).map_err(disk)?;
                checkout.pack_snapshot(&sent, &known, &mut Writer::new(&mut file))?;
            }
            Some(_) => {}
        }

        let named = |path: &BString| below(&sent.folder, path).to_string();
        self.report
            .untracked
            .extend(unstaged.untracked.iter().filter(|path| !refused.contains(path)).map(named));
        self.report
            .withheld
            .extend(withheld.iter().chain(&unstaged.unreadable).chain(&refused).map(named));
        self.report.repositories.extend(unstaged.repositories.iter().map(named));
        self.report.is_merging |= is_merging;
        Ok((sent.id, state))
    }
}
