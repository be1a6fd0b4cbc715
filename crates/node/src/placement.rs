//! Giving the tasks that wait for a machine one, whenever that may have become possible.

use std::time::Duration;

use envlink_engine::{Topic, placement};

use crate::node::Node;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) async fn run(node: Node) {
    // Only while a task waits does the end of another matter.
    let (changes, mut room) = (node.signals.subscribe([Topic::Placements]), None);
    loop {
        // The store has logged its own failure.
        match (node.write(placement::dispatch).await.unwrap_or(Some(RETRY_PAUSE)), &room) {
            (None, _) => {
                room = None;
                changes.changed().await;
            }
            (Some(_), None) => room = Some(node.signals.subscribe([Topic::Work, Topic::Loads])),
            (Some(pause), Some(room)) => tokio::select! {
                () = changes.changed() => {}
                () = room.changed() => {}
                () = tokio::time::sleep(pause) => {}
            },
        }
    }
}
