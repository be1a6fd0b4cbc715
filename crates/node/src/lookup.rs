//! From what a caller typed to the peer, task or thread that it means.
//!
//! What a caller may not see is left out before matching, so it answers as not found.

use envlink_lifecycle::{Task, Thread};
use envlink_policy::text::quoted;
use envlink_policy::{
    Actor, Caller, Code, Error, PeerRef, Reach, Result, StopPermit, ThreadFacts, ThreadId, words,
};
use envlink_store::{GrantRecord, LinkRecord};

use crate::step::Step;

/// The machine that a request is for.
#[derive(Debug, Clone)]
pub(crate) enum Route {
    Here,
    Link(Box<LinkRecord>),
}

/// A thread on some machine, as a caller named it.
pub(crate) struct Target {
    pub(crate) route: Route,
    /// Its id, or, if only the far machine can tell, what was typed.
    pub(crate) thread: String,
    /// The latest task for it that the caller may see, or the task that was named.
    pub(crate) task: Option<Task>,
    pub(crate) named_task: bool,
}

pub(crate) fn route(step: &Step<'_>, actor: &Actor, environment: Option<&str>) -> Result<Route> {
    let Some(typed) = environment else { return Ok(Route::Here) };
    if matches!(actor, Actor::Link { .. }) {
        return Err(Error::denied("a link can ask only about the machine that it leads to"));
    }
    let host = &step.node.host;
    let own = PeerRef { environment_id: host.environment_id.clone(), label: host.label.clone() };
    match link(step, typed) {
        Err(error)
            if error.code == Code::LinkNotFound && peer_among(vec![own], typed)?.is_some() =>
        {
            Ok(Route::Here)
        }
        other => other.map(|link| Route::Link(link.into())),
    }
}

pub(crate) fn link(step: &Step<'_>, typed: &str) -> Result<LinkRecord> {
    let found = peer_among(step.tx.peers.all()?, typed)?;
    if let Some(peer) = &found
        && let Some(link) = step.tx.peers.link(&peer.environment_id)?
    {
        return Ok(link);
    }
    let labels: Vec<_> = step.tx.peers.links()?.into_iter().map(|link| link.peer.label).collect();
    let pair = "run `envlink invite` there, and pass it to `envlink link` here";
    let help = match found {
        Some(peer) => {
            format!("{} may call this machine, but a link goes one way: {pair}", peer.label)
        }
        None if labels.is_empty() => format!("this machine has no links yet; to make one, {pair}"),
        None => format!("this machine is linked to {}", words::list(labels, "and")),
    };
    Err(Error::new(Code::LinkNotFound, format!("there is no link to {}", quoted(typed))).help(help))
}

pub(crate) fn grant(step: &Step<'_>, typed: &str) -> Result<GrantRecord> {
    if let Some(peer) = peer_among(step.tx.peers.all()?, typed)?
        && let Some(grant) = step.tx.peers.grant(&peer.environment_id)?
    {
        return Ok(grant);
    }
    let message = format!("{} has not been granted access to this machine", quoted(typed));
    Err(Error::new(Code::LinkNotFound, message).help("`envlink links` shows who has"))
}

/// A label wins over the beginning of an id.
fn peer_among(mut peers: Vec<PeerRef>, typed: &str) -> Result<Option<PeerRef>> {
    let id = folded(typed);
    if let Some(index) = peers.iter().position(|peer| folded(peer.label.as_str()) == id) {
        return Ok(Some(peers.swap_remove(index)));
    }
    peers.retain(|peer| !id.is_empty() && peer.environment_id.as_str().starts_with(&id));
    unique(peers, typed)
}

/// A task by its id.
pub(crate) fn task(step: &Step<'_>, actor: &Actor, typed: &str) -> Result<Task> {
    let tasks = visible(step, actor, step.tx.tasks.with_prefix(&prefix(typed)?)?)?;
    unique(tasks, typed)?.ok_or_else(|| no_task(typed))
}

/// A task by its id, or the latest task of a thread.
pub(crate) fn task_or_child(step: &Step<'_>, actor: &Actor, typed: &str) -> Result<Task> {
    match target(step, actor, None, typed) {
        Err(error) if error.code == Code::ThreadNotFound => Err(no_task(typed)),
        found => found?.task.ok_or_else(|| no_task(typed)),
    }
}

