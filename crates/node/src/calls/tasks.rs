//! Starting, messaging, stopping and waiting for work.

use std::time::Duration;

use envlink_api::*;
use envlink_crypto::random;
use envlink_engine::auth::{Authenticated, Credentials};
use envlink_engine::requests::{self, Request, Start, StoppedTask, Wait};
use envlink_engine::{self as engine, CatchRefusal, Topic, Txn};
use envlink_lifecycle::{Delivery, check_message};
use envlink_policy::{Actor, Code, Relation, Result, limits};
use envlink_proto::v1;
use tokio::time::Instant;

use super::submit::{after_start, created_task, delegation, key, submit};
use super::threads;
use super::waiting::{until, without_slot};
use crate::code::snapshot;
use crate::node::Node;

pub(crate) async fn delegate(node: &Node, who: &Credentials, request: Delegate) -> Result<Task> {
    let (began, wait) = (Instant::now(), request.wait);
    let (key, start) = delegation(request)?;
    let new_id = start.task_id.clone();
    let deadline = wait.map(|wait| began.checked_add(wait));
    // A thread's wait goes the long way, on which it gives up its slot.
    let watch = deadline.filter(|_| !who.may_be_thread()).map(|_| {
        let attention = node.signals.subscribe([Topic::Attention(new_id.clone())]);
        (attention, node.engine.results.first(new_id.clone()))
    });
    let id = submit(node, who, key, Request::Start(start.into())).await?.task_id;

    if let Some((deadline, id)) = deadline.zip(id.clone()) {
        if let Some((attention, mut result)) = watch.filter(|_| id == new_id) {
            // There is no need to look at a new task before something has happened to it.
            until(deadline, attention.changed()).await;
            if let Ok(Some(task)) = result.try_recv() {
                return Ok(*task);
            }
        }
        let waited =
            wait_for(node, who, move |_, _| Ok(Wait::single(id.clone(), false)), deadline, true);
        // If that fails, the task exists all the same, and its caller has to learn of it.
        if let Some(task) = waited.await.ok().and_then(|mut tasks| tasks.pop()) {
            return Ok(task);
        }
    }
    let task = created_task(node, id).await?;
    Ok(Task { wait_timed_out: wait.is_some() && !task.status.is_final(), ..task })
}

/// A launch answers with its thread, so it cannot wait for a link that is down.
pub(crate) async fn launch(node: &Node, who: &Credentials, request: Launch) -> Result<Thread> {
    let key = key::<v1::LaunchRequest>("launch", request.key.as_ref(), &request)?;
    let (Launch { environment, brief: spec, .. }, task_id) = (request, random()?.into());
    let start = Start {
        task_id,
        relation: Relation::Launched,
        environment,
        any: None,
        spec,
        files: Vec::new(),
        may_queue: false,
    };
    let id = submit(node, who, key, Request::Start(start.into())).await?.task_id;
    let thread = node.read(move |txn| requests::launched_thread(txn, id.as_ref()).catch_refusal());
    let thread = thread.await.map_err(after_start)??.to_string();
    let found = threads::get(node, who, None, thread).await;
    found.map_err(|error| if error.link.is_none() { after_start(error) } else { error })
}

pub(crate) async fn send(node: &Node, who: &Credentials, request: SendMessage) -> Result<Sent> {
    check_message(&request.message)?;
    let key = key::<v1::SendRequest>("send", request.key.as_ref(), &request)?;
    let syncs = request.sync;
    let mut sent = sent(submit(node, who, key, Request::Send(request)).await?);
    if let Some(id) = sent.task_id.clone().filter(|_| !syncs)
        && let Ok(Some(origin)) = node.read(move |txn| engine::code::origin_of(txn, &id)).await
        && let Some(names) = snapshot::newer_edits(node, origin).await
    {
        let moved = format!(
            "the child does not have your newer edits to {names}, so send a message with sync if it needs them"
        );
        sent.note =
            Some(sent.note.map_or_else(|| moved.clone(), |note| format!("{note}; {moved}")));
    }
    Ok(sent)
}

pub(crate) async fn report(node: &Node, who: &Credentials, request: SendReport) -> Result<Sent> {
    check_message(&request.message)?;
    let key = key::<v1::SendReportRequest>("report", request.key.as_ref(), &request)?;
    let made = node
        .write_as(who, move |txn, caller| requests::report(txn, caller, &key, &request.message));
    made.await.map(sent)
}

