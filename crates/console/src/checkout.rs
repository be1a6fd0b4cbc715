//! Running git in the checkout that a task's changes came to.

use envlink_api::Changes;
use envlink_policy::{Code, Error, Result};
use envlink_worktree::Checkout;

pub(crate) async fn in_checkout<T: Send + 'static>(
    changes: Changes,
    work: impl FnOnce(&Checkout, &Changes) -> Result<T> + Send + 'static,
) -> Result<T> {
    let done =
        tokio::task::spawn_blocking(move || work(&Checkout::at(&changes.checkout), &changes));
    done.await.map_err(|_| Error::new(Code::OrchestrationError, "git could not be run"))?
}
