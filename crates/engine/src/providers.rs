//! Choosing the provider for a thread, and checking that it can start.

use envlink_lifecycle::TaskSpec;
use envlink_policy::text::quoted;
use envlink_policy::{
    Actor, Asked, Code, Error, Mode, ProviderId, RuntimeMode, ThreadFacts, words,
};
use envlink_store::Project;

use crate::disk::LaunchQuery;
use crate::failure::{Result, refuse};
use crate::settings::ProviderInfo;
use crate::txn::Txn;

/// With none named: the parent's, else one of the same driver, else this machine's default agent.
/// Never the shell, which would run a task's words as a command.
pub(crate) fn choose<'a>(
    txn: &Txn<'a>,
    actor: &Actor,
    spec: &TaskSpec,
) -> Result<&'a ProviderInfo> {
    if let Some(name) = &spec.provider {
        let provider = named(txn, actor, name)?;
        return check_installed(txn, actor, provider).map(|()| provider);
    }
    let (default, usable) = (txn.settings.default_provider.as_ref(), installed(txn, actor)?);
    // The owner's default is used even if it is broken, so that the work does not quietly go to
    // another account.
    let candidates = visible(txn, actor).filter(|provider| {
        !provider.id.is_shell()
            && (Some(&provider.id) == default || usable.iter().any(|own| own.id == provider.id))
    });
    let chosen = candidates.min_by_key(|agent| {
        let is_parents = Some(&agent.id) == spec.parent_provider.as_ref();
        let is_alike = Some(agent.driver) == spec.parent_driver.as_deref();
        (!is_parents, !is_alike, Some(&agent.id) != default)
    });
    let chosen = chosen.ok_or_else(|| {
        Error::new(Code::ProviderUnavailable, "no coding agent is installed and open to you")
            .help("to run a command, name the provider shell; `envlink status` on that machine says how to install an agent")
    })?;
    check_installed(txn, actor, chosen).map(|()| chosen)
}

/// The provider of this name, installed or not, if `actor` may use it.
pub(crate) fn named<'a>(txn: &Txn<'a>, actor: &Actor, name: &str) -> Result<&'a ProviderInfo> {
    if let Some(provider) = visible(txn, actor).find(|provider| provider.id.as_str() == name) {
        return Ok(provider);
    }
    let names = words::list(installed(txn, actor)?.iter().map(|provider| &provider.id), "or");
    refuse(
        Error::new(Code::ProviderUnavailable, format!("there is no provider {}", quoted(name)))
            .help(format!("name one of the providers open to you ({names})")),
    )
}

pub(crate) fn visible<'a>(txn: &Txn<'a>, actor: &Actor) -> impl Iterator<Item = &'a ProviderInfo> {
    txn.settings.providers.iter().filter(|provider| actor.sees_provider(&provider.id))
}

pub(crate) fn installed<'a>(txn: &Txn<'a>, actor: &Actor) -> Result<Vec<&'a ProviderInfo>> {
    let mut found = Vec::new();
    for provider in visible(txn, actor) {
        found.extend(txn.disk.provider(&provider.id)?.installed.is_ok().then_some(provider));
    }
    Ok(found)
}

pub(crate) fn check_installed(txn: &Txn<'_>, actor: &Actor, provider: &ProviderInfo) -> Result<()> {
    if !provider.is_agent() {
        return Ok(());
    }
    let installed = txn.disk.provider(&provider.id)?.installed.clone();
    Ok(installed.map_err(|error| not_installed(actor, &provider.id, error))?)
}

/// The provider of this name, if `actor` could start a task on it.
pub fn to_probe(txn: &Txn<'_>, actor: &Actor, name: &str) -> Result<ProviderId> {
    actor.may_write()?;
    let provider = named(txn, actor, name)?;
    check_installed(txn, actor, provider)?;
    let resolved =
        actor.resolve(txn.host(), Asked::default(), None, provider.offer_to(actor, false));
    resolved.map_err(|error| with_help_for_withheld_mode(error, actor, provider))?;
    Ok(provider.id.clone())
}

/// Only the owner is told where a missing provider was looked for.
pub fn not_installed(actor: &Actor, provider: &ProviderId, error: Error) -> Error {
    match actor {
        Actor::Owner => error,
        _ => Error { message: format!("the provider \"{provider}\" is not installed"), ..error },
    }
}

/// Says how to get a mode that a provider offers to this machine's owner, and not to links.
pub(crate) fn with_help_for_withheld_mode(
    error: Error,
    actor: &Actor,
    provider: &ProviderInfo,
) -> Error {
    let (ProviderInfo { id, offer_to_owner, offer_to_guests, .. }, Some(guest)) =
        (provider, actor.guest())
    else {
        return error;
    };
    let is_withheld = |mode| {
        offer_to_owner.runtime_modes.contains(&mode)
            && !offer_to_guests.runtime_modes.contains(&mode)
    };
    let wanted = error.requested.and_then(Mode::runtime).unwrap_or(RuntimeMode::ApprovalRequired);
    let narrowest = offer_to_guests.runtime_modes.first();
    if error.code != Code::RuntimeModeUnsupported || !is_withheld(wanted) || actor.needs_sandbox() {
        return error;
    }
    let broader = narrowest.map(|mode| match guest.grant.access.mode() < Some(*mode) {
        true => format!(", or run `envlink access {} {mode}`", guest.peer.label),
        false => format!("; or else use {mode}"),
    });
    error.help(format!(
        "{id} can read any file without approval, so links do not get its narrow modes: that machine's owner can set \
         `unconfined_reads = true` under [providers.{id}]{}",
        broader.unwrap_or_default()
    ))
}

/// Refuses a model or an effort for the shell. An agent is asked for them when it starts.
pub(crate) fn check_options(provider: &ProviderInfo, options: [&Option<String>; 2]) -> Result<()> {
    if provider.is_agent() || options.iter().all(|option| option.is_none()) {
        return Ok(());
    }
    let error = Error::new(Code::ModelUnavailable, "the provider \"shell\" has no models");
    refuse(error.help("leave the model and the effort out"))
}

/// Refuses a run that is sure to fail.
pub(crate) fn check_launch(
    txn: &Txn<'_>,
    provider: &ProviderInfo,
    thread: &ThreadFacts,
    project: Option<Project>,
) -> Result<()> {
    if !provider.is_agent() {
        return Ok(());
    }
    txn.disk.check_launch(LaunchQuery {
        provider: provider.id.clone(),
        folder: thread.place.folder.clone(),
        modes: thread.modes,
        sandboxed: thread.sandboxed,
        trusted: project.map(|project| project.trusted).unwrap_or_default(),
    })
}
