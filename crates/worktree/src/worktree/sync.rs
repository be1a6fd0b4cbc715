//! Merging a caller's newer working tree into its child's.
//!
//! First the outcome is worked out, writing only objects. It is recorded before any file changes, so that
//! `finish` can be repeated after a crash.

mod finish;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use envlink_crypto::measure;
use envlink_platform::files::open_regular_file;
use envlink_policy::{Code, Error, Listing, ObjectId, Result};

use self::finish::Plan;
use super::Worktree;
use super::child_git::ChildGit;
use super::repository::Repository;
use crate::Checkout;
use crate::apply::swap::{Exchange, Swap};
use crate::merge::Merged;
use crate::paths::{below, listing};
use crate::replay::Replay;
use crate::rewrite::Rewritten;

#[derive(Default)]
pub struct Synced {
    /// The subjects of the child's commits that did not fit on the caller's new ones. Their changes stay,
    /// uncommitted.
    pub dropped: Listing,
    pub has_changed_files: bool,
}

impl Worktree {
    /// Gives it the snapshot `context` for `run` and those after it, with the child's work on top. Call it
    /// after [`Self::begin_run`]. On a conflict, nothing is changed.
    pub fn sync(&self, context: &ObjectId, run: u32) -> Result<Synced> {
        self.mirror.check_received(context)?;
        let earlier = self.context_in(None)?;
        let old = self.repositories(&earlier)?;
        let new = self.repositories(context)?;
        let folders = |all: &[Repository<'_>]| {
            BTreeSet::from_iter(all.iter().map(|one| BString::from(one.folder.as_str())))
        };
        refuse_submodules(&folders(&old) ^ &folders(&new))?;

        let (included, mut conflicts) =
            self.newer_included([&earlier, context], [&old[0], &new[0]]);
        let mut exchanges = Vec::new();
        for (old, new) in old.iter().zip(&new) {
            exchanges.push(new.merge_with_child(old, &mut conflicts)?);
        }
        if let Some(names) = listing(&conflicts).summary() {
            let help = "send the message without syncing, or apply the child's changes and resolve the conflict first";
            return Err(refusal(format!("your edits conflict with the child's in {names}"), help));
        }

        let (mut replayed, mut dropped) = (Rewritten::new(), Listing::default());
        let mut heads = Vec::new();
        for (old, new) in old.iter().zip(&new).rev() {
            heads.insert(0, new.replay_child_commits(old, &mut replayed, &mut dropped)?);
        }
        let swap = Swap::to_merged(
            &Checkout::with_git(old[0].git.clone()),
            &old[0].last_collected()?,
            &exchanges,
        )?;
        let files = [swap.from.clone(), swap.to.clone()];
        let mut has_changed_files = !included.is_empty();
        for Exchange { git, ours, merged, .. } in &exchanges {
            has_changed_files |= git.tree_of(ours)? != *merged;
        }
        self.carry_out(
            &Plan { earlier, context: context.clone(), run, files, heads, included },
            swap,
        )?;
        // A worktree that is not touched after it is ready counts as last collected.
        if !self.is_ready() {
            self.collect_changes()?;
        }
        Ok(Synced { dropped, has_changed_files })
    }

    /// The positions of the ignored files that the caller has changed or added, and the paths of those that
    /// the child has changed too.
    fn newer_included(
        &self,
        [earlier, context]: [&ObjectId; 2],
        [old, new]: [&Repository<'_>; 2],
    ) -> (Vec<usize>, Vec<BString>) {
        let hash = |file: PathBuf| open_regular_file(&file).and_then(measure).ok();
        let kept = |context, position: usize| {
            File::open(self.mirror.files_of(context).join(position.to_string()))
                .and_then(measure)
                .ok()
        };
        let (mut newer, mut conflicts) = (Vec::new(), Vec::new());
        for (position, path) in new.context.included.iter().enumerate() {
            let was = old
                .context
                .included
                .iter()
                .position(|other| other == path)
                .and_then(|at| kept(earlier, at));
            let (callers, childs) = (kept(context, position), hash(self.top.join(Path::new(path))));
            if callers != was && callers != childs {
                newer.push(position);
                conflicts.extend((childs != was).then(|| path.as_str().into()));
            }
        }
        (newer, conflicts)
    }
}

impl Repository<'_> {
    /// `old` is the same repository with the context that it has now.
    fn merge_with_child(&self, old: &Self, conflicts: &mut Vec<BString>) -> Result<Exchange> {
        if !old.top.is_dir() || ChildGit::of(old)?.is_none() {
            let message =
                format!("the child has removed or redirected {}", below(&self.folder, ".git"));
            return Err(refusal(message, START_NEW_TASK));
        }
        // The caller may not have known of the latest sync yet.
        let update =
            self.context.update.as_ref().filter(|update| update.follows == old.context.state);
        let from = update.map_or(&old.context.state, |update| &update.merge_base);
        let ours = old.last_collected()?;
        let Merged { tree, conflicts: paths } = self.git.merge(&ours, from, &self.context.state)?;
        conflicts.extend(paths.iter().flatten().map(|path| below(&self.folder, path)));

        let changes =
            self.git.changes(&ours, &tree)?.into_iter().filter(|change| change.has_submodule());
        refuse_submodules(changes.map(|change| below(&self.folder, change.path)).collect())?;
        Ok(Exchange { git: old.git.clone(), folder: self.folder.clone(), ours, merged: tree })
    }

    /// Returns the child's `HEAD`, and what that becomes on top of the caller's new one.
    fn replay_child_commits(
        &self,
        old: &Self,
        replayed: &mut Rewritten,
        dropped: &mut Listing,
    ) -> Result<[ObjectId; 2]> {
        let (git, from, onto) = (&self.git, &old.context.head, &self.context.head);
        let head = old.working_tree(&old.last_collected()?)?.head;
        if from == onto {
            return Ok([head.clone(), head]);
        }
        let mut replay = Replay::onto(git, onto.clone(), replayed);
        for commit in git.commits_to_replay(&head, from, onto)? {
            if replay.pick(&commit)?.is_some() {
                let subject = git.subject_of(&commit)?;
                // The caller may have it already, without its untracked files.
                let callers = git.bytes(&["log", "--format=%s", &format!("{from}..{onto}")])?;
                dropped.extend(
                    Some(subject)
                        .filter(|subject| callers.lines().all(|line| line != subject.as_bytes())),
                );
            }
        }
        Ok([head, replay.tip])
    }
}

const START_NEW_TASK: &str = "apply the child's changes, and start a new task";

fn refuse_submodules(folders: BTreeSet<BString>) -> Result<()> {
    let Some(names) = listing(&folders).summary() else { return Ok(()) };
    Err(refusal(
        format!("the submodule {names} is in your tree or the child's, but not in both"),
        START_NEW_TASK,
    ))
}

fn refusal(cause: String, help: &str) -> Error {
    Error::new(Code::RequestConflict, format!("{cause}, so nothing was changed or run")).help(help)
}
