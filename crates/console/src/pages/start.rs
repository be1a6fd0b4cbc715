//! The form for a new task. Each mode that it offers is one that the node has said it would grant.
//!
//! A choice is never dropped, since the default that took its place could be broader. One that is not on
//! offer stays in the form, and no task starts until it is changed.

use std::path::Path;

use envlink_api::{GetCapabilities, ListProjects, Preview, PreviewStart, Project, Provider};
use envlink_lifecycle::{Exec, Isolation, TaskSpec, Variable};
use envlink_policy::text::{printable, quoted};
use envlink_policy::{
    Asked, EnvironmentId, Error, InteractionMode, ProviderId, Result, RuntimeMode, describe_limits,
    duration,
};
use futures::future::join_all;
use maud::{Markup, html};

use super::{Page, PageContext};
use crate::fields::Fields;
use crate::parts::{self, checkbox, optional, radio};

/// A machine's preview of the current choices.
struct StartOptions {
    projects: Vec<Project>,
    providers: Vec<Provider>,
    /// The choices, with the shell as the provider where there is no other.
    brief: TaskSpec,
    /// What happens if no mode is named.
    inherited: Result<Preview>,
    modes: Vec<RuntimeMode>,
    plan: bool,
}

/// The form's choices, as a brief without its text.
fn read(form: &Fields) -> Result<TaskSpec> {
    let interaction = form.has("plan").then_some(InteractionMode::Plan);
    let runtime = form.get("mode").map(RuntimeMode::or_inherit).transpose()?.flatten();
    let worktree = form.has("worktree").then_some(Isolation::Worktree);
    Ok(TaskSpec {
        project: form.text("project"),
        fresh: form.has("fresh"),
        sandbox: form.has("sandbox"),
        provider: form.text("provider"),
        model: form.text("model"),
        asked: Asked { runtime, interaction },
        isolation: worktree.or(form.has("shared").then_some(Isolation::Shared)),
        ..TaskSpec::default()
    })
}

/// As [`read`], with the texts that were typed.
pub(crate) fn read_all(form: &Fields) -> Result<TaskSpec> {
    let variable = |line: &str| {
        let (name, value) = line.split_once('=').ok_or_else(|| {
            Error::invalid(format!("the variable {} has no value", quoted(line)))
                .help("write it as NAME=VALUE")
        })?;
        Ok(Variable { name: name.trim().into(), value: value.into() })
    };
    let lines =
        form.get("variables").unwrap_or_default().lines().filter(|line| !line.trim().is_empty());
    let variables: Vec<_> = lines.map(variable).collect::<Result<_>>()?;
    Ok(TaskSpec {
        message: form.required("task")?.replace("\r\n", "\n"),
        title: form.text("title"),
        effort: form.text("effort"),
        branch: form.text("branch"),
        timeout: form.get("timeout").map(duration::parse).transpose()?,
        exec: (!variables.is_empty()).then(|| Exec { variables, ..Exec::default() }.into()),
        ..read(form)?
    })
}

/// The form asks at every change, so the working tree is left unread until the task starts.
pub(crate) fn dry_run(environment: Option<String>, brief: TaskSpec) -> PreviewStart {
    PreviewStart { environment, brief, without_tree: true, ..PreviewStart::default() }
}

