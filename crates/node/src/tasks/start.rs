//! Delegating and launching.

use std::path::PathBuf;

use envlink_api::{Delegate, Launch, ReadThread, Thread};
use envlink_lifecycle::{Brief, Departure, Task, Work};
use envlink_mesh::crypto::random;
use envlink_policy::{Actor, Code, Error, Relation, Result};
use envlink_proto::v1;
use envlink_store::Action;

use super::dispatch::{Dispatch, Made, dispatch};
use super::keys::Key;
use super::{outbox, results};
use crate::attachments::{self, Collected};
use crate::code::outbound::{self, Destination};
use crate::credentials::{Asker, Credentials};
use crate::lookup::{self, Route};
use crate::node::Node;
use crate::step::{About, Step};
use crate::{service, threads};

#[derive(Clone)]
struct Start {
    relation: Relation,
    environment: Option<String>,
    brief: Brief,
    may_queue: bool,
    cargo: Cargo,
}

/// What has been taken from the caller's disk for the task.
#[derive(Clone, Default)]
struct Cargo {
    files: Collected,
    /// The top of the checkout that its code came from.
    checkout: Option<PathBuf>,
    remark: Option<String>,
}

pub(crate) async fn delegate(
    node: &Node,
    who: &Credentials,
    request: Delegate,
) -> Result<envlink_api::Task> {
    let arguments = Delegate { fail_if_unreachable: false, ..request.clone() };
    let key = Key::new::<v1::DelegateRequest>("delegate", request.key.as_ref(), &arguments)?;
    let Delegate { environment, brief, fail_if_unreachable, files, .. } = request;
    let (relation, may_queue) = (Relation::Delegated, !fail_if_unreachable);
    let made = Start { relation, environment, brief, may_queue, cargo: Cargo::default() }
        .run(node, who, key, files)
        .await?;
    node.step(move |step| super::view(step, &task_of(step, &made)?)).await
}

/// A launch answers with its thread, so it cannot wait for a link that is down.
pub(crate) async fn launch(node: &Node, who: &Credentials, request: Launch) -> Result<Thread> {
    let key = Key::new::<v1::LaunchRequest>("launch", request.key.as_ref(), &request)?;
    let Launch { environment, brief, .. } = request;
    let start = Start {
        relation: Relation::Launched,
        environment,
        brief,
        may_queue: false,
        cargo: Cargo::default(),
    };
    let made = start.run(node, who, key, Vec::new()).await?;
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

impl Start {
    /// The caller's tree and files are stored first, so that the task never depends on them again.
    async fn run(
        mut self,
        node: &Node,
        who: &Credentials,
        key: Key,
        files: Vec<PathBuf>,
    ) -> Result<Made> {
        if key.is_repeat(node, who).await? {
            return dispatch(node, who, key, self).await;
        }
        self.brief.check()?;
        let (checkout, is_local) = outbound::describe(
            node,
            who,
            self.environment.clone(),
            self.relation,
            &mut self.brief,
            true,
        )
        .await?;
        // For a link, the outbox does this when the link is up.
        if is_local && checkout.is_some() {
            let shipped =
                outbound::ship(node, Destination::Here(who), self.brief, checkout.as_deref())
                    .await?;
            (self.brief, self.cargo.remark) = (shipped.brief, shipped.remark);
        }
        let files = attachments::collect(node, who, files).await?;
        (self.cargo.checkout, self.cargo.files) = (checkout, files.clone());
        let made = dispatch(node, who, key, self).await;
        files.release(node, &made);
        made
    }
}

impl Dispatch for Start {
    fn may_queue(&self) -> bool {
        self.may_queue
    }

    fn route(&self, step: &Step<'_>, asker: &Asker) -> Result<Route> {
        lookup::route(step, &asker.actor, self.environment.as_deref())
    }

    fn prepare(self, step: &mut Step<'_>, asker: &Asker, route: &Route) -> Result<Work> {
        let Self { relation, mut brief, cargo: Cargo { files, checkout, remark }, .. } = self;
        brief.attachments = files.judged(step.node, &asker.actor)?;
        complete_brief(step, asker, &mut brief)?;
        let mut task =
            Task::new(random()?.into(), asker.actor.caller(), relation, brief.title(), step.now);
        let branch = Departure::branch_of(&task.id);
        task.departure = brief.base().cloned().zip(checkout).map(|(base, checkout)| Departure {
            checkout,
            base,
            branch,
        });
        task.remark = remark;
        let root = asker.actor.root();
        if let Some(root) = &root {
            threads::check_tree(step, root, step.tx.tasks.count_open_of(&task.caller)?)?;
        }
        if let Route::Link(link) = route {
            let message =
                format!("{relation} task {} to \"{}\": {}", task.id, link.peer.label, task.title);
            step.audit(&asker.actor, Action::Delegated, About::peer(&link.peer), message)?;
            (task.link, task.root) = (Some(link.peer.clone()), root);
        }
        results::save(step, &task)?;
        crate::log::given(step, &task, relation.as_str());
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
    Ok(())
}

fn task_of(step: &Step<'_>, made: &Made) -> Result<Task> {
    made.task_id.as_ref().map(|id| step.tx.tasks.get(id)).transpose()?.flatten().ok_or_else(gone)
}

fn gone() -> Error {
    Error::new(Code::TaskNotFound, "the task that this request made is no longer stored")
}
