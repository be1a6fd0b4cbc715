//! The fields of a grant, which an invite and a change of access share.

use std::time::Duration;

use envlink_api::{GetCapabilities, ListProjects};
use envlink_policy::{
    Access, AllowedCommand, Answerer, Error, Grant, GrantChange, Result, Sandbox, Sight, duration,
};
use jiff::Timestamp;
use maud::{Markup, html};

use super::PageContext;
use crate::fields::Fields;
use crate::parts::{self, checkbox, radio};

/// The fields that update the description of the grant when they change.
pub(super) const FIELDS: &str = "access all-projects project all-providers provider approvals see \
                                 onward worktree-only new-repos max-running expires allow-ports allow-commands sandbox allow-hosts allow-read memory gpu";

/// A form shows every option, so a box that is not ticked turns one off.
pub(crate) fn read(form: &Fields) -> Result<GrantChange> {
    let ports = form.get("allow-ports").unwrap_or_default().split([',', ' ']);
    let lines = |field| {
        form.get(field).unwrap_or_default().lines().map(str::trim).filter(|line| !line.is_empty())
    };
    let hosts = lines("allow-hosts")
        .flat_map(|line| line.split([',', ' ']))
        .filter(|host| !host.is_empty());
    let sandbox = form.has("sandbox");
    Ok(GrantChange {
        allow_commands: Some(lines("allow-commands").map(str::parse).collect::<Result<_>>()?),
        sandbox: Some(sandbox),
        allow_hosts: sandbox.then(|| hosts.map(str::parse).collect()).transpose()?,
        allow_read: sandbox.then(|| lines("allow-read").map(Into::into).collect()),
        memory_mib: sandbox
            .then(|| form.get("memory").map_or(Ok(0), Sandbox::parse_memory))
            .transpose()?,
        gpu: sandbox.then(|| form.has("gpu")),
        access: Some(form.required("access")?.parse()?),
        projects: Some((!form.has("all-projects")).then(|| form.list("project")).transpose()?),
        providers: Some((!form.has("all-providers")).then(|| form.list("provider")).transpose()?),
        approvals: Some(form.parsed("approvals")?.unwrap_or(Answerer::Here)),
        see: Some(form.parsed("see")?.unwrap_or(Sight::Own)),
        max_running: Some(
            form.get("max-running").map(GrantChange::parse_max_running).transpose()?.flatten(),
        ),
        expires_in: form.get("expires").map(GrantChange::parse_expires).transpose()?,
        onward: Some(form.has("onward")),
        worktree_only: Some(form.has("worktree-only")),
        new_repos: Some(form.has("new-repos")),
        allow_ports: Some(
            ports
                .filter(|own| !own.is_empty())
                .map(GrantChange::parse_port)
                .collect::<Result<_>>()?,
        ),
    })
}

/// A grant as the form has it now.
pub(super) struct Editor<'a> {
    pub(super) grant: Grant,
    typed: &'a Fields,
    mistake: Option<Error>,
    projects: Vec<String>,
    providers: Vec<String>,
}

impl<'a> Editor<'a> {
    pub(super) async fn new(cx: &PageContext<'a>, saved: Grant) -> Result<Self> {
        let (projects, capabilities) = tokio::try_join!(
            cx.call(ListProjects { environment: None }),
            cx.call(GetCapabilities { environment: None, models_of: None }),
        )?;
        let projects = projects.projects.into_iter().map(|project| project.name);
        let providers = capabilities.providers.into_iter().filter(|provider| provider.available);
        let providers = providers.map(|provider| provider.provider_instance_id);
        let (projects, providers) =
            (names(projects, &saved.projects), names(providers, &saved.providers));

        let typed = cx.query;
        let edited =
            typed.has("access").then(|| saved.clone().changed(read(typed)?, Timestamp::now()));
        let (grant, mistake) = match edited.transpose() {
            Ok(edited) => (edited.unwrap_or(saved), None),
            // Only what is typed can be mistaken, and the form must not lose the rest over it.
            Err(error) => {
                let ticked = read(&typed.without(&[
                    "max-running",
                    "expires",
                    "allow-ports",
                    "allow-commands",
                    "allow-hosts",
                    "allow-read",
                    "memory",
                ]))?;
                (saved.changed(ticked, Timestamp::now())?, Some(error))
            }
        };
        Ok(Self { grant, typed, mistake, projects, providers })
    }

