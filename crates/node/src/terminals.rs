//! What terminals are showing, for as long as their streams exist. That needs no notification.

use std::sync::Arc;

use envlink_engine::Topic;
use envlink_engine::notifications::Shown;
use parking_lot::Mutex;

use crate::signals::Signals;

#[derive(Clone)]
pub(crate) struct Terminals {
    shown: Arc<Mutex<Vec<Shown>>>,
    signals: Signals,
}

/// An entry in [`Terminals`].
pub(crate) struct Showing(Terminals, Shown);

impl Terminals {
    pub(crate) fn new(signals: Signals) -> Self {
        Self { shown: Arc::default(), signals }
    }

    pub(crate) fn show(&self, shown: Shown) -> Showing {
        self.shown.lock().push(shown.clone());
        Showing(self.clone(), shown)
    }

    pub(crate) fn shown(&self) -> Vec<Shown> {
        self.shown.lock().clone()
    }
}

impl Drop for Showing {
    fn drop(&mut self) {
        let Self(Terminals { shown, signals }, own) = self;
        let mut all = shown.lock();
        if let Some(index) = all.iter().position(|other| other == own) {
            all.swap_remove(index);
        }
        signals.publish(&Topic::Terminals);
    }
}
