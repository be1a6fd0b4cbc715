//! Links whose host cannot be dialled, and so calls its caller.
//!
//! The host dials, with the same pinned TLS and an ALPN name of its own, and the caller answers with one byte:
//! whether it has such a link. The connection then waits as a spare. When the caller needs one, the two swap
//! roles, so that the side that dialled serves HTTP/2, and the host makes the next spare.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use envlink_policy::EnvironmentId;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::Notify;

use crate::transport::Transport;

pub(crate) const WANTED: u8 = b'+';
pub(crate) const UNWANTED: u8 = b'-';
/// A NAT forgets a connection that carries nothing, so a spare is replaced after this long.
pub(crate) const SPARE_LIFE: Duration = Duration::from_mins(2);

/// The caller's side: the hosts whose calls are expected.
#[derive(Clone, Default)]
pub struct Callbacks(Arc<Mutex<HashMap<EnvironmentId, Weak<Spare>>>>);

/// A host's latest connection. That host is wanted for as long as this exists.
#[derive(Default)]
pub(crate) struct Spare {
    connection: Mutex<Option<Transport>>,
    arrived: Notify,
}

impl Callbacks {
    pub(crate) fn expect(&self, host: EnvironmentId) -> Arc<Spare> {
        let mut all = self.0.lock();
        all.retain(|_, spare| spare.strong_count() > 0);
        let spare = all.get(&host).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(host, Arc::downgrade(&spare));
        spare
    }

    pub(crate) async fn accept(
        &self,
        host: &EnvironmentId,
        mut connection: Transport,
    ) -> io::Result<()> {
        let Some(spare) = self.0.lock().get(host).and_then(Weak::upgrade) else {
            connection.write_u8(UNWANTED).await?;
            return connection.shutdown().await;
        };
        connection.write_u8(WANTED).await?;
        connection.flush().await?;
        *spare.connection.lock() = Some(connection);
        spare.arrived.notify_waiters();
        Ok(())
    }
}

impl Spare {
    pub(crate) async fn take(&self) -> Transport {
        loop {
            let arrived = self.arrived.notified();
            if let Some(connection) = self.connection.lock().take() {
                return connection;
            }
            arrived.await;
        }
    }
}
