//! Stopping a task or a thread, on whichever machine it runs.

use envlink_api::{ReadThread, Stop, Stopped, WaitTasks};
use envlink_lifecycle::{Halt, Status, StopTarget, Task, Work};
use envlink_policy::{Code, Error, ForwardPermit, Result, limits};
use envlink_proto::v1;
use envlink_store::{Action, Contact, Request};

use super::dispatch::{Dispatch, dispatch};
use super::keys::Key;
use super::{outbox, results};
use crate::credentials::{Asker, Credentials};
use crate::lookup::{self, Route, Target};
use crate::node::Node;
use crate::step::{About, Step};
use crate::{links, service, threads};

/// Answers once the stop is confirmed, or after a few seconds with `cancel_requested`.
pub(crate) async fn stop(node: &Node, who: &Credentials, request: Stop) -> Result<Stopped> {
    request.reason.iter().try_for_each(|reason| limits::REASON.check_text(reason))?;
    let key = Key::new::<v1::StopRequest>("stop", request.key.as_ref(), &request)?;

    let (named, named_key) = (request.clone(), key.clone());
    let by_task =
        node.act(who, move |step, asker| stop_by_task(step, asker, &named_key, &named)).await?;
    let (task, thread) = match by_task {
        Some((Target { task: Some(task), thread, named_task, .. }, reachable)) => {
            let timeout = Some(if reachable { limits::LINK_PATIENCE } else { Default::default() });
            let wait = WaitTasks { tasks: Vec::new(), any: false, timeout };
            let task =
                super::read::wait_for(node, who, vec![task.id], wait, |task| !task.is_open())
                    .await?
                    .pop();
            if named_task || !reachable {
                return Ok(Stopped { task, thread: None });
            }
            (task, thread)
        }
        _ => {
            let made = dispatch(node, who, key, request.clone()).await?;
            (None, made.thread_id.map_or(request.target, |thread| thread.to_string()))
        }
    };

    let environment = request.environment;
    if task.is_none() {
        let wait = envlink_api::WaitThread {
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
    }
    let read = ReadThread { environment, thread, after_position: u64::MAX, limit: None };
    Ok(Stopped { task: None, thread: Some(service::read_thread(node, who, read).await?.thread) })
}

/// Stops the target through the caller's task for it, if there is one. That is never refused, and it
/// needs no link to be up. Also returns whether a confirmation can be expected soon.
fn stop_by_task(
    step: &mut Step<'_>,
    asker: &Asker,
    key: &Key,
    request: &Stop,
) -> Result<Option<(Target, bool)>> {
    let actor = &asker.actor;
    let target = match lookup::target(step, actor, request.environment.as_deref(), &request.target)
    {
        // A task outlives its link, and has ended with it.
        Err(error) if error.code == Code::LinkNotFound && request.environment.is_none() => {
            let task = Some(lookup::task(step, actor, &request.target).map_err(|_| error)?);
            Target { route: Route::Here, thread: String::new(), task, named_task: true }
        }
        target => target?,
    };
    let Some(task) = target.task.clone() else { return Ok(None) };
    let permit = lookup::reach_task(step, actor, &task)?
        .filter(|_| task.is_delegated() || matches!(actor, envlink_policy::Actor::Owner));
    let Some(permit) = permit else { return Ok(None) };

    // A task that has ended is left alone, though its thread may be at work for someone else.
    if key.recall(step, actor)?.is_none() && (task.is_open() || !target.named_task) {
        let about = About { peer: task.link.as_ref(), thread: task.child_id() };
        step.audit(actor, Action::Stopped, about, format!("stopped task {}", task.id))?;
        let halt = Halt::requested(&permit, threads::stop::note(actor, request.reason.as_deref()));
        cancel(step, task, &halt, request.reason.as_deref())?;
    }
    key.remember(step, actor, &Request::default())?;
    let reachable = match &target.route {
        Route::Here => true,
        Route::Link(link) => links::trouble(link, step.now).is_none(),
    };
    Ok(Some((target, reachable)))
}

/// Stops a task's child, and so everything below it. The task stays open until that is confirmed.
pub(crate) fn cancel(
    step: &mut Step<'_>,
    mut task: Task,
    halt: &Halt,
    reason: Option<&str>,
) -> Result<()> {
    let Some(peer) = task.link.clone() else {
        let child = task.child_id().map(|id| step.tx.threads.get(id)).transpose()?.flatten();
        return child.map_or(Ok(()), |child| threads::stop::halt(step, child, halt));
    };
    // What the peer cannot have seen is simply taken back.
    if let Some(order) = step.tx.outbox.unsent_for(&task.id)? {
        let error = Error::new(Code::TaskNotFound, "the task was stopped before it was sent");
        results::abandon(step, &task.id, halt.clone().into())?;
        return outbox::withdraw(step, &order, &error, halt.clone().into());
    }
    let link = step
        .tx
        .peers
        .link(&peer.environment_id)?
        .filter(|link| !matches!(link.contact, Contact::Ended(_)));
    let stopped_before = matches!(task.status(), Status::CancelRequested | Status::Cancelled);
    let Some(link) = link.filter(|_| !stopped_before && (task.is_open() || task.is_accepted()))
    else {
        return Ok(());
    };
    task.request_cancel();
    results::save(step, &task)?;
    let work = Work::Stop { target: StopTarget::Task(task.id), reason: reason.map(String::from) };
    outbox::post(step, &peer.environment_id, ForwardPermit::to_stop_own_task(), work)?;
    step.node.sessions.try_now(step.node, &link);
    Ok(())
}

impl Dispatch for Stop {
    fn may_queue(&self) -> bool {
        true
    }

    fn route(&self, step: &Step<'_>, asker: &Asker) -> Result<Route> {
        Ok(lookup::target(step, &asker.actor, self.environment.as_deref(), &self.target)?.route)
    }

    fn prepare(self, step: &mut Step<'_>, asker: &Asker, _: &Route) -> Result<Work> {
        let target = lookup::target(step, &asker.actor, self.environment.as_deref(), &self.target)?;
        Ok(Work::Stop {
            target: StopTarget::Thread(super::child_of(&target)?),
            reason: self.reason,
        })
    }
}
