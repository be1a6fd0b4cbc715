//! Code that travels with a task, and the changes that come back.
//!
//! On the caller's side, `survey` records its tree, `outbound` ships it, and `landing` fetches the
//! changes before the task is allowed to end. On the other side, `inbound` takes the code in,
//! `worktrees` makes and removes the folders, and `changes` hands the work over. Git runs between
//! steps, never in one.

pub(crate) mod changes;
pub(crate) mod inbound;
pub(crate) mod landing;
pub(crate) mod outbound;
pub(crate) mod survey;
mod turns;
pub(crate) mod worktrees;

use envlink_policy::Error;
pub(crate) use turns::Turns;

fn no_worktree() -> Error {
    Error::invalid("the task has no worktree")
}
