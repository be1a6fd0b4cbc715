//! Assigning a machine to the tasks that wait for one, whenever one may have become free.

use std::time::Duration;

use envlink_engine::{Topic, placement};

use crate::node::Node;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) async fn run(node: Node) {
    // Work and loads change often, so `room` subscribes to them only while a task waits.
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
