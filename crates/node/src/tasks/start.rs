//! Delegating and launching.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use envlink_api::{Delegate, Launch, ReadThread, Thread};
use envlink_lifecycle::{Brief, Departure, Task, Work};
use envlink_mesh::crypto::random;
use envlink_policy::{Actor, Code, Error, Relation, Result};
use envlink_proto::v1;
use envlink_store::{Action, LinkRecord};

use super::cargo::{Cargo, Manifest};
use super::dispatch::{Dispatch, Made, dispatch};
use super::keys::Key;
use super::{outbox, read, results};
use crate::attachments::Sources;
use crate::code::survey::{Survey, Tree};
use crate::credentials::{Asker, Credentials};
use crate::links::{self, Remote};
use crate::lookup::{self, Route};
use crate::node::Node;
use crate::step::{About, Step};
use crate::{service, threads};

#[derive(Clone)]
struct Start {
    relation: Relation,
    environment: Option<String>,
    brief: Brief,
    files: Vec<PathBuf>,
    may_queue: bool,
}

pub(crate) async fn delegate(
    node: &Node,
    who: &Credentials,
    request: Delegate,
) -> Result<envlink_api::Task> {
    let (began, wait, may_queue) = (Instant::now(), request.wait, !request.fail_if_unreachable);
    let key = key_of(&request)?;
    let Delegate { environment, brief, files, .. } = request;
    let start = Start { relation: Relation::Delegated, environment, brief, files, may_queue };
    let made = dispatch(node, who, key, start).await?;

    if let Some(wait) = wait {
        // A wait of no length would be a mere look, which does not time out.
        let left = wait.saturating_sub(began.elapsed()).max(Duration::from_nanos(1));
        let made = made.clone();
        let find = move |step: &Step<'_>, _: &Actor| {
            task_of(step, &made).map(|task| vec![(task.id, task.heard)])
        };
        let waited = read::wait_for(node, who, find, false, Some(left), Task::needs_attention);
        // If that fails, the task exists all the same, and its caller has to learn of it.
        if let Some(task) = waited.await.ok().and_then(|mut tasks| tasks.pop()) {
            return Ok(task);
        }
    }
    node.step(move |step| {
        let task = task_of(step, &made)?;
        let wait_timed_out = wait.is_some() && task.is_open();
        Ok(envlink_api::Task { wait_timed_out, ..super::view(step, &task)? })
    })
    .await
    .map_err(after_start)
}

/// The node failed to read back work that it had taken on, so a caller must not simply try again.
fn after_start(error: Error) -> Error {
    match error.code == Code::OrchestrationError && error.link.is_none() {
        true => error.after("the work was started"),
        false => error,
    }
}

pub(super) fn key_of(request: &Delegate) -> Result<Key> {
    // How patient a caller is has no part in what it asks for.
    let asked = Delegate { fail_if_unreachable: false, wait: None, ..request.clone() };
    Key::new::<v1::DelegateRequest>("delegate", request.key.as_ref(), &asked)
}

/// A launch answers with its thread, so it cannot wait for a link that is down.
pub(crate) async fn launch(node: &Node, who: &Credentials, request: Launch) -> Result<Thread> {
    let key = Key::new::<v1::LaunchRequest>("launch", request.key.as_ref(), &request)?;
    let (Launch { environment, brief, .. }, relation) = (request, Relation::Launched);
    let start = Start { relation, environment, brief, files: Vec::new(), may_queue: false };
    let made = dispatch(node, who, key, start).await?;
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
        thread: launched.await.map_err(after_start)?,
        after_position: u64::MAX,
        limit: None,
    };
    Ok(service::read_thread(node, who, read).await.map_err(after_start)?.thread)
}

impl Dispatch for Start {
    fn may_queue(&self) -> bool {
        self.may_queue
    }

    fn route(&self, step: &Step<'_>, asker: &Asker) -> Result<Route> {
        lookup::route(step, &asker.actor, self.environment.as_deref())
    }

