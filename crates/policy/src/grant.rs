//! What a machine's owner allows one link to do there.

use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::text::quoted;
use crate::{
    Access, AllowedCommand, AllowedHost, Error, Label, Place, ProjectName, ProviderId, Result,
    Sandbox, duration, limits, words,
};

const IN_SANDBOX: &str = "All of it runs in a sandbox, which has a copy of the code, this machine's programs, \
    the model's service and the package registries, and none of your files or keys.";

/// Pairing sends it as JSON, in which an older version leaves out the newer fields.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub access: Access,
    /// `None` is every project, present and future.
    pub projects: Option<Vec<ProjectName>>,
    /// `None` is every provider, present and future.
    pub providers: Option<Vec<ProviderId>>,
    pub approvals: Answerer,
    pub see: Sight,
    pub max_running: Option<NonZeroU32>,
    pub expires_at: Option<Timestamp>,
    /// The link's threads may use this machine's own links.
    pub onward: bool,
    /// The link's threads stay out of the owner's checkouts.
    pub worktree_only: bool,
    /// The link may bring a repository that is not yet here.
    pub new_repos: bool,
    /// The ports on loopback that the link may forward without `full-access`.
    #[serde(default)]
    pub allow_ports: Vec<u16>,
    /// The commands that the link's threads run without an approval.
    #[serde(default)]
    pub allow_commands: Vec<AllowedCommand>,
    /// All of the link's work runs in such a sandbox.
    pub sandbox: Option<Sandbox>,
}

words! {
    /// Who may answer the approvals of a link's threads, besides this machine's owner.
    Answerer, "a place to answer approvals" {
        Here = "here",
        Caller = "caller",
    }
}

words! {
    /// Which threads a link may read.
    Sight, "a choice of threads to see" {
        Own = "own",
        All = "all",
    }
}

/// The options that an owner typed. What is left out stays as it is, and lists are replaced.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GrantChange {
    pub access: Option<Access>,
    pub projects: Option<Option<Vec<ProjectName>>>,
    pub providers: Option<Option<Vec<ProviderId>>>,
    pub approvals: Option<Answerer>,
    pub see: Option<Sight>,
    pub max_running: Option<Option<NonZeroU32>>,
    /// Counted from when the change takes effect.
    pub expires_in: Option<Option<Duration>>,
    pub onward: Option<bool>,
    pub worktree_only: Option<bool>,
    pub new_repos: Option<bool>,
    pub allow_ports: Option<Vec<u16>>,
    pub allow_commands: Option<Vec<AllowedCommand>>,
    pub sandbox: Option<bool>,
    pub allow_hosts: Option<Vec<AllowedHost>>,
    pub allow_read: Option<Vec<PathBuf>>,
    /// 0 is no limit.
    pub memory_mib: Option<u32>,
    pub gpu: Option<bool>,
}

impl GrantChange {
    /// Reads a number of runs at once, or `none` for no limit.
    pub fn parse_max_running(typed: &str) -> Result<Option<NonZeroU32>> {
        let number = || {
            typed.trim().parse::<NonZeroU32>().map_err(|_| {
                Error::invalid(format!("{} is not a number of runs", quoted(typed)))
                    .help("give a number above zero, or none")
            })
        };
        (!typed.trim().eq_ignore_ascii_case("none")).then(number).transpose()
    }

    pub fn parse_port(typed: &str) -> Result<u16> {
        let port = typed.trim().parse().ok().filter(|port| *port != 0);
        port.ok_or_else(|| {
            Error::invalid(format!("{} is not a port", quoted(typed)))
                .help("give a number from 1 to 65535")
        })
    }

    /// Reads how long access lasts, or `never` for no end.
    pub fn parse_expires(typed: &str) -> Result<Option<Duration>> {
        (!typed.trim().eq_ignore_ascii_case("never")).then(|| duration::parse(typed)).transpose()
    }
}

