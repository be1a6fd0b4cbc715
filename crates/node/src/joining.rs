//! Being a worker: joining the machine that made an invite, serving it, and leaving.

use std::sync::atomic::Ordering;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use envlink_engine::auth::Credentials;
use envlink_engine::{Topic, pairing, workers};
use envlink_mesh::oauth::{self, ClientInfo, LinkBack, PairingError};
use envlink_mesh::{Dialer, Invite, InviteKind};
use envlink_policy::{
    Code, EnvironmentId, Error, GrantChange, Label, LinkFault, Rejection, Result,
};
use tokio::time::timeout;

use crate::calls::pairing::explain;
use crate::code::retention;
use crate::node::Node;

/// An array of jobs starts at once, and the inviting machine limits connections from unlinked peers.
const JOIN_TRIES: usize = 6;
/// How long its caller gets to collect what a signal has interrupted. Slurm kills a job 30 seconds after that.
const HANDOVER: Duration = Duration::from_secs(20);
/// How long the output that is being read gets at the end.
const LAST_READING: Duration = Duration::from_secs(5);

pub struct Membership {
    /// The label that the inviting machine suggests for itself, and its label for this one.
    pub caller_label: Label,
    pub known_as: Label,
    node: Node,
    caller: EnvironmentId,
    dialer: Dialer,
}

impl Membership {
    pub(crate) async fn begin(node: Node, text: &str, change: GrantChange) -> Result<Self> {
        let Invite { environment_id: caller, code, addresses, kind } = Invite::find(text)?;
        if kind != InviteKind::Workers {
            let help =
                "make one with `envlink invite --workers N --tag TAG`; this one has not been used";
            return Err(Error::invalid("that invite is not for workers").help(help));
        }
        let (id, owner) = (caller.clone(), Credentials::owner());
        let terms =
            node.read_as(&owner, move |txn, _| pairing::workers::offer(txn, &id, &change)).await?;
        let (grant, token) = (terms.grant.clone(), envlink_crypto::new_secret()?);
        let link_back = Some(LinkBack { token: token.clone(), terms, addresses: Vec::new() });
        let (client, channel) = (
            ClientInfo { label: node.host().label, link_back },
            node.dialer(&caller, addresses.clone())?.channel(),
        );

        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_times(JOIN_TRIES)
            .with_jitter();
        let issued = (|| oauth::redeem(channel.clone(), node.id(), &client, &code))
            .retry(pauses)
            .when(|error| matches!(error, PairingError::Fault(LinkFault::Unreachable { .. })));
        let issuer = issued
            .await
            .map_err(|error| match error {
                PairingError::Rejected(Rejection::Used) => Error::new(
                    Code::PairingRejected,
                    "as many workers have joined as this invite allows",
                )
                .help("run `envlink invite --workers N --tag TAG` on that machine for a new one"),
                other => explain(other, &addresses),
            })?
            .issuer_info;

        let (id, label) = (caller.clone(), issuer.label.clone());
        node.write(move |txn| pairing::workers::joined(txn, &id, &label, grant, &token)).await?;
        let dialer = Dialer::calling_back(&node.identity, caller.clone(), addresses)?
            .with_relay(node.relay.clone());
        Ok(Self {
            caller_label: issuer.label,
            known_as: issuer.terms.known_as,
            node,
            caller,
            dialer,
        })
    }

    /// Serves until it has had no work for `idle`, is `told_to_end`, or its caller has removed the link.
    pub async fn serve(self, idle: Option<Duration>, told_to_end: impl Future<Output = ()>) {
        let node = &self.node;
        let ending = async {
            told_to_end.await;
            node.retry(workers::leave).await;
            let _ = timeout(HANDOVER, self.until_released()).await;
        };
        let idling = async {
            self.until_idle(idle.unwrap_or(Duration::MAX)).await;
            self.until_released().await;
        };
        tokio::select! {
            () = node.call_out.serve(self.caller.clone(), self.dialer.clone()) => {}
            () = ending => {}
            () = idling => {}
        }
        node.transfers.close();
        let _ = timeout(LAST_READING, node.transfers.wait()).await;
    }

    /// It takes no more work from then on.
    async fn until_idle(&self, idle: Duration) {
        let (node, changes) =
            (&self.node, self.node.signals.subscribe([Topic::Work, Topic::Presence]));
        while timeout(idle, changes.changed()).await.is_ok()
            || node.has_received.swap(false, Ordering::Relaxed)
            || !node.transfers.is_empty()
            || (!self.is_connected() && self.has_results().await)
            || node.write(workers::leave_if_idle).await != Ok(true)
        {}
    }

    /// Until its caller is not connected, and has every result.
    async fn until_released(&self) {
        let changes = self.node.signals.subscribe([Topic::Presence]);
        while self.is_connected() || self.has_results().await {
            changes.changed().await;
        }
    }

    fn is_connected(&self) -> bool {
        self.node.engine.subscribers.lock().contains_key(&self.caller)
    }

    /// Whether it may have the only copy of a task's end, or of its changes.
    async fn has_results(&self) -> bool {
        let caller = self.caller.clone();
        self.node.read(move |txn| workers::has_undelivered_events(txn, &caller)).await != Ok(false)
            || retention::has_uncollected(&self.node).await != Ok(false)
    }
}
