//! Sending to a thread, and reporting to whoever started one.

use envlink_api::{SendMessage, SendReport, Sent};
use envlink_lifecycle::{Delivery, Hold, Letter, Status, Work, check_message};
use envlink_mesh::crypto::random;
use envlink_policy::{Result, limits};
use envlink_proto::v1;
use envlink_store::Request;

use super::cargo::{Cargo, Manifest};
use super::dispatch::{Dispatch, dispatch};
use super::keys::Key;
use super::results;
use crate::attachments::Sources;
use crate::credentials::{Asker, Credentials};
use crate::lookup::{self, Route, Target};
use crate::node::Node;
use crate::step::Step;
use crate::threads::messages;

pub(crate) async fn send(node: &Node, who: &Credentials, request: SendMessage) -> Result<Sent> {
    check_message(&request.message)?;
    let key = Key::new::<v1::SendRequest>("send", request.key.as_ref(), &request)?;
    dispatch(node, who, key, request).await.map(sent)
}

pub(crate) async fn report(node: &Node, who: &Credentials, request: SendReport) -> Result<Sent> {
    check_message(&request.message)?;
    let key = Key::new::<v1::SendReportRequest>("report", request.key.as_ref(), &request)?;
    node.act(who, move |step, Asker { actor, .. }| {
        let made = Request { delivery: Some(Delivery::Reported), ..Request::default() };
        if key.recall(step, actor)?.is_none() {
            messages::report(step, actor, &request.message)?;
            key.remember(step, actor, &made)?;
        }
        Ok(sent(made))
    })
    .await
}

impl Dispatch for SendMessage {
    fn may_queue(&self) -> bool {
        true
    }

    fn route(&self, step: &Step<'_>, asker: &Asker) -> Result<Route> {
        addressee(step, asker, self)?.map_or(Ok(Route::Here), |target| target.route(step))
    }

    fn manifest(&mut self, step: &Step<'_>, asker: &Asker, _: &Route) -> Result<Manifest> {
        Ok(Manifest { files: Sources::find(step.node, asker, &self.files)?, ..Manifest::default() })
    }

    fn prepare(self, step: &mut Step<'_>, asker: &Asker, _: &Route, cargo: Cargo) -> Result<Work> {
        let attachments = cargo.files.judged(step.node, &asker.actor)?;
        let (thread, hold) = match addressee(step, asker, &self)? {
            Some(target) => (target.thread()?, hold(step, asker, target, &self.message)?),
            None => (self.target, None),
        };
        Ok(Work::Send(Letter { thread, message: self.message, mode: self.mode, attachments, hold }))
    }
}

/// `None` is the thread that started the caller. That may be out of its sight, or on a machine that has
/// given no link, so it is reached from here, along the recorded lineage.
fn addressee(step: &Step<'_>, asker: &Asker, request: &SendMessage) -> Result<Option<Target>> {
    let (actor, SendMessage { environment, target, .. }) = (&asker.actor, request);
    let find = || lookup::target(step, actor, environment.as_deref(), target);
    actor.starter_named(target).is_none().then(find).transpose()
}

/// The caller's task for the target, if it has one. A message that cannot join that opens the next.
fn hold(step: &mut Step<'_>, asker: &Asker, target: Target, message: &str) -> Result<Option<Hold>> {
    // The named task may be an old one, and the child's latest may be another caller's.
    let latest = target.task.and_then(|task| {
        let link = task.link.as_ref().map(|peer| &peer.environment_id);
        step.tx.tasks.latest_for(&asker.actor.caller(), link, task.child_id()?).transpose()
    });
    let Some(latest) = latest.transpose()? else { return Ok(None) };
    // Each command has a result of its own.
    let is_shell = latest.state().child.as_ref().is_some_and(|child| child.provider.is_shell());
    let join = latest.is_open() && latest.status() != Status::CancelRequested && !is_shell;
    let next = latest.follow_up(random()?.into(), message, step.now);
    if !join {
        if let Some(parent) = next.caller.thread_id() {
            limits::OPEN_CHILDREN.check(step.tx.tasks.count_open_of(parent)? + 1)?;
        }
        results::save(step, &next)?;
        crate::log::given(step, &next, "delegated");
    }
    Ok(Some(Hold { task_id: latest.id, join, next_task_id: next.id }))
}

fn sent(made: Request) -> Sent {
    let note = match made.delivery {
        Some(Delivery::Reported) => {
            Some("it was delivered as a report: quoted as this thread's output")
        }
        None if made.order_id.is_some() => {
            Some("the link has not answered; the message is stored, and goes when it does")
        }
        _ => None,
    };
    Sent {
        delivery: made.delivery.unwrap_or(Delivery::Queued),
        task_id: made.task_id,
        note: note.map(String::from),
    }
}
