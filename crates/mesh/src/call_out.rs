//! The host's side of a [callback](crate::callback): keeping a spare connection with its caller.

use std::sync::Arc;
use std::time::Duration;

use envlink_policy::EnvironmentId;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::callback::{SPARE_LIFE, UNWANTED, WANTED};
use crate::limited_stream::LimitedStream;
use crate::limiter::{InboundConnection, RemoteNetwork};
use crate::{ConnectionLimiter, Dialer, KEEPALIVE, WithConnectInfo};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// Gives a listener connections that this machine has dialled.
#[derive(Clone)]
pub struct CallOut {
    pub(crate) limiter: ConnectionLimiter,
    pub(crate) listener: mpsc::Sender<WithConnectInfo<LimitedStream, Arc<InboundConnection>>>,
}

impl CallOut {
    /// Resolves when `caller` says that it has no link to this machine. `dialer` comes from [`Dialer::calling_back`].
    pub async fn serve(&self, caller: EnvironmentId, dialer: Dialer) {
        let (mut in_use, mut pause) = (FuturesUnordered::new(), FIRST_PAUSE);
        let mut unused = None::<Arc<InboundConnection>>;
        loop {
            let dialled = async {
                let mut transport = dialer.clone().connect().await.ok()?.stream;
                Some((timeout(KEEPALIVE, transport.read_u8()).await.ok()?.ok()?, transport))
            };
            let transport = match dialled.await {
                Some((WANTED, transport)) => transport,
                Some((UNWANTED, _)) => return,
                _ => {
                    sleep(pause).await;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                    continue;
                }
            };
            pause = FIRST_PAUSE;
            // The caller has replaced the previous spare with this one.
            unused.take().filter(|old| !old.has_received()).inspect(|old| old.closed.cancel());

            let spare = self.limiter.register(RemoteNetwork::Relay);
            self.limiter.identify(&spare, caller.clone());
            let stream = LimitedStream::new(transport, self.limiter.clone(), spare.clone());
            if self.listener.send(WithConnectInfo { stream, info: spare.clone() }).await.is_err() {
                return;
            }
            tokio::select! {
                () = spare.first_bytes.notified() => in_use.push(spare.closed.clone().cancelled_owned()),
                () = spare.closed.cancelled() => sleep(FIRST_PAUSE).await,
                // Whatever broke that one may have broken the spare, which has no keepalive.
                Some(()) = in_use.next() => unused = Some(spare.clone()),
                () = sleep(SPARE_LIFE) => unused = Some(spare.clone()),
            }
        }
    }
}
