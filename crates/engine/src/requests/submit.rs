//! The one path from a caller's request to the machine that executes it.
//!
//! Local and remote work differ in one `match` here: the command is executed in the caller's own
//! transaction, or committed to the link's outbox and executed in a transaction over there.

use envlink_api::{SendMessage, Stop};
use envlink_lifecycle::{Message, StopTarget, Work};
use envlink_policy::{Action, Actor, CommandId, EnvironmentId, limits};
use envlink_store::{Contact, LinkRecord, Request as Made};

use super::any::{self, Step};
use super::keys::Key;
use super::payload::{Payload, PayloadPlan};
use super::start::Start;
use super::{send, stop};
use crate::auth::Authenticated;
use crate::failure::{Result, refuse};
use crate::lookup::{self, Route, Target};
use crate::tasks::outbox;
use crate::txn::Txn;
use crate::waiters::Waiter;
use crate::{audit, links, threads};

pub enum Request {
    Start(Box<Start>),
    Send(SendMessage),
    Stop(Stop),
}

/// One try at a request. Most need only one, and each checks everything again.
#[derive(Clone, Copy)]
pub struct Submission<'a> {
    pub key: &'a Key,
    pub request: &'a Request,
    pub payload: Option<&'a Payload>,
    pub may_redial: bool,
}

pub enum Submitted {
    /// What the request made. Its `command_id` is set if the command is still in the outbox.
    Done(Made),
    /// The command is on its way to the peer.
    Sent { made: Made, waiter: Waiter },
    /// Submit it again with the payload.
    NeedsPayload(Box<PayloadPlan>),
    /// Dial these links, and submit it again. Their terms may have changed meanwhile.
    LinksDown(Vec<EnvironmentId>),
}

impl Submitted {
    fn of(made: Made, waiter: Option<Waiter>) -> Self {
        match waiter {
            Some(waiter) => Self::Sent { made, waiter },
            None => Self::Done(made),
        }
    }
}

impl Request {
    /// Whether it waits in the outbox when its link is down, or is refused.
    pub fn may_queue(&self) -> bool {
        !matches!(self, Self::Start(start) if !start.may_queue)
    }

    fn resolve(&self, txn: &Txn<'_>, actor: &Actor) -> Result<(Resolved<'_>, Route)> {
        Ok(match self {
            Self::Start(start) => {
                (Resolved::Start(start), lookup::route(txn, actor, start.environment.as_deref())?)
            }
            Self::Send(message) => {
                let target = send::target(txn, actor, message)?;
                let route = target.as_ref().map_or(Ok(None), |target| target.route(txn))?;
                (Resolved::Send(message, target), route)
            }
            Self::Stop(request) => {
                let target = stop::target(txn, actor, request)?;
                let route = target.route(txn)?;
                (Resolved::Stop(request, target), route)
            }
        })
    }
}

