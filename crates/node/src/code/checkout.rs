//! Running git in a caller's checkout.

use envlink_platform::Home;
use envlink_policy::Result;
use envlink_worktree::Checkout;

/// A child has written the settings of any checkout that is in a worktree or a scratch folder, so git
/// must not trust those.
pub(super) fn guarded(checkout: Checkout, home: &Home) -> Result<Checkout> {
    match [home.worktrees(), home.scratch()].iter().any(|own| checkout.top().starts_with(own)) {
        true => checkout.untrusted(),
        false => Ok(checkout.offline()),
    }
}