    pub(super) fn fields(&self) -> Markup {
        let grant = &self.grant;
        let switches = [
            (
                "sandbox",
                "on",
                "All their work runs in a sandbox",
                "It reaches none of your files, keys or network.",
                grant.sandbox.is_some(),
            ),
            (
                "approvals",
                "caller",
                "They answer their own approvals",
                "That person can then approve anything.",
                grant.approvals == Answerer::Caller,
            ),
            (
                "see",
                "all",
                "They can read every thread",
                "Yours too, in the projects that are open to them.",
                grant.see == Sight::All,
            ),
            (
                "onward",
                "on",
                "They can go onward",
                "Their threads may use this machine's own links.",
                grant.onward,
            ),
            (
                "worktree-only",
                "on",
                "They work in worktrees only",
                "They stay out of your checkouts.",
                grant.worktree_only,
            ),
            (
                "new-repos",
                "on",
                "They can bring new repositories",
                "Such a task runs in a worktree.",
                grant.new_repos,
            ),
        ];
        let most = grant.max_running.map(|most| most.to_string());
        let ports = Vec::from_iter(grant.allow_ports.iter().map(u16::to_string)).join(" ");
        let commands =
            Vec::from_iter(grant.allow_commands.iter().map(AllowedCommand::as_str)).join("\n");
        html! {
            fieldset {
                legend { "Access" }
                div.choices {
                    @for &access in Access::ALL {
                        @let name = access.as_str();
                        (radio("access", name, access == grant.access, name, access.allowance(grant.sandbox.is_some())))
                    }
                }
            }
            div.columns {
                (selection("Projects", "project", &self.projects, &grant.projects))
                (selection("Providers", "provider", &self.providers, &grant.providers))
            }
            fieldset {
                legend { "Options" }
                div.switches {
                    @for (field, value, name, meaning, chosen) in switches {
                        (checkbox(field, value, chosen, name, meaning))
                    }
                }
            }
            @if let Some(sandbox) = &grant.sandbox { (self.sandbox_fields(sandbox)) }
            div.columns {
                label.field {
                    span { "Runs at once" }
                    input type="text" inputmode="numeric" name="max-running" autocomplete="off"
                        placeholder="No limit of their own"
                        value=[self.typed.get("max-running").or(most.as_deref())];
                }
                label.field {
                    span { "Access ends after " small { "12h, 30d or never" } }
                    input type="text" name="expires" autocomplete="off" value=[self.typed.get("expires")]
                        placeholder=(if grant.expires_at.is_some() { "Unchanged" } else { "never" });
                }
            }
            label.field {
                span { "Ports that they can forward " small { "With full-access, all" } }
                input type="text" name="allow-ports" autocomplete="off" placeholder="None"
                    value=(self.typed.get("allow-ports").filter(|_| self.mistake.is_some()).unwrap_or(&ports));
            }
            label.field {
                span { "Commands that run without approval " small { "Their first words, one to a line" } }
                textarea name="allow-commands" rows="2" spellcheck="false" placeholder="None" {
                    (self.typed.get("allow-commands").unwrap_or(&commands))
                }
            }
        }
    }

    fn sandbox_fields(
        &self,
        Sandbox { allow_hosts, allow_read, memory_mib, gpu }: &Sandbox,
    ) -> Markup {
        let hosts = Vec::from_iter(allow_hosts.iter().map(ToString::to_string)).join(" ");
        let paths = Vec::from_iter(allow_read.iter().map(|path| path.to_string_lossy())).join("\n");
        let memory = memory_mib.map(|mib| format!("{mib}M"));
        html! {
            fieldset {
                legend { "Their sandbox" }
                div.columns {
                    label.field {
                        span { "More hosts that it can reach" }
                        input type="text" name="allow-hosts" autocomplete="off" placeholder="github.com localhost:5432"
                            value=(self.typed.get("allow-hosts").unwrap_or(&hosts));
                    }
                    label.field {
                        span { "Its memory" }
                        input type="text" name="memory" autocomplete="off" placeholder="No limit"
                            value=[self.typed.get("memory").or(memory.as_deref())];
                    }
                }
                label.field {
                    span { "More paths that it can read " small { "One to a line" } }
                    textarea name="allow-read" rows="2" spellcheck="false" placeholder="None" {
                        (self.typed.get("allow-read").unwrap_or(&paths))
                    }
                }
                div.switches { (checkbox("gpu", "on", *gpu, "It can use this machine's GPUs", "")) }
            }
        }
    }

    pub(super) fn consequences(&self) -> Markup {
        let lifetime = self.typed.get("expires").and_then(|typed| duration::parse(typed).ok());
        html! {
            (terms(&self.grant, lifetime))
            @if let Some(mistake) = &self.mistake { (parts::error(mistake)) }
        }
    }
}

/// What a grant allows. With a `lifetime`, its end is counted from a moment that is yet to come.
pub(super) fn terms(grant: &Grant, lifetime: Option<Duration>) -> Markup {
    html! {
        ul.points {
            @for point in grant.allowances() { li { (point) } }
            li {
                @match (lifetime, grant.expires_at) {
                    (Some(lifetime), _) => { "The access ends after " (duration::rough(lifetime)) "." }
                    (None, Some(expiry)) => { "Access ends: " (parts::time(expiry)) "." }
                    (None, None) => "The access lasts until you revoke it.",
                }
            }
        }
    }
}

/// The names that exist, and those that the grant lists although they were removed.
fn names<T: ToString>(present: impl Iterator<Item = T>, granted: &Option<Vec<T>>) -> Vec<String> {
    let granted = granted.iter().flatten().map(T::to_string);
    let mut names = Vec::from_iter(present.map(|name| name.to_string()).chain(granted));
    names.sort();
    names.dedup();
    names
}

fn selection<T: ToString>(
    legend: &str,
    field: &str,
    names: &[String],
    chosen: &Option<Vec<T>>,
) -> Markup {
    html! {
        fieldset {
            legend { (legend) }
            div.switches {
                @let all = format!("all-{field}s");
                (checkbox(&all, "on", chosen.is_none(), "All, present and future", ""))
                @if let Some(chosen) = chosen {
                    @for name in names {
                        @let is_chosen = chosen.iter().any(|own| own.to_string() == *name);
                        (checkbox(field, name, is_chosen, name, ""))
                    }
                }
            }
        }
    }
}
