//! What a thread keeps of its provider between turns.

use std::fmt;
use std::sync::Arc;

use envlink_policy::{Code, Error, Modes};
use tokio_util::sync::CancellationToken;

use crate::agent::{Agent, Setup};
use crate::driver::{Driver, Posture};
use crate::exchange::{Exchange, Outcome, Report};
use crate::idle::Idle;
use crate::trust::Extensions;
use crate::{Ending, Event, Processes, Provider, Reins, Turn, shell};

pub struct Session {
    processes: Processes,
    idle: Option<Idle>,
    warnings: Vec<String>,
    /// What happened between turns, and is not yet in the thread.
    notes: Vec<String>,
}

impl Session {
    pub fn new(processes: Processes) -> Self {
        Self { processes, idle: None, warnings: Vec::new(), notes: Vec::new() }
    }

    /// Runs one turn to its end. The future must be polled to completion: stop it with the reins.
    pub async fn run(&mut self, provider: &Arc<Provider>, mut turn: Turn, reins: Reins) -> Ending {
        #[cfg(feature = "nothing")]
        if provider.id.as_str() == crate::nothing::NAME {
            return Ending::Completed { exit_code: None };
        }
        let Some(driver) = provider.driver else {
            self.close().await;
            self.tell_notes(&reins).await;
            return shell::run(provider, &self.processes, &turn, &reins).await;
        };
        let task = turn.prompt.clone();
        loop {
            let modes = *reins.modes.borrow();
            let agent = self.agent_for(provider, driver, &turn, modes, &reins.stop).await;
            self.tell_notes(&reins).await;
            let mut agent = match agent {
                Ok(agent) => agent,
                Err(ending) => return ending,
            };
            let report = Exchange::new(&mut agent, &reins).await.run(&turn.prompt).await;
            if !matches!(report.outcome, Outcome::Narrowed) {
                return self.conclude(agent, report, &reins).await;
            }
            // No agent gives up all that it was started with, so it gets a new process.
            turn.conversation = Some(agent.conversation.id.clone());
            agent.close().await;
            let mode = reins.modes.borrow().runtime;
            reins.tell(Event::Note(format!("the agent was restarted to keep {mode}"))).await;
            turn.prompt = format!(
                "You were interrupted because your access was narrowed to {mode}. Carry on with \
                 this, without repeating what is done:\n\n{task}"
            );
        }
    }

    /// What the caller should know of the turn that has just ended, besides how it ended.
    pub fn take_warning(&mut self) -> Option<String> {
        Some(std::mem::take(&mut self.warnings).join("; ")).filter(|all| !all.is_empty())
    }

    /// Notes for the thread about an agent that was closed between turns. A turn tells them itself.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    async fn tell_notes(&mut self, reins: &Reins) {
        for note in self.take_notes() {
            reins.tell(Event::Note(note)).await;
        }
    }

    /// Whether `provider` can take up `turn.conversation`, found out by trying. No prompt is sent.
    pub async fn can_resume(
        &mut self,
        provider: &Arc<Provider>,
        turn: &Turn,
        modes: Modes,
    ) -> bool {
        let (Some(driver), Some(_)) = (provider.driver, &turn.conversation) else { return false };
        match self.agent_for(provider, driver, turn, modes, &CancellationToken::new()).await {
            Ok(agent) if agent.conversation.is_new => drop(agent.close().await),
            Ok(agent) => self.idle = Some(Idle::new(agent)),
            Err(_) => {}
        }
        self.is_open()
    }

    /// Whether a process is being kept for the next turn.
    pub fn is_open(&self) -> bool {
        self.idle.is_some()
    }

    /// Ends that process and all below it. The next turn resumes the conversation in a new one.
    pub async fn close(&mut self) {
        if let Some(idle) = self.idle.take()
            && let Some(agent) = idle.take(&mut self.notes).await
        {
            agent.close().await;
        }
    }

    /// The idle agent if it suits the turn, and otherwise a new one.
    async fn agent_for(
        &mut self,
        provider: &Arc<Provider>,
        driver: &'static Driver,
        turn: &Turn,
        modes: Modes,
        stop: &CancellationToken,
    ) -> Result<Agent, Ending> {
        let posture = driver.posture(modes);
        let extensions = match posture {
            Posture::Free => Extensions::default(),
            _ => Extensions::find(&turn.folder, &driver.extensions, &turn.trusted),
        };
        let setup =
            Setup { provider: provider.clone(), driver, posture, turn: turn.clone(), extensions };
        let checked = provider.check_folder(driver, &turn.folder, modes, &turn.trusted);

        let mut note = None;
        if let Some(idle) = self.idle.take() {
            match idle.take(&mut self.notes).await {
                Some(mut agent) => {
                    if checked.is_ok() && agent.suits(&setup).await {
                        return Ok(agent);
                    }
                    agent.close().await;
                }
                None => {
                    note = Some(
                        "the agent began to work after its last turn had ended, and was stopped",
                    )
                }
            }
        }
        checked?;
        let mut agent = Agent::start(setup, &self.processes, stop).await?;
        agent.notes.extend(note.map(str::to_owned));
        Ok(agent)
    }

    async fn conclude(&mut self, agent: Agent, report: Report, reins: &Reins) -> Ending {
        let Report { outcome, warnings, is_busy } = report;
        for warning in &warnings {
            reins.tell(Event::Note(warning.clone())).await;
        }
        self.warnings = warnings;
        let ending = match outcome {
            Outcome::Completed => Ending::Completed { exit_code: None },
            Outcome::Denied(title) => {
                let message = format!("the agent stopped when it was denied this: {title}");
                let help = "send the thread a message that says what to do instead";
                Error::new(Code::ApprovalDenied, message).help(help).into()
            }
            // Also after a lapsed login, since an agent may read its credentials only once.
            Outcome::Failed(failure) => {
                let setup = agent.setup.clone();
                return setup.error(failure, agent.close().await).into();
            }
            Outcome::Stopped | Outcome::Narrowed => {
                agent.close().await;
                return Ending::Stopped;
            }
        };
        if is_busy {
            agent.close().await;
        } else {
            self.idle = Some(Idle::new(agent));
        }
        ending
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("is_open", &self.is_open()).finish_non_exhaustive()
    }
}
