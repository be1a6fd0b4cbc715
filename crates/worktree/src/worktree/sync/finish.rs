//! Carrying out a sync. Every step can be repeated.

use std::fs;

use envlink_platform::files::remove_all;
use envlink_policy::{ObjectId, Result};
use serde::{Deserialize, Serialize};

use crate::apply::swap::Swap;
use crate::git::{Git, disk};
use crate::tree::PathChange;
use crate::worktree::child_git::{ChildGit, ChildRefs};
use crate::worktree::repository::{COLLECTED, Repository};
use crate::worktree::{Worktree, append};
use crate::{Checkout, Mirror};

/// A file in the node's git directory, for as long as a sync is under way.
const PLAN: &str = "sync.json";

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) earlier: ObjectId,
    pub(super) context: ObjectId,
    pub(super) run: u32,
    /// Before and after: a tree of the files, and the child's `HEAD` in each repository.
    pub(super) files: [ObjectId; 2],
    pub(super) heads: Vec<[ObjectId; 2]>,
    /// The positions of the ignored files to write.
    pub(super) included: Vec<usize>,
}

impl Worktree {
    pub(super) fn carry_out(&self, plan: &Plan, swap: Swap) -> Result<()> {
        let text = serde_json::to_vec(plan).map_err(|cause| disk(cause.into()))?;
        envlink_platform::private::write(&self.own.join(PLAN), &text).map_err(disk)?;
        swap.execute()?;
        self.finish(plan)
    }

    /// Call before the child's work is read. Halfway through, the caller's edits would pass for the child's.
    pub(in crate::worktree) fn finish_interrupted_sync(&self) -> Result<()> {
        let Ok(text) = fs::read(self.own.join(PLAN)) else { return Ok(()) };
        let plan: Plan = serde_json::from_slice(&text).map_err(|cause| disk(cause.into()))?;
        let [before, after] = &plan.files;
        Swap::back(&Checkout::with_git(self.git.clone().working_in(&self.top)), after, before)?
            .execute()?;
        self.finish(&plan)
    }

    fn finish(&self, Plan { earlier, context, run, heads, included, .. }: &Plan) -> Result<()> {
        let old = self.repositories(earlier)?;
        let new = self.repositories(context)?;
        let paths = new[0].context.included.iter().enumerate();
        self.place_included(
            &self.top,
            context,
            paths.filter(|(position, _)| included.contains(position)),
        )?;
        for ((old, new), heads) in old.iter().zip(&new).zip(heads) {
            if let Some(child) = ChildGit::of(new)? {
                new.update_child(old, &child, heads)?;
            }
            new.write_git_files(&new.own, "".as_ref())?;
            if old.last_collected()? == old.context.state {
                new.bare().set_ref(COLLECTED, &new.context.state)?;
            }
        }
        self.mirror
            .git
            .set_ref(&format!("{}/{run}", Mirror::synced_refs(self.thread.as_str())), context)?;
        self.synced.lock().take();
        self.recheck_setup()?;
        remove_all(&self.own.join(PLAN)).map_err(disk)
    }
}

impl Repository<'_> {
    /// Gives the child's repository this context in place of that of `old`.
    fn update_child(
        &self,
        old: &Self,
        child: &ChildGit<'_>,
        [before, after]: &[ObjectId; 2],
    ) -> Result<()> {
        let (git, context) = (&self.git, &self.context);
        // The rest is for the owner's shared paths, or is the child's own.
        let rules = fs::read(child.folder.join("info/exclude")).unwrap_or_default();
        self.write_git_files(&self.worktree.top, &self.child_git_dir)?;
        append(
            &child.folder.join("info/exclude"),
            rules.strip_prefix(old.context.ignore_rules.as_bytes()).unwrap_or(&rules),
        )?;

        let writer = Git::private(&child.folder).setting("core.logAllRefUpdates=false");
        // With settings that git cannot read, it fails again below.
        let writer = writer.clone().without_programs().unwrap_or(writer);
        // A lock that the child has left must not keep its work from coming back.
        if self.move_refs(old, &writer, &child.refs, after).is_err() {
            fs::write(child.folder.join("HEAD"), format!("{after}\n")).map_err(disk)?;
        }

        let Ok(index) = child.copy_index() else { return Ok(()) };
        let committed = git.changed_paths(&context.head, after)?;
        let mut changes = git.changes(before, after)?;
        changes.extend(
            git.changes(&old.context.index, &context.index)?
                .into_iter()
                .filter(|change| !committed.contains(&change.path)),
        );
        let changes = std::collections::BTreeMap::from_iter(changes.iter().map(PathChange::after));
        match index.set(changes) {
            Ok(()) => index.save_as(&child.folder.join("index")),
            // The child has damaged it, and its files count without it.
            Err(_) => Ok(()),
        }
    }

    /// Only the refs that the child has left as it got them follow the caller's. `HEAD` goes to `head`.
    fn move_refs(
        &self,
        old: &Self,
        child: &Git,
        actual: &ChildRefs,
        head: &ObjectId,
    ) -> Result<()> {
        let was = old.context.refs_with(&old.context.head);
        let now = self.context.refs_with(&self.context.head);
        let current = child.target_of("HEAD")?;
        let follows = current == old.context.refs.branch;
        let is_callers = |name: &&String| {
            (follows && current.as_ref() == Some(name))
                || actual.get(*name).is_none_or(|id| was.get(name) == Some(&id))
        };
        child.set_ref("HEAD", head)?;
        child.delete_refs(
            was.keys().copied().filter(|name| !now.contains_key(name)).filter(is_callers).cloned(),
        )?;
        child.set_refs(
            now.iter().filter(|(name, _)| is_callers(name)).map(|(name, id)| (name, *id)),
        )?;
        self.set_default_branches(child)?;

        let branch = if follows {
            self.context.refs.branch.as_ref().filter(is_callers)
        } else {
            current.as_ref()
        };
        let Some(branch) = branch else { return Ok(()) };
        child.set_ref(branch, head)?;
        child.bytes(&["symbolic-ref", "HEAD", branch]).map(drop)
    }
}