/// A thread by its id or by that of a task. With no environment named, a child on another machine
/// is found through its task.
pub(crate) fn target(
    step: &Step<'_>,
    actor: &Actor,
    environment: Option<&str>,
    typed: &str,
) -> Result<Target> {
    let (named, id) = (route(step, actor, environment)?, prefix(typed)?);
    let is_there = |task: &Task| match (&named, &task.link) {
        (Route::Link(link), there) => {
            there.as_ref().is_some_and(|peer| peer.environment_id == link.peer.environment_id)
        }
        (Route::Here, there) => there.is_none() || environment.is_none(),
    };
    let tasks =
        |found: Vec<Task>| visible(step, actor, found.into_iter().filter(is_there).collect());

    let mut found = Vec::new();
    for task in tasks(step.tx.tasks.with_prefix(&id)?)? {
        found.push((task.child_id().map(ThreadId::to_string), Some(task), true));
    }
    for task in tasks(step.tx.tasks.with_child_prefix(&id)?)? {
        found.push((task.child_id().map(ThreadId::to_string), Some(task), false));
    }
    if matches!(named, Route::Here) {
        for thread in threads(step, actor, &id)? {
            let id = Some(thread.id().to_string());
            if !found.iter().any(|(known, _, named_task)| *known == id && !named_task) {
                found.push((id, None, false));
            }
        }
    }

    let Some((thread, task, named_task)) = unique(found, typed)? else {
        return match named {
            Route::Here => Err(Error::no_thread(typed)),
            route => Ok(Target { route, thread: id, task: None, named_task: false }),
        };
    };
    let route = match task.as_ref().and_then(|task| task.link.as_ref()) {
        Some(peer) => Route::Link(link_of(step, peer)?.into()),
        None => Route::Here,
    };
    Ok(Target { route, thread: thread.unwrap_or_default(), task, named_task })
}

/// A thread on this machine.
pub(crate) fn thread(step: &Step<'_>, actor: &Actor, typed: &str) -> Result<Thread> {
    unique(threads(step, actor, &prefix(typed)?)?, typed)?.ok_or_else(|| Error::no_thread(typed))
}

/// How `actor` stands to a thread on this machine.
pub(crate) fn reach<'a>(
    step: &'a Step<'_>,
    actor: &'a Actor,
    target: &'a ThreadFacts,
) -> Result<Reach<'a>> {
    let holds_task = step.tx.tasks.latest_for(&actor.caller(), None, &target.id)?.is_some();
    let is_ancestor = is_ancestor(step, actor, target)?;
    Ok(Reach { actor, host: &step.node.host, target, holds_task, is_ancestor })
}

/// `Some` if `actor` may see and cancel `task`.
pub(crate) fn reach_task(
    step: &Step<'_>,
    actor: &Actor,
    task: &Task,
) -> Result<Option<StopPermit>> {
    let caller = match (&task.caller, actor) {
        (Caller::Thread(id), Actor::Thread { .. }) => step.tx.threads.get(id)?,
        _ => None,
    };
    let above = caller.map(|caller| is_ancestor(step, actor, caller.facts())).transpose()?;
    Ok(actor.reach_task(&task.caller, above == Some(true)))
}

/// The link that an earlier task went over.
pub(crate) fn link_of(step: &Step<'_>, peer: &PeerRef) -> Result<LinkRecord> {
    step.tx.peers.link(&peer.environment_id)?.ok_or_else(|| {
        Error::new(Code::LinkNotFound, format!("there is no longer a link to \"{}\"", peer.label))
            .help("link to it again to reach its threads")
    })
}

fn threads(step: &Step<'_>, actor: &Actor, id: &str) -> Result<Vec<Thread>> {
    let mut seen = Vec::new();
    for thread in step.tx.threads.with_prefix(id)? {
        if reach(step, actor, thread.facts())?.read().is_ok() {
            seen.push(thread);
        }
    }
    Ok(seen)
}

fn visible(step: &Step<'_>, actor: &Actor, tasks: Vec<Task>) -> Result<Vec<Task>> {
    let seen = tasks.into_iter().map(|task| Ok(reach_task(step, actor, &task)?.map(|_| task)));
    seen.filter_map(Result::transpose).collect()
}

/// Follows the parents of `thread` as far as this machine knows them.
fn is_ancestor(step: &Step<'_>, actor: &Actor, thread: &ThreadFacts) -> Result<bool> {
    let host = &step.node.host;
    let Some(asking) = actor.thread_ref(host) else { return Ok(false) };
    let mut parent = thread.lineage.delegated_from.clone();
    while let Some(next) = parent.take_if(|parent| *parent != asking) {
        if next.environment_id == host.environment_id {
            let thread = step.tx.threads.get(&next.thread_id)?;
            parent = thread.and_then(|thread| thread.facts().lineage.delegated_from.clone());
        }
    }
    Ok(parent.is_some())
}

pub(crate) fn unique<T>(mut found: Vec<T>, typed: &str) -> Result<Option<T>> {
    if found.len() > 1 {
        let message = format!("more than one id begins with {}", quoted(typed));
        return Err(Error::invalid(message).help("give more of the id"));
    }
    Ok(found.pop())
}

/// The beginning of an id. An empty one, as from a variable that is not set, must not match all.
pub(crate) fn prefix(typed: &str) -> Result<String> {
    Some(folded(typed)).filter(|id| !id.is_empty()).ok_or_else(|| Error::invalid("the id is empty"))
}

fn folded(typed: &str) -> String {
    typed.trim().to_ascii_lowercase()
}

pub(crate) fn no_task(typed: &str) -> Error {
    Error::new(Code::TaskNotFound, format!("there is no task {}", quoted(typed)))
        .help("list the tasks to see their ids")
}
