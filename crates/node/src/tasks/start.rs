//! Delegating and launching.

use envlink_api::{Delegate, Launch, ReadThread, Thread};
use envlink_lifecycle::{Brief, Task, Work};
use envlink_mesh::crypto::random;
use envlink_policy::{Actor, Code, Error, Relation, Result, limits};
use envlink_proto::v1;
use envlink_store::Action;

use super::dispatch::{Dispatch, Made, dispatch};
use super::keys::Key;
use super::{outbox, results};
use crate::attachments::{self, Collected};
use crate::credentials::{Asker, Credentials};
use crate::lookup::{self, Route};
use crate::node::Node;
use crate::service;
use crate::step::{About, Step};

#[derive(Clone)]
struct Start {
    relation: Relation,
    environment: Option<String>,
    brief: Brief,
    files: Collected,
    may_queue: bool,
}

pub(crate) async fn delegate(
    node: &Node,
    who: &Credentials,
    request: Delegate,
) -> Result<envlink_api::Task> {
    let arguments = Delegate { fail_if_unreachable: false, ..request.clone() };
    let key = Key::new::<v1::DelegateRequest>("delegate", request.key.as_ref(), &arguments)?;
    let Delegate { environment, brief, fail_if_unreachable, files, .. } = request;
    let files = attachments::collect(node, who, &key, files).await?;
    let start = Start {
        relation: Relation::Delegated,
        environment,
        brief,
        files: files.clone(),
        may_queue: !fail_if_unreachable,
    };
    let made = dispatch(node, who, key, start).await;
    files.release(node, &made);
    let made = made?;
    node.step(move |step| super::view(step, &task_of(step, &made)?)).await
}

/// A launch answers with its thread, so it cannot wait for a link that is down.
pub(crate) async fn launch(node: &Node, who: &Credentials, request: Launch) -> Result<Thread> {
    let key = Key::new::<v1::LaunchRequest>("launch", request.key.as_ref(), &request)?;
    let Launch { environment, brief, .. } = request;
    let made = dispatch(
        node,
        who,
        key,
        Start {
            relation: Relation::Launched,
            environment,
            brief,
            files: Collected::default(),
            may_queue: false,
        },
    )
    .await?;
    let launched = node.step(move |step| {
        let task = task_of(step, &made)?;
        match (task.child_id(), &task.state().error, &task.link) {
            (Some(thread), ..) => Ok(thread.to_string()),
            (None, None, Some(peer)) => Err(outbox::silence(&lookup::link_of(step, peer)?)
                .help("the thread may yet start there; to find out, repeat the call with the same clientRequestId")),
            (None, error, _) => Err(error.clone().unwrap_or_else(gone)),
        }
    });
    let read = ReadThread {
        environment: None,
        thread: launched.await?,
        after_position: u64::MAX,
        limit: None,
    };
    Ok(service::read_thread(node, who, read).await?.thread)
}

impl Dispatch for Start {
    fn may_queue(&self) -> bool {
        self.may_queue
    }

    fn route(&self, step: &Step<'_>, asker: &Asker) -> Result<Route> {
        lookup::route(step, &asker.actor, self.environment.as_deref())
    }

    fn prepare(self, step: &mut Step<'_>, asker: &Asker, route: &Route) -> Result<Work> {
        let Self { relation, mut brief, files, .. } = self;
        brief.attachments = files.judged(step.node, &asker.actor)?;
        complete_brief(step, asker, &mut brief)?;
        let mut task =
            Task::new(random()?.into(), asker.actor.caller(), relation, brief.title(), step.now);
        if let Actor::Thread { thread, .. } = &asker.actor {
            limits::OPEN_CHILDREN.check(step.tx.tasks.count_open_of(&task.caller)? + 1)?;
            // The root is one of them.
            limits::THREADS_UNDER_ROOT
                .check(step.tx.tasks.count_under(&thread.lineage.root)? + 2)?;
            task.root = Some(thread.lineage.root.clone());
        }
        if let Route::Link(link) = route {
            let message =
                format!("{relation} task {} to \"{}\": {}", task.id, link.peer.label, task.title);
            step.audit(&asker.actor, Action::Delegated, About::peer(&link.peer), message)?;
            task.link = Some(link.peer.clone());
        }
        results::save(step, &task)?;
        Ok(Work::Start { relation, task_id: task.id, brief })
    }
}

/// Checks a local caller's brief, and fills in what its node knows about it.
pub(crate) fn complete_brief(step: &Step<'_>, asker: &Asker, brief: &mut Brief) -> Result<()> {
    brief.check()?;
    let parent = match &asker.actor {
        Actor::Link { .. } => return Ok(()),
        Actor::Thread { thread, .. } => step.node.catalog.get(&thread.provider),
        Actor::Owner | Actor::Client { .. } => None,
    };
    brief.parent_provider = parent.map(|provider| provider.id().clone());
    brief.parent_driver = parent.map(|provider| provider.driver().to_owned());
    // A scratch folder is in no repository, even if the node's home is.
    let scratch = step.node.home.scratch();
    let folders = asker.folder.iter().flat_map(|folder| folder.ancestors());
    brief.from_repository =
        folders.take_while(|folder| *folder != scratch).any(|folder| folder.join(".git").exists());
    Ok(())
}

fn task_of(step: &Step<'_>, made: &Made) -> Result<Task> {
    made.task_id.as_ref().map(|id| step.tx.tasks.get(id)).transpose()?.flatten().ok_or_else(gone)
}

fn gone() -> Error {
    Error::new(Code::TaskNotFound, "the task that this request made is no longer stored")
}
