//! Who may reach a port of the machine that does a task.

use envlink_policy::{Action, Error, TaskId, ThreadFacts};

use crate::audit::{self, About};
use crate::auth::Authenticated;
use crate::failure::{Result, refuse};
use crate::links::Forward;
use crate::lookup;
use crate::txn::Txn;

/// On the machine that asks: the task, and its link.
pub fn plan(
    txn: &Txn<'_>,
    caller: &Authenticated,
    typed: &str,
) -> Result<(TaskId, Option<Forward>)> {
    caller.may_listen()?;
    lookup::accepted_task(txn, caller, typed)
}

/// On the machine that does the task. Returns its thread.
pub fn check(
    txn: &Txn<'_>,
    caller: &Authenticated,
    task: &TaskId,
    port: u16,
) -> Result<ThreadFacts> {
    let (assignment, thread) = lookup::assignment(txn, caller, task)?;
    caller.may_connect(txn.host(), port)?;
    match assignment.is_open() {
        true if caller.needs_sandbox() && !thread.facts.sandboxed => {
            refuse(Error::denied("that task is outside the sandbox"))
        }
        true => Ok(thread.facts),
        false => refuse(Error::invalid(
            "that task has ended, and a port is forwarded only while it runs",
        )),
    }
}

pub fn record(txn: &mut Txn<'_>, caller: &Authenticated, task: &TaskId, port: u16) -> Result<()> {
    let thread = check(txn, caller, task, port)?;
    audit::record(
        txn,
        caller,
        Action::Forwarded,
        About::thread(&thread.id),
        format!("forwarded the port {port}"),
    )
}
