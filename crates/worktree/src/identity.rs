//! Telling whether two checkouts are of one repository.

use std::collections::BTreeSet;

use envlink_policy::limits::RECENT_COMMITS;
use envlink_policy::{ObjectId, Result};

use crate::Checkout;
use crate::parallel::both;

/// More than any checkout needs, and a bound on what a peer is sent.
const MAX_REMOTES: usize = 16;

/// What tells a repository from others.
pub struct Origin {
    /// Its remotes on other machines, each as `host/path`.
    pub remotes: Vec<String>,
    /// The first commit of its main line, or in a shallow clone, the oldest.
    pub root: ObjectId,
    /// The latest commits of its branch and of that one's upstream.
    pub history: Vec<ObjectId>,
    pub is_shallow: bool,
}

/// From the least alike to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RepoMatch {
    Unrelated,
    /// One is a shallow clone with no commit of the other, and the remotes are inconclusive.
    Unknown,
    /// Shared history, and remotes that all differ: forks, or two projects from one template.
    Fork,
    /// Shared history, and no remotes to say otherwise.
    SharedHistory,
    /// Shared history, and one path on hosts with different names, as with an ssh alias.
    SamePath,
    SameRemote,
}

impl Checkout {
    pub fn origin(&self) -> Result<Origin> {
        let (git, head) = (&self.git, self.head()?);
        let root = || {
            git.about_ancestry(&["rev-list", "--first-parent", "--max-parents=0", head.as_str()])
        };
        let ((root, remotes), history) = both(
            || Ok((root()?.unwrap_or_default().parse()?, self.remotes()?)),
            || self.recent_commits(&head),
        )?;
        Ok(Origin { remotes, root, history, is_shallow: !git.shallow_commits()?.is_empty() })
    }

    fn recent_commits(&self, head: &ObjectId) -> Result<Vec<ObjectId>> {
        let count = format!("--max-count={}", RECENT_COMMITS.max / 2);
        let mut history = BTreeSet::new();
        for tip in self.git.resolve("@{upstream}")?.iter().chain([head]) {
            let listed =
                self.git.about_ancestry(&["rev-list", "--first-parent", &count, tip.as_str()])?;
            for commit in listed.unwrap_or_default().lines() {
                history.insert(commit.parse()?);
            }
        }
        Ok(Vec::from_iter(history))
    }

    /// Fails if git refuses the repository, since the answer is then unknown.
    pub fn match_repository(&self, other: &Origin) -> Result<RepoMatch> {
        // Asked only for its settings, git would not say that it refuses the repository.
        let (own, _) = both(|| self.remotes(), || self.git.git_dir())?;
        if own.iter().any(|remote| other.remotes.contains(remote)) {
            return Ok(RepoMatch::SameRemote);
        }
        let by_name =
            if own.iter().any(|one| other.remotes.iter().any(|two| has_same_path(one, two))) {
                RepoMatch::SamePath
            } else if own.is_empty() || other.remotes.is_empty() {
                RepoMatch::SharedHistory
            } else {
                RepoMatch::Fork
            };
        let git = self.git.clone().offline();
        let is_shallow = other.is_shallow || !git.shallow_commits()?.is_empty();
        let descends = match git.find("HEAD")? {
            Some(head) if git.has_commit(&other.root)? => git
                .about_ancestry(&[
                    "merge-base",
                    "--is-ancestor",
                    other.root.as_str(),
                    head.as_str(),
                ])?
                .is_some(),
            _ => false,
        };
        let shares_history =
            descends || (is_shallow && !git.commits_among(&other.history)?.is_empty());
        Ok(match shares_history {
            true => by_name,
            false if is_shallow && by_name != RepoMatch::Fork => RepoMatch::Unknown,
            false => RepoMatch::Unrelated,
        })
    }

    /// Each as it is written, and as git rewrites it by `insteadOf`.
    fn remotes(&self) -> Result<Vec<String>> {
        let config = self.git.config()?;
        let rewritten = match config.starting_with("url.").next() {
            Some(_) => self.git.text(&["remote", "--verbose"])?,
            None => String::new(),
        };
        let rewritten = rewritten
            .lines()
            .filter_map(|line| Some(line.split_once('\t')?.1.rsplit_once(" (fetch)")?.0));
        let written = config.starting_with("remote.").filter(|(key, _)| key.ends_with(b".url"));
        let written = written.filter_map(|(_, url)| str::from_utf8(url).ok());
        let all = BTreeSet::from_iter(rewritten.chain(written).filter_map(normalize_remote));
        Ok(all.into_iter().take(MAX_REMOTES).collect())
    }
}

/// A server can have a prefix for one protocol, as in `scm/team/app`.
fn has_same_path(one: &str, other: &str) -> bool {
    let backwards = |remote| str::split(remote, '/').skip(1).collect::<Vec<_>>().into_iter().rev();
    one.contains('/')
        && other.contains('/')
        && backwards(one).zip(backwards(other)).all(|(one, other)| one == other)
}

/// A remote without its scheme, credentials, port and `.git`. A path on this machine is none.
fn normalize_remote(url: &str) -> Option<String> {
    let (authority, path) = match url.split_once("://") {
        Some(("file", _)) => return None,
        Some((_, rest)) => rest.split_once('/')?,
        // One letter before the colon is a Windows drive.
        None => url.split_once(':').filter(|(host, _)| host.len() > 1 && !host.contains('/'))?,
    };
    // An unescaped slash in a password would put the rest of the password in the path.
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    if path.contains('@') && rest.split('@').next()?.contains(':') {
        return None;
    }
    let host = authority.rsplit('@').next()?.split(':').next()?;
    let path = path.split(['?', '#']).next()?.trim_matches('/');
    Some(format!("{host}/{}", path.strip_suffix(".git").unwrap_or(path)).to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::normalize_remote;

    #[test]
    fn every_spelling_of_one_remote_is_the_same_and_carries_no_credentials() {
        for url in [
            "git@example.com:Team/app.git",
            "ssh://git@example.com:2222/team/app",
            "https://user:secret@Example.com/team/app.git/",
            "git://example.com/team/app.git?token=secret",
        ] {
            assert_eq!(normalize_remote(url).as_deref(), Some("example.com/team/app"), "{url}");
        }
        assert_eq!(
            ["/srv/app.git", "../a:b", "file:///srv/app", r"C:\app"].map(normalize_remote),
            [None, None, None, None]
        );
    }

    #[test]
    fn no_part_of_a_password_is_in_a_remote() {
        assert_eq!(normalize_remote("https://user:se/cret@example.com/app"), None);
        let inputs = r"(https://|ssh://)?[a-c]{2,4}:(Z[Z/:@?#]{0,3})?Z@example\.com(:22)?/[a-c/.]{0,6}(\?Z)?";
        envlink_fuzz::holds(inputs, |url| {
            normalize_remote(&url)
                .inspect(|remote| assert!(!remote.contains('z'), "{remote}"))
                .is_some()
        });
    }
}
