//! What a thread keeps of its provider between turns.

use std::sync::Arc;

use crate::{Ending, Processes, Provider, Reins, Turn, shell};

#[derive(Debug)]
pub struct Session {
    processes: Processes,
}

impl Session {
    pub fn new(processes: Processes) -> Self {
        Self { processes }
    }

    /// Runs one turn to its end. The future must be polled to completion: stop it with the reins.
    pub async fn run(&mut self, provider: &Arc<Provider>, turn: Turn, reins: Reins) -> Ending {
        shell::run(provider, &self.processes, &turn, &reins).await
    }

    /// Whether `provider` can take up `turn.conversation`, found out by trying. No prompt is sent.
    pub async fn can_resume(
        &mut self,
        _provider: &Arc<Provider>,
        _turn: &Turn,
        _modes: envlink_policy::Modes,
    ) -> bool {
        false
    }

    /// Whether a process is being kept for the next turn.
    pub fn is_open(&self) -> bool {
        false
    }

    /// Ends that process and all below it. The next turn resumes the conversation in a new one.
    pub async fn close(&mut self) {}
}
