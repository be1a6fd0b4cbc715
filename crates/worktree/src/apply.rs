//! Bringing a child's changes into a working tree: all of them, or none.

use std::path::Path;

use envlink_policy::text::one_line;
use envlink_policy::{Code, Error, ObjectId, Result, words};

use crate::Checkout;
use crate::git::{GIT_TO_APPLY, Git, checked};
use crate::snapshot::Staged;

/// Holds `BASE/COMMIT` for each commit that has been applied.
const APPLIED: &str = "refs/envlink/applied";

struct Merged {
    tree: ObjectId,
    /// The paths that conflict, unless the merge is clean.
    conflicts: Option<Vec<String>>,
}

impl Checkout {
    /// Merges the changes from `base` to `commit` with the working tree as it stands, and returns the
    /// paths that this changed. The index stays as it is, and git does not read the folder `secret`.
    pub fn apply(&self, base: &ObjectId, commit: &ObjectId, secret: &Path) -> Result<Vec<String>> {
        self.check_settled()?;
        let ours = Staged::new(self.git.clone(), Some(secret), None)?;
        let earlier = self.last_applied(&ours.tree, base, commit)?;
        let merged = self.merge(&ours.tree, earlier.as_ref().unwrap_or(base), commit)?;
        if let Some(paths) = &merged.conflicts {
            return Err(conflict(paths, commit));
        }

        let (from, to) = (ours.tree.as_str(), merged.tree.as_str());
        let changed = self.differences(&ours.tree, &merged.tree)?;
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
            let nests = |a: &str, b: &str| Path::new(a).starts_with(b);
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
        self.git.set_ref(&format!("{APPLIED}/{base}/{commit}"), commit)?;
        Ok(changed)
    }

    /// The latest commit between `base` and `commit` that was applied and is still in the tree `ours`.
    ///
    /// A follow-up is merged from there. Seen from `base`, what it takes back of that commit is no change.
    fn last_applied(
        &self,
        ours: &ObjectId,
        base: &ObjectId,
        commit: &ObjectId,
    ) -> Result<Option<ObjectId>> {
        let records = format!("{APPLIED}/{base}");
        let applied = self.git.text(&["for-each-ref", "--format=%(objectname)", &records])?;
        // By ancestry, since commits can be made within one second.
        let history = self.git.text(&["rev-list", "--topo-order", &format!("{base}..{commit}")])?;
        for earlier in history.lines().skip(1).filter(|id| applied.lines().any(|own| own == *id)) {
            let earlier: ObjectId = earlier.parse()?;
            let Merged { tree, conflicts } = self.merge(ours, base, &earlier)?;
            let missing = self.differences(ours, &tree)?;
            // What it brought may have been edited since, which reads as a conflict.
            let edited = conflicts.unwrap_or_default();
            if missing.iter().all(|path| edited.contains(path)) {
                return Ok(Some(earlier));
            }
        }
        Ok(None)
    }

    fn differences(&self, from: &ObjectId, to: &ObjectId) -> Result<Vec<String>> {
        self.git.paths(&["diff-tree", "-r", "-z", "--name-only", from.as_str(), to.as_str()])
    }

    /// Only objects are written.
    fn merge(&self, ours: &ObjectId, base: &ObjectId, theirs: &ObjectId) -> Result<Merged> {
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
        let (major, minor) = GIT_TO_APPLY;
        match (output.status.code(), fields.next().and_then(|tree| tree.parse().ok())) {
            (Some(1), Some(tree)) => {
                Ok(Merged { tree, conflicts: Some(fields.map(String::from).collect()) })
            }
            (Some(0), Some(tree)) => Ok(Merged { tree, conflicts: None }),
            _ => Err(checked(&args, output)
                .err()
                .unwrap_or_else(|| Error::invalid("git could not merge"))
                .help(format!("`envlink apply` needs git {major}.{minor} or later"))),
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
