//! Runs a thread's provider, and keeps its agent's process between turns.

use std::sync::Arc;

use envlink_lifecycle::{Outcome, RunEvent, RunSpec};
use envlink_policy::{Code, Error};

use crate::agent::{Agent, Setup};
use crate::agent_turn::{AgentTurn, TurnEnd, TurnReport};
use crate::idle::IdleAgent;
use crate::{Processes, Provider, RunControl, sandbox, shell};

pub struct Session {
    processes: Processes,
    idle: Option<IdleAgent>,
    /// What happened between turns, and is not yet in the thread.
    notes: Vec<String>,
}

impl Session {
    pub fn new(processes: Processes) -> Self {
        Self { processes, idle: None, notes: Vec::new() }
    }

    /// Carries out one run. The future must be polled to completion: stop it with a command.
    pub async fn run(
        &mut self,
        provider: &Arc<Provider>,
        mut spec: RunSpec,
        control: RunControl,
    ) -> Outcome {
        #[cfg(feature = "nothing")]
        if provider.id.as_str() == crate::nothing::NAME {
            return crate::nothing::run(&spec, &control).await;
        }
        let Some(driver) = provider.driver else {
            self.close().await;
            self.emit_notes(&control).await;
            return shell::run(provider, &self.processes, &spec, &control).await;
        };
        let task = spec.prompt.clone();
        loop {
            spec.modes = control.modes();
            let setup = Setup::new(provider.clone(), driver, spec.clone(), &self.processes);
            let agent = match setup {
                Ok(setup) => self.agent_for(setup, &control).await,
                Err(error) => Err(error.into()),
            };
            self.emit_notes(&control).await;
            let mut agent = match agent {
                Ok(agent) => agent,
                Err(outcome) => return outcome,
            };
            let report = AgentTurn::run(&mut agent, &control, &spec.prompt).await;
            if !matches!(report.end, TurnEnd::Narrowed) {
                return self.finish(agent, report, &control).await;
            }
            // No agent can drop every permission that it was started with, so it gets a new process.
            spec.conversation = Some(agent.conversation.id.clone());
            agent.close().await;
            let mode = control.modes().runtime;
            control
                .emit(RunEvent::Note(format!("the agent was restarted to enforce {mode}")))
                .await;
            spec.prompt = format!(
                "You were interrupted because your access was narrowed to {mode}. Carry on with \
                 this, without repeating what is done:\n\n{task}"
            );
        }
    }

    /// Notes for the thread about an agent that was closed between turns. A run emits them itself.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    async fn emit_notes(&mut self, control: &RunControl) {
        for note in self.take_notes() {
            control.emit(RunEvent::Note(note)).await;
        }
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
    async fn agent_for(&mut self, setup: Setup, control: &RunControl) -> Result<Agent, Outcome> {
        let Setup { provider, driver, spec, .. } = &setup;
        let check = || provider.check_folder(driver, &spec.folder, spec.modes, &spec.trusted);
        let checked = sandbox::reading_folder(spec, &provider.home, check).flatten();
        if let Some(idle) = self.idle.take() {
            match idle.take(&mut self.notes).await {
                Some(mut agent) => {
                    if checked.is_ok() && agent.can_run(&setup).await {
                        return Ok(agent);
                    }
                    agent.close().await;
                }
                None => self.notes.push(
                    "the agent began to work after its last turn had ended, and was stopped".into(),
                ),
            }
        }
        checked?;
        Agent::start(setup, &self.processes, control).await
    }

    async fn finish(&mut self, agent: Agent, report: TurnReport, control: &RunControl) -> Outcome {
        let TurnReport { end, warnings, is_busy, quota_resets_at } = report;
        for warning in warnings {
            control.emit(RunEvent::Note(warning.clone())).await;
            control.emit(RunEvent::Warning(warning)).await;
        }
        let outcome = match end {
            TurnEnd::Completed => Outcome::completed(None),
            TurnEnd::Denied(title) => {
                let message = format!("the agent stopped when it was denied this: {title}");
                let help = "send the thread a message that says what to do instead";
                Error::new(Code::ApprovalDenied, message).help(help).into()
            }
            // Also after a lapsed login, since an agent may read its credentials only once.
            TurnEnd::Failed(failure) => {
                let setup = agent.setup.clone();
                let mut error = setup.error(failure, agent.close().await);
                if let Some(time) = quota_resets_at.filter(|_| error.code == Code::ProviderQuota) {
                    error.message += &format!("; it resets at {time}");
                    error.resets_at = Some(time.into());
                }
                return error.into();
            }
            TurnEnd::Stopped | TurnEnd::Narrowed => {
                agent.close().await;
                return Outcome::stopped();
            }
        };
        if is_busy {
            agent.close().await;
        } else {
            self.idle = Some(IdleAgent::new(agent));
        }
        outcome
    }
}
