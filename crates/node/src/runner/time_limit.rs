//! The timer of a task that has a time limit.

use std::time::Duration;

use envlink_engine::threads::time_limits;
use envlink_policy::ThreadId;

use crate::node::Node;

/// A timer looks this often whether its task is still open, and whether the machine has slept.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) async fn keep(node: Node, thread: ThreadId) {
    while !node.shutdown.is_cancelled() {
        let id = thread.clone();
        let pause = match node.read(move |txn| time_limits::time_left(txn, &id)).await {
            Ok(None) => return,
            Ok(Some(Duration::ZERO)) => {
                let id = thread.clone();
                match node.write(move |txn| time_limits::enforce(txn, &id)).await {
                    Ok(to_fetch) => {
                        to_fetch.iter().for_each(|site| node.reservations.reserve(site));
                        continue;
                    }
                    Err(_) => RETRY_PAUSE,
                }
            }
            Ok(Some(left)) => left.min(LONGEST_SLEEP),
            Err(_) => RETRY_PAUSE,
        };
        node.shutdown.run_until_cancelled(tokio::time::sleep(pause)).await;
    }
}
