//! What a machine is and offers, and the whole of this one as its owner sees it.

use std::time::Duration;

use async_stream::try_stream;
use envlink_api::*;
use envlink_engine::auth::Credentials;
use envlink_engine::queries::{machine, overview};
use envlink_engine::{Topic, projects, providers};
use envlink_mesh::Relay;
use envlink_policy::{Action, Actor, Error, Result};
use futures::Stream;
use futures::future::OptionFuture;

use super::routing::{answer, refresh_links, remote};
use crate::node::Node;
use crate::{addresses, notify};

/// How long a peer gets to start an agent.
const AGENT_START: Duration = Duration::from_mins(1);

pub(crate) async fn environment(
    node: &Node,
    who: &Credentials,
    mut request: GetEnvironment,
) -> Result<Environment> {
    let remote = remote(node, who, request.environment.take()).await?;
    answer(node, who, remote, request, |txn, _, _| Ok(machine::environment(txn)), |_, same| same)
        .await
}

pub(crate) async fn capabilities(
    node: &Node,
    who: &Credentials,
    mut request: GetCapabilities,
) -> Result<Capabilities> {
    let remote = remote(node, who, request.environment.take()).await?;
    // The far machine is told a caller's ceilings, and not that it may start nothing at all.
    let may_start = node.read_as(who, |_, caller| Ok(!caller.is_read_only())).await?;
    request.models_of.take_if(|_| !may_start);
    let found = match (remote, &request.models_of) {
        (Some(remote), Some(_)) => remote.call_slow(request, AGENT_START).await?,
        (remote, name) => {
            OptionFuture::from(name.clone().map(|name| learn_models(node, who, name)))
                .await
                .transpose()?;
            answer(node, who, remote, request, machine::capabilities, |_, same| same).await?
        }
    };
    Ok(Capabilities { runtime_mode: found.runtime_mode.filter(|_| may_start), ..found })
}

/// An agent names its models only once it has started. That is outside any sandbox, so a caller who is kept
/// to one does not hear what it says if it fails.
async fn learn_models(node: &Node, who: &Credentials, name: String) -> Result<()> {
    let permitted = node.read_as(who, move |txn, caller| {
        Ok((
            providers::to_probe(txn, caller, &name)?,
            caller.guest().is_some(),
            caller.needs_sandbox(),
        ))
    });
    let (id, for_guest, is_sandboxed) = permitted.await?;
    match node.catalog().get(&id).filter(|provider| provider.choices().models.is_empty()) {
        Some(provider) => {
            provider.probe(&node.processes, for_guest).await.map(drop).map_err(|error| {
                match is_sandboxed {
                    true => Error::new(
                        error.code,
                        format!("\"{id}\" did not start, so its models are not known"),
                    )
                    .help("that machine's owner can run `envlink doctor`"),
                    false => error,
                }
            })
        }
        None => Ok(()),
    }
}

pub(crate) async fn projects(
    node: &Node,
    who: &Credentials,
    mut request: ListProjects,
) -> Result<Projects> {
    let remote = remote(node, who, request.environment.take()).await?;
    answer(node, who, remote, request, machine::projects, |_, same| same).await
}

pub(crate) async fn links(node: &Node, who: &Credentials, _: ListLinks) -> Result<Links> {
    refresh_links(node).await;
    let mut links = node.read_as(who, |txn, caller| machine::links(txn, caller)).await?;
    node.connections.add_routes(&mut links.links);
    Ok(links)
}

pub(crate) async fn status(node: &Node, who: &Credentials, _: GetStatus) -> Result<NodeStatus> {
    refresh_links(node).await;
    addresses::refresh(node).await?;
    let stored = node.read_as(who, |txn, caller| {
        let own = matches!(caller.actor, Actor::Owner).then(|| projects::visible(txn, caller));
        Ok((machine::status(txn, caller)?, own.transpose()?))
    });
    let (mut status, own_projects) = stored.await?;
    node.connections.add_routes(&mut status.links);
    let Some(projects) = own_projects else { return Ok(status) };
    status.disk = node.usage.read(&node.home).await;
    status.warnings.extend(node.relay.as_ref().and_then(Relay::connection_error).map(|error| {
        Warning { code: "relay_unreachable".into(), message: error.message, help: error.help }
    }));
    status.warnings.extend(notify::health(node).into_iter().filter_map(
        |Finding { code, message, help, .. }| Some(Warning { code: code?, message, help }),
    ));
    let problems = projects.iter().map(|project| super::projects::folder_problem(node, project));
    status.warnings.extend(
        futures::future::join_all(problems).await.into_iter().flatten().map(|(_, warning)| warning),
    );
    Ok(status)
}

pub(crate) fn watch_overview(
    node: Node,
    who: Credentials,
    _: WatchOverview,
) -> impl Stream<Item = Result<Overview>> {
    try_stream! {
        loop {
            let links = node.connections.peers().into_iter().map(Topic::Link);
            // Whenever a task or a thread moves, its approvals may have changed too.
            let changes = node.signals.subscribe(links.chain([Topic::Work, Topic::Grants, Topic::Audit, Topic::Presence, Topic::Loads]));
            let mut seen = node.read_as(&who, |txn, caller| overview::overview(txn, caller)).await?;
            node.connections.add_routes(&mut seen.links);
            yield seen;
            changes.debounced().await;
        }
    }
}

/// Each page of the log is a read of its own, so a search that finds little holds up nobody. It ends at
/// the page that fills the answer, which may so have up to twice as many entries.
pub(crate) async fn search_audit(
    node: &Node,
    who: &Credentials,
    request: SearchAudit,
) -> Result<AuditLog> {
    let SearchAudit { actions, text, mut page } = request;
    let actions: Vec<Action> = actions.iter().map(|word| word.parse()).collect::<Result<_>>()?;
    let (text, mut entries) = (text.to_lowercase(), Vec::new());
    let is_wanted = |entry: &AuditEntry| {
        let searched = searchable(entry);
        (actions.is_empty() || actions.iter().any(|action| action.as_str() == entry.action))
            && text.split_whitespace().all(|word| searched.contains(word))
    };
    loop {
        let next = ListAudit { page: page.clone() };
        let log = node.read_as(who, move |txn, caller| overview::audit(txn, caller, &next)).await?;
        entries.extend(log.entries.into_iter().filter(is_wanted));
        page.cursor = log.next_cursor;
        if page.cursor.is_none() || entries.len() >= Page::size(page.limit) as usize {
            return Ok(AuditLog { entries, next_cursor: page.cursor });
        }
    }
}

fn searchable(entry: &AuditEntry) -> String {
    let AuditEntry { action, actor, message, peer, thread_id, code, .. } = entry;
    let peer = peer.as_ref().map_or("", |peer| peer.label.as_str());
    let thread = thread_id.as_ref().map_or("", |id| id.as_str());
    let code = code.map_or("", |code| code.as_str());
    format!("{action} {actor} {message} {peer} {thread} {code}").to_lowercase()
}
