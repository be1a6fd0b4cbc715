//! Reading and writing commits and other objects.

use bstr::ByteSlice;
use envlink_policy::{Error, ObjectId, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::reader::Object;
use super::{Git, disk, file_of, input_of, unreadable};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) name: String,
    pub(crate) email: String,
}

impl Git {
    pub(crate) fn tree_of(&self, commit: &ObjectId) -> Result<ObjectId> {
        self.find(&format!("{commit}^{{tree}}"))?.ok_or_else(|| missing(commit))
    }

    /// The commit that the tree of `commit` has for the submodule at `path`.
    pub(crate) fn submodule_in(&self, commit: &ObjectId, path: &[u8]) -> Result<Option<ObjectId>> {
        self.resolve(&format!("{commit}:{}", path.as_bstr()))
    }

    /// `None` if it is not there.
    pub(crate) fn size_of(&self, id: &ObjectId) -> Result<Option<u64>> {
        Ok(self.object(id.as_str())?.map(|object| object.size))
    }

    pub(super) fn object(&self, revision: &str) -> Result<Option<Object>> {
        self.known.reader.read(self, revision)
    }

    pub(crate) fn has_commit(&self, commit: &ObjectId) -> Result<bool> {
        Ok(self.find(&format!("{commit}^{{commit}}"))?.as_ref() == Some(commit))
    }

    pub(crate) fn is_ancestor(&self, ancestor: &ObjectId, of: &ObjectId) -> Result<bool> {
        let args = ["merge-base", "--is-ancestor", ancestor.as_str(), of.as_str()];
        Ok(ancestor == of || self.succeeds(&args)?)
    }

