//! The streams that keep a page up to date: a list of threads, and what is around one.

use async_stream::try_stream;
use envlink_api::{Page, ThreadDetails, ThreadFilter, Threads, WatchThread, WatchThreads};
use envlink_engine::auth::Credentials;
use envlink_engine::queries::threads;
use envlink_engine::{Topic, received};
use envlink_policy::{Result, limits};
use futures::Stream;

use super::routing::{locate_unaudited, remote};
use crate::node::Node;

/// How many reads one page of a search may take. Each looks at about a thousand threads.
const SEARCH_READS: usize = 20;

pub(crate) fn threads(
    node: Node,
    who: Credentials,
    mut request: WatchThreads,
) -> impl Stream<Item = Result<Threads>> {
    try_stream! {
        if let Some(remote) = remote(&node, &who, request.environment.take()).await? {
            for await threads in remote.stream(request).await? {
                yield received::threads(remote.link(), threads?);
            }
            return;
        }
        let (changes, mut told) = (node.signals.subscribe([Topic::Work, Topic::Grants]), None);
        loop {
            let threads = search(&node, &who, request.filter.clone(), request.page.clone()).await?;
            // A link must not learn even that something happened where it cannot see.
            if told.replace(threads.clone()).as_ref() != Some(&threads) {
                yield threads;
            }
            changes.debounced().await;
        }
    }
}

/// Several short reads, so that a search which finds little holds up nobody.
async fn search(
    node: &Node,
    who: &Credentials,
    filter: Option<ThreadFilter>,
    page: Page,
) -> Result<Threads> {
    let reads = if filter.is_some() { SEARCH_READS } else { 1 };
    let (filter, size) = (filter.unwrap_or_default(), Page::size(page.limit));
    limits::TITLE.check_text(&filter.text)?;
    let mut found = Threads { threads: Vec::new(), next_cursor: page.cursor };
    for _ in 0..reads {
        let page =
            Page { cursor: found.next_cursor, limit: Some(size - found.threads.len() as u32) };
        let filter = filter.clone();
        let more = node
            .read_as(who, move |txn, caller| threads::search(txn, caller, &filter, &page))
            .await?;
        found.threads.extend(more.threads);
        found.next_cursor = more.next_cursor;
        if found.next_cursor.is_none() || found.threads.len() == size as usize {
            break;
        }
    }
    Ok(found)
}

/// A refusal is not audited, since a page that was left open asks again by itself.
pub(crate) fn thread(
    node: Node,
    who: Credentials,
    mut request: WatchThread,
) -> impl Stream<Item = Result<ThreadDetails>> {
    try_stream! {
        if let Some(remote) = locate_unaudited(&node, &who, request.environment.take(), &mut request.thread).await?? {
            for await details in remote.stream(request).await? {
                yield received::details(details?);
            }
            return;
        }
        let changes = node.signals.subscribe([Topic::Thread(request.thread.parse()?), Topic::Grants]);
        let mut told = None;
        loop {
            let id = request.thread.clone();
            let details = node.read_as(&who, move |txn, caller| caller.unaudited(txn, threads::details(txn, caller, &id))).await??;
            if told.replace(details.clone()).as_ref() != Some(&details) {
                yield details;
            }
            changes.debounced().await;
        }
    }
}
