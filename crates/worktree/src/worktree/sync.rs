//! Merging a caller's newer working tree into its child's.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use bstr::BString;
use envlink_policy::{Code, Error, ObjectId, Result};

use super::repository::{COLLECTED, Repository};
use super::{Worktree, append};
use crate::apply::swap::{Exchange, Swap};
use crate::git::disk;
use crate::index::Index;
use crate::merge::Merged;
use crate::paths::{Files, below, listing, make_way};
use crate::replay::Replay;
use crate::rewrite::Rewritten;
use crate::tree::PathChange;
use crate::working_tree::WorkingTree;
use crate::{Checkout, Mirror};

impl Worktree {
    /// Gives it the snapshot `context` for `run` and those after it, with the child's work on top. Call it
    /// after [`Self::begin_run`]. On a conflict, nothing is changed.
    pub fn sync(&self, context: &ObjectId, run: u32) -> Result<()> {
        self.mirror.check_received(context)?;
        let (old, new) = (self.repositories(&self.context_in(None)?)?, self.repositories(context)?);
        let is_in = |all: &[Repository<'_>], one: &Repository<'_>| {
            all.iter().any(|own| own.folder == one.folder)
        };
        let is_gone = |own: &Repository<'_>| {
            !own.folder.is_empty()
                && !Files::new(&self.top, []).has_folder(&below(&own.folder, ".git"))
        };
        let differing = old
            .iter()
            .chain(&new)
            .filter(|own| !is_in(&old, own) || !is_in(&new, own) || is_gone(own));
        refuse_submodules(differing.map(|own| own.folder.as_str().into()).collect())?;

        let (mut exchanges, mut conflicts) = (Vec::new(), Vec::new());
        for (old, new) in old.iter().zip(&new) {
            let (ours, from) = (old.last_collected()?, new.merge_base(old));
            let Merged { tree, conflicts: paths } =
                new.git.merge(&ours, from, &new.context.state)?;
            conflicts.extend(paths.iter().flatten().map(|path| below(&new.folder, path)));
            conflicts.extend(paths.filter(Vec::is_empty).map(|_| below(&new.folder, ".")));
            let changes =
                new.git.changes(&ours, &tree)?.into_iter().filter(PathChange::has_submodule);
            refuse_submodules(changes.map(|change| below(&new.folder, change.path)).collect())?;
            exchanges.push(Exchange {
                git: old.git.clone(),
                folder: new.folder.clone(),
                ours,
                merged: tree,
            });
        }
        if let Some(names) = listing(&conflicts).summary() {
            let message = format!(
                "your edits conflict with the child's in {names}, so nothing was changed or run"
            );
            return Err(Error::new(Code::RequestConflict, message)
                .help("send the message without syncing, or apply the child's changes and resolve the conflict first"));
        }

        let (mut replayed, mut heads) = (Rewritten::new(), Vec::new());
        for (old, new) in old.iter().zip(&new).rev() {
            heads.push(new.replay_child_commits(old, &mut replayed)?);
        }
        let own = Checkout::with_git(old[0].git.clone());
        Swap::to_merged(&own, &old[0].last_collected()?, &exchanges)?.execute()?;
        self.place_included(&self.top, context, &new[0].context.included)?;
        for ((old, new), (before, after)) in old.iter().zip(&new).zip(heads.into_iter().rev()) {
            new.move_child(old, &before, &after)?;
        }
        self.mirror.git.set_ref(&format!("{}/{run}", Mirror::synced_refs(&self.name())), context)
    }
}

impl Repository<'_> {
    /// The caller may not have known of the latest sync yet.
    fn merge_base<'b>(&'b self, old: &'b Self) -> &'b ObjectId {
        let update =
            self.context.update.as_ref().filter(|update| update.follows == old.context.state);
        update.map_or(&old.context.state, |update| &update.merge_base)
    }

    /// Returns the child's `HEAD`, and what that becomes on top of the caller's new one.
    fn replay_child_commits(
        &self,
        old: &Self,
        replayed: &mut Rewritten,
    ) -> Result<(ObjectId, ObjectId)> {
        let (last, from, onto) = (old.last_collected()?, &old.context.head, &self.context.head);
        let head = if last == old.context.state {
            from.clone()
        } else {
            WorkingTree::of(&self.git, &last)?.head
        };
        if from == onto {
            return Ok((head.clone(), head));
        }
        let mut replay = Replay::onto(&self.git, onto.clone(), replayed);
        for commit in self.git.commits_to_replay(&head, from, onto)? {
            // The files have merged, so the changes of a commit that does not fit stay, uncommitted.
            drop(replay.pick(&commit)?);
        }
        Ok((head, replay.tip))
    }

    /// Updates the child's refs and index for this context. Its `HEAD` goes from `before` to `after`.
    fn move_child(&self, old: &Self, before: &ObjectId, after: &ObjectId) -> Result<()> {
        let (git, context) = (&self.git, &self.context);
        let rules = fs::read(self.top.join(".git/info/exclude")).unwrap_or_default();
        self.write_git_files(&self.own, Path::new(""))?;
        self.write_git_files(&self.top, Path::new(".git"))?;
        // The rest is for the owner's shared paths, or is the child's own.
        let own_rules = rules.strip_prefix(old.context.ignore_rules.as_bytes()).unwrap_or(&rules);
        append(&self.top.join(".git/info/exclude"), own_rules)?;
        // The replayed commits are in the node's git directory.
        append(
            &self.top.join(".git/objects/info/alternates"),
            &[b"\n", self.own.join("objects").as_os_str().as_encoded_bytes()].concat(),
        )?;

        let child = Checkout::at(&self.top).untrusted()?.git.with("GIT_DIR", self.top.join(".git"));
        let branch = child.target_of("HEAD")?;
        let outdated =
            old.context.refs.others.keys().filter(|name| !context.refs.others.contains_key(*name));
        child.delete_refs(outdated.filter(|name| branch.as_ref() != Some(name)).cloned())?;
        match branch {
            // It stays on a branch that it has made.
            Some(own) if old.context.refs.branch.as_ref() != Some(&own) => {
                self.set_child_refs(&child, &context.head)?;
                child.set_ref(&own, after)?;
                child.bytes(&["symbolic-ref", "HEAD", &own])?;
            }
            _ => self.set_child_refs(&child, after)?,
        }

        let index = Index::copy_of(git.clone(), &self.top.join(".git/index"))?;
        let (committed, staged) = (
            git.changed_paths(&context.head, after)?,
            git.changes(&old.context.index, &context.index)?,
        );
        index.set(git.changes(before, after)?.iter().map(PathChange::after))?;
        index.set(
            staged.iter().filter(|change| !committed.contains(&change.path)).map(PathChange::after),
        )?;
        make_way(&self.top, Path::new(".git/index.new"))?;
        index.save_as(&self.top.join(".git/index"))?;

        if old.last_collected()? == old.context.state {
            git.set_ref(COLLECTED, &context.state)?;
        }
        fs::write(self.own.join("info/attributes"), self.attributes()).map_err(disk)?;
        fs::write(make_way(&self.top, Path::new(".git/info/attributes"))?, self.attributes())
            .map_err(disk)
    }
}

fn refuse_submodules(folders: BTreeSet<BString>) -> Result<()> {
    let Some(names) = listing(&folders).summary() else { return Ok(()) };
    let message = format!(
        "the submodule {names} is in only one of your tree and the child's, so nothing was changed or run"
    );
    Err(Error::new(Code::RequestConflict, message)
        .help("apply the child's changes, and start a new task"))
}
