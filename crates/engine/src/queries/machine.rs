//! What this machine is, and what a caller would get here.

use std::env::consts::{ARCH, OS};
use std::time::Duration;

use envlink_api::{
    Capabilities, Environment, GetCapabilities, GrantStatus, Links, ListProjects, NodeStatus,
    Preview, Projects, Provider, Warning,
};
use envlink_lifecycle::{Isolation, TaskSpec};
use envlink_policy::{Actor, Asked, Offer, ProviderId, Relation, RuntimeMode};
use envlink_store::LinkRecord;

use crate::auth::Authenticated;
use crate::failure::{CatchRefusal, Result};
use crate::links::{self, Forward};
use crate::pairing::revocations;
use crate::recovery::UNDONE;
use crate::settings::ProviderInfo;
use crate::txn::Txn;
use crate::{grants, lookup, projects, providers, sandbox, threads};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How long `status` warns after a restore.
const RESTORE_WARNING: Duration = Duration::from_hours(24);

pub fn environment(txn: &Txn<'_>) -> Environment {
    let (environment_id, label) = (txn.here().clone(), txn.host().label.clone());
    Environment { environment_id, label, version: VERSION.into(), platform: format!("{OS}-{ARCH}") }
}

pub fn projects(txn: &Txn<'_>, actor: &Authenticated, _: &ListProjects) -> Result<Projects> {
    let visible = projects::visible(txn, actor)?.into_iter();
    Ok(Projects { projects: visible.map(|project| projects::view(project, actor)).collect() })
}

pub fn links(txn: &Txn<'_>, actor: &Actor) -> Result<Links> {
    let (grants, unlinking, worker_invites) = match actor {
        Actor::Owner => {
            (grants::views(txn)?, revocations::peers(txn)?, links::worker_invites(txn)?)
        }
        _ => Default::default(),
    };
    Ok(Links {
        environment_id: txn.here().clone(),
        links: links::views(txn, actor)?,
        grants,
        unlinking,
        worker_invites,
    })
}

/// Every link, with the owner's permission to call it unless it has ended.
pub fn callable_links(txn: &Txn<'_>) -> Result<Vec<(LinkRecord, Result<Forward>)>> {
    let permit = |link: LinkRecord| (link.clone(), Forward::to_read(&Actor::Owner, link));
    Ok(txn.db.peers.links()?.into_iter().map(permit).collect())
}

/// The mode is the one that a task would inherit on a provider that offers them all.
pub fn capabilities(
    txn: &Txn<'_>,
    caller: &Authenticated,
    _: &GetCapabilities,
) -> Result<Capabilities> {
    let (actor, provider) = (&caller.actor, ProviderId::shell());
    let project_default = caller.project(txn)?.and_then(|project| project.default_mode);
    let every_mode = Offer { provider, runtime_modes: RuntimeMode::ALL.to_vec(), plan: true };
    let resolution = actor.resolve(txn.host(), Asked::default(), project_default, &every_mode)?;
    Ok(Capabilities {
        runtime_mode: (!actor.is_read_only()).then_some(resolution.modes.runtime),
        interaction_mode: resolution.modes.interaction,
        limited_by: resolution.limited_by,
        parent_thread_id: actor.thread_ref(txn.host()).map(|caller| caller.thread_id),
        providers: provider_views(txn, actor)?,
        sandbox: actor.needs_sandbox().then(|| sandbox::options(txn, actor.guest())),
    })
}

/// What a task would get, or permission to ask the machine that would run it.
pub fn preview(
    txn: &Txn<'_>,
    caller: &Authenticated,
    environment: Option<&str>,
    spec: &TaskSpec,
) -> Result<Result<Preview, Forward>> {
    if let Some(link) = lookup::route(txn, &caller.actor, environment)? {
        return Forward::to_write(txn, &caller.actor, link, Some(spec.asked)).map(Err);
    }
    let permit = threads::start::decide(txn, caller, Relation::Delegated, None, spec)?;
    let thread = permit.thread();
    Ok(Ok(Preview {
        project_id: thread.place.project.clone(),
        provider_instance_id: thread.provider.clone(),
        model: spec.model.clone(),
        runtime_mode: thread.modes.runtime,
        interaction_mode: thread.modes.interaction,
        limited_by: permit.limited_by().to_vec(),
        isolation: spec.isolation.unwrap_or(Isolation::Shared),
        sandboxed: thread.sandboxed,
        sent: None,
        machine: None,
        note: None,
    }))
}

/// The node adds the warnings about its relay and its projects' folders.
pub fn status(txn: &Txn<'_>, actor: &Actor) -> Result<NodeStatus> {
    let (providers, links) = (provider_views(txn, actor)?, links::views(txn, actor)?);
    let mut status = NodeStatus {
        environment_id: txn.here().clone(),
        label: txn.host().label.clone(),
        version: VERSION.to_owned(),
        addresses: txn.engine.addresses.lock().clone(),
        max_runtime_mode: txn.host().max_runtime_mode,
        providers,
        links,
        warnings: Vec::new(),
        sandboxed_peers: Vec::new(),
        disk: None,
    };
    if matches!(actor, Actor::Owner) {
        status.warnings = warnings(txn, &status)?;
        let mut all = txn.db.peers.grants()?;
        all.retain(|own| {
            own.grant.sandbox.is_some() && grants::status(own, txn.now) == GrantStatus::Active
        });
        status.sandboxed_peers = all.iter().map(|own| own.peer.label.to_string()).collect();
    }
    Ok(status)
}

fn warnings(
    txn: &Txn<'_>,
    NodeStatus { providers, links, .. }: &NodeStatus,
) -> Result<Vec<Warning>> {
    let default = txn.settings.default_provider.as_ref();
    let default = providers.iter().filter(|own| Some(&own.provider_instance_id) == default);
    let errors = (links.iter().filter_map(|link| link.last_error.clone()))
        .chain(default.filter_map(|provider| provider.error.clone()));
    let mut warnings = Vec::from_iter(errors.map(|error| Warning {
        code: error.code.to_string(),
        message: error.message,
        help: error.help,
    }));
    let restored = txn.db.settings.restored_at()?.filter(|time| txn.now < *time + RESTORE_WARNING);
    warnings.extend(restored.map(|time| Warning {
        code: "restored".into(),
        message: format!("this node started from a copy of its home at {time:.0}: {UNDONE}"),
        help: Some("check who has access with `envlink links`".into()),
    }));
    for provider in providers::installed(txn, &Actor::Owner)? {
        let caveat = |message| Warning { code: "provider_caveat".into(), message, help: None };
        warnings.extend(txn.disk.provider(&provider.id)?.caveats.iter().cloned().map(caveat));
    }
    Ok(warnings)
}

fn provider_views(txn: &Txn<'_>, actor: &Actor) -> Result<Vec<Provider>> {
    let view = |provider: &ProviderInfo| {
        let offer = provider.offer_to(actor, false).clone();
        let error = providers::check_installed(txn, actor, provider).catch_refusal()?.err();
        Ok(Provider {
            provider_instance_id: offer.provider,
            driver: provider.driver.to_owned(),
            runtime_modes: offer.runtime_modes,
            plan: offer.plan,
            steer: provider.steers(),
            models: txn.disk.provider(&provider.id)?.models.clone(),
            efforts: txn.disk.provider(&provider.id)?.efforts.clone(),
            available: error.is_none(),
            // To anyone else it would say no more than `available` does.
            error: error.filter(|_| matches!(actor, Actor::Owner)),
        })
    };
    providers::visible(txn, actor).map(view).collect()
}