    /// Those of `ids` that are commits here. A partial clone does not try to fetch the others.
    pub(crate) fn commits_among<'a>(
        &self,
        ids: impl IntoIterator<Item = &'a ObjectId>,
    ) -> Result<Vec<ObjectId>> {
        let mut commits = Vec::new();
        let args = ["rev-list", "--no-walk", "--ignore-missing", "--missing=allow-any", "--stdin"];
        self.lines(&args, input_of(ids)?, |commit| commit.parse().map(|id| commits.push(id)))?;
        Ok(commits)
    }

    /// Gives `each` the content of those of `ids` that it has.
    pub(crate) fn read_objects<'a>(
        &self,
        ids: impl IntoIterator<Item = &'a ObjectId>,
        mut each: impl FnMut(ObjectId, Vec<u8>),
    ) -> Result<()> {
        self.stream(&["cat-file", "--batch", "--buffer"], Some(input_of(ids)?), |objects| {
            while !objects.fill_buf().map_err(disk)?.is_empty() {
                if let Some(Object { id, content, .. }) = Object::next(objects).map_err(disk)? {
                    let content = content.ok_or_else(|| too_large(&id))?;
                    each(id, content);
                }
            }
            Ok(())
        })
    }

    /// The headers and the message of a commit.
    pub(crate) fn read_commit(&self, commit: &ObjectId) -> Result<(Vec<u8>, Vec<u8>)> {
        let object = self.object(commit.as_str())?.ok_or_else(|| missing(commit))?;
        let object = object.content.ok_or_else(|| too_large(commit))?;
        let (headers, message) = object.split_once_str("\n\n").unwrap_or((&object, b""));
        Ok((headers.to_owned(), message.to_owned()))
    }

    /// The commits at which a shallow clone's history is cut off.
    pub(crate) fn shallow_commits(&self) -> Result<Vec<ObjectId>> {
        let listed =
            std::fs::read_to_string(self.common_dir()?.join("shallow")).unwrap_or_default();
        listed.lines().map(str::parse).collect()
    }

    /// The author that the user has configured.
    pub(crate) fn user(&self) -> Result<Option<Identity>> {
        let git = self.clone().setting("user.useConfigOnly=true");
        let said = git.attempt(&["var", "GIT_AUTHOR_IDENT"])?.stdout;
        Ok(said.to_str_lossy().split_once(" <").and_then(|(name, rest)| {
            Some(Identity { name: name.to_owned(), email: rest.split_once('>')?.0.to_owned() })
        }))
    }

    pub(crate) fn commit(
        &self,
        tree: &ObjectId,
        parents: &[&ObjectId],
        message: &str,
    ) -> Result<ObjectId> {
        self.commit_as(None, tree, parents, message)
    }

    /// Without a `user`, the commit is envlink's.
    pub(crate) fn commit_as(
        &self,
        user: Option<&Identity>,
        tree: &ObjectId,
        parents: &[&ObjectId],
        message: &str,
    ) -> Result<ObjectId> {
        let mut args = vec!["commit-tree", "--no-gpg-sign", tree.as_str()];
        args.extend(parents.iter().flat_map(|parent| ["-p", parent.as_str()]));
        let (name, email) =
            user.map_or(("envlink", "envlink@invalid"), |own| (&own.name, &own.email));
        let git = (self.clone())
            .with("GIT_AUTHOR_NAME", name)
            .with("GIT_AUTHOR_EMAIL", email)
            .with("GIT_COMMITTER_NAME", name)
            .with("GIT_COMMITTER_EMAIL", email);
        git.bytes_with_input(&args, input_of([message])?)?.to_str_lossy().trim().parse()
    }

    /// A commit with the author, committer and message of `original`. Its signature is dropped, since it would be invalid.
    pub(crate) fn recommit(
        &self,
        original: &ObjectId,
        tree: &ObjectId,
        parents: &[ObjectId],
    ) -> Result<ObjectId> {
        let (headers, message) = self.read_commit(original)?;
        let mut object = format!("tree {tree}\n").into_bytes();
        object.extend(parents.iter().flat_map(|parent| format!("parent {parent}\n").into_bytes()));
        let is_kept = |line: &&[u8]| {
            ["author ", "committer ", "encoding "].iter().any(|name| line.starts_with_str(name))
        };
        object.extend(
            headers.split_str("\n").filter(is_kept).flat_map(|line| [line, b"\n"].concat()),
        );
        object.extend([b"\n", &message[..]].concat());
        // Its headers were checked when it arrived.
        let args = ["hash-object", "-t", "commit", "-w", "--literally", "--stdin"];
        self.bytes_with_input(&args, file_of(&object)?)?.to_str_lossy().trim().parse()
    }

    /// A commit whose message is `subject`, and then `data` as JSON.
    pub(crate) fn commit_with_data(
        &self,
        tree: &ObjectId,
        parents: &[&ObjectId],
        subject: &str,
        data: &impl Serialize,
    ) -> Result<ObjectId> {
        let data = serde_json::to_string(data).map_err(|cause| disk(cause.into()))?;
        self.commit(tree, parents, &format!("{subject}\n\n{data}"))
    }

    /// `None` if the commit has another subject.
    pub(crate) fn data_of<T: DeserializeOwned>(
        &self,
        commit: &ObjectId,
        subject: &str,
    ) -> Result<Option<T>> {
        data_in(&self.read_commit(commit)?.1, subject)
    }

    pub(crate) fn subject_of(&self, commit: &ObjectId) -> Result<String> {
        Ok(self.read_commit(commit)?.1.to_str_lossy().lines().next().unwrap_or_default().to_owned())
    }
}

pub(crate) fn data_in<T: DeserializeOwned>(message: &[u8], subject: &str) -> Result<Option<T>> {
    let data = message.strip_prefix(format!("{subject}\n\n").as_bytes());
    data.map(|data| serde_json::from_slice(data).map_err(|_| unreadable())).transpose()
}

fn missing(commit: &ObjectId) -> Error {
    Error::invalid(format!("the commit {commit} is missing from the repository"))
}

fn too_large(commit: &ObjectId) -> Error {
    Error::invalid(format!("the commit {commit} is too large to read"))
}
