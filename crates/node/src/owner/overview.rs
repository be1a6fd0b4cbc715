//! The whole machine as it changes, and the tasks around its threads.

use async_stream::try_stream;
use envlink_api::{
    GetThreadTasks, ListRemoteTasks, Overview, RemoteTask, RemoteTasks, ThreadTasks, WatchOverview,
};
use envlink_lifecycle::Approval;
use envlink_policy::{Actor, Caller, Result, ThreadRef};
use futures::Stream;

use crate::credentials::Credentials;
use crate::node::Node;
use crate::signals::{Subscription, Topic};
use crate::step::Step;
use crate::threads::offer;
use crate::{approvals, links, page, tasks};

/// However much a peer has waiting, the overview has to fit in a message, or its owner could not
/// even see it to revoke that peer.
const ROOM_FOR_APPROVALS: usize = 1 << 20;
const APPROVAL_OVERHEAD: usize = 256;

pub(crate) fn watch(
    node: Node,
    who: Credentials,
    _: WatchOverview,
) -> impl Stream<Item = Result<Overview>> {
    try_stream! {
        loop {
            let (overview, changes) = node.act(&who, |step, asker| look(step, &asker.actor)).await?;
            yield overview;
            changes.settled().await;
        }
    }
}

fn look(step: &Step<'_>, actor: &Actor) -> Result<(Overview, Subscription)> {
    actor.owner("open the console")?;
    let grants = step.tx.peers.grants()?.into_iter();
    let open = approvals::list(step, actor)?;
    let overview = Overview {
        environment: offer::environment(step),
        links: links::views(step, actor)?,
        grants: grants.map(|grant| links::grants::view(grant, step.now)).collect(),
        approval_count: open.len() as u64,
        approvals: oldest(open),
        invites: links::invites::states(step)?,
    };
    let links = overview.links.iter().map(|link| Topic::Link(link.environment_id.clone()));
    // Whenever a task or a thread moves, its approvals may have changed too.
    let topics = links.chain([Topic::Work, Topic::Grants, Topic::Audit]);
    let changes = step.node.signals.subscribe(topics);
    Ok((overview, changes))
}

fn oldest(approvals: Vec<Approval>) -> Vec<Approval> {
    let mut spent = 0;
    let fits = |approval: &Approval| {
        let has_room = spent < ROOM_FOR_APPROVALS;
        spent += approval.detail.len() + APPROVAL_OVERHEAD;
        has_room
    };
    approvals.into_iter().take_while(fits).collect()
}

pub(crate) async fn thread_tasks(
    node: &Node,
    who: &Credentials,
    request: GetThreadTasks,
) -> Result<ThreadTasks> {
    node.act(who, move |step, asker| {
        asker.actor.owner("read the tasks of others")?;
        let ThreadRef { environment_id, thread_id } = request.thread;
        let link = Some(&environment_id).filter(|id| **id != step.node.host.environment_id);
        let given = step.tx.tasks.latest_given(link, &thread_id)?;
        let delegated = match link {
            None => step.tx.tasks.children_of(&Caller::Thread(thread_id))?,
            Some(_) => Vec::new(),
        };
        Ok(ThreadTasks {
            given: given.map(|task| tasks::view(step, &task)).transpose()?,
            delegated: delegated.iter().map(|task| outline(step, task)).collect::<Result<_>>()?,
        })
    })
    .await
}

pub(crate) async fn remote_tasks(
    node: &Node,
    who: &Credentials,
    request: ListRemoteTasks,
) -> Result<RemoteTasks> {
    node.act(who, move |step, asker| {
        asker.actor.owner("read the tasks of others")?;
        let except = &request.except_environment_ids;
        let fetch = |before, limit| step.tx.tasks.page_remote(except, before, limit);
        let (tasks, next_cursor) = page::read(&request.page, fetch, |task| {
            let Some(task) = task else { return Ok(None) };
            let parent_thread_id = task.caller.thread_id().filter(|_| task.is_delegated()).cloned();
            Ok(Some(RemoteTask { task: outline(step, &task)?, parent_thread_id }))
        })?;
        Ok(RemoteTasks { tasks, next_cursor })
    })
    .await
}

/// Without its long texts, so that hundreds fit in one answer.
fn outline(step: &Step<'_>, task: &envlink_lifecycle::Task) -> Result<envlink_api::Task> {
    let (summary, reports, changes, pending_approval) = Default::default();
    Ok(envlink_api::Task {
        summary,
        reports,
        changes,
        pending_approval,
        ..tasks::view(step, task)?
    })
}
