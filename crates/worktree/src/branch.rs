//! Putting a child's changes on a branch of its caller's, and on one of that name in each submodule that
//! it changed.

mod clean;
mod remove;
mod tidy;

pub use remove::BranchState;

use std::collections::BTreeSet;

use bstr::BString;
use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, Listing, ObjectId, Result};

use self::clean::Cleaner;
use crate::Checkout;
use crate::changes::Changed;
use crate::paths::{below, is_within, listing};
use crate::rewrite::Rewritten;
use crate::tree::PathChange;
use crate::working_tree::WorkingTree;

/// Each has a ref for each result branch, for as long as that exists: to the child's working tree, and
/// to where envlink left the branch.
pub(crate) const RESULTS: &str = "refs/envlink/results";
const TIPS: &str = "refs/envlink/tips";
/// The message of the commit with the caller's own edits.
pub(crate) const WORK_IN_PROGRESS: &str = "Work in progress, as it was delegated";

pub struct StoredChanges {
    pub branch: String,
    /// The files that a filter of the caller's applies to. Their changes are not on the branch.
    pub filtered: Listing,
}

/// What one repository's branch is to have.
pub(crate) struct Draft {
    pub(crate) changed: Changed,
    pub(crate) tip: ObjectId,
    filtered: BTreeSet<BString>,
}

/// What a result branch was last given.
struct Earlier {
    commit: ObjectId,
    tip: ObjectId,
}

impl Checkout {
    /// Refuses a name that a task's branch cannot have here.
    pub fn check_new_branch(&self, name: &str) -> Result<()> {
        let is_valid = self.git.succeeds(&["check-ref-format", &format!("refs/heads/{name}")])?;
        if !is_valid || name.starts_with('-') || ["HEAD", "@"].contains(&name) {
            return Err(Error::invalid(format!(
                "{} is not a valid name for a branch",
                quoted(name)
            )));
        }
        match self.branches_in_the_way(name)?.first() {
            None => Ok(()),
            Some(other) => Err(Error::new(
                Code::RequestConflict,
                format!("there is already a branch {}", quoted(other)),
            )
            .help("choose another name")),
        }
    }

    /// Puts imported changes on the first of `branches` that can move there without losing a commit of the
    /// user's or changing a checkout. What the child did not commit gets the message `title`.
    pub fn store_changes(
        &self,
        [base, commit]: [&ObjectId; 2],
        branches: &[String],
        title: &str,
    ) -> Result<StoredChanges> {
        let drafts = self.draft_branches(
            [base, commit],
            branches.first().map_or("", String::as_str),
            title,
        )?;
        let filtered = drafts
            .iter()
            .flat_map(|own| own.filtered.iter().map(|path| below(&own.changed.folder, path)));
        let filtered = listing(&Vec::from_iter(filtered));
        // Git cannot have both a branch `envlink` and branches under that name.
        let has_prefix = self.git.find("refs/heads/envlink")?.is_some();
        for name in branches {
            let branch =
                if has_prefix { name.replacen("envlink/", "envlink-", 1) } else { name.clone() };
            if drafts
                .iter()
                .try_fold(true, |fits, draft| Ok::<_, Error>(fits && draft.fits(&branch)?))?
            {
                drafts.iter().try_for_each(|draft| draft.store(&branch))?;
                return Ok(StoredChanges { branch, filtered });
            }
        }
        Err(Error::invalid(
            "the task's branch is checked out, or has commits that the task did not make",
        ))
    }

    /// Each submodule comes before the repository that it is in. `branch` may have earlier changes of the
    /// same child.
    pub(crate) fn draft_branches(
        &self,
        [base, commit]: [&ObjectId; 2],
        branch: &str,
        title: &str,
    ) -> Result<Vec<Draft>> {
        let (mut drafts, mut rewritten) = (Vec::new(), Rewritten::new());
        for changed in self.all_changed(base, commit)?.into_iter().rev() {
            let (tip, filtered) = draft(&changed, branch, title, &mut rewritten)?;
            rewritten.insert(changed.commit.clone(), tip.clone());
            drafts.push(Draft { changed, tip, filtered });
        }
        Ok(drafts)
    }

    /// The branch `name`, and those that git cannot have beside it.
    fn branches_in_the_way(&self, name: &str) -> Result<Vec<String>> {
        let first = format!("refs/heads/{}", name.split('/').next().unwrap_or(name));
        let names = self
            .git
            .refs(&first, "refname")?
            .into_iter()
            .map(|(own, _)| own.replacen("refs/heads/", "", 1));
        let name = name.as_bytes();
        Ok(names
            .filter(|own| is_within(own.as_bytes(), name) || is_within(name, own.as_bytes()))
            .collect())
    }
}

