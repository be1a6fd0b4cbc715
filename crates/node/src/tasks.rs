//! The caller's side of the work.
//!
//! `start`, `send` and `stop` turn a request into an order. `dispatch` takes its `cargo` from the disk,
//! and has it carried out here or puts it in a link's `outbox`. What becomes of it comes back through
//! `results`.

mod cargo;
mod dispatch;
pub(crate) mod follow;
pub(crate) mod keys;
pub(crate) mod outbox;
pub(crate) mod preview;
pub(crate) mod read;
pub(crate) mod results;
pub(crate) mod send;
pub(crate) mod start;
pub(crate) mod stop;
mod view;
mod waiters;

pub(crate) use view::{pending_approval, view};
pub(crate) use waiters::Waiters;
