//! A view as a stream of server-sent events. Nothing polls: the view is rendered again when the node
//! reports a change, and sent again if it differs.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_stream::{stream, try_stream};
use axum::extract::State;
use axum::http::Uri;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use envlink_api::WatchOverview;
use envlink_policy::Result;
use futures::{FutureExt, Stream, StreamExt};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::AppState;
use crate::fields::Fields;
use crate::pages::PageContext;

/// The minimum time between two renders, however fast a command prints.
const RENDER_INTERVAL: Duration = Duration::from_millis(100);
/// How often to try the socket of a node that is down.
const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn view(State(state): State<Arc<AppState>>, uri: Uri) -> impl IntoResponse {
    let events = stream! {
        let mut last_sent = Value::Null;
        loop {
            for await rendered in renders(&state, &uri) {
                let event = rendered.unwrap_or_else(|error| json!({ "down": error.message }));
                if event != last_sent {
                    yield Ok::<_, Infallible>(Event::default().data(event.to_string()));
                    last_sent = event;
                }
            }
            sleep(RECONNECT_INTERVAL).await;
        }
    };
    Sse::new(events).keep_alive(KeepAlive::default())
}

/// Ends when the connection to the node does.
fn renders(state: &AppState, uri: &Uri) -> impl Stream<Item = Result<Value>> {
    try_stream! {
        let path = uri.path().trim_start_matches("/live");
        let query = Fields::parse(uri.query().unwrap_or_default().as_bytes());
        let mut overviews = state.clients.plain.stream(WatchOverview {}).await?.fuse();
        let Some(mut overview) = overviews.next().await.transpose()? else { return };
        loop {
            let cx = PageContext::new(state, &overview, &query);
            yield cx.render(path).await;
            let outdated = cx.outdated();
            sleep(RENDER_INTERVAL).await;

            let mut next = tokio::select! {
                next = overviews.next() => Some(next),
                () = outdated => None,
            };
            // Render only the latest.
            while let Some(arrived) = next {
                let Some(latest) = arrived.transpose()? else { return };
                overview = latest;
                next = overviews.next().now_or_never();
            }
        }
    }
}
