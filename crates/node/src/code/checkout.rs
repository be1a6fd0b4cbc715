//! Running git in a caller's checkout.

use std::path::Path;

use envlink_policy::Result;
use envlink_worktree::{Checkout, SandboxFolder};

use crate::node::Node;

/// Does `work` on the checkout that `folder` is in, with a scratch folder. If a sandbox can write that checkout,
/// the work is confined to it and to `others`. It blocks.
pub(super) fn confined<T: Send>(
    node: &Node,
    folder: &Path,
    others: &[&Path],
    work: impl FnOnce(&Path) -> Result<T> + Send,
) -> Result<T> {
    match SandboxFolder::containing(folder) {
        Some(written) => written.confine(others, work),
        None => work(&node.staging()),
    }
}

/// As [`confined`], for the [`guarded`] checkout whose top is `top`.
pub(super) fn in_checkout<T: Send>(
    node: &Node,
    top: &Path,
    work: impl FnOnce(Checkout, &Path) -> Result<T> + Send,
) -> Result<T> {
    confined(node, top, &[], |scratch| work(guarded(Checkout::at(top), node)?, scratch))
}

/// A child has written the settings of any checkout that is in a worktree or a scratch folder, so git
/// must not trust those.
pub(super) fn guarded(checkout: Checkout, node: &Node) -> Result<Checkout> {
    match [node.home.worktrees(), node.home.scratch()]
        .iter()
        .any(|own| checkout.top().starts_with(own))
    {
        true => checkout.untrusted(),
        false => Ok(checkout.offline()),
    }
}
