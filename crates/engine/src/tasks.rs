//! The caller's side of the work: its tasks, and the commands in a link's outbox.

pub(crate) mod outbox;
pub(crate) mod results;
pub(crate) mod view;