    fn manifest(&mut self, step: &Step<'_>, asker: &Asker, route: &Route) -> Result<Manifest> {
        let survey = complete_brief(step, asker, route, self.relation, &mut self.brief)?;
        let files = Sources::find(step.node, asker, &self.files)?;
        let remote = match route {
            Route::Link(link) if survey.is_some() => self.remote(step, &asker.actor, link)?,
            _ => None,
        };
        Ok(Manifest { files, code: survey.map(|survey| (survey, self.brief.clone())), remote })
    }

    fn prepare(
        self,
        step: &mut Step<'_>,
        asker: &Asker,
        route: &Route,
        cargo: Cargo,
    ) -> Result<Work> {
        let (relation, Cargo { files, brief, code }) = (self.relation, cargo);
        let attachments = files.judged(step.node, &asker.actor)?;
        let brief = Brief { attachments, ..brief.unwrap_or(self.brief) };
        brief.check()?;
        let mut task =
            Task::new(random()?.into(), asker.actor.caller(), relation, brief.title(), step.now);
        if let Some(Tree { checkout, base, tracked, sent }) = code.tree {
            let (tracked, branch) = (Some(tracked), Departure::branch_of(&task.id));
            (task.departure, task.sent) =
                (Some(Departure { checkout, base, tracked, branch }), Some(sent));
        }
        task.remark = code.remark;
        check_room(step, &asker.actor)?;
        if let Route::Link(link) = route {
            let message =
                format!("{relation} task {} to \"{}\": {}", task.id, link.peer.label, task.title);
            step.audit(&asker.actor, Action::Delegated, About::peer(&link.peer), message)?;
            (task.link, task.root) = (Some(link.peer.clone()), asker.actor.root());
        }
        results::save(step, &task)?;
        crate::log::given(step, &task, relation.as_str());
        Ok(Work::Start { relation, task_id: task.id, brief })
    }
}

impl Start {
    /// The link, if it is up. What is refused here needs no look at the caller's tree.
    fn remote(&self, step: &Step<'_>, actor: &Actor, link: &LinkRecord) -> Result<Option<Remote>> {
        let asked = Some(self.brief.asked);
        let Some(trouble) = links::trouble(link, step.now) else {
            return Remote::to_write(step, actor, link.clone(), asked).map(Some);
        };
        links::permit_write(step, actor, link, asked)?;
        if self.may_queue { Ok(None) } else { Err(trouble) }
    }
}

/// Refuses one more child of a thread that has as many as it may.
pub(super) fn check_room(step: &Step<'_>, actor: &Actor) -> Result<()> {
    match actor.root().zip(actor.caller().thread_id().cloned()) {
        Some((root, parent)) => {
            threads::check_tree(step, &root, step.tx.tasks.count_open_of(&parent)?)
        }
        None => Ok(()),
    }
}

/// Checks a brief, and fills in what this node knows about a local caller. Returns what is left for git
/// to find out.
pub(super) fn complete_brief(
    step: &Step<'_>,
    asker: &Asker,
    route: &Route,
    relation: Relation,
    brief: &mut Brief,
) -> Result<Option<Survey>> {
    brief.check()?;
    let parent = match &asker.actor {
        Actor::Link { .. } => return Ok(None),
        Actor::Thread { thread, .. } => step.node.catalog.get(&thread.provider),
        Actor::Owner | Actor::Client { .. } => None,
    };
    brief.parent_provider = parent.map(|provider| provider.id().clone());
    brief.parent_driver = parent.map(|provider| provider.driver().to_owned());
    Survey::plan(step, asker, route, relation, brief)
}

fn task_of(step: &Step<'_>, made: &Made) -> Result<Task> {
    made.task_id.as_ref().map(|id| step.tx.tasks.get(id)).transpose()?.flatten().ok_or_else(gone)
}

fn gone() -> Error {
    Error::new(Code::TaskNotFound, "the task that this request made is no longer stored")
}
