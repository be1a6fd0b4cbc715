//! Telling a caller what this machine is and how busy it is, whenever either changes.

use async_stream::try_stream;
use envlink_api::{EventBatch, Part};
use envlink_engine::Topic;
use envlink_engine::auth::Credentials;
use envlink_engine::peers::stream;
use envlink_policy::{EnvironmentId, Result};
use futures::Stream;

use crate::node::Node;

/// The first batch has both.
pub(super) fn watch(
    node: Node,
    who: Credentials,
    peer: EnvironmentId,
) -> impl Stream<Item = Result<EventBatch>> {
    try_stream! {
        let settings = node.signals.subscribe([Topic::Settings, Topic::Grants]);
        let work = node.signals.subscribe([Topic::Work]);
        let (mut told_description, mut told_load, mut has_new_settings) = (None, None, true);
        loop {
            let mut batch = EventBatch::default();
            if has_new_settings {
                let description = node.read_as(&who, stream::description).await?;
                batch.description = if_new(description, &mut told_description).map(Part::Known);
            }
            let peer = peer.clone();
            batch.load = if_new(node.write(move |txn| stream::load(txn, &peer)).await?, &mut told_load);
            if batch != EventBatch::default() {
                yield batch;
            }
            has_new_settings = tokio::select! {
                () = settings.changed() => true,
                () = work.debounced() => false,
            };
        }
    }
}

pub(super) fn if_new<T: Clone + PartialEq>(value: T, told: &mut Option<T>) -> Option<T> {
    Some(value).filter(|value| told.replace(value.clone()).as_ref() != Some(value))
}
