//! The one path from a caller's request to the machine that carries it out.
//!
//! Local and remote work differ in one `match` here: the order is carried out in the caller's own
//! step, or it is committed to the link's outbox and carried out in a step over there.

use std::time::Duration;

use envlink_lifecycle::{Receipt, Work};
use envlink_policy::{Actor, Code, Error, OrderId, PeerRef, Result, limits};
use envlink_store::{LinkRecord, Request};
use tokio::time::{Instant, timeout_at};

use super::cargo::{Cargo, Manifest};
use super::keys::Key;
use super::outbox;
use super::waiters::Waiter;
use crate::credentials::{Asker, Credentials};
use crate::lookup::Route;
use crate::node::Node;
use crate::signals::Subscription;
use crate::step::Step;
use crate::{links, lookup, threads};

/// How long a request that can be queued waits for a link that is down to be tried again.
const SECOND_CHANCE: Duration = Duration::from_secs(2);

/// A request that ends in an order.
pub(super) trait Dispatch: Clone + Send + 'static {
    /// Whether it waits in the outbox when its link is down, or is refused.
    fn may_queue(&self) -> bool;

    fn route(&self, step: &Step<'_>, asker: &Asker) -> Result<Route>;

    /// What has to be taken from the caller's disk first.
    fn manifest(&mut self, _: &Step<'_>, _: &Asker, _: &Route) -> Result<Manifest> {
        Ok(Manifest::default())
    }

    /// Writes the caller's record of the work, and says what the order is.
    fn prepare(
        self,
        step: &mut Step<'_>,
        asker: &Asker,
        route: &Route,
        cargo: Cargo,
    ) -> Result<Work>;
}

/// What a request made. Its `order_id` is set if the order is still in the outbox.
pub(super) type Made = Request;

/// A request on its way to being an order. Most need one step, and each step judges it afresh.
#[derive(Clone)]
struct Draft<D> {
    key: Key,
    request: D,
    cargo: Option<Cargo>,
    may_retry: bool,
}

enum Stage<D> {
    Done(Made),
    /// The disk is slow, so it is read between steps.
    Pack(D, Box<Manifest>, Route),
    /// The link is down and is being tried again. Its terms may have changed meanwhile.
    Retry(Subscription),
    Posted(Posted),
}

struct Posted {
    made: Made,
    peer: PeerRef,
    order: OrderId,
    waiter: Waiter,
}

pub(super) async fn dispatch<D: Dispatch>(
    node: &Node,
    who: &Credentials,
    key: Key,
    request: D,
) -> Result<Made> {
    let mut draft = Draft { key, request, cargo: None, may_retry: true };
    let made = draft.see_through(node, who).await;
    draft.cargo.iter().for_each(|cargo| cargo.files.release(node, &made));
    made
}

impl<D: Dispatch> Draft<D> {
    async fn see_through(&mut self, node: &Node, who: &Credentials) -> Result<Made> {
        let (mut began, may_queue) = (Instant::now(), self.request.may_queue());
        loop {
            let draft = self.clone();
            match node.act(who, move |step, asker| draft.judge(step, asker)).await? {
                Stage::Done(made) => return Ok(made),
                Stage::Pack(request, manifest, route) => {
                    self.cargo = Some(manifest.pack(node, who, &route).await?);
                    (self.request, began) = (request, Instant::now());
                }
                Stage::Retry(attempt) => {
                    let patience = if may_queue { SECOND_CHANCE } else { limits::LINK_PATIENCE };
                    // Without an answer by then, the link counts as down.
                    let _ = timeout_at(began + patience, attempt.changed()).await;
                    self.may_retry = false;
                }
                Stage::Posted(posted) => {
                    return posted.answer(node, began + limits::LINK_PATIENCE, may_queue).await;
                }
            }
        }
    }

