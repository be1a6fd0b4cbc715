//! What a child's repository takes from its caller's besides the files.
//!
//! It travels as the message of a commit, whose parents are all the commits that it names. One id
//! therefore stands for everything that was sent, submodules included.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;
use envlink_policy::limits::{IGNORE_RULES, INCLUDED_FILES, SUBMODULES};
use envlink_policy::{Error, ObjectId, Result};
use serde::{Deserialize, Serialize};

use crate::git::{Git, Identity, data_in};

const SUBJECT: &str = "envlink: the context of a task";

/// Mirrors keep this for as long as their threads, so a field that is added needs a default.
#[derive(Serialize, Deserialize)]
pub(crate) struct Context {
    /// The caller's [working tree](crate::working_tree), its `HEAD`, and a commit of its index.
    pub(crate) state: ObjectId,
    pub(crate) head: ObjectId,
    pub(crate) index: ObjectId,
    pub(crate) refs: Refs,
    pub(crate) user: Option<Identity>,
    /// The length of a short id, which git takes from the number of objects.
    pub(crate) abbrev: Option<usize>,
    pub(crate) shallow: Vec<ObjectId>,
    pub(crate) is_partial: bool,
    pub(crate) uses_lfs: bool,
    /// The ignore rules that no tree carries.
    pub(crate) ignore_rules: String,
    /// The ignored files that go along. Their content is in no commit.
    pub(crate) included: Vec<String>,
    /// Gives each task with such files a context of its own, under which they are kept.
    pub(crate) nonce: Option<[u8; 8]>,
    /// The context of each submodule that is checked out, by its path.
    pub(crate) submodules: BTreeMap<String, ObjectId>,
    pub(crate) update: Option<Update>,
}

/// All names are whole ones, such as `refs/heads/main`.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Refs {
    /// `None` if `HEAD` is detached.
    pub(crate) branch: Option<String>,
    pub(crate) upstream: Option<Upstream>,
    /// The `HEAD` of the upstream's remote and of `origin`, each with the ref that it points to.
    pub(crate) default_branches: BTreeMap<String, String>,
    /// The upstream, the default branch, and the tags that describe `HEAD`.
    pub(crate) others: BTreeMap<String, ObjectId>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Upstream {
    /// `.` for a branch of the same repository.
    pub(crate) remote: String,
    /// Its name there, and here.
    pub(crate) merge: String,
    pub(crate) tracking: String,
}

/// How a working tree relates to the one that its child has had so far.
#[derive(Serialize, Deserialize)]
pub(crate) struct Update {
    pub(crate) follows: ObjectId,
    /// `follows`, with the child's changes that the caller has applied since.
    pub(crate) merge_base: ObjectId,
}

/// One repository of those that were sent.
pub(crate) struct Sent {
    /// From the top of the outermost, whose own is empty.
    pub(crate) folder: String,
    /// The same, as the path of each submodule on the way.
    pub(crate) nesting: Vec<String>,
    pub(crate) id: ObjectId,
    pub(crate) context: Context,
}

impl Context {
    pub(crate) fn commit(&self, git: &Git) -> Result<ObjectId> {
        let branches = self.refs.others.iter().filter(|(name, _)| !is_tag(name)).map(|(_, id)| id);
        let merge_base = self.update.iter().map(|update| &update.merge_base);
        let parents =
            BTreeSet::from_iter(branches.chain(merge_base).chain([&self.state, &self.index]));
        git.commit_with_data(&git.tree_of(&self.state)?, &Vec::from_iter(parents), SUBJECT, self)
    }

    /// Any other commit stands for a clean checkout of itself, as format 1 sent it.
    pub(crate) fn of(git: &Git, commit: &ObjectId) -> Result<Self> {
        if let Some::<Self>(context) = git.data_of(commit, SUBJECT)? {
            return context.check().map(|()| context);
        }
        Ok(Self {
            state: commit.clone(),
            head: commit.clone(),
            index: commit.clone(),
            refs: Refs { branch: Some("refs/heads/delegated".into()), ..Refs::default() },
            user: None,
            abbrev: None,
            shallow: git.shallow_commits()?,
            is_partial: false,
            uses_lfs: false,
            ignore_rules: String::new(),
            included: Vec::new(),
            nonce: None,
            submodules: BTreeMap::new(),
            update: None,
        })
    }

