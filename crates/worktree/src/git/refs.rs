//! Reading and writing refs.

use envlink_policy::{ObjectId, Result};

use super::{Git, input};

impl Git {
    /// The object that `revision` names, if it is there.
    pub(crate) fn find(&self, revision: &str) -> Result<Option<ObjectId>> {
        Ok(self.object(revision)?.map(|object| object.id))
    }

    /// The id that `revision` stands for, whether or not that object is there.
    pub(crate) fn resolve(&self, revision: &str) -> Result<Option<ObjectId>> {
        let output = self.attempt(&["rev-parse", "--quiet", "--verify", revision])?;
        Ok(String::from_utf8_lossy(&output.stdout).trim().parse().ok())
    }

    /// The ref that the symbolic ref `name` points to.
    pub(crate) fn target_of(&self, name: &str) -> Result<Option<String>> {
        self.answer(&["symbolic-ref", "--quiet", name])
    }

    pub(crate) fn set_ref(&self, name: &str, commit: &ObjectId) -> Result<()> {
        self.bytes(&["update-ref", "--no-deref", name, commit.as_str()]).map(drop)
    }

    /// As [`Self::set_ref`], unless it is at `commit` or past it.
    pub(crate) fn advance_ref(&self, name: &str, commit: &ObjectId) -> Result<()> {
        match self.find(name)? {
            Some(old) if self.is_ancestor(commit, &old)? => Ok(()),
            _ => self.set_ref(name, commit),
        }
    }

    /// The refs at or below `prefix` with their objects, in the order of `sort`.
    pub(crate) fn refs(&self, prefix: &str, sort: &str) -> Result<Vec<(String, ObjectId)>> {
        self.refs_where(&[&format!("--sort={sort}"), prefix])
    }

    /// `arguments` are those of `git for-each-ref`.
    pub(crate) fn refs_where(&self, arguments: &[&str]) -> Result<Vec<(String, ObjectId)>> {
        let list = ["for-each-ref", "--format=%(refname) %(objectname)"];
        let listed = self.text(&[&list, arguments].concat())?;
        let pairs = listed.lines().filter_map(|line| line.split_once(' '));
        pairs.map(|(name, id)| Ok((name.to_owned(), id.parse()?))).collect()
    }

    pub(crate) fn set_refs<'a>(
        &self,
        refs: impl IntoIterator<Item = (impl AsRef<str>, &'a ObjectId)>,
    ) -> Result<()> {
        self.update_refs(
            refs.into_iter().map(|(name, id)| format!("update {}\0{id}\0", name.as_ref())),
        )
    }

    pub(crate) fn delete_refs(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        self.update_refs(names.into_iter().map(|name| format!("delete {name}\0")))
    }

    fn update_refs(&self, commands: impl Iterator<Item = String>) -> Result<()> {
        let commands = Vec::from_iter(commands);
        if commands.is_empty() {
            return Ok(());
        }
        let args = ["update-ref", "--no-deref", "-z", "--stdin"];
        self.bytes_with_input(&args, input(commands, 0)?).map(drop)
    }

    /// The branches that any working tree of the repository has checked out.
    pub(crate) fn checked_out(&self) -> Result<Vec<String>> {
        let listed = self.text(&["worktree", "list", "--porcelain"])?;
        Ok(listed
            .lines()
            .filter_map(|line| line.strip_prefix("branch "))
            .map(String::from)
            .collect())
    }
}
