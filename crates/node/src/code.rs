//! Code that travels with a task, and the changes that come back.
//!
//! On the caller's side, `survey` records its tree, `outbound` ships it, and `landing` fetches the
//! changes before the task is allowed to end. On the other side, `inbound` takes the code in,
//! `worktrees` makes the folders, `changes` hands the work over, and `retention` removes the folders.
//! Git runs between steps, never in one.

pub(crate) mod changes;
pub(crate) mod inbound;
pub(crate) mod landing;
pub(crate) mod outbound;
pub(crate) mod retention;
pub(crate) mod survey;
mod turns;
pub(crate) mod worktrees;

use envlink_platform::Home;
use envlink_policy::{Error, Result};
use envlink_worktree::Checkout;
pub(crate) use turns::Turns;

fn no_worktree() -> Error {
    Error::invalid("the task has no worktree")
}

/// A caller's checkout, as the node may run git in it. A child has written the settings of any that is in
/// a worktree or a scratch folder.
fn guarded(checkout: Checkout, home: &Home) -> Result<Checkout> {
    match [home.worktrees(), home.scratch()].iter().any(|own| checkout.top().starts_with(own)) {
        true => checkout.untrusted(),
        false => Ok(checkout),
    }
}