    /// The commits whose files a child's git reads.
    pub(crate) fn checked_out(&self) -> [&ObjectId; 3] {
        [&self.state, &self.index, &self.head]
    }

    /// Whether a child's git directory is the same for both.
    pub(crate) fn has_same_repository(&self, other: &Self) -> bool {
        (&self.head, &self.refs, &self.shallow) == (&other.head, &other.refs, &other.shallow)
            && (&self.ignore_rules, self.uses_lfs) == (&other.ignore_rules, other.uses_lfs)
    }

    /// The child's branches and tags, if its own branch is at `head`.
    pub(crate) fn refs_with<'a>(
        &'a self,
        head: &'a ObjectId,
    ) -> BTreeMap<&'a String, &'a ObjectId> {
        self.refs.others.iter().chain(self.refs.branch.iter().map(|name| (name, head))).collect()
    }

    /// The tags of those of `commits` that are contexts.
    pub(crate) fn tags_of_all(git: &Git, commits: &[ObjectId]) -> Result<BTreeSet<ObjectId>> {
        let mut tags = BTreeSet::new();
        git.read_objects(commits, |_, content| {
            let message = content.split_once_str("\n\n").unwrap_or_default().1;
            if let Ok(Some::<Self>(context)) = data_in(message, SUBJECT) {
                tags.extend(context.tags().cloned());
            }
        })?;
        Ok(tags)
    }

    /// A tag can be an object of its own, which no commit leads to.
    pub(crate) fn tags(&self) -> impl Iterator<Item = &ObjectId> {
        self.refs.others.iter().filter(|(name, _)| is_tag(name)).map(|(_, id)| id)
    }

    /// Git checks the rest of a name when it writes the ref.
    fn check(&self) -> Result<()> {
        IGNORE_RULES.check(self.ignore_rules.len())?;
        INCLUDED_FILES.check(self.included.len())?;
        let Refs { branch, upstream, default_branches, others } = &self.refs;
        let is_in = |name: &str, kinds: &[&str]| {
            kinds.iter().any(|kind| name.starts_with(&format!("refs/{kind}/")))
                && !name.contains(|c: char| c.is_ascii_control() || " :*".contains(c))
        };
        let is_upstream = |Upstream { remote, merge, tracking }: &Upstream| {
            is_in(merge, &["heads"])
                && others.contains_key(tracking)
                && is_in(&format!("refs/remotes/{remote}"), &["remotes"])
        };
        let is_right = branch.iter().all(|name| is_in(name, &["heads"]))
            && others.keys().all(|name| is_in(name, &["heads", "remotes", "tags"]))
            && default_branches
                .iter()
                .all(|(name, to)| is_in(name, &["remotes"]) && others.contains_key(to))
            && upstream.iter().all(is_upstream)
            && self.abbrev.iter().all(|length| (4..=40).contains(length));
        match is_right {
            true => Ok(()),
            false => Err(Error::invalid(
                "the code that arrived names a ref that is invalid or not allowed",
            )),
        }
    }
}

impl Sent {
    /// The repository with the context `id` and all its submodules, each before those that are in it.
    /// `git_in` gives the git that has the objects of a folder's repository.
    pub(crate) fn all(
        id: &ObjectId,
        mut git_in: impl FnMut(&str) -> Result<Git>,
    ) -> Result<Vec<Self>> {
        let (mut all, mut waiting) = (Vec::new(), vec![(Vec::new(), id.clone())]);
        while let Some((nesting, id)) = waiting.pop() {
            let folder = nesting.join("/");
            let context = Context::of(&git_in(&folder)?, &id)?;
            SUBMODULES.check(all.len() + waiting.len() + context.submodules.len())?;
            let inner = context.submodules.iter();
            waiting.extend(inner.map(|(path, id)| {
                ([&nesting[..], std::slice::from_ref(path)].concat(), id.clone())
            }));
            all.push(Self { folder, nesting, id, context });
        }
        Ok(all)
    }
}

fn is_tag(name: &str) -> bool {
    name.starts_with("refs/tags/")
}
