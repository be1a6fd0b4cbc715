//! Choosing the provider for a thread.

use std::sync::Arc;

use envlink_lifecycle::Brief;
use envlink_policy::text::quoted;
use envlink_policy::{Actor, Code, Error, Result, words};
use envlink_providers::Provider;

use crate::step::Step;

/// With none named: the parent's, else one of the same driver, else this machine's default agent.
/// Never the shell, which would take a task's words for a command.
pub(super) fn choose(step: &Step<'_>, actor: &Actor, brief: &Brief) -> Result<Arc<Provider>> {
    if let Some(name) = &brief.provider {
        let provider = named_provider(step, actor, name)?;
        return check_installed(&provider, actor).map(|()| provider);
    }
    let default = step.node.config.default_provider.as_ref();
    let agents = seen(step, actor).filter(|provider| !provider.id().is_shell());
    // The owner's choice of default stands even if it is broken, so that the work does not quietly
    // go to another account.
    let candidates =
        agents.filter(|agent| Some(agent.id()) == default || agent.check_available().is_ok());
    let chosen = candidates.min_by_key(|agent| {
        let is_parents = Some(agent.id()) == brief.parent_provider.as_ref();
        let is_alike = Some(agent.driver()) == brief.parent_driver.as_deref();
        (!is_parents, !is_alike, Some(agent.id()) != default)
    });
    let chosen = chosen.ok_or_else(|| {
        Error::new(Code::ProviderUnavailable, "no coding agent is installed and open to you")
            .help("to run a command, name the provider shell; `envlink status` on that machine says how to install an agent")
    })?;
    check_installed(chosen, actor).map(|()| Arc::clone(chosen))
}

/// Refuses a provider that is not installed. Where it was looked for is the owner's business alone.
pub(crate) fn check_installed(provider: &Provider, actor: &Actor) -> Result<()> {
    provider.check_available().map_err(|error| match actor {
        Actor::Owner => error,
        _ => Error {
            message: format!("the provider \"{}\" is not installed", provider.id()),
            ..error
        },
    })
}

/// The provider of this name, installed or not, if `actor` may use it.
pub(crate) fn named_provider(step: &Step<'_>, actor: &Actor, name: &str) -> Result<Arc<Provider>> {
    seen(step, actor).find(|provider| provider.id().as_str() == name).cloned().ok_or_else(|| {
        let usable = seen(step, actor).filter(|provider| provider.check_available().is_ok());
        let names = words::list(usable.map(|provider| provider.id()), "or");
        Error::new(Code::ProviderUnavailable, format!("there is no provider {}", quoted(name)))
            .help(format!("name one of the providers open to you ({names})"))
    })
}

pub(super) fn seen<'a>(
    step: &'a Step<'_>,
    actor: &'a Actor,
) -> impl Iterator<Item = &'a Arc<Provider>> {
    step.node.catalog.iter().filter(|provider| actor.sees_provider(provider.id()))
}
