//! An agent that is kept for its thread's next turn, and may not work meanwhile.

use envlink_policy::text::one_line;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::acp::Message;
use crate::agent::Agent;

/// How many bytes are kept of what an agent writes between two turns.
const MAX_LATE_TEXT: usize = 16 << 10;

pub(crate) struct IdleAgent {
    wanted: CancellationToken,
    watching: AbortOnDropHandle<(Option<Agent>, LateText)>,
}

/// What an agent has written since its turn ended.
#[derive(Default)]
struct LateText {
    text: String,
    is_partial: bool,
}

impl IdleAgent {
    pub(crate) fn new(mut agent: Agent) -> Self {
        let wanted = CancellationToken::new();
        let is_wanted = wanted.clone();
        let watching = async move {
            let mut late = LateText::default();
            while let Some(message) = is_wanted.run_until_cancelled(agent.connection.next()).await {
                match &message {
                    // A timer of its own can wake it. Nobody would see that work, or check it against the modes.
                    Message::Tool(progress) if progress.begun.is_none() => {}
                    Message::Tool(_) | Message::Permission(..) => {
                        tracing::warn!("an agent began to work between turns, and is ended");
                        drop(message);
                        agent.close().await;
                        return (None, late);
                    }
                    Message::Text { text, meta, .. }
                        if (agent.setup.driver.status_in_update)(text, meta).is_none()
                            && !agent.is_greeting(text) =>
                    {
                        late.push(text);
                    }
                    Message::LostText => late.is_partial = true,
                    _ => {}
                }
            }
            (Some(agent), late)
        };
        Self { wanted, watching: AbortOnDropHandle::new(tokio::spawn(watching.in_current_span())) }
    }

    /// The agent, or `None` if it was ended because it began to work. What it wrote meanwhile is
    /// added to `notes`.
    pub(crate) async fn take(self, notes: &mut Vec<String>) -> Option<Agent> {
        self.wanted.cancel();
        let (agent, late) = self.watching.await.ok()?;
        if let Some(note) = late.into_note() {
            tracing::warn!("{}", one_line(&note, MAX_LATE_TEXT));
            notes.push(note);
        }
        agent
    }
}

impl LateText {
    fn push(&mut self, text: &str) {
        let text = if self.text.is_empty() { text.trim_start() } else { text };
        if self.text.is_empty() && !text.is_empty() {
            tracing::info!("an agent is writing after its turn has ended");
        }
        let fits = text.floor_char_boundary(MAX_LATE_TEXT - self.text.len());
        self.text.push_str(&text[..fits]);
        self.is_partial |= fits < text.len();
    }

    fn into_note(self) -> Option<String> {
        let text = self.text.trim_end();
        let rest = if self.is_partial { " [a part is left out]" } else { "" };
        (self.is_partial || !text.is_empty())
            .then(|| format!("after its turn had ended, the agent wrote: {text}{rest}"))
    }
}
