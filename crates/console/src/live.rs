//! A view as a stream of server-sent events. Nothing polls: it is drawn again when the node says that
//! something has changed, and sent again if it then differs.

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

use crate::Site;
use crate::fields::Fields;
use crate::pages::Visit;

/// The least time between two drawings, however fast a command prints.
const FRAME: Duration = Duration::from_millis(100);
/// A node that is down cannot say that it is back, so its socket is tried this often.
const KNOCK: Duration = Duration::from_secs(1);

pub(crate) async fn view(State(site): State<Arc<Site>>, uri: Uri) -> impl IntoResponse {
    let events = stream! {
        let mut told = Value::Null;
        loop {
            for await drawing in drawings(&site, &uri) {
                let news = drawing.unwrap_or_else(|error| json!({ "down": error.message }));
                if news != told {
                    yield Ok::<_, Infallible>(Event::default().data(news.to_string()));
                    told = news;
                }
            }
            sleep(KNOCK).await;
        }
    };
    Sse::new(events).keep_alive(KeepAlive::default())
}

/// Ends when the node goes.
fn drawings(site: &Site, uri: &Uri) -> impl Stream<Item = Result<Value>> {
    try_stream! {
        let path = uri.path().trim_start_matches("/live");
        let query = Fields::parse(uri.query().unwrap_or_default().as_bytes());
        let mut overviews = site.clients.plain.stream(WatchOverview {}).await?.fuse();
        let Some(mut overview) = overviews.next().await.transpose()? else { return };
        loop {
            let visit = Visit::new(site, &overview, &query);
            yield visit.draw(path).await;
            let outdated = visit.outdated();
            sleep(FRAME).await;

            let mut next = tokio::select! {
                next = overviews.next() => Some(next),
                () = outdated => None,
            };
            // Only the latest is worth drawing.
            while let Some(arrived) = next {
                let Some(latest) = arrived.transpose()? else { return };
                overview = latest;
                next = overviews.next().now_or_never();
            }
        }
    }
}
