//! Changing a thread's mode, provider, model or effort.

use envlink_api::{self as api, ConfigureThread, Continuity, SetMode};
use envlink_crypto::fingerprint;
use envlink_lifecycle::Phase;
use envlink_policy::{Action, Actor, Error, limits};
use envlink_store::Request;

use super::keys::{self, Key};
use crate::audit::{self, About};
use crate::auth::Authenticated;
use crate::effect::{Effect, WorkerCommand};
use crate::failure::{Result, refuse};
use crate::links::Forward;
use crate::threads::runs::{self, Authorized};
use crate::threads::{messages, view::view};
use crate::txn::Txn;
use crate::{lookup, projects, providers, transcript};

/// Takes effect at once, also for the run under way.
pub fn set_mode(txn: &mut Txn<'_>, actor: &Actor, request: &SetMode) -> Result<api::Thread> {
    let (owner, mode) = (actor.owner("set a thread's mode")?, request.mode);
    let target = lookup::target(txn, actor, None, &request.target)?;
    if let Some(link) = target.route(txn)? {
        let label = &link.peer.label;
        let message = format!(
            "that thread runs on \"{label}\", and only that machine's owner may set its mode"
        );
        let help = format!("on {label} run `envlink mode {} {mode}`", target.thread()?);
        return refuse(Error::denied(message).help(help).link(link.reference()));
    }
    let mut thread = lookup::thread(txn, actor, &target.thread()?)?;
    let (Authorized { origin, offer, .. }, facts) =
        (runs::reauthorize(txn, &thread)?, thread.facts());
    let what = format!("set the mode from {} to {mode}", facts.modes.runtime);
    thread.set_mode(envlink_policy::set_mode(
        &owner,
        mode,
        facts,
        origin.as_ref(),
        txn.host(),
        offer,
    )?);

    transcript::note(txn, &thread, &format!("the owner {what}"))?;
    audit::record(txn, actor, Action::ModeChanged, About::thread(thread.id()), what)?;
    if thread.run().is_under_way() {
        let command = WorkerCommand::SetModes(thread.facts().modes);
        txn.after_commit(Effect::Worker(thread.id().clone(), command));
    }
    runs::save(txn, &mut thread, None)?;
    let mut shown = view(txn, &thread)?;
    if thread.facts().provider.is_shell() && thread.run().phase == Phase::Running {
        shown.note =
            Some("The command that is already running continues; `envlink stop` ends it.".into());
    }
    Ok(shown)
}

/// The request as its thread's machine is to get it, and permission to pass it on if that is another.
pub fn route_configure(
    txn: &Txn<'_>,
    actor: &Actor,
    typed: &ConfigureThread,
) -> Result<(Option<Forward>, ConfigureThread)> {
    actor.may_direct("configure a thread")?;
    let target = lookup::target(txn, actor, typed.environment.as_deref(), &typed.thread)?;
    let request = ConfigureThread { environment: None, thread: target.thread()?, ..typed.clone() };
    let Some(link) = target.route(txn)? else { return Ok((None, request)) };
    let task_id =
        target.task.filter(|task| task.is_delegated_by(&actor.caller())).map(|task| task.id);
    // To the far machine this link is one caller, so each of ours gets keys of its own.
    let key = typed.key.as_ref().map(|key| fingerprint(keys::scoped(&actor.caller(), key)));
    Ok((
        Some(Forward::to_write(txn, actor, link, None)?),
        ConfigureThread { task_id, key, ..request },
    ))
}

/// Takes effect with the thread's next run.
pub fn configure(
    txn: &mut Txn<'_>,
    caller: &Authenticated,
    key: &Key,
    request: &ConfigureThread,
) -> Result<api::Thread> {
    let ConfigureThread { model, effort, .. } = request;
    let actor = &caller.actor;
    let is_repeat = key.recall(txn, actor)?.is_some();
    model.iter().chain(effort).try_for_each(|name| limits::NAME.check_text(name))?;
    let mut thread = lookup::thread(txn, actor, &request.thread)?;
    if is_repeat {
        return view(txn, &thread);
    }
    let facts = thread.facts();
    let mut reach = lookup::reach(txn, actor, facts)?;
    if matches!(actor, Actor::Link { .. }) {
        let task = messages::assignment_for(
            txn,
            caller.machine(txn),
            request.task_id.as_ref(),
            &facts.id,
        )?;
        reach.has_task = task.is_some();
    }
    let provider = providers::named(
        txn,
        actor,
        request.provider.as_deref().unwrap_or(facts.provider.as_str()),
    )?;
    let permit = reach.configure(provider.offer_for(facts))?;
    providers::check_installed(txn, actor, provider)?;
    providers::check_options(provider, [model, effort])?;
    providers::check_launch(txn, provider, facts, projects::of_place(txn, &facts.place)?)?;

    let driver = txn.settings.provider(&facts.provider).map(|old| old.driver);
    let (context, how) = if facts.provider == provider.id {
        (Continuity::Native, "which continues the same conversation")
    } else if driver == Some(provider.driver) && thread.conversation.is_some() {
        // Only the agent knows whether this account has the conversation, so the next run asks it.
        (
            Continuity::Native,
            "which loads the same conversation, or is handed a transcript if it does not have it",
        )
    } else {
        thread.conversation = None;
        (Continuity::Transcript, "which is handed a transcript of the conversation so far")
    };
    let keeps_model = effort.is_some() && request.provider.is_none();
    let model = model.clone().or(thread.model.clone().filter(|_| keeps_model));
    let with_model =
        model.as_ref().map(|model| format!(" with the model {model}")).unwrap_or_default();
    let at_effort =
        effort.as_ref().map(|effort| format!(" at {effort} effort")).unwrap_or_default();
    let what = format!("switched the thread to \"{}\"{with_model}{at_effort}, {how}", provider.id);
    thread.configure(&permit, provider.id.clone(), model, effort.clone());
    transcript::note(txn, &thread, &format!("{actor} {what}"))?;
    audit::record(txn, actor, Action::Configured, About::thread(thread.id()), what.clone())?;
    runs::save(txn, &mut thread, None)?;
    key.remember(txn, actor, &Request::default())?;
    Ok(api::Thread { context: Some(context), note: Some(what), ..view(txn, &thread)? })
}
