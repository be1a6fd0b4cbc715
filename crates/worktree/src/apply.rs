//! Bringing a child's changes into a working tree: all of them, or none.

use envlink_policy::text::one_line;
use envlink_policy::{Code, Error, ObjectId, Result, words};

use crate::Checkout;
use crate::git::{Git, checked};
use crate::snapshot::Staged;

impl Checkout {
    /// Merges the changes from `base` to `commit` with the working tree as it stands, and returns the
    /// paths that this changed. The index stays as it is.
    pub fn apply(&self, base: &ObjectId, commit: &ObjectId) -> Result<Vec<String>> {
        self.check_settled()?;
        let ours = Staged::new(self.git.clone(), None)?;
        let applied = format!("refs/envlink/applied/{base}");
        let mut merged = self.merge(&ours.tree, base, commit)?;
        // A follow-up may have changed the very lines that an earlier `apply` brought in.
        if merged.is_err()
            && let Some(earlier) = self.git.find(&applied)?
            && earlier != *commit
            && self.git.is_ancestor(&earlier, commit)?
        {
            merged = self.merge(&ours.tree, &earlier, commit)?.or(merged);
        }
        let merged = merged.map_err(|paths| conflict(&paths, commit))?;

        let (from, to) = (ours.tree.as_str(), merged.as_str());
        let changed = self.git.paths(&["diff-tree", "-r", "-z", "--name-only", from, to])?;
        // Git would write over a file that it ignores without a word.
        let mut in_the_way = self.git.paths(&[
            "diff-tree",
            "-r",
            "-z",
            "--name-only",
            "--diff-filter=A",
            from,
            to,
        ])?;
        let ignored = self.git.paths(&[
            "ls-files",
            "-z",
            "--others",
            "--ignored",
            "--exclude-standard",
            "--directory",
        ])?;
        in_the_way.retain(|path| {
            let nests = |a: &str, b: &str| std::path::Path::new(a).starts_with(b);
            let blocks = |other: &String| match other.ends_with('/') && nests(path, other) {
                true => self.top().join(path).symlink_metadata().is_ok(),
                false => nests(path, other) || nests(other, path),
            };
            ignored.iter().any(blocks)
        });
        if !in_the_way.is_empty() {
            return Err(conflict(&in_the_way, commit));
        }

        let picks_filters =
            changed.iter().any(|path| path.rsplit('/').next() == Some(".gitattributes"));
        let git = if picks_filters { without_filters(ours.git.clone())? } else { ours.git.clone() };
        git.bytes(&["read-tree", "-m", "-u", from, to])?;
        self.git.set_ref(&applied, commit)?;
        Ok(changed)
    }

    /// The merged tree, or the paths that conflict. Only objects are written.
    fn merge(
        &self,
        ours: &ObjectId,
        base: &ObjectId,
        theirs: &ObjectId,
    ) -> Result<Result<ObjectId, Vec<String>>> {
        let ours = self.git.commit(ours, &[base], "The working tree")?;
        let args = [
            "merge-tree",
            "--write-tree",
            "--name-only",
            "--no-messages",
            "-z",
            ours.as_str(),
            theirs.as_str(),
        ];
        let output = self.git.attempt(&args)?;
        let listed = String::from_utf8_lossy(&output.stdout).into_owned();
        let mut fields = listed.split_terminator('\0');
        match (output.status.code(), fields.next().and_then(|tree| tree.parse().ok())) {
            (Some(1), Some(_)) => Ok(Err(fields.map(String::from).collect())),
            (Some(0), Some(tree)) => Ok(Ok(tree)),
            _ => Err(checked(&args, output)
                .err()
                .unwrap_or_else(|| Error::invalid("git could not merge"))
                .help("`envlink apply` needs git 2.38 or later")),
        }
    }
}

/// Attributes that came from another machine must not choose which of this one's filters run.
fn without_filters(git: Git) -> Result<Git> {
    let listed = git.attempt(&["config", "--name-only", "--get-regexp", r"^filter\."])?;
    let blank =
        |key: &str| format!("{key}={}", if key.ends_with(".required") { "false" } else { "" });
    Ok(String::from_utf8_lossy(&listed.stdout).lines().map(blank).fold(git, Git::setting))
}

fn conflict(paths: &[String], commit: &ObjectId) -> Error {
    let paths = one_line(&words::list(paths, "and"), 600);
    Error::new(
        Code::RequestConflict,
        format!("the changes conflict with your working tree in {paths}, so nothing was changed"),
    )
    .help(format!("commit your own work, then run `git merge {commit}` and resolve the conflict"))
}