impl GrantChange {
    /// The sandbox that a grant has after this change.
    fn applied_to(&self, before: Option<Sandbox>) -> Result<Option<Sandbox>> {
        let was = before.clone().unwrap_or_default();
        let after = Sandbox {
            allow_hosts: self.allow_hosts.clone().unwrap_or(was.allow_hosts),
            allow_read: self.allow_read.clone().unwrap_or(was.allow_read),
            memory_mib: self.memory_mib.map_or(was.memory_mib, NonZeroU32::new),
            gpu: self.gpu.unwrap_or(was.gpu),
        };
        let gives_options = self.gpu == Some(true)
            || self.memory_mib.is_some_and(|mib| mib > 0)
            || self.allow_hosts.as_ref().is_some_and(|hosts| !hosts.is_empty())
            || self.allow_read.as_ref().is_some_and(|paths| !paths.is_empty());
        match (self.sandbox, before) {
            (Some(true), _) | (None, Some(_)) => after.check().map(|()| Some(after)),
            (Some(false), Some(_)) if self.access.is_none() => {
                Err(Error::invalid("without its sandbox, that access would be to your own account")
                    .help("name the access level explicitly when you remove the sandbox"))
            }
            _ if gives_options => {
                Err(Error::invalid("hosts, paths, memory and a GPU are options of a sandbox")
                    .help("add --sandbox"))
            }
            (Some(false), _) | (None, None) => Ok(None),
        }
    }
}

impl Grant {
    /// `access`, with every option at its default.
    pub fn new(access: Access) -> Self {
        Self {
            access,
            projects: None,
            providers: None,
            approvals: Answerer::Here,
            see: Sight::Own,
            max_running: None,
            expires_at: None,
            onward: false,
            worktree_only: false,
            new_repos: false,
            allow_ports: Vec::new(),
            allow_commands: Vec::new(),
            sandbox: None,
        }
    }

    pub fn changed(self, change: GrantChange, now: Timestamp) -> Result<Self> {
        let expiry = |life| {
            now.checked_add(life).map_err(|_| {
                Error::invalid("that expiry is too far away").help("use `--expires never`")
            })
        };
        limits::ALLOWED_COMMANDS.check(change.allow_commands.as_ref().map_or(0, Vec::len))?;
        let sandbox = change.applied_to(self.sandbox)?;
        if sandbox.is_some() && change.sandbox.is_none() && change.worktree_only == Some(false) {
            return Err(Error::invalid("a sandbox works only in worktrees")
                .help("to let it into your checkouts, add --no-sandbox"));
        }
        Ok(Self {
            access: change.access.unwrap_or(self.access),
            projects: change.projects.unwrap_or(self.projects),
            providers: change.providers.unwrap_or(self.providers),
            approvals: change.approvals.unwrap_or(self.approvals),
            see: change.see.unwrap_or(self.see),
            max_running: change.max_running.unwrap_or(self.max_running),
            expires_at: match change.expires_in {
                Some(life) => life.map(expiry).transpose()?,
                None => self.expires_at,
            },
            onward: change.onward.unwrap_or(self.onward),
            worktree_only: change.worktree_only.unwrap_or(self.worktree_only) || sandbox.is_some(),
            new_repos: change.new_repos.unwrap_or(self.new_repos),
            allow_ports: change.allow_ports.unwrap_or(self.allow_ports),
            allow_commands: change.allow_commands.unwrap_or(self.allow_commands),
            sandbox,
        })
    }

    pub fn covers_project(&self, project: &ProjectName) -> bool {
        self.projects.as_ref().is_none_or(|all| all.contains(project))
    }

    /// A folder that is no project is covered only if it is a repository that a link brought.
    pub(crate) fn covers(&self, place: &Place) -> bool {
        match &place.project {
            Some(project) => self.covers_project(project),
            None => self.new_repos && place.is_new_repository(),
        }
    }

    pub fn covers_provider(&self, provider: &ProviderId) -> bool {
        self.providers.as_ref().is_none_or(|all| all.contains(provider))
    }

