//! One transaction, and what it leaves to be done once it is committed.

use std::cell::Cell;
use std::collections::BTreeSet;

use envlink_lifecycle::Receipt;
use envlink_policy::{Actor, Class, Code, Error, OrderId, PeerRef, Result, ThreadId};
use envlink_store::{Action, AuditEntry, Tx};
use jiff::Timestamp;

use crate::credentials::Asker;
use crate::node::Node;
use crate::signals::Topic;
use crate::threads::{self, Command};

pub(crate) struct Step<'a> {
    pub(crate) node: &'a Node,
    pub(crate) tx: &'a Tx<'a>,
    pub(crate) now: Timestamp,
    /// Threads that may have a next move. They make it before the commit.
    pub(crate) stirred: BTreeSet<ThreadId>,
    /// A note for a thread that is to outlast the refusal of a send to it.
    pub(crate) refused_send: Option<threads::RefusedSend>,
    effects: Vec<Effect>,
    audited: Cell<bool>,
}

/// Nothing outside the store learns of a step before its commit.
pub(crate) enum Effect {
    Publish(Topic),
    Command(ThreadId, Command),
    Answer(OrderId, Box<Result<Receipt>>),
    Log(crate::log::Line),
    Remove(std::path::PathBuf),
    FetchChanges(envlink_policy::TaskId),
    Connect(Box<envlink_store::LinkRecord>),
    /// Whether the gate is to treat a key as a guest's.
    Admit(envlink_policy::EnvironmentId, bool),
    /// A peer's queued work need not wait for it any longer.
    Confirm(envlink_policy::EnvironmentId),
}

/// What an audit entry is about.
#[derive(Default)]
pub(crate) struct About<'a> {
    pub(crate) peer: Option<&'a PeerRef>,
    pub(crate) thread: Option<&'a ThreadId>,
}

impl<'a> Step<'a> {
    pub(crate) fn take<T>(
        node: &'a Node,
        tx: &'a Tx<'a>,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Vec<Effect>)> {
        let (stirred, effects) = (BTreeSet::new(), Vec::new());
        let mut step = Self {
            node,
            tx,
            now: Timestamp::now(),
            stirred,
            refused_send: None,
            effects,
            audited: Cell::new(false),
        };
        let value = work(&mut step)?;
        threads::settle(&mut step)?;
        if step.audited.get() {
            step.publish(Topic::Audit);
        }
        Ok((value, step.effects))
    }

    pub(crate) fn after_commit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub(crate) fn publish(&mut self, topic: Topic) {
        self.after_commit(Effect::Publish(topic));
    }

    /// Tries a write for `asker`. A refusal undoes it and is recorded, and is the inner error. The
    /// outer error is a failure of the node.
    pub(crate) fn attempt<T>(
        &mut self,
        asker: &Asker,
        work: impl FnOnce(&mut Self, &Asker) -> Result<T>,
    ) -> Result<Result<T>> {
        let (effects, stirred, tx) = (self.effects.len(), self.stirred.clone(), self.tx);
        let error = match tx.attempt(|| work(self, asker)) {
            Ok(value) => return Ok(Ok(value)),
            Err(error) if error.code == Code::OrchestrationError => return Err(error),
            Err(error) => error,
        };
        self.effects.truncate(effects);
        self.stirred = stirred;
        if let Some(refused) = self.refused_send.take() {
            refused.note(self)?;
        }
        // A slip of the owner's is no refusal. Whatever a guest is turned away with is.
        if error.code.class() == Class::Refused || asker.actor.guest().is_some() {
            self.audit_refusal(&asker.actor, &error)?;
        }
        Ok(Err(asker.refusal(self, error)))
    }

    pub(crate) fn audit(
        &self,
        actor: &Actor,
        action: Action,
        about: About<'_>,
        message: String,
    ) -> Result<()> {
        let about = About { peer: about.peer.or(actor.guest().map(|guest| &guest.peer)), ..about };
        self.record(actor.to_string(), action, about, message, None)
    }

    pub(crate) fn audit_refusal(&self, actor: &Actor, error: &Error) -> Result<()> {
        let link = error.link.as_ref().map(|link| PeerRef {
            environment_id: link.environment_id.clone(),
            label: link.label.clone(),
        });
        let peer = link.as_ref().or(actor.guest().map(|guest| &guest.peer));
        let about = About { peer, thread: None };
        self.record(
            actor.to_string(),
            Action::Refused,
            about,
            error.message.clone(),
            Some(error.code),
        )
    }

    /// An audit entry for someone who is not an [`Actor`], such as a machine that is still pairing.
    pub(crate) fn record(
        &self,
        actor: String,
        action: Action,
        about: About<'_>,
        message: String,
        code: Option<Code>,
    ) -> Result<()> {
        let (peer, thread_id) = (about.peer.cloned(), about.thread.cloned());
        self.audited.set(true);
        Ok(self.tx.audit.add(&AuditEntry {
            at: self.now,
            action,
            actor,
            message,
            peer,
            thread_id,
            code,
        })?)
    }
}

impl<'a> About<'a> {
    pub(crate) fn peer(peer: &'a PeerRef) -> Self {
        Self { peer: Some(peer), thread: None }
    }

    pub(crate) fn thread(thread: &'a ThreadId) -> Self {
        Self { peer: None, thread: Some(thread) }
    }
}

impl Effect {
    pub(crate) fn carry_out(self, node: &Node) {
        match self {
            Self::Publish(topic) => node.signals.publish(&topic),
            Self::Command(thread, command) => node.workers.command(node, thread, command),
            Self::Answer(order, answer) => node.waiters.answer(&order, &answer),
            Self::FetchChanges(task) => crate::code::landing::begin(node, task),
            Self::Connect(link) => {
                if let Err(error) = node.sessions.start(node, *link) {
                    tracing::error!("a link could not be connected: {error}");
                }
            }
            Self::Admit(key, is_guest) => node.gate.set_guest(key, is_guest),
            Self::Confirm(peer) => node.unconfirmed.confirm(&peer),
            Self::Log(line) => line.write(),
            // A file that stays is cleared out when it is stale.
            Self::Remove(path) => drop(std::fs::remove_file(path)),
        }
    }
}
