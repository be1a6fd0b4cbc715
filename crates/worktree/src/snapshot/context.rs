//! Reading a caller's [`Context`]. No URL, credential, hook or other branch is a part of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use bstr::ByteSlice;
use envlink_policy::limits::IGNORE_RULES;
use envlink_policy::{ObjectId, Result};

use crate::Checkout;
use crate::context::{Context, Refs, Upstream};

/// How many of the newest tags in the history of `HEAD` go along.
const MAX_TAGS: usize = 64;

impl Checkout {
    /// With a clean working tree, and nothing included. `staged` is the tree of its index.
    pub(super) fn context(&self, head: &ObjectId, staged: &ObjectId) -> Result<Context> {
        let git = &self.git;
        let index = match *staged == git.tree_of(head)? {
            true => head.clone(),
            false => git.commit(staged, &[head], "envlink: an index")?,
        };
        Ok(Context {
            state: head.clone(),
            refs: self.refs_for_child(head)?,
            user: git.user()?,
            abbrev: Some(git.text(&["rev-parse", "--short", head.as_str()])?.len().min(40)),
            shallow: git.shallow_commits()?,
            is_partial: git.config()?.is_partial_clone(),
            uses_lfs: self.uses_lfs()?,
            ignore_rules: self.ignore_rules()?,
            index,
            head: head.clone(),
            included: Vec::new(),
            nonce: None,
            submodules: BTreeMap::new(),
            update: None,
        })
    }

    fn refs_for_child(&self, head: &ObjectId) -> Result<Refs> {
        let branch = self.git.target_of("HEAD")?.filter(|name| name.starts_with("refs/heads/"));
        let upstream = branch.as_deref().map_or(Ok(None), |branch| self.upstream_of(branch))?;
        let mut refs = Refs::default();
        // In a fork, the upstream's remote and `origin` differ.
        let remotes =
            upstream.iter().map(|upstream| upstream.remote.as_str()).filter(|name| *name != ".");
        for remote in BTreeSet::from_iter(remotes.chain(["origin"])) {
            self.add_default_branch(remote, &mut refs)?;
        }
        if let Some(upstream) =
            upstream.filter(|upstream| branch.as_ref() != Some(&upstream.tracking))
            && let Some(commit) = self.git.find(&upstream.tracking)?
        {
            refs.others.insert(upstream.tracking.clone(), commit);
            refs.upstream = Some(upstream);
        }
        refs.others.retain(|name, _| branch.as_ref() != Some(name));
        refs.others.extend(self.tags_of(head)?);
        Ok(Refs { branch, ..refs })
    }

    /// Adds it as `remote` has it, and as this repository does.
    fn add_default_branch(&self, remote: &str, refs: &mut Refs) -> Result<()> {
        let prefix = format!("refs/remotes/{remote}/");
        let head = format!("{prefix}HEAD");
        let target = self.git.find(&head)?.map_or(Ok(None), |_| self.git.target_of(&head))?;
        // A repository that was not cloned does not say which it is.
        let names = target
            .as_ref()
            .and_then(|name| name.strip_prefix(&prefix))
            .map_or(vec!["main", "master"], |name| vec![name]);
        for name in names {
            let mut found = Vec::new();
            for name in [format!("{prefix}{name}"), format!("refs/heads/{name}")] {
                found.extend(self.git.find(&name)?.map(|commit| (name, commit)));
            }
            if !found.is_empty() {
                refs.others.extend(found);
                break;
            }
        }
        let target =
            target.filter(|name| name.starts_with(&prefix) && refs.others.contains_key(name));
        refs.default_branches.extend(target.map(|target| (head, target)));
        Ok(())
    }

    fn upstream_of(&self, branch: &str) -> Result<Option<Upstream>> {
        let name = branch.trim_start_matches("refs/heads/");
        if self.git.config()?.get(&format!("branch.{name}.merge")).is_none() {
            return Ok(None);
        }
        let format = "--format=%(upstream:remotename) %(upstream:remoteref) %(upstream)";
        let listed = self.git.text(&["for-each-ref", format, branch])?;
        let [remote, merge, tracking] = Vec::from_iter(listed.split(' '))[..] else {
            return Ok(None);
        };
        let is_branch = merge.starts_with("refs/heads/")
            && ["refs/heads/", "refs/remotes/"].iter().any(|kind| tracking.starts_with(kind));
        Ok(is_branch.then(|| Upstream {
            remote: remote.into(),
            merge: merge.into(),
            tracking: tracking.into(),
        }))
    }

    /// The newest tags in the history of `head`, and those that `git describe` picks.
    fn tags_of(&self, head: &ObjectId) -> Result<Vec<(String, ObjectId)>> {
        let merged = format!("--merged={head}");
        let mut tags = self.git.refs_where(&["--sort=-creatordate", &merged, "refs/tags"])?;
        if tags.len() > MAX_TAGS {
            let mut older = tags.split_off(MAX_TAGS);
            for kind in ["--tags", "--no-tags"] {
                let nearest =
                    self.git.attempt(&["describe", kind, "--abbrev=0", head.as_str()])?.stdout;
                let nearest = format!("refs/tags/{}", nearest.to_str_lossy().trim());
                tags.extend(older.extract_if(.., |(name, _)| *name == nearest));
            }
        }
        Ok(tags)
    }

    /// The ignore rules that no tree carries, as one file: the user's, and then the repository's, which
    /// outrank them.
    fn ignore_rules(&self) -> Result<String> {
        // Only git knows what a `~` in it stands for.
        let named = match self.git.config()?.get("core.excludesfile") {
            Some(_) => self.git.answer(&["config", "--path", "core.excludesFile"])?,
            None => None,
        };
        let users = named.map(|file| self.top().join(file)).or_else(default_ignore_file);
        let mut rules = String::new();
        for file in users.into_iter().chain([self.git.common_dir()?.join("info/exclude")]) {
            let bytes = std::fs::read(file).unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            let lines = text.trim_start_matches('\u{feff}').lines();
            let patterns = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
            rules.extend(patterns.flat_map(|line| [line, "\n"]));
        }
        IGNORE_RULES.check(rules.len()).map(|()| rules)
    }
}

fn default_ignore_file() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty());
    let usual = || Some(envlink_platform::user_home()?.join(".config"));
    Some(named.map(PathBuf::from).or_else(usual)?.join("git/ignore"))
}
