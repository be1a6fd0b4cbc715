//! Telling whether two checkouts are of one repository.

use envlink_policy::{ObjectId, Result};

use crate::Checkout;

/// More than any checkout needs, and a bound on what a peer is sent.
const MAX_REMOTES: usize = 16;

/// From the least alike to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RepoMatch {
    Unrelated,
    /// It is a shallow clone, so its first commit is unknown, and the remotes are inconclusive.
    Unknown,
    /// One first commit, and remotes that all differ: forks, or two projects from one template.
    SameRootOtherRemotes,
    /// One first commit, and no remotes to say otherwise.
    SameRoot,
    SameRemote,
}

impl Checkout {
    /// Its remotes on other machines, each as `host/path`.
    pub fn remotes(&self) -> Result<Vec<String>> {
        let listed = self.git.attempt(&["config", "--get-regexp", r"^remote\..*\.url$"])?;
        let listed = String::from_utf8_lossy(&listed.stdout);
        Ok(listed
            .lines()
            .filter_map(|line| normalize_remote(line.split_once(' ')?.1))
            .take(MAX_REMOTES)
            .collect())
    }

    /// The first commit of its main line.
    pub fn root(&self) -> Result<ObjectId> {
        self.git
            .text(&["rev-list", "--first-parent", "--max-parents=0", self.head()?.as_str()])?
            .parse()
    }

    pub fn match_repository(&self, remotes: &[String], root: &ObjectId) -> Result<RepoMatch> {
        let own = self.remotes()?;
        Ok(if own.iter().any(|remote| remotes.contains(remote)) {
            RepoMatch::SameRemote
        } else if !self.descends_from(root)? {
            let is_open = (own.is_empty() || remotes.is_empty()) && self.git.is_shallow()?;
            if is_open { RepoMatch::Unknown } else { RepoMatch::Unrelated }
        } else if own.is_empty() || remotes.is_empty() {
            RepoMatch::SameRoot
        } else {
            RepoMatch::SameRootOtherRemotes
        })
    }

    /// Fails if git refuses the repository, since the answer is then unknown.
    fn descends_from(&self, root: &ObjectId) -> Result<bool> {
        self.git.bytes(&["rev-parse", "--git-dir"])?;
        let git = self.git.clone().offline();
        git.find("HEAD^{commit}")?.map_or(Ok(false), |head| git.is_ancestor(root, &head))
    }
}

/// A remote without its scheme, credentials, port and `.git`. A path on this machine is none.
fn normalize_remote(url: &str) -> Option<String> {
    let (authority, path) = match url.split_once("://") {
        Some(("file", _)) => return None,
        Some((_, rest)) => rest.split_once('/')?,
        // One letter before the colon is a Windows drive.
        None => url.split_once(':').filter(|(host, _)| host.len() > 1 && !host.contains('/'))?,
    };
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
}
