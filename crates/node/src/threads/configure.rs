//! Changing a thread's mode, provider or model.

use std::sync::Arc;

use envlink_api::{ConfigureThread, Continuity, SetMode};
use envlink_lifecycle::{Phase, Thread};
use envlink_policy::{Actor, ConfigurePermit, Error, Reach, Result, limits};
use envlink_proto::v1;
use envlink_providers::Provider;
use envlink_store::{Action, Request};

use super::runs::{self, Held};
use super::{Command, messages, named_provider, read, transcript};
use crate::credentials::Credentials;
use crate::lookup::{self, Route};
use crate::node::Node;
use crate::owner::projects;
use crate::step::{About, Effect, Step};
use crate::tasks::keys::Key;

/// Takes effect at once, also for the run under way.
pub(crate) async fn set_mode(
    node: &Node,
    who: &Credentials,
    request: SetMode,
) -> Result<envlink_api::Thread> {
    node.act(who, move |step, asker| {
        let (actor, mode) = (&asker.actor, request.mode);
        let owner = actor.owner("set a thread's mode")?;
        let target = lookup::target(step, actor, None, &request.target)?;
        if let Route::Link(link) = target.route(step)? {
            let label = &link.peer.label;
            return Err(Error::denied(format!(
                "that thread runs on \"{label}\", and only that machine's owner may set its mode"
            ))
            .help(format!("on {label} run `envlink mode {} {mode}`", target.thread()?))
            .link(link.reference()));
        }
        let mut thread = lookup::thread(step, actor, &target.thread()?)?;
        let (Held { origin, offer, .. }, before) =
            (runs::held(step, &thread)?, thread.facts().modes.runtime);
        thread.set_mode(envlink_policy::set_mode(
            &owner,
            mode,
            thread.facts(),
            origin.as_ref(),
            &step.node.host,
            &offer,
        )?);

        let what = format!("set the mode from {before} to {mode}");
        transcript::note(step, &thread, &format!("the owner {what}"))?;
        step.audit(actor, Action::ModeChanged, About::thread(thread.id()), what)?;
        if thread.run().is_under_way() {
            step.after_commit(Effect::Command(
                thread.id().clone(),
                Command::ChangeModes(thread.facts().modes),
            ));
        }
        super::save(step, &mut thread, None)?;
        let view = read::view(step, &thread)?;
        let goes_on = thread.facts().provider.is_shell() && thread.run().phase == Phase::Running;
        let note = goes_on.then(|| {
            "The command that is already running goes on; `envlink stop` ends it.".to_owned()
        });
        Ok(envlink_api::Thread { note: note.or(view.note), ..view })
    })
    .await
}

/// Takes effect with the thread's next run.
pub(crate) async fn configure(
    node: &Node,
    who: &Credentials,
    request: ConfigureThread,
) -> Result<envlink_api::Thread> {
    let key = Key::new::<v1::ConfigureThreadRequest>("configure", request.key.as_ref(), &request)?;
    node.act(who, move |step, asker| {
        let actor = &asker.actor;
        if key.recall(step, actor)?.is_some() {
            return read::view(step, &lookup::thread(step, actor, &request.thread)?);
        }
        let (mut thread, provider, permit) = decide(step, actor, &request)?;
        let driver = step.node.catalog.get(&thread.facts().provider).map(|old| old.driver());
        let (context, how) = if thread.facts().provider == *provider.id() {
            (Continuity::Native, "which goes on with the same conversation")
        } else if driver == Some(provider.driver()) && thread.conversation.is_some() {
            // Only the agent knows whether this account has the conversation, so the next run asks it.
            (Continuity::Native, "which loads the same conversation, or is handed a transcript if it does not have it")
        } else {
            thread.conversation = None;
            (Continuity::Transcript, "which is handed a transcript of the conversation so far")
        };
        let model = request
            .model
            .as_ref()
            .map(|model| format!(" with the model {model}"))
            .unwrap_or_default();
        let what = format!("switched the thread to \"{}\"{model}, {how}", provider.id());
        thread.configure(&permit, provider.id().clone(), request.model);
        transcript::note(step, &thread, &format!("{actor} {what}"))?;
        step.audit(actor, Action::Configured, About::thread(thread.id()), what.clone())?;
        super::save(step, &mut thread, None)?;
        key.remember(step, actor, &Request::default())?;
        Ok(envlink_api::Thread {
            context: Some(context),
            note: Some(what),
            ..read::view(step, &thread)?
        })
    })
    .await
}

fn decide(
    step: &Step<'_>,
    actor: &Actor,
    request: &ConfigureThread,
) -> Result<(Thread, Arc<Provider>, ConfigurePermit)> {
    request.model.iter().try_for_each(|model| limits::NAME.check_text(model))?;
    let thread = lookup::thread(step, actor, &request.thread)?;
    let facts = thread.facts();
    let mut reach = lookup::reach(step, actor, facts)?;
    if let Actor::Link { guest, .. } = actor {
        let held =
            messages::held(step, &guest.peer.environment_id, request.task_id.as_ref(), &facts.id)?;
        reach = Reach { holds_task: held.is_some(), ..reach };
    }
    let provider = named_provider(
        step,
        actor,
        request.provider.as_deref().unwrap_or(facts.provider.as_str()),
    )?;
    let permit = reach.configure(&provider.offer(facts.lineage.link_origin.is_some()))?;
    super::check_installed(&provider, actor)?;
    let trusted =
        projects::holding(step, &facts.place)?.map(|project| project.trusted).unwrap_or_default();
    provider.check_start(&facts.place.folder, facts.modes, request.model.as_deref(), &trusted)?;
    Ok((thread, provider, permit))
}
