//! An agent that is kept for its thread's next turn, and may not work meanwhile.

use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::acp::Message;
use crate::agent::Agent;

pub(crate) struct Idle {
    wanted: CancellationToken,
    watching: AbortOnDropHandle<Option<Agent>>,
}

impl Idle {
    pub(crate) fn new(mut agent: Agent) -> Self {
        let wanted = CancellationToken::new();
        let is_wanted = wanted.clone();
        let watching = async move {
            while let Some(message) = is_wanted.run_until_cancelled(agent.connection.next()).await {
                // A timer of its own can wake it. Nobody would see that work, or judge it.
                if matches!(message, Message::Tool(_) | Message::Permission(..)) {
                    tracing::warn!("an agent began to work between turns, and is ended");
                    drop(message);
                    agent.close().await;
                    return None;
                }
            }
            Some(agent)
        };
        Self { wanted, watching: AbortOnDropHandle::new(tokio::spawn(watching.in_current_span())) }
    }

    /// The agent, or `None` if it was ended because it began to work.
    pub(crate) async fn take(self) -> Option<Agent> {
        self.wanted.cancel();
        self.watching.await.ok()?
    }
}
