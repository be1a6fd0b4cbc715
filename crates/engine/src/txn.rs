//! One transaction. Only this crate can reach the store through it.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::PathBuf;

use envlink_policy::{EnvironmentId, Host, ThreadId};
use envlink_store::Tx;
use jiff::Timestamp;

use crate::disk::DiskFacts;
use crate::effect::{Effect, Topic};
use crate::engine::Engine;
use crate::settings::Settings;

/// A function that takes it as `&Txn` only reads, and can run on a read connection.
pub struct Txn<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) settings: &'a Settings,
    pub(crate) db: &'a Tx<'a>,
    pub(crate) disk: &'a DiskFacts,
    pub(crate) now: Timestamp,
    /// The threads that have changed. They are advanced before the commit.
    pub(crate) dirty: BTreeSet<ThreadId>,
    /// A run has ended, and the threads have not been advanced since.
    pub(crate) has_ended_run: bool,
    /// Where its caller works, if that is on this machine. `last` is the latest task from there.
    pub(crate) folder: OnceCell<PathBuf>,
    pub(crate) effects: Vec<Effect>,
    /// It is written after the refused send has been undone.
    pub(crate) refused_send: Option<RefusedSend>,
}

/// What a thread is told of a send to it that was refused: who tried and why, but not the text.
pub(crate) struct RefusedSend {
    pub(crate) target: ThreadId,
    pub(crate) sender: Option<ThreadId>,
    pub(crate) text: String,
}

impl<'a> Txn<'a> {
    pub fn new(
        engine: &'a Engine,
        settings: &'a Settings,
        db: &'a Tx<'a>,
        disk: &'a DiskFacts,
        now: Timestamp,
    ) -> Self {
        let (dirty, has_ended_run, folder, effects, refused_send) = Default::default();
        Self {
            engine,
            settings,
            db,
            disk,
            now,
            dirty,
            has_ended_run,
            folder,
            effects,
            refused_send,
        }
    }

    pub(crate) fn host(&self) -> &'a Host {
        &self.settings.host
    }

    /// This machine's id.
    pub(crate) fn here(&self) -> &'a EnvironmentId {
        &self.host().environment_id
    }

    pub(crate) fn after_commit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub(crate) fn publish(&mut self, topic: Topic) {
        self.after_commit(Effect::Publish(topic));
    }
}
