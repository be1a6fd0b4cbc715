//! The caller's side of the work.
//!
//! `start`, `send` and `stop` turn a request into an order. `dispatch` has it carried out here or
//! puts it in a link's `outbox`. What becomes of it comes back through `results`.

mod dispatch;
pub(crate) mod follow;
pub(crate) mod keys;
pub(crate) mod outbox;
pub(crate) mod read;
pub(crate) mod results;
pub(crate) mod send;
pub(crate) mod start;
pub(crate) mod stop;
mod view;
mod waiters;

use envlink_policy::{Code, Error, Result};
pub(crate) use view::{pending_approval, view};
pub(crate) use waiters::Waiters;

use crate::lookup::Target;

/// The thread that a caller means. A task that is not yet accepted has none.
pub(crate) fn child_of(target: &Target) -> Result<String> {
    match &target.task {
        Some(task) if task.child_id().is_none() => {
            let message = format!("task {} has no thread, because it was not accepted", task.id);
            Err(Error::new(Code::ThreadNotFound, message).help("its status and note say why"))
        }
        _ => Ok(target.thread.clone()),
    }
}
