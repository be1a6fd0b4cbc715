//! A view as a stream of server-sent events. It is rendered again when the node reports a change, and
//! sent again if it differs.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_stream::{stream, try_stream};
use axum::Extension;
use axum::extract::State;
use axum::http::Uri;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use envlink_api::{GetEnvironment, WatchOverview};
use envlink_client::Client;
use envlink_policy::{Class, Result};
use futures::{FutureExt, Stream, StreamExt};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::fields::Fields;
use crate::pages::{ClosedApprovals, PageContext};
use crate::{AppState, Clients};

/// The minimum time between two renders, however fast a command prints.
const RENDER_INTERVAL: Duration = Duration::from_millis(100);
/// How often to try the socket of a node that is down.
const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);
/// How often the node is asked for a sign of life, how long it gets, and how often the page is sent one.
const HEARTBEAT: Duration = Duration::from_secs(5);

pub(crate) async fn view(
    State(state): State<Arc<AppState>>,
    Extension(clients): Extension<Clients>,
    uri: Uri,
) -> impl IntoResponse {
    let events = stream! {
        let mut last_sent = Value::Null;
        loop {
            let is_frozen = frozen(&clients.plain).shared();
            let mut renders = pin!(renders(&state, &clients, &uri).take_until(is_frozen.clone()));
            let outage = loop {
                match renders.next().await {
                    Some(Ok(view)) if view == last_sent => {}
                    Some(Ok(view)) => {
                        yield event(&view);
                        last_sent = view;
                    }
                    Some(Err(error)) if error.code.class() == Class::Unlinked => {
                        yield event(&json!({ "outage": "locked" }));
                        return;
                    }
                    Some(Err(error)) => break json!({ "outage": "down", "cause": error.message }),
                    None if is_frozen.peek().is_some() => break json!({ "outage": "frozen" }),
                    None => break json!({ "outage": "down" }),
                }
            };
            if outage != last_sent {
                yield event(&outage);
                last_sent = outage;
            }
            sleep(RECONNECT_INTERVAL).await;
        }
    };
    Sse::new(events).keep_alive(KeepAlive::new().interval(HEARTBEAT))
}

fn event(data: &Value) -> Result<Event, Infallible> {
    Ok(Event::default().data(data.to_string()))
}

/// Resolves if the node keeps its connection and stops answering, which no stream would show.
async fn frozen(client: &Client) {
    loop {
        sleep(HEARTBEAT).await;
        if timeout(HEARTBEAT, client.call(GetEnvironment { environment: None })).await.is_err() {
            return;
        }
    }
}

/// Ends when the connection to the node does.
fn renders(state: &AppState, clients: &Clients, uri: &Uri) -> impl Stream<Item = Result<Value>> {
    try_stream! {
        let path = uri.path().trim_start_matches("/live");
        let query = Fields::parse(uri.query().unwrap_or_default().as_bytes());
        let mut overviews = clients.plain.stream(WatchOverview {}).await?.fuse();
        let Some(mut overview) = overviews.next().await.transpose()? else { return };
        let closed = ClosedApprovals::default();
        loop {
            let cx = PageContext::new(clients, &state.invites, &overview, &query, &closed);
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
