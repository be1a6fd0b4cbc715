//! Performing what a committed transaction calls for. This runs on the store's thread, and never blocks.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use envlink_engine::{Effect, TaskLog, Topic};
use envlink_mesh::Address;
use tracing::field::display;

use crate::node::Node;
use crate::runner::{Workers, time_limit};
use crate::{code, peers, staging};

pub(crate) fn perform(node: &Node, workers: &Arc<Workers>, effect: Effect) {
    match effect {
        Effect::Publish(topic) => node.signals.publish(&topic),
        Effect::Worker(thread, command) => workers.send(thread, command),
        Effect::Send(peer, command) => {
            // Without a session to take it, it waits in the outbox for the next.
            node.connections.with(&peer, |connection| connection.commands.send(*command).ok());
        }
        Effect::Emit(peer, event) => node.signals.emit(&peer, event),
        Effect::Answer(command, answer) => node.engine.answers.wake(&command, *answer),
        Effect::Confirm(peer) => node.engine.confirm(&peer),
        Effect::Ended(task) => node.engine.results.wake(&task.task_id.clone(), task),
        Effect::HasQueue(has_queue) => {
            if !node.has_queue.swap(has_queue, Ordering::SeqCst) && has_queue {
                node.signals.publish(&Topic::Queue);
            }
        }
        Effect::KeepTimeLimit(thread) => node.spawn(|node| time_limit::keep(node, thread)),
        Effect::Log(line) => log(line),
        Effect::Unstage(machine, id) => {
            let path = staging::path(&node.home, &machine, &id);
            node.runtime.spawn_blocking(move || staging::remove(&path));
        }
        Effect::Detach(paths) => {
            node.runtime
                .spawn_blocking(move || paths.iter().for_each(|path| staging::remove(path)));
        }
        Effect::FetchChanges(task) => node.spawn(|node| code::fetch::run(node, task)),
        Effect::Connect(link) => {
            if let Err(error) = peers::session::start(node, *link) {
                tracing::error!("a link could not be connected: {error}");
            }
        }
        Effect::Disconnect(peer) => {
            let _inside = node.runtime.enter();
            node.connections.0.lock().remove(&peer);
        }
        Effect::Redial(peer) => node.connections.redial(&peer),
        Effect::SetAddresses(peer, addresses) => {
            let addresses = Address::parse_known(&addresses);
            node.connections.with(&peer, |connection| connection.dialer.set_addresses(addresses));
        }
        Effect::SetGuest(key, is_guest) => node.limiter.set_guest(key, is_guest),
    }
}

/// Both machines log in a span with the task's id and their own name for the link, so that one search
/// finds a task in either log.
fn log(TaskLog { what, task, link, thread, status, code }: TaskLog) {
    let (link, thread, code) = (link.map(display), thread.map(display), code.map(display));
    tracing::info_span!("task", %task, link, thread)
        .in_scope(|| tracing::info!(%status, code, "{what}"));
}