pub(super) async fn page(cx: &PageContext<'_>) -> Result<Page> {
    let machine = cx.query.parsed("machine")?.unwrap_or_else(|| cx.here().clone());
    let offer = cx.ask(&machine, offer(cx, &machine)).await;
    let can_start = offer.as_ref().is_ok_and(|offer| {
        (offer.inherited.is_ok() || !offer.modes.is_empty())
            && (offer.plan || !cx.query.has("plan"))
    });
    let provider =
        offer.as_ref().map_or(cx.query.get("provider"), |offer| offer.brief.provider.as_deref());
    let is_shell = provider == Some(ProviderId::shell().as_str());
    let body = html! {
        header.page { (parts::back("#/threads", "Threads")) h1 { "New task" } }
        form.card.form.narrow id="start" data-action="start"
            data-preview="machine project provider worktree shared fresh sandbox mode plan" {
            label.field {
                span { @if is_shell { "Command" } @else { "Task" } }
                textarea.mono[is_shell] name="task" rows="4" required data-autofocus
                    placeholder=(if is_shell { "cargo test" } else { "Make the flaky upload test pass" }) {}
            }
            div.columns {
                label.field id="machine" {
                    span { "Machine" }
                    select name="machine" {
                        @for other in cx.machines() {
                            option value=(other) selected[*other == machine] { (cx.name(other)) }
                        }
                        @if cx.machines().all(|other| *other != machine) {
                            option value=(machine) selected { (cx.name(&machine)) }
                        }
                    }
                }
                @if let Ok(offer) = &offer { (places(offer, machine == *cx.here() && cx.clients.folder.is_some())) }
            }
            @match &offer {
                Ok(offer) => (modes(offer)),
                Err(error) => {
                    (parts::error(error))
                    @for name in ["project", "provider", "mode"] {
                        @if let Some(choice) = cx.query.get(name) { (parts::hidden(name, choice)) }
                    }
                }
            }
            (options(cx, offer.as_ref().ok(), is_shell))
            footer id="footer" {
                @if let Ok(StartOptions { inherited: Ok(preview), .. }) = &offer { p.hint { (describe_location(cx, preview)) } }
                button.button.primary id="submit" disabled[!can_start] { "Start the task" }
                (parts::outcome())
            }
        }
    };
    Ok(Page { title: "New task".into(), body })
}

async fn offer(cx: &PageContext<'_>, machine: &EnvironmentId) -> Result<StartOptions> {
    let environment = || Some(machine.to_string());
    let (projects, capabilities) = tokio::try_join!(
        cx.call(ListProjects { environment: environment() }),
        cx.call(GetCapabilities { environment: environment(), models_of: None }),
    )?;
    let (projects, mut providers) = (projects.projects, capabilities.providers);
    providers.retain(|provider| provider.available);

    let mut brief = TaskSpec { message: "a task".into(), ..read(cx.query)? };
    if brief.provider.is_none()
        && providers.iter().all(|provider| provider.provider_instance_id.is_shell())
    {
        brief.provider = providers.first().map(|shell| shell.provider_instance_id.to_string());
    }

    let preview = |runtime, interaction| {
        let brief = TaskSpec { asked: Asked { runtime, interaction }, ..brief.clone() };
        cx.clients.in_folder.call(dry_run(environment(), brief))
    };
    let (inherited, planned, named) = tokio::join!(
        preview(None, None),
        preview(None, Some(InteractionMode::Plan)),
        join_all(RuntimeMode::ALL.iter().map(|mode| preview(Some(*mode), None))),
    );
    let modes = named.into_iter().flatten().map(|preview| preview.runtime_mode).collect();
    Ok(StartOptions { projects, providers, brief, inherited, modes, plan: planned.is_ok() })
}

fn places(StartOptions { projects, providers, brief, .. }: &StartOptions, is_here: bool) -> Markup {
    let has_agent = providers.iter().any(|provider| !provider.provider_instance_id.is_shell());
    let projects = Vec::from_iter(projects.iter().map(|project| project.name.as_str()));
    let providers =
        Vec::from_iter(providers.iter().map(|provider| provider.provider_instance_id.as_str()));
    let options = |names: &[&str], chosen: Option<&str>| {
        html! {
            @for &name in names { option value=(name) selected[chosen == Some(name)] { (name) } }
            @if let Some(name) = chosen.filter(|name| !names.contains(name)) {
                option value=(name) selected { (printable(name)) " (not available)" }
            }
        }
    };
    html! {
        label.field id="project" {
            span { "Project" }
            select name="project" {
                option value="" selected[brief.project.is_none()] {
                    @if is_here { "This folder" } @else { "Automatic" }
                }
                (options(&projects, brief.project.as_deref()))
            }
        }
        label.field id="provider" {
            span { "Provider" }
            select name="provider" {
                @if has_agent { option value="" selected[brief.provider.is_none()] { "Default agent" } }
                (options(&providers, brief.provider.as_deref()))
            }
        }
    }
}

