//! The options of a grant, which `invite`, `link` and `access` share.

use std::num::NonZeroU32;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use envlink_policy::{
    Access, AllowedCommand, AllowedHost, Answerer, GrantChange, ProjectName, ProviderId, Sandbox,
    Sight,
};

/// A value, or the word that lifts the limit. clap would take a bare `Option` for "not given".
type OrNone<T> = std::option::Option<T>;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Grant options")]
pub(crate) struct GrantOptions {
    /// Allow only this project; repeat for more [default: all, present and future]
    #[arg(long = "project", value_name = "PROJECT")]
    projects: Vec<ProjectName>,
    /// Allow all projects again
    #[arg(long, conflicts_with = "projects")]
    all_projects: bool,
    /// Allow only this provider; repeat for more [default: all, present and future]
    #[arg(long = "provider", value_name = "PROVIDER")]
    providers: Vec<ProviderId>,
    /// Allow all providers again
    #[arg(long, conflicts_with = "providers")]
    all_providers: bool,
    /// Who can approve its requests: only you "here", or also the "caller", who can then approve anything [default: here]
    #[arg(long, value_name = "WHERE")]
    approvals: Option<Answerer>,
    /// Which threads it may read: its "own", or "all" in its projects [default: own]
    #[arg(long, value_name = "WHICH")]
    see: Option<Sight>,
    /// The most runs that it may have at once, or "none" for only this machine's limit
    #[arg(long, value_name = "N", value_parser = GrantChange::parse_max_running)]
    max_running: Option<OrNone<NonZeroU32>>,
    /// When its access ends, such as 12h or 30d, or "never" [default: never]
    #[arg(long, value_name = "DURATION", value_parser = GrantChange::parse_expires)]
    expires: Option<OrNone<Duration>>,
    /// Let its threads use this machine's own links (--no-onward to undo)
    #[arg(long, overrides_with = "no_onward")]
    onward: bool,
    #[arg(long, hide = true)]
    no_onward: bool,
    /// Let it work only in worktrees, never in your checkouts (--no-worktree-only to undo)
    #[arg(long, overrides_with = "no_worktree_only")]
    worktree_only: bool,
    #[arg(long, hide = true)]
    no_worktree_only: bool,
    /// Let it send repositories that this machine does not have (--no-new-repos to undo)
    #[arg(long, overrides_with = "no_new_repos")]
    new_repos: bool,
    #[arg(long, hide = true)]
    no_new_repos: bool,
    /// Let it forward this port of yours without full-access; repeat for more (--no-allow-port to undo)
    #[arg(long = "allow-port", value_name = "PORT", value_parser = GrantChange::parse_port)]
    allow_ports: Vec<u16>,
    #[arg(long, hide = true, conflicts_with = "allow_ports")]
    no_allow_port: bool,
    /// Run commands that begin with these words without approval; repeat for more. A build or a test runs the caller's code (--no-allow-command to undo)
    #[arg(long = "allow-command", value_name = "WORDS")]
    allow_commands: Vec<AllowedCommand>,
    #[arg(long, hide = true, conflicts_with = "allow_commands")]
    no_allow_command: bool,

    /// Run all its work in a sandbox, without access to your files, keys or network (--no-sandbox to undo)
    #[arg(long, overrides_with = "no_sandbox", conflicts_with = "no_worktree_only")]
    sandbox: bool,
    #[arg(long, hide = true)]
    no_sandbox: bool,

    /// Let its sandbox reach this host too, such as github.com or localhost:5432; repeat for more (--no-allow-host to undo)
    #[arg(long = "allow-host", value_name = "HOST")]
    allow_hosts: Vec<AllowedHost>,
    #[arg(long, hide = true, conflicts_with = "allow_hosts")]
    no_allow_host: bool,

    /// Let its sandbox read this file or folder too; repeat for more (--no-allow-read to undo)
    #[arg(long, value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    #[arg(long, hide = true, conflicts_with = "allow_read")]
    no_allow_read: bool,

    /// The memory limit of each of its sandboxes, such as 8G, or "none"
    #[arg(long, value_name = "SIZE", value_parser = Sandbox::parse_memory)]
    memory: Option<u32>,

    /// Let its sandbox use this machine's GPUs (--no-gpu to undo)
    #[arg(long, overrides_with = "no_gpu")]
    gpu: bool,
    #[arg(long, hide = true)]
    no_gpu: bool,
}

impl GrantOptions {
    pub(crate) fn with(self, access: Option<Access>) -> GrantChange {
        let switch = |on: bool, off: bool| (on || off).then_some(on);
        GrantChange {
            access,
            projects: selection(self.projects, self.all_projects),
            providers: selection(self.providers, self.all_providers),
            approvals: self.approvals,
            see: self.see,
            max_running: self.max_running,
            expires_in: self.expires,
            onward: switch(self.onward, self.no_onward),
            worktree_only: switch(self.worktree_only, self.no_worktree_only),
            new_repos: switch(self.new_repos, self.no_new_repos),
            allow_ports: list(self.allow_ports, self.no_allow_port),
            allow_commands: list(self.allow_commands, self.no_allow_command),
            sandbox: switch(self.sandbox, self.no_sandbox),
            allow_hosts: list(self.allow_hosts, self.no_allow_host),
            allow_read: list(
                self.allow_read.iter().map(|path| absolute(path)).collect(),
                self.no_allow_read,
            ),
            memory_mib: self.memory,
            gpu: switch(self.gpu, self.no_gpu),
        }
    }
}

/// `None` leaves a list as it is.
pub(crate) fn list<T>(typed: Vec<T>, clear: bool) -> Option<Vec<T>> {
    (clear || !typed.is_empty()).then_some(typed)
}

/// The node checks that the path exists.
fn absolute(path: &Path) -> PathBuf {
    let path = envlink_platform::expand_tilde(path);
    let path: PathBuf = std::path::absolute(&path).unwrap_or(path).components().collect();
    let has_dots = path.components().any(|part| part == Component::ParentDir);
    envlink_platform::real_path(&path).ok().filter(|_| has_dots).unwrap_or(path)
}

fn selection<T>(names: Vec<T>, all: bool) -> Option<Option<Vec<T>>> {
    if names.is_empty() { all.then_some(None) } else { Some(Some(names)) }
}