    fn judge(self, step: &mut Step<'_>, asker: &Asker) -> Result<Stage<D>> {
        let (Self { key, mut request, cargo, may_retry }, actor) = (self, &asker.actor);
        // A repeat takes nothing from the caller's disk, which may have changed since.
        if let Some(made) = key.recall(step, actor)? {
            let join = |order| Some((step.node.waiters.join(&order)?, order));
            return Ok(match (made.order_id.clone().and_then(join), request.route(step, asker)) {
                (Some((waiter, order)), Ok(Route::Link(link))) => {
                    Stage::Posted(Posted { made, peer: link.peer, order, waiter })
                }
                _ => Stage::Done(made),
            });
        }

        let route = request.route(step, asker)?;
        if let Route::Link(link) = &route
            && may_retry
            && let Some(attempt) = step.node.sessions.try_now(step.node, link)
        {
            return Ok(Stage::Retry(attempt));
        }
        if cargo.is_none() {
            let manifest = request.manifest(step, asker, &route)?;
            if !manifest.is_empty() {
                return Ok(Stage::Pack(request, manifest.into(), route));
            }
        }

        let may_queue = request.may_queue();
        let work = request.prepare(step, asker, &route, cargo.unwrap_or_default())?;
        let stage = match &route {
            Route::Here => {
                let here = step.node.host.environment_id.clone();
                Stage::Done(made_by(threads::orders::carry_out(step, asker, &here, work)?))
            }
            Route::Link(link) => post(step, actor, link, work, may_queue)?,
        };
        if let Stage::Done(made) | Stage::Posted(Posted { made, .. }) = &stage {
            key.remember(step, actor, made)?;
        }
        Ok(stage)
    }
}

/// Holds the work against the link's terms and limits, and puts it in the outbox.
fn post<D>(
    step: &mut Step<'_>,
    actor: &Actor,
    link: &LinkRecord,
    work: Work,
    may_queue: bool,
) -> Result<Stage<D>> {
    let starts = match &work {
        Work::Start { brief, .. } => Some(brief.asked),
        _ => None,
    };
    let permit = links::permit_write(step, actor, link, starts)?;
    let trouble = links::trouble(link, step.now);
    if let Some(error) = trouble.clone().filter(|_| !may_queue) {
        return Err(error);
    }
    let peer = &link.peer.environment_id;
    let open = step.tx.tasks.count_open_on(peer)?.max(step.tx.outbox.count(peer)?);
    limits::OPEN_TASKS_PER_LINK.check(open).map_err(|error| link.reference().kept_back(error))?;

    let task_id = work.expected_task().cloned();
    let order = outbox::post(step, link, permit, work)?;
    let made = Made { order_id: Some(order.clone()), task_id, ..Made::default() };
    if trouble.is_some() {
        return Ok(Stage::Done(made));
    }
    let waiter = step.node.waiters.first(&order);
    Ok(Stage::Posted(Posted { made, peer: link.peer.clone(), order, waiter }))
}

impl Posted {
    /// The peer's answer, or, without one by `deadline`, the work as it is stored here.
    async fn answer(self, node: &Node, deadline: Instant, may_queue: bool) -> Result<Made> {
        let Self { made, peer, order, mut waiter } = self;
        let answer = match timeout_at(deadline, &mut waiter).await {
            Ok(answer) => answer,
            Err(_) => {
                let last = node.step(move |step| give_up(step, &peer, &order, waiter, may_queue));
                let Some(waiter) = last.await.map_err(unanswered)? else { return Ok(made) };
                waiter.await
            }
        };
        let lost =
            |_| unanswered(Error::new(Code::OrchestrationError, "the node is shutting down"));
        answer.map_err(lost)?.map(made_by)
    }
}

fn unanswered(error: Error) -> Error {
    error.after("the request is stored and may have been carried out")
}

/// Stops waiting, in a step so that it cannot cross the answer. Returns the waiter if there is an
/// answer after all.
fn give_up(
    step: &mut Step<'_>,
    peer: &PeerRef,
    order: &OrderId,
    waiter: Waiter,
    may_queue: bool,
) -> Result<Option<Waiter>> {
    match step.tx.outbox.get(order)? {
        // An order with files or code is slow, which says nothing about its link.
        Some((order, sent)) if !sent && !may_queue && !order.work.has_cargo() => {
            outbox::fail(step, &order, &outbox::silence(&lookup::link_of(step, peer)?))?;
            Ok(Some(waiter))
        }
        Some(_) => Ok(None),
        None => Ok(Some(waiter)),
    }
}

pub(super) fn made_by(receipt: Receipt) -> Made {
    let Receipt { thread_id, delivery, task_id, .. } = receipt;
    Made { task_id, thread_id: Some(thread_id), delivery, ..Made::default() }
}