/// A request, and the thread or task that it names.
enum Resolved<'a> {
    Start(&'a Start),
    Send(&'a SendMessage, Option<Target>),
    Stop(&'a Stop, Target),
}

impl Resolved<'_> {
    fn plan(&self, txn: &Txn<'_>, caller: &Authenticated, route: &Route) -> Result<PayloadPlan> {
        match self {
            Self::Start(start) => start.plan(txn, caller, route),
            Self::Send(message, target) => send::plan(txn, caller, message, target.as_ref(), route),
            Self::Stop(..) => PayloadPlan::of_files(caller, &[], route.is_none()),
        }
    }
}

pub fn submit(
    txn: &mut Txn<'_>,
    caller: &Authenticated,
    submission: Submission<'_>,
) -> Result<Submitted> {
    let (Submission { key, request, payload, may_redial }, actor) = (submission, &caller.actor);
    // A repeat takes nothing from the caller's disk, which may have changed since.
    if let Some(made) = key.recall(txn, actor)? {
        let waiter = made.command_id.as_ref().and_then(|command| txn.engine.answers.join(command));
        return Ok(Submitted::of(made, waiter));
    }
    if let Request::Start(start) = request
        && start.any.is_some()
    {
        return Ok(match any::submit(txn, caller, start, payload, may_redial)? {
            Step::Redial(links) => Submitted::LinksDown(links),
            Step::NeedsPayload(plan) => Submitted::NeedsPayload(plan),
            Step::Made(made, has_link) => {
                key.remember(txn, actor, &made)?;
                let waiter = made
                    .command_id
                    .clone()
                    .filter(|_| has_link)
                    .map(|id| txn.engine.answers.first(id));
                Submitted::of(made, waiter)
            }
        });
    }
    let (resolved, route) = request.resolve(txn, actor)?;
    if let Some(link) = route.as_ref().filter(|_| may_redial)
        && matches!(link.contact, Contact::Unknown | Contact::Lost(_))
    {
        return Ok(Submitted::LinksDown(vec![link.peer.environment_id.clone()]));
    }
    let (spec, payload) = match payload {
        Some(payload) => (payload.spec.clone(), payload),
        None => match resolved.plan(txn, caller, &route)? {
            plan if plan.is_empty() => (plan.spec, &Payload::default()),
            plan => return Ok(Submitted::NeedsPayload(plan.into())),
        },
    };

    let work = match resolved {
        Resolved::Start(start) => {
            let (task, spec) = start.prepare(txn, actor, &route, spec, payload)?;
            Work::Start { relation: task.relation, task_id: task.id, spec }
        }
        Resolved::Send(message, target) => send::prepare(txn, actor, message, target, payload)?,
        Resolved::Stop(Stop { reason, .. }, target) => {
            Work::Stop { target: StopTarget::Thread(target.thread()?), reason: reason.clone() }
        }
    };
    let submitted = match route {
        None => Submitted::Done(outbox::made_by(threads::commands::execute(txn, caller, &work)?)),
        Some(link) => enqueue(txn, actor, link, work, request.may_queue())?,
    };
    if let Submitted::Done(made) | Submitted::Sent { made, .. } = &submitted {
        key.remember(txn, actor, made)?;
    }
    Ok(submitted)
}

/// Checks the work against the link's terms and limits, and puts it in the outbox.
fn enqueue(
    txn: &mut Txn<'_>,
    actor: &Actor,
    link: LinkRecord,
    work: Work,
    may_queue: bool,
) -> Result<Submitted> {
    let starts = match &work {
        Work::Start { spec, .. } => Some(spec.asked),
        _ => None,
    };
    let permit = links::permit_write(txn, actor, &link, starts)?;
    let outage = links::outage(&link, txn.now);
    if let Some(error) = outage.clone().filter(|_| !may_queue) {
        return refuse(error);
    }
    let peer = &link.peer.environment_id;
    let open = txn.db.tasks.count_open_on(peer)?.max(txn.db.outbox.count(peer)?);
    limits::OPEN_TASKS_PER_LINK.check(open).map_err(|error| link.reference().not_sent(error))?;

    match &work {
        Work::Send(Message { thread, .. }) => audit::device_over_link(
            txn,
            actor,
            &link.peer,
            Action::Sent,
            &format!("sent a message to thread {thread}"),
        )?,
        Work::Stop { .. } => {
            audit::device_over_link(txn, actor, &link.peer, Action::Stopped, "stopped a thread")?
        }
        Work::Start { .. } => {}
    }
    let task_id = work.expected_task().cloned();
    let command = outbox::add(txn, &link, permit, work)?;
    let waiter = outage.is_none().then(|| txn.engine.answers.first(command.clone()));
    let made = Made { command_id: Some(command), task_id, ..Made::default() };
    Ok(Submitted::of(made, waiter))
}

/// Stops waiting for a peer's answer, in a transaction so that it cannot cross that answer. Returns
/// the waiter if there is an answer after all.
pub fn stop_waiting(
    txn: &mut Txn<'_>,
    command: &CommandId,
    waiter: Waiter,
    may_queue: bool,
) -> Result<Option<Waiter>> {
    let link = txn.db.outbox.link_of(command)?.map_or(Ok(None), |peer| txn.db.peers.link(&peer))?;
    match txn.db.outbox.get(command)?.zip(link) {
        // A command with files or code is slow, which says nothing about its link.
        Some(((command, is_sent), link))
            if !is_sent && !may_queue && !command.work.has_payload() =>
        {
            outbox::fail(txn, &command, &outbox::no_answer(&link)).map(|()| Some(waiter))
        }
        Some(_) => Ok(None),
        None => Ok((!txn.db.placements.is_waiting(command)?).then_some(waiter)),
    }
}
