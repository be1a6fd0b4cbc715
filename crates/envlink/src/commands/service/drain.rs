//! Waiting for the runs under way, before the node is stopped.

use envlink_api::{Drain, Draining, Replies, Thread};
use envlink_client::Client;
use envlink_policy::{Class, Error, Result};
use futures::StreamExt;

use crate::output;
use crate::table::{or_dash, table};

/// The node begins no new work until the result is dropped. `None` if there is no node that can be drained:
/// it is down, or is 0.1.0.
pub(super) async fn until_idle(client: &Client) -> Result<Option<Replies<Draining, Error>>> {
    let drained = async {
        let (mut states, mut told) = (client.stream(Drain {}).await?, Vec::new());
        while let Some(Draining { threads }) =
            states.next().await.transpose()?.filter(|own| !own.threads.is_empty())
        {
            let now = Vec::from_iter(
                threads.iter().map(|thread| (thread.thread_id.clone(), thread.status)),
            );
            if std::mem::replace(&mut told, now) != told {
                output::progress(&describe(&threads));
            }
        }
        Ok(states)
    };
    drained.await.map(Some).or_else(|error: Error| match error.code.class() {
        Class::Unreachable | Class::Failed => Ok(None),
        _ => Err(error),
    })
}

fn describe(threads: &[Thread]) -> String {
    let rows = threads.iter().map(|thread| {
        let from = or_dash(thread.link_origin.as_ref().map(|peer| &peer.label));
        [thread.thread_id.to_string(), thread.status.to_string(), from, thread.title.clone()]
    });
    let rows = table(["THREAD", "STATUS", "FROM", "TITLE"], rows, "");
    format!(
        "Waiting for these to end. Ctrl-C cancels the restart, and --now interrupts them.\n{rows}"
    )
}