fn modes(StartOptions { brief, inherited, modes, .. }: &StartOptions) -> Markup {
    // A choice that is no longer on offer steps down, since inheriting could be a step up.
    let asked = brief.asked.runtime;
    let chosen = asked.and_then(|asked| modes.iter().copied().filter(|mode| *mode <= asked).max());
    let lost = asked.filter(|_| chosen.is_none());
    let meaning = |mode| match mode {
        RuntimeMode::ApprovalRequired => "Edits and commands need approval.",
        RuntimeMode::AutoAcceptEdits => "Edits in its folder run. Commands need approval.",
        RuntimeMode::Auto => "Edits run, and the agent's own reviewer decides about commands.",
        RuntimeMode::FullAccess => "Everything runs without asking.",
    };
    let usual = |preview: &Preview| match preview.limited_by.as_slice() {
        [] => format!("That is {} here.", preview.runtime_mode),
        limits => format!("That is {} here, {}.", preview.runtime_mode, describe_limits(limits)),
    };
    html! {
        fieldset id="modes" {
            legend { "Mode" }
            @match inherited {
                Ok(preview) => (parts::hidden("inherited", preview.runtime_mode)),
                Err(error) => (parts::error(error)),
            }
            div.choices {
                @if let Ok(preview) = inherited {
                    (radio("mode", "inherit", asked.is_none(), "Inherit", &usual(preview)))
                }
                @for &mode in modes {
                    (radio("mode", mode.as_str(), chosen == Some(mode), mode.as_str(), meaning(mode)))
                }
            }
            @if let Some(mode) = lost {
                p.hint { "Neither " (mode) " nor a narrower mode is available here." }
                // It stays the choice until another is ticked, which then comes first in the form.
                (parts::hidden("mode", mode))
            }
        }
    }
}

fn options(cx: &PageContext<'_>, offer: Option<&StartOptions>, is_shell: bool) -> Markup {
    let repository = cx.clients.folder.as_ref().filter(|folder| is_in_repository(folder));
    let (plans, can_plan) = (cx.query.has("plan"), offer.is_none_or(|offer| offer.plan));
    html! {
        div.switches id="switches" {
            @if plans || can_plan {
                @let meaning = match can_plan {
                    true => "It changes nothing.",
                    false => "That is not available with these choices. Change them, or untick this.",
                };
                (checkbox("plan", "on", plans, "Plan only", meaning))
            }
            @if let Some(folder) = repository {
                @let meaning = format!(
                    "It works on a copy of the repository at {}, and its changes come back as a branch.",
                    folder.display()
                );
                (checkbox("worktree", "on", cx.query.has("worktree"), "In a worktree", &meaning))
                @let meaning = "It changes that checkout itself, and does not get your edits.";
                (checkbox("shared", "on", cx.query.has("shared"), "In the project's folder", meaning))
            }
        }
        details.more id="more" open[cx.query.has("sandbox") || cx.query.has("fresh")] {
            summary { "More options" }
            div.switches {
                (checkbox("sandbox", "on", cx.query.has("sandbox"), "In a sandbox", "It reaches none of the files, keys or network there."))
                @if repository.is_some() {
                    (checkbox("fresh", "on", cx.query.has("fresh"), "In a new workspace", "It starts without the ignored files of earlier tasks."))
                }
            }
            div.columns {
                (optional("title", "Title", "", "Its first line"))
                (optional("timeout", "Time limit", "90s or 2h", "None"))
                @if repository.is_some() { (optional("branch", "Branch for its changes", "", "Named by the title")) }
                @if !is_shell {
                    (optional("model", "Model", "", "The agent's default"))
                    (optional("effort", "Effort", "such as high", "The agent's default"))
                }
            }
            @if is_shell {
                label.field {
                    span { "Variables " small { "NAME=VALUE, one to a line" } }
                    textarea.mono name="variables" rows="2" spellcheck="false" data-secret {}
                }
            }
        }
    }
}

fn is_in_repository(folder: &Path) -> bool {
    folder.ancestors().any(envlink_platform::files::is_repository)
}

fn describe_location(cx: &PageContext<'_>, preview: &Preview) -> String {
    let folder =
        cx.clients.folder.as_ref().map_or("this folder".into(), |folder| folder.to_string_lossy());
    let place = match (preview.isolation, &preview.project_id) {
        (Isolation::Worktree, _) => format!("a worktree of {folder}"),
        (Isolation::Shared, Some(project)) => format!("the project {project}"),
        (Isolation::Shared, None) => folder.into_owned(),
    };
    format!("It will run in {place}, on the provider {}.", preview.provider_instance_id)
}
