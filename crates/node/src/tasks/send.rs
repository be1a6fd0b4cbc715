//! Sending to a thread, and reporting to whoever started one.

use envlink_api::{SendMessage, SendReport, Sent};
use envlink_lifecycle::{Delivery, Hold, Letter, Status, Work, check_message};
use envlink_mesh::crypto::random;
use envlink_policy::{Actor, Error, Result, limits};
use envlink_proto::v1;
use envlink_store::Request;

use super::dispatch::{Dispatch, dispatch};
use super::keys::Key;
use super::results;
use crate::attachments::{self, Collected};
use crate::credentials::{Asker, Credentials};
use crate::lookup::{self, Route};
use crate::node::Node;
use crate::step::Step;
use crate::threads::messages;

#[derive(Clone)]
struct Send {
    request: SendMessage,
    files: Collected,
}

pub(crate) async fn send(node: &Node, who: &Credentials, request: SendMessage) -> Result<Sent> {
    check_message(&request.message)?;
    let key = Key::new::<v1::SendRequest>("send", request.key.as_ref(), &request)?;

    // A parent on another machine is reached along the recorded lineage, which needs no link back.
    let (upward, upward_key) = (request.clone(), key.clone());
    let reported = node.act(who, move |step, Asker { actor, .. }| {
        if !names_remote_starter(step, actor, &upward.target) {
            return Ok(None);
        }
        if !upward.files.is_empty() || !Letter::is_reportable(upward.mode, &upward.message) {
            return Err(Error::denied(
                "cannot send files, a steer, a restart or a slash command to a parent on another machine",
            )
            .help("send plain text, which arrives as a report"));
        }
        report_once(step, actor, &upward_key, &upward.message).map(Some)
    });
    if let Some(sent) = reported.await? {
        return Ok(sent);
    }
    let paths = if key.is_repeat(node, who).await? { Vec::new() } else { request.files.clone() };
    let files = attachments::collect(node, who, paths).await?;
    let made = dispatch(node, who, key, Send { request, files: files.clone() }).await;
    files.release(node, &made);
    made.map(sent)
}

pub(crate) async fn report(node: &Node, who: &Credentials, request: SendReport) -> Result<Sent> {
    check_message(&request.message)?;
    let key = Key::new::<v1::SendReportRequest>("report", request.key.as_ref(), &request)?;
    node.act(who, move |step, asker| report_once(step, &asker.actor, &key, &request.message)).await
}

fn report_once(step: &mut Step<'_>, actor: &Actor, key: &Key, text: &str) -> Result<Sent> {
    let made = Request { delivery: Some(Delivery::Reported), ..Request::default() };
    if key.recall(step, actor)?.is_none() {
        messages::report(step, actor, text)?;
        key.remember(step, actor, &made)?;
    }
    Ok(sent(made))
}

fn names_remote_starter(step: &Step<'_>, actor: &Actor, typed: &str) -> bool {
    let here = &step.node.host.environment_id;
    actor.starter_named(typed).is_some_and(|starter| starter.environment_id != *here)
}

impl Dispatch for Send {
    fn may_queue(&self) -> bool {
        true
    }

    fn route(&self, step: &Step<'_>, asker: &Asker) -> Result<Route> {
        // A thread's own parent may be out of its sight, and is still there to be reported to.
        if messages::local_starter(step, &asker.actor, &self.request.target)?.is_some() {
            return Ok(Route::Here);
        }
        lookup::target(
            step,
            &asker.actor,
            self.request.environment.as_deref(),
            &self.request.target,
        )?
        .route(step)
    }

    fn prepare(self, step: &mut Step<'_>, asker: &Asker, _: &Route) -> Result<Work> {
        let SendMessage { environment, target, message, mode, .. } = self.request;
        let (actor, attachments) = (&asker.actor, self.files.judged(step.node, &asker.actor)?);
        if messages::local_starter(step, actor, &target)?.is_some() {
            return Ok(Work::Send(Letter {
                thread: target,
                message,
                mode,
                attachments,
                hold: None,
            }));
        }
        let target = lookup::target(step, actor, environment.as_deref(), &target)?;
        let thread = target.thread()?;

        // The named task may be an old one, and the child's latest may be another caller's.
        let latest = target.task.and_then(|task| {
            let link = task.link.as_ref().map(|peer| &peer.environment_id);
            step.tx.tasks.latest_for(&actor.caller(), link, task.child_id()?).transpose()
        });
        let mut hold = None;
        if let Some(latest) = latest.transpose()? {
            // Each command has a result of its own.
            let is_shell =
                latest.state().child.as_ref().is_some_and(|child| child.provider.is_shell());
            let join = latest.is_open() && latest.status() != Status::CancelRequested && !is_shell;
            let next = latest.follow_up(random()?.into(), &message, step.now);
            if !join {
                if next.caller.thread_id().is_some() {
                    limits::OPEN_CHILDREN.check(step.tx.tasks.count_open_of(&next.caller)? + 1)?;
                }
                results::save(step, &next)?;
                crate::log::given(step, &next, "delegated");
            }
            hold = Some(Hold { task_id: latest.id, join, next_task_id: next.id });
        }
        Ok(Work::Send(Letter { thread, message, mode, attachments, hold }))
    }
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
