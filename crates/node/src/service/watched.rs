//! The reads that keep a screen up to date, for this machine or over a link.

use std::time::Duration;

use async_stream::try_stream;
use envlink_api::{ListThreads, ReadThreadEnd, Threads, Transcript, WatchThreads};
use envlink_policy::Result;
use envlink_store::Window;
use futures::Stream;

use super::routed::locate;
use crate::credentials::Credentials;
use crate::links::Remote;
use crate::lookup::{self, Route};
use crate::node::Node;
use crate::signals::Topic;
use crate::threads::read;

/// Some twenty screens of text.
const END_BYTES: usize = 64 << 10;

pub(super) async fn read_thread_end(
    node: &Node,
    who: &Credentials,
    request: ReadThreadEnd,
) -> Result<Transcript> {
    let through = request.through_position;
    let (remote, thread) = locate(node, who, request.environment, request.thread).await?;
    if let Some(remote) = remote {
        let request = ReadThreadEnd { environment: None, thread, through_position: through };
        return Ok(remote.transcript(remote.call(request, Duration::ZERO).await?));
    }
    node.ask(who, move |step, asker| {
        let thread = lookup::thread(step, &asker.actor, &thread)?;
        let window = Window { after: 0, through, bytes: END_BYTES };
        read::transcript(step, &thread, step.tx.items.read_end(thread.id(), window)?, None)
    })
    .await
}

pub(super) fn watch_threads(
    node: Node,
    who: Credentials,
    request: WatchThreads,
) -> impl Stream<Item = Result<Threads>> {
    try_stream! {
        let WatchThreads { environment, page } = request;
        let remote = node.act(&who, move |step, asker| {
            match lookup::route(step, &asker.actor, environment.as_deref())? {
                Route::Here => Ok(None),
                Route::Link(link) => Remote::to_read(step, &asker.actor, *link).map(Some),
            }
        }).await?;
        if let Some(remote) = remote {
            for await threads in remote.stream(WatchThreads { environment: None, page }).await? {
                yield remote.threads(threads?);
            }
            return;
        }
        let (changes, mut told) = (node.signals.subscribe([Topic::Work, Topic::Grants]), None);
        loop {
            let request = ListThreads { environment: None, project: None, page: page.clone() };
            let threads = node.ask(&who, |step, asker| read::list(step, asker, request)).await?;
            // A link must not learn even that something happened where it cannot see.
            if told.replace(threads.clone()).as_ref() != Some(&threads) {
                yield threads;
            }
            changes.settled().await;
        }
    }
}
