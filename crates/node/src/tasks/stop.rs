//! Stopping a task or a thread, on whichever machine it runs.

use std::time::Duration;

use envlink_api::{ReadThread, Stop, Stopped, WaitThread};
use envlink_lifecycle::{Halt, Status, StopTarget, Task, Work};
use envlink_policy::{Actor, Code, Error, ForwardPermit, Result, TaskId, limits};
use envlink_proto::v1;
use envlink_store::{Action, Contact, Request};

use super::cargo::Cargo;
use super::dispatch::{Dispatch, dispatch};
use super::keys::Key;
use super::{outbox, read, results};
use crate::credentials::{Asker, Credentials};
use crate::lookup::{self, Route};
use crate::node::Node;
use crate::step::{About, Step};
use crate::{links, service, threads};

/// Answers once the stop is confirmed, or after a few seconds with `cancel_requested`.
pub(crate) async fn stop(node: &Node, who: &Credentials, request: Stop) -> Result<Stopped> {
    request.reason.iter().try_for_each(|reason| limits::REASON.check_text(reason))?;
    let key = Key::new::<v1::StopRequest>("stop", request.key.as_ref(), &request)?;

    let (first, first_key) = (request.clone(), key.clone());
    let by_task =
        node.act(who, move |step, asker| stop_by_task(step, asker, &first_key, &first)).await?;
    let environment = request.environment.clone();
    let thread = match by_task {
        Some(ByTask { id, was_named, is_reachable, follow_up }) => {
            let timeout = Some(if is_reachable { limits::LINK_PATIENCE } else { Duration::ZERO });
            let (awaited, has_ended) = (vec![(id.clone(), 0)], |task: &Task, _| !task.is_open());
            let task = read::wait_for(node, who, |_, _| Ok(awaited), false, timeout, has_ended)
                .await?
                .pop();
            if was_named || !is_reachable {
                let note = follow_up.map(|next| {
                    format!(
                        "It had ended already. Its thread is at work on task {next}, which goes on."
                    )
                });
                return Ok(Stopped {
                    task: task.map(|task| envlink_api::Task {
                        wait_timed_out: false,
                        note: note.or(task.note),
                        ..task
                    }),
                    thread: None,
                });
            }
            id.to_string()
        }
        None => {
            let thread = request.target.clone();
            dispatch(node, who, key, request).await?;
            let wait = WaitThread {
                environment: environment.clone(),
                thread: thread.clone(),
                timeout: limits::LINK_PATIENCE,
            };
            service::wait_thread(node, who, wait).await.map_err(|error| match error.code {
                Code::LinkUnreachable => {
                    error.help("the stop is stored, and goes when the link is back")
                }
                _ => error,
            })?;
            thread
        }
    };
    let read = ReadThread { environment, thread, after_position: u64::MAX, limit: None };
    Ok(Stopped { task: None, thread: Some(service::read_thread(node, who, read).await?.thread) })
}

struct ByTask {
    id: TaskId,
    /// The caller named the task, and not its thread.
    was_named: bool,
    /// A confirmation can be expected soon.
    is_reachable: bool,
    /// A later task of the same thread that is still open.
    follow_up: Option<TaskId>,
}

/// Stops the target through the caller's task for it, if there is one. That is never refused, and it
/// needs no link to be up.
fn stop_by_task(
    step: &mut Step<'_>,
    asker: &Asker,
    key: &Key,
    request: &Stop,
) -> Result<Option<ByTask>> {
    let actor = &asker.actor;
    let target = lookup::target(step, actor, request.environment.as_deref(), &request.target)?;
    // Whoever launched a thread has no hold on it.
    let task =
        target.task.clone().filter(|task| task.is_delegated() || matches!(actor, Actor::Owner));
    let Some(task) = task else { return Ok(None) };
    let Some(permit) = lookup::reach_task(step, actor, &task)? else { return Ok(None) };
    let is_reachable = match target.route(step) {
        Ok(Route::Here) => true,
        Ok(Route::Link(link)) => links::trouble(&link, step.now).is_none(),
        Err(_) => false,
    };
    let link = task.link.as_ref().map(|peer| &peer.environment_id);
    let latest = task
        .child_id()
        .filter(|_| !task.is_open())
        .map(|child| step.tx.tasks.latest_for(&task.caller, link, child));
    let follow_up = latest.transpose()?.flatten().filter(Task::is_open).map(|next| next.id);
    let stopped =
        ByTask { follow_up, id: task.id.clone(), was_named: target.named_task, is_reachable };

    // A task that has ended is left alone, though its thread may be at work for someone else.
    if key.recall(step, actor)?.is_none() && (task.is_open() || !target.named_task) {
        let about = About { peer: task.link.as_ref(), thread: task.child_id() };
        step.audit(actor, Action::Stopped, about, format!("stopped task {}", task.id))?;
        let halt = Halt::requested(&permit, threads::stop::note(actor, request.reason.as_deref()));
        cancel(step, task, &halt, request.reason.as_deref())?;
    }
    key.remember(step, actor, &Request::default())?;
    Ok(Some(stopped))
}

/// Stops a task's child, and so everything below it. The task stays open until that is confirmed.
pub(crate) fn cancel(
    step: &mut Step<'_>,
    task: Task,
    halt: &Halt,
    reason: Option<&str>,
) -> Result<()> {
    let Some(peer) = task.link.clone() else {
        let child = task.child_id().map(|id| step.tx.threads.get(id)).transpose()?.flatten();
        return child.map_or(Ok(()), |child| threads::stop::halt(step, child, halt));
    };
    // What the peer cannot have seen is simply taken back.
    for order in step.tx.outbox.unsent_for(&peer.environment_id, &task.id, task.child_id())? {
        let Some(opened) = order.work.opens() else { continue };
        results::abandon(step, opened, halt.clone().into())?;
        let error = Error::new(Code::TaskNotFound, "the task was stopped before this was sent");
        outbox::withdraw(step, &order, &error, halt.clone().into())?;
    }
    let Some(mut task) = step.tx.tasks.get(&task.id)? else { return Ok(()) };
    let link = step
        .tx
        .peers
        .link(&peer.environment_id)?
        .filter(|link| !matches!(link.contact, Contact::Ended(_)));
    let stopped_before = task.status() == Status::CancelRequested;
    let Some(link) = link.filter(|_| !stopped_before && (task.is_open() || task.is_accepted()))
    else {
        return Ok(());
    };
    task.request_cancel();
    results::save(step, &task)?;
    let work = Work::Stop { target: StopTarget::Task(task.id), reason: reason.map(String::from) };
    outbox::post(step, &link, ForwardPermit::for_own_task(), work)?;
    step.node.sessions.try_now(step.node, &link);
    Ok(())
}

impl Dispatch for Stop {
    fn may_queue(&self) -> bool {
        true
    }

    fn route(&self, step: &Step<'_>, asker: &Asker) -> Result<Route> {
        lookup::target(step, &asker.actor, self.environment.as_deref(), &self.target)?.route(step)
    }

    fn prepare(self, step: &mut Step<'_>, asker: &Asker, _: &Route, _: Cargo) -> Result<Work> {
        let target = lookup::target(step, &asker.actor, self.environment.as_deref(), &self.target)?;
        Ok(Work::Stop { target: StopTarget::Thread(target.thread()?), reason: self.reason })
    }
}