    /// Refuses a place or a provider that it leaves out. `label` is its machine's.
    pub(crate) fn check(&self, label: &Label, place: &Place, provider: &ProviderId) -> Result<()> {
        let ask = |option: String| {
            format!("that machine's owner can run `envlink access {label} {option}`")
        };
        if !self.covers(place) {
            return Err(Error::denied("the link's grant does not cover this project"));
        }
        if !self.covers_provider(provider) {
            let message = format!("the link's grant does not cover the provider \"{provider}\"");
            // The option replaces the list.
            let all = self.providers.iter().flatten().chain([provider]);
            let options: Vec<_> = all.map(|name| format!("--provider {name}")).collect();
            return Err(Error::denied(message).help(ask(options.join(" "))));
        }
        let checkout =
            place.project.as_ref().filter(|name| !name.is_scratch() && place.worktree.is_none());
        if let Some(project) = checkout.filter(|_| self.worktree_only) {
            let message = format!("the link's grant keeps it out of the checkout of \"{project}\"");
            return Err(Error::denied(message)
                .help(format!("use a worktree, or {}", ask("--no-worktree-only".to_owned()))));
        }
        Ok(())
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= now)
    }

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
        let is_sandboxed = starts && self.sandbox.is_some();
        let access = self.access.allowance(is_sandboxed);
        let sandbox =
            self.sandbox.iter().filter(|_| starts).flat_map(|sandbox| {
                [IN_SANDBOX.to_owned()].into_iter().chain(sandbox.allowances())
            });
        let options = [
            Some(format!("Projects: {projects}.")),
            starts.then(|| format!("Providers: {providers}. Agents run on this machine's accounts, so you pay for them.")),
            (starts && self.access != Access::FullAccess).then(|| approvals.to_owned()),
            self.max_running.filter(|_| starts).map(|most| format!("Runs at once: at most {most}.")),
            (self.see == Sight::All).then(|| "They can read every thread in those projects, yours too.".to_owned()),
            self.onward.then(|| "Their threads can use this machine's links to others.".to_owned()),
            (self.worktree_only && !is_sandboxed).then(|| "They stay out of your checkouts.".to_owned()),
            self.new_repos.then(|| "They can bring any repository, and work on it in a worktree.".to_owned()),
            (starts && !is_sandboxed && !self.allow_ports.is_empty()).then(|| {
                format!("While they have a task here, they can reach these ports of this machine: {}.", words::list(&self.allow_ports, "and"))
            }),
            (starts && !self.allow_commands.is_empty()).then(|| {
                let caution = if is_sandboxed { "Any arguments may follow." } else { AllowedCommand::CAUTION };
                format!("Commands that begin with {} run without approval. {caution}", words::list(&self.allow_commands, "or"))
            }),
        ];
        [access.to_owned()]
            .into_iter()
            .chain(sandbox)
            .chain(options.into_iter().flatten())
            .collect()
    }
}

impl Access {
    /// What those who have it can do.
    pub fn allowance(self, sandboxed: bool) -> &'static str {
        match self {
            Self::FullAccess if sandboxed => "Their tasks run any command without asking.",
            Self::Auto if sandboxed => {
                "Their tasks edit files, and run the commands that the agent's own reviewer passes."
            }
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

/// The access, and the options that are not at their default, as they would be typed.
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options: Vec<String> = (self
            .projects
            .iter()
            .flatten()
            .map(|name| format!("--project {name}")))
        .chain(self.providers.iter().flatten().map(|name| format!("--provider {name}")))
        .chain((self.approvals == Answerer::Caller).then(|| "--approvals caller".into()))
        .chain((self.see == Sight::All).then(|| "--see all".into()))
        .chain(self.max_running.map(|most| format!("--max-running {most}")))
        .chain(self.onward.then(|| "--onward".into()))
        .chain(
            self.sandbox
                .iter()
                .flat_map(|own| ["--sandbox".into()].into_iter().chain(own.options())),
        )
        .chain((self.worktree_only && self.sandbox.is_none()).then(|| "--worktree-only".into()))
        .chain(self.new_repos.then(|| "--new-repos".into()))
        .chain(self.allow_ports.iter().map(|port| format!("--allow-port {port}")))
        .chain(self.allow_commands.iter().map(|own| format!("--allow-command {own}")))
        .collect();
        write!(f, "{} access", self.access)?;
        // No flag expresses an empty list, and omitting the flag would read as all.
        if self.projects.as_ref().is_some_and(Vec::is_empty) {
            f.write_str(" to no project")?;
        }
        if self.providers.as_ref().is_some_and(Vec::is_empty) {
            f.write_str(" with no provider")?;
        }
        if !options.is_empty() {
            write!(f, " ({})", options.join(" "))?;
        }
        self.expires_at.iter().try_for_each(|expiry| write!(f, " until {expiry:.0}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_word_that_lifts_a_limit_is_read_whatever_its_case() {
        assert_eq!(GrantChange::parse_max_running("None"), Ok(None));
        assert_eq!(GrantChange::parse_max_running(" 3"), Ok(NonZeroU32::new(3)));
        assert!(GrantChange::parse_max_running("0").is_err());
        assert_eq!(GrantChange::parse_expires("NEVER"), Ok(None));
        assert_eq!(GrantChange::parse_expires("90s"), Ok(Some(Duration::from_secs(90))));
    }
}
