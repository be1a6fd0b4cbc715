//! What a thread keeps of its provider between turns.

use std::fmt;
use std::sync::Arc;

use envlink_policy::{Code, Error, Modes};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::agent::{Agent, Setup};
use crate::driver::Driver;
use crate::exchange::{Exchange, Outcome};
use crate::{Ending, Event, Processes, Provider, Reins, Turn, shell};

pub struct Session {
    processes: Processes,
    /// The lock only lets a session be shared between tasks.
    idle: Mutex<Option<Agent>>,
}

impl Session {
    pub fn new(processes: Processes) -> Self {
        Self { processes, idle: Mutex::default() }
    }

    /// Runs one turn to its end. The future must be polled to completion: stop it with the reins.
    pub async fn run(&mut self, provider: &Arc<Provider>, mut turn: Turn, reins: Reins) -> Ending {
        #[cfg(feature = "nothing")]
        if provider.id.as_str() == crate::nothing::NAME {
            return Ending::Completed { exit_code: None };
        }
        let Some(driver) = provider.driver else {
            self.close().await;
            return shell::run(provider, &self.processes, &turn, &reins).await;
        };
        let task = turn.prompt.clone();
        loop {
            let modes = *reins.modes.borrow();
            let mut agent = match self.agent_for(provider, driver, &turn, modes, &reins.stop).await
            {
                Ok(agent) => agent,
                Err(ending) => return ending,
            };
            match Exchange::new(&mut agent, &reins).run(&turn.prompt).await {
                // No agent gives up all that it was started with, so it gets a new process.
                Outcome::Narrowed => {
                    turn.conversation = Some(agent.conversation.id.clone());
                    agent.close().await;
                }
                outcome => return self.conclude(agent, outcome).await,
            }
            let mode = reins.modes.borrow().runtime;
            reins.tell(Event::Note(format!("the agent was restarted to keep {mode}"))).await;
            turn.prompt = format!(
                "You were interrupted because your access was narrowed to {mode}. Carry on with \
                 this, without repeating what is done:\n\n{task}"
            );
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
            Ok(agent) => *self.idle.get_mut() = Some(agent),
            Err(_) => {}
        }
        self.is_open()
    }

    /// Whether a process is being kept for the next turn.
    pub fn is_open(&self) -> bool {
        self.idle.lock().is_some()
    }

    /// Ends that process and all below it. The next turn resumes the conversation in a new one.
    pub async fn close(&mut self) {
        if let Some(agent) = self.idle.get_mut().take() {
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
        let setup = Setup {
            provider: provider.clone(),
            driver,
            posture: driver.posture(modes),
            turn: turn.clone(),
        };
        let checked = provider.check_folder(driver, &turn.folder, modes, &turn.trusted);

        if let Some(mut agent) = self.idle.get_mut().take() {
            if checked.is_ok() && agent.suits(&setup).await {
                return Ok(agent);
            }
            agent.close().await;
        }
        checked?;
        Agent::start(setup, &self.processes, stop).await
    }

    async fn conclude(&mut self, agent: Agent, outcome: Outcome) -> Ending {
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
        *self.idle.get_mut() = Some(agent);
        ending
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("is_open", &self.is_open()).finish_non_exhaustive()
    }
}