fn sent(made: envlink_store::Request) -> Sent {
    let note = match made.delivery {
        Some(Delivery::Reported) => {
            Some("it was delivered as a report: quoted as this thread's output")
        }
        None if made.command_id.is_some() => {
            Some("the link has not answered; the message is stored, and will be sent when it does")
        }
        _ => None,
    };
    let delivery = made.delivery.unwrap_or(Delivery::Queued);
    Sent { delivery, task_id: made.task_id, note: note.map(String::from) }
}

/// Answers once the stop is confirmed, or after a few seconds with `cancel_requested`.
pub(crate) async fn stop(node: &Node, who: &Credentials, request: Stop) -> Result<Stopped> {
    request.reason.iter().try_for_each(|reason| limits::REASON.check_text(reason))?;
    let key = key::<v1::StopRequest>("stop", request.key.as_ref(), &request)?;
    let (first, first_key, environment) =
        (request.clone(), key.clone(), request.environment.clone());
    let by_task =
        node.write_as(who, move |txn, caller| requests::stop_task(txn, caller, &first_key, &first));
    let thread = match by_task.await? {
        Some(StoppedTask { id, was_named, is_reachable, follow_up }) => {
            let patience = if is_reachable { limits::LINK_PATIENCE } else { Duration::ZERO };
            let (wait, deadline) =
                (Wait::single(id.clone(), true), Some(Instant::now() + patience));
            let task =
                wait_for(node, who, move |_, _| Ok(wait.clone()), deadline, false).await?.pop();
            if was_named || !is_reachable {
                let note = follow_up.map(|next| {
                    format!(
                        "It had ended already. Its thread is now running task {next}, which was not stopped."
                    )
                });
                let task = task.map(|task| Task { note: note.or(task.note), ..task });
                return Ok(Stopped { task, thread: None });
            }
            id.to_string()
        }
        None => {
            let (thread, timeout) = (request.target.clone(), limits::LINK_PATIENCE);
            submit(node, who, key, Request::Stop(request)).await?;
            let wait =
                WaitThread { environment: environment.clone(), thread: thread.clone(), timeout };
            threads::wait(node, who, wait).await.map_err(|error| match error.code {
                Code::LinkUnreachable => {
                    error.help("the stop is stored, and will be sent when the link is back")
                }
                _ => error,
            })?;
            thread
        }
    };
    Ok(Stopped { task: None, thread: Some(threads::get(node, who, environment, thread).await?) })
}

pub(crate) async fn wait(node: &Node, who: &Credentials, request: WaitTasks) -> Result<Tasks> {
    let WaitTasks { tasks: typed, any, timeout } = request;
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let find = move |txn: &Txn<'_>, actor: &Actor| Wait::named(txn, actor, &typed, any);
    // A wait of no length is only a look, which does not time out.
    let tasks = wait_for(node, who, find, deadline, timeout != Some(Duration::ZERO)).await?;
    Ok(Tasks { tasks, next_cursor: None })
}

/// Waits for the tasks that it is to `find`, and returns them as they are then.
async fn wait_for(
    node: &Node,
    who: &Credentials,
    find: impl Fn(&Txn<'_>, &Actor) -> engine::Result<Wait> + Send + Sync + 'static,
    deadline: Option<Instant>,
    can_time_out: bool,
) -> Result<Vec<Task>> {
    let look = move |txn: &mut Txn<'_>, caller: &Authenticated, wait: &mut Wait| {
        let is_late = deadline.is_some_and(|deadline| deadline <= Instant::now());
        let is_over = wait.is_over(txn)?;
        (is_over || is_late).then(|| wait.finish(txn, caller, can_time_out && !is_over)).transpose()
    };
    let signals = node.signals.clone();
    let first = node.write_as(who, move |txn, caller| {
        let mut wait = find(txn, caller)?;
        Ok(look(txn, caller, &mut wait)?.ok_or_else(|| (signals.subscribe(wait.topics()), wait)))
    });
    let (changes, wait) = match first.await? {
        Ok(tasks) => return Ok(tasks),
        Err((changes, wait)) => (changes, std::sync::Arc::new(parking_lot::Mutex::new(wait))),
    };
    let waiting = async {
        loop {
            until(deadline, changes.changed()).await;
            let wait = wait.clone();
            if let Some(tasks) =
                node.write_as(who, move |txn, caller| look(txn, caller, &mut wait.lock())).await?
            {
                return Ok(tasks);
            }
        }
    };
    without_slot(node, who, deadline, waiting).await
}