/// The child's commits, then the caller's edits that those lack, and then what the child did not commit.
fn draft(
    changed: &Changed,
    branch: &str,
    title: &str,
    rewritten: &mut Rewritten,
) -> Result<(ObjectId, BTreeSet<BString>)> {
    let git = &changed.checkout.git;
    let mut cleaner = Cleaner::new(changed)?;
    let head = cleaner.commits(rewritten)?;
    let files = cleaner.final_tree(rewritten)?;
    let user = git.user()?;
    let commit_on =
        |parent: ObjectId, tree: &ObjectId, message: &str| match git.tree_of(&parent)? == *tree {
            true => Ok(parent),
            false => git.commit_as(user.as_ref(), tree, &[&parent], message),
        };

    let mut title = title.to_owned();
    if let Some(earlier) = changed
        .earlier(branch)?
        .filter(|earlier| git.is_ancestor(&earlier.commit, &changed.commit) == Ok(true))
    {
        let earlier_head = WorkingTree::of(git, &earlier.commit)?.head;
        // A follow-up that made no commit adds one to what is there.
        if earlier_head == cleaner.result.head && git.is_ancestor(&changed.base, &earlier.commit)? {
            return Ok((commit_on(earlier.tip, &files, &title)?, cleaner.left_out));
        }
        // After a sync, what an earlier task left uncommitted keeps that task's title.
        let subject = git.subject_of(&earlier.tip)?;
        let is_title = subject != WORK_IN_PROGRESS && subject != git.subject_of(&earlier_head)?;
        let is_synced = !git.is_ancestor(&changed.base, &earlier.commit)?;
        if is_title && is_synced && !changed.checkout.all_applied()?.contains(&earlier.commit) {
            title = subject;
        }
    }
    let committed = git.changed_paths(&cleaner.sent.head, &head)?;
    let uncommitted = git.changed_paths(&head, &files)?;
    let mut edits = cleaner.callers_edits()?;
    edits.retain(|edit| uncommitted.contains(&edit.path) && !committed.contains(&edit.path));
    let with_edits = git.edit_tree(&head, edits.iter().map(PathChange::after))?;
    Ok((
        commit_on(commit_on(head, &with_edits, WORK_IN_PROGRESS)?, &files, &title)?,
        cleaner.left_out,
    ))
}

impl Changed {
    /// Whether its user has merged the branch with these changes into their own.
    pub(crate) fn is_merged(&self, branch: &str) -> Result<bool> {
        let earlier = self.earlier(branch)?.filter(|earlier| earlier.commit == self.commit);
        earlier.map_or(Ok(false), |earlier| {
            self.checkout.git.is_ancestor(&earlier.tip, &self.checkout.head()?)
        })
    }

    /// `None` unless `branch` has changes of the same child.
    fn earlier(&self, branch: &str) -> Result<Option<Earlier>> {
        let git = &self.checkout.git;
        let find = |prefix| self.checkout.git.find(&format!("{prefix}/{branch}"));
        let Some(at) = find("refs/heads")? else { return Ok(None) };
        let (commit, tip) = match (find(RESULTS)?, find(TIPS)?) {
            (Some(commit), Some(tip)) => (commit, tip),
            // Format 1 put the working tree itself on the branch.
            _ if at != self.base && git.is_ancestor(&self.base, &at)? => (at.clone(), at),
            _ => return Ok(None),
        };
        let is_same_child =
            git.is_ancestor(&commit, &self.commit)? || git.is_ancestor(&self.commit, &commit)?;
        Ok(is_same_child.then_some(Earlier { commit, tip }))
    }
}

impl Draft {
    fn fits(&self, branch: &str) -> Result<bool> {
        let (checkout, name) = (&self.changed.checkout, format!("refs/heads/{branch}"));
        let git = &checkout.git;
        let Some((earlier, at)) = self.changed.earlier(branch)?.zip(git.find(&name)?) else {
            return Ok(checkout.branches_in_the_way(branch)?.is_empty());
        };
        // A follow-up's changes can arrive first.
        if git.is_ancestor(&self.changed.commit, &earlier.commit)? {
            return Ok(true);
        }
        // The child has since committed or amended what the branch has. Nobody else has those commits.
        let is_replaceable = || {
            Ok::<_, Error>(
                at == earlier.tip
                    && git.refs_where(&[&format!("--contains={at}"), "refs/remotes"])?.is_empty(),
            )
        };
        Ok(!git.checked_out()?.contains(&name)
            && (git.is_ancestor(&at, &self.tip)? || is_replaceable()?))
    }

    fn store(&self, branch: &str) -> Result<()> {
        let Changed { checkout: Checkout { git, .. }, commit, .. } = &self.changed;
        match self.changed.earlier(branch)? {
            Some(earlier) if git.is_ancestor(commit, &earlier.commit)? => Ok(()),
            _ => {
                self.changed.checkout.forget_results()?;
                let refs = [("refs/heads", &self.tip), (TIPS, &self.tip), (RESULTS, commit)];
                git.set_refs(refs.map(|(prefix, id)| (format!("{prefix}/{branch}"), id)))
            }
        }
    }
}
