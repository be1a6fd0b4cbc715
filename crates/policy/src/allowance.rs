//! What a grant allows, in plain words, for the owner who is about to give it.

use crate::{Access, Answerer, Grant, Sight, words};

impl Access {
    /// What those who have it can do.
    pub fn allowance(self) -> &'static str {
        match self {
            Self::ReadOnly => "They can look, and start or change nothing.",
            Self::ApprovalRequired => {
                "Their tasks read files in their folder. Edits and commands wait for approval."
            }
            Self::AutoAcceptEdits => {
                "Their tasks read and edit files in their folder. Commands wait for approval."
            }
            Self::Auto => {
                "Their tasks edit files, and run the commands that the agent's own reviewer passes, as your user."
            }
            Self::FullAccess => {
                "Their tasks run any command without asking, and can do whatever your user can."
            }
        }
    }
}

impl Grant {
    /// One point for the access and for each option that matters. Its expiry is not among them.
    pub fn allowances(&self) -> Vec<String> {
        let projects = self
            .projects
            .as_ref()
            .map_or("all, present and future".into(), |names| words::list(names, "and"));
        let providers =
            self.providers.as_ref().map_or("all".into(), |names| words::list(names, "and"));
        let starts = self.access != Access::ReadOnly;
        let approvals = match self.approvals {
            Answerer::Here => "Only you answer their approvals, on this machine.",
            Answerer::Caller => {
                "They answer their own approvals, so that person can approve anything, any command included."
            }
        };
        [
            Some(self.access.allowance().to_owned()),
            Some(format!("Projects: {projects}.")),
            starts.then(|| format!("Providers: {providers}. Agents run on this machine's accounts, so you pay for them.")),
            (starts && self.access != Access::FullAccess).then(|| approvals.to_owned()),
            self.max_running.filter(|_| starts).map(|most| format!("Runs at once: at most {most}.")),
            (self.see == Sight::All).then(|| "They can read every thread in those projects, yours too.".to_owned()),
            self.onward.then(|| "Their threads can use this machine's links to others.".to_owned()),
            self.worktree_only.then(|| "They stay out of your checkouts.".to_owned()),
            self.new_repos.then(|| "They can bring any repository, and work on it in a worktree.".to_owned()),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}
