//! The one path from a caller's request to the machine that carries it out.
//!
//! Local and remote work differ in one `match` here: the order is carried out in the caller's own
//! step, or it is committed to the link's outbox and carried out in a step over there.

use std::time::Duration;

use envlink_lifecycle::{Receipt, Work};
use envlink_policy::{Code, Error, OrderId, PeerRef, Result, limits};
use envlink_store::Request;
use tokio::time::{Instant, timeout_at};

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

    /// Writes the caller's record of the work, and says what the order is.
    fn prepare(self, step: &mut Step<'_>, asker: &Asker, route: &Route) -> Result<Work>;
}

/// What a request made. Its `order_id` is set if the order is still in the outbox.
pub(super) type Made = Request;

enum Stage {
    Done(Made),
    /// The link is down and is being tried again. Its terms may have changed meanwhile.
    Retry(Subscription),
    Posted {
        made: Made,
        peer: PeerRef,
        order: OrderId,
        waiter: Waiter,
    },
}

pub(super) async fn dispatch<D: Dispatch>(
    node: &Node,
    who: &Credentials,
    key: Key,
    request: D,
) -> Result<Made> {
    let (began, may_queue) = (Instant::now(), request.may_queue());
    let deadline = began + limits::LINK_PATIENCE;
    let mut may_retry = true;
    loop {
        let (key, request) = (key.clone(), request.clone());
        match node.act(who, move |step, asker| begin(step, asker, &key, request, may_retry)).await?
        {
            Stage::Done(made) => return Ok(made),
            Stage::Retry(attempt) => {
                let until = if may_queue { began + SECOND_CHANCE } else { deadline };
                // Without an answer by then, the link counts as down.
                let _ = timeout_at(until, attempt.changed()).await;
                may_retry = false;
            }
            Stage::Posted { made, peer, order, mut waiter } => {
                let answer = match timeout_at(deadline, &mut waiter).await {
                    Ok(answer) => answer,
                    Err(_) => match node
                        .step(move |step| give_up(step, &peer, &order, waiter, may_queue))
                        .await?
                    {
                        Some(waiter) => waiter.await,
                        None => return Ok(made),
                    },
                };
                let lost = |_| Error::new(Code::OrchestrationError, "the node is shutting down");
                return answer.map_err(lost)?.map(made_by);
            }
        }
    }
}

fn begin<D: Dispatch>(
    step: &mut Step<'_>,
    asker: &Asker,
    key: &Key,
    request: D,
    may_retry: bool,
) -> Result<Stage> {
    let actor = &asker.actor;
    if let Some(made) = key.recall(step, actor)? {
        let waiting =
            made.order_id.clone().and_then(|order| Some((step.node.waiters.join(&order)?, order)));
        return Ok(match (waiting, request.route(step, asker)) {
            (Some((waiter, order)), Ok(Route::Link(link))) => {
                Stage::Posted { made, peer: link.peer, order, waiter }
            }
            _ => Stage::Done(made),
        });
    }

    let route = request.route(step, asker)?;
    let Route::Link(link) = &route else {
        let work = request.prepare(step, asker, &route)?;
        let here = step.node.host.environment_id.clone();
        let made = made_by(threads::orders::carry_out(step, asker, &here, work)?);
        key.remember(step, actor, &made)?;
        return Ok(Stage::Done(made));
    };

    if may_retry && let Some(attempt) = step.node.sessions.try_now(step.node, link) {
        return Ok(Stage::Retry(attempt));
    }
    let may_queue = request.may_queue();
    let work = request.prepare(step, asker, &route)?;
    let starts = match &work {
        Work::Start { brief, .. } => Some(brief.asked),
        _ => None,
    };
    let permit = links::permit_write(step, actor, link, starts)?;
    let trouble = links::trouble(link, step.now);
    if let Some(error) = trouble.clone().filter(|_| !may_queue) {
        return Err(error);
    }
    limits::OPEN_TASKS_PER_LINK
        .check(
            step.tx
                .tasks
                .count_open_on(&link.peer.environment_id)?
                .max(step.tx.outbox.count(&link.peer.environment_id)?),
        )
        .map_err(|error| link.reference().kept_back(error))?;

    let task_id = work.expected_task().cloned();
    let order = outbox::post(step, link, permit, work)?;
    let made = Made { order_id: Some(order.clone()), task_id, ..Made::default() };
    key.remember(step, actor, &made)?;
    Ok(match trouble {
        Some(_) => Stage::Done(made),
        None => Stage::Posted {
            made,
            peer: link.peer.clone(),
            waiter: step.node.waiters.first(&order),
            order,
        },
    })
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
