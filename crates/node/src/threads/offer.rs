//! What this machine is, and what a caller would get here.

use envlink_api::{Capabilities, Environment, Preview, Provider};
use envlink_lifecycle::{Brief, Isolation};
use envlink_policy::{Actor, Asked, Offer, ProviderId, Relation, Result, RuntimeMode};

use super::{provider, start};
use crate::VERSION;
use crate::credentials::Asker;
use crate::owner::projects;
use crate::step::Step;

pub(crate) fn environment(step: &Step<'_>) -> Environment {
    use std::env::consts::{ARCH, OS};
    let host = &step.node.host;
    Environment {
        environment_id: host.environment_id.clone(),
        label: host.label.clone(),
        version: VERSION.to_owned(),
        platform: format!("{OS}-{ARCH}"),
    }
}

/// The mode is the one that a task would inherit on a provider that offers them all.
pub(crate) fn capabilities(step: &Step<'_>, asker: &Asker) -> Result<Capabilities> {
    let (actor, host) = (&asker.actor, &step.node.host);
    let project =
        asker.place(step)?.map(|place| projects::holding(step, &place)).transpose()?.flatten();
    let every_mode = Offer {
        provider: ProviderId::shell(),
        runtime_modes: RuntimeMode::ALL.to_vec(),
        plan: true,
    };
    let resolution = actor.resolve(
        host,
        Asked::default(),
        project.and_then(|project| project.default_mode),
        &every_mode,
    )?;
    Ok(Capabilities {
        runtime_mode: (!actor.is_read_only()).then_some(resolution.modes.runtime),
        interaction_mode: resolution.modes.interaction,
        limited_by: resolution.limited_by,
        parent_thread_id: actor.thread_ref(host).map(|caller| caller.thread_id),
        providers: providers(step, actor),
    })
}

pub(crate) fn providers(step: &Step<'_>, actor: &Actor) -> Vec<Provider> {
    let describe = |provider: &std::sync::Arc<envlink_providers::Provider>| {
        let offer = provider.offer(actor.guest().is_some());
        let error = provider::check_installed(provider, actor).err();
        Provider {
            provider_instance_id: offer.provider,
            driver: provider.driver().to_owned(),
            runtime_modes: offer.runtime_modes,
            plan: offer.plan,
            models: provider.models(),
            available: error.is_none(),
            // To anyone else it would say no more than `available` does.
            error: error.filter(|_| matches!(actor, Actor::Owner)),
        }
    };
    provider::seen(step, actor).map(describe).collect()
}

pub(crate) fn preview(step: &Step<'_>, asker: &Asker, brief: &Brief) -> Result<Preview> {
    let permit = start::decide(step, asker, Relation::Delegated, brief)?;
    let thread = permit.thread();
    Ok(Preview {
        project_id: thread.place.project.clone(),
        provider_instance_id: thread.provider.clone(),
        model: brief.model.clone(),
        runtime_mode: thread.modes.runtime,
        interaction_mode: thread.modes.interaction,
        limited_by: permit.limited_by().to_vec(),
        isolation: brief.isolation.unwrap_or(Isolation::Shared),
        sent: None,
        note: None,
    })
}
