//! Starting a provider only to see that it starts. No prompt is sent, so no quota is spent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use envlink_lifecycle::RunSpec;
use envlink_platform::private;
use envlink_policy::{Code, Error, InteractionMode, Modes, Result, RuntimeMode};

use crate::agent::{Agent, Setup};
use crate::{AgentInfo, Processes, Provider, RunControl, shell};

/// No thread has this id, so whatever the agent asks of its node is refused.
const THREAD: &str = "trial";
/// How long after its start an agent gets to say whether it is logged in.
const LOGIN_REPORT: Duration = Duration::from_secs(3);

impl Provider {
    /// Callers who ask during a probe share its outcome, so however many ask, one process runs.
    pub async fn probe(
        self: &Arc<Self>,
        processes: &Processes,
        for_guest: bool,
    ) -> Result<AgentInfo> {
        let (asked, kind) = (Instant::now(), usize::from(for_guest));
        let mut latest = Arc::clone(&self.latest_probe).lock_owned().await;
        if let Some((_, outcome)) = latest[kind].as_ref().filter(|(ended, _)| *ended >= asked) {
            return outcome.clone();
        }
        // A task of its own, so that a caller who leaves does not free the lock early.
        let (provider, processes) = (Arc::clone(self), processes.clone());
        let probe = tokio::spawn(async move {
            let outcome = start_and_close(provider, &processes, for_guest).await;
            latest[kind] = Some((Instant::now(), outcome.clone()));
            outcome
        });
        probe.await.map_err(probe_failed)?
    }
}

async fn start_and_close(
    provider: Arc<Provider>,
    processes: &Processes,
    for_guest: bool,
) -> Result<AgentInfo> {
    // Always the same folder, since agents keep records for each one that they have seen.
    let folder = provider.home.scratch().join(THREAD);
    private::folder(&folder).map_err(probe_failed)?;
    let runtime = match provider.driver {
        Some(_) => RuntimeMode::ApprovalRequired,
        None => RuntimeMode::FullAccess,
    };
    let spec = RunSpec {
        thread: THREAD.parse()?,
        number: 1,
        provider: provider.id.clone(),
        folder,
        prompt: "exit 0".to_owned(),
        exec: None,
        model: None,
        effort: None,
        conversation: None,
        modes: Modes { runtime, interaction: InteractionMode::Default },
        for_guest,
        trusted: Default::default(),
        credential: String::new().into(),
        sandbox: None,
    };
    let (control, mut handle) = RunControl::new(spec.modes);
    handle.events.close();
    let outcome = match provider.driver {
        Some(driver) => {
            provider.check_folder(driver, &spec.folder, spec.modes, &spec.trusted)?;
            let setup = Setup::new(provider, driver, spec, processes)?;
            match Agent::start(setup, processes, &control).await {
                Ok(mut agent) => {
                    let deadline = Instant::now() + LOGIN_REPORT;
                    while driver.reports_login
                        && agent.connection.about.login.is_none()
                        && Instant::now() < deadline
                    {
                        agent.connection.drain(LOGIN_REPORT / 20).await;
                        // Its pipe may have closed, which ends a drain at once.
                        if !agent.connection.is_open() {
                            break;
                        }
                    }
                    let about = agent.connection.about.clone();
                    agent.close().await;
                    return Ok(about);
                }
                Err(outcome) => outcome,
            }
        }
        None => shell::run(&provider, processes, &spec, &control).await,
    };
    outcome.error.map_or(Ok(AgentInfo::default()), Err)
}

fn probe_failed(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::ProviderError, format!("the provider could not be checked: {cause}"))
}
