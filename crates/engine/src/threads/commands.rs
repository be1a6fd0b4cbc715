//! Executing a command, whether it came from this machine or over a link.

use std::sync::atomic::Ordering;

use envlink_lifecycle::{Receipt, Work};
use envlink_policy::{Code, Error};

use super::{messages, start, stop};
use crate::auth::Authenticated;
use crate::failure::{Result, refuse};
use crate::txn::Txn;

pub(crate) fn execute(txn: &mut Txn<'_>, caller: &Authenticated, work: &Work) -> Result<Receipt> {
    if let Some(task) = work.opens()
        && txn.db.assignments.get(caller.machine(txn), task)?.is_some()
    {
        return refuse(Error::new(
            Code::RequestConflict,
            format!("there is already a task {task}"),
        ));
    }
    if txn.engine.is_leaving.load(Ordering::SeqCst) && !matches!(work, Work::Stop { .. }) {
        return refuse(Error::denied("this worker is shutting down, and accepts no more work"));
    }
    match work {
        Work::Start { relation, task_id, spec } => {
            start::start(txn, caller, *relation, task_id, spec)
        }
        Work::Send(message) => messages::send(txn, caller, message),
        Work::Stop { target, reason } => stop::stop(txn, caller, target, reason.as_deref()),
    }
}
