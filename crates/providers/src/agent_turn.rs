//! One turn with an agent: the prompt, the reply, and every request between them.

mod requests;
mod updates;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use envlink_lifecycle::{EventId, Position, RunCommand, RunEvent, Steer};
use envlink_policy::text::{one_line, quoted};
use jiff::Timestamp;
use tokio::time::{Instant, MissedTickBehavior};

use self::requests::OpenApproval;
use crate::acp::{Elicitation, Message, StopReason};
use crate::action::Action;
use crate::agent::{Agent, Setup};
use crate::background::{self, ProcessSnapshot};
use crate::failure::Failure;
use crate::folder::Folder;
use crate::images::{self, Image};
use crate::prompt_state::{Progress, PromptState, Rejection};
use crate::reply::Reply;
use crate::{RunControl, prompt_prefix, sandbox};

/// How long an agent gets to finish a cancelled prompt and save its conversation.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);
/// How often an agent that stops at a rejection is prompted again with no person involved.
const MAX_REJECTION_RETRIES: usize = 8;
const MAX_TITLE_LENGTH: usize = 200;
const MAX_NOTICE_LENGTH: usize = 1_000;
/// How often a turn checks whether its agent has stopped.
const CHECK_EVERY: Duration = Duration::from_millis(125);

#[derive(Debug)]
pub(crate) enum TurnEnd {
    Completed,
    /// The agent would not go on without this, which it was denied.
    Denied(String),
    Failed(Failure),
    Stopped,
    /// The thread's mode is now narrower than the one that the process was set up for.
    Narrowed,
}

pub(crate) struct TurnReport {
    pub(crate) end: TurnEnd,
    /// What the task's caller should know, however the turn ended.
    pub(crate) warnings: Vec<String>,
    /// Something may still be running, which only the end of the agent's process is sure to end.
    pub(crate) is_busy: bool,
    pub(crate) quota_resets_at: Option<Timestamp>,
}

pub(crate) struct AgentTurn<'a> {
    agent: &'a mut Agent,
    control: &'a RunControl,
    folder: Folder,
    reply: Reply,
    approvals: BTreeMap<EventId, OpenApproval>,
    questions: BTreeMap<EventId, Elicitation>,
    state: PromptState,
    processes_before: ProcessSnapshot,
    seen: Seen,
}

/// What has happened in the whole turn, over all of its prompts.
#[derive(Default)]
struct Seen {
    has_used_tools: bool,
    has_written: bool,
    has_lost_text: bool,
    /// A person or the mode has denied it something.
    was_denied: bool,
    notices: usize,
    quota_resets_at: Option<Timestamp>,
    /// For its caller.
    warnings: Vec<String>,
    /// The message that it has yet to take or refuse.
    steer: Option<Position>,
    /// When the node was last told that it is at work.
    active_at: Option<Instant>,
    /// The calls that have begun and not ended, by the agent's ids.
    calls: VecDeque<(Arc<str>, EventId)>,
}

impl<'a> AgentTurn<'a> {
    pub(crate) async fn run(
        agent: &'a mut Agent,
        control: &'a RunControl,
        prompt: &str,
    ) -> TurnReport {
        let folder = Folder::of_thread(&agent.setup.spec, &agent.setup.provider.home);
        let processes_before = ProcessSnapshot::take(agent.supervisor()).await;
        let (reply, approvals, questions, state, seen) = Default::default();
        Self { agent, control, folder, reply, approvals, questions, state, processes_before, seen }
            .report(prompt)
            .await
    }

    async fn report(mut self, prompt: &str) -> TurnReport {
        let end = self.prompt_until_done(prompt).await;
        let (mut warnings, mut is_busy) =
            ([&self.agent.warnings[..], &self.seen.warnings].concat(), true);
        if matches!(end, TurnEnd::Stopped | TurnEnd::Narrowed) {
            self.cancel().await;
        } else if let Some(running) = self.still_running().await {
            is_busy = !running.is_empty();
            let has_exited = !self.agent.connection.is_open();
            warnings.extend(is_busy.then(|| background::warning(running, has_exited)));
        } else {
            is_busy = self.seen.has_used_tools;
        }
        if self.seen.has_lost_text {
            warnings.push(
                "a part of the agent's reply was too long or not valid, and is left out".to_owned(),
            );
        }
        self.reply.flush(self.control).await;
        self.withdraw_requests().await;
        // It may yet take that message.
        is_busy |= self.seen.steer.is_some();
        TurnReport { end, warnings, is_busy, quota_resets_at: self.seen.quota_resets_at }
    }

    async fn prompt_until_done(&mut self, message: &str) -> TurnEnd {
        let Some(mut prompt) = self.first_prompt(message).await else { return TurnEnd::Stopped };
        let (mut images, mut retries) = (self.images_of(message), 0);
        loop {
            let stop = match self.run_prompt(&prompt, &images).await {
                Ok(stop) => stop,
                Err(TurnEnd::Failed(failure))
                    if !self.state.has_acted && self.log_in_after(&failure).await =>
                {
                    continue;
                }
                Err(end) => return end,
            };
            if let Some(failure) = self.hidden_failure() {
                return TurnEnd::Failed(failure);
            }
            let PromptState {
                reasons,
                rejection,
                continued,
                has_acted,
                has_replied,
                last_warning,
                ..
            } = std::mem::take(&mut self.state);
            // One of the agent's own commands may have only a notice to give.
            let has_answered = has_acted || prompt.starts_with('/') && self.seen.notices > 0;
            let halted = stop == StopReason::Cancelled
                || self.agent.setup.driver.halts_on_rejection && !continued;
            prompt = match (rejection.filter(|_| halted), stop) {
                _ if !reasons.is_empty() => reasons.join("\n\n"),
                (Some(Rejection { title, rule: Some(rule) }), _)
                    if retries < MAX_REJECTION_RETRIES =>
                {
                    retries += 1;
                    format!("Your request ({title}) was rejected: {rule}. Carry on without it.")
                }
                (Some(Rejection { title, .. }), _) => return TurnEnd::Denied(title),
                (None, StopReason::Finished) if has_answered || self.seen.has_lost_text => {
                    return self
                        .incomplete_answer(has_replied)
                        .map_or(TurnEnd::Completed, TurnEnd::Failed);
                }
                (None, StopReason::Finished) => {
                    return TurnEnd::Failed(Failure::Empty(last_warning));
                }
                (None, StopReason::Cancelled) => return gave_up("it cancelled its own turn"),
                (None, StopReason::Incomplete(reason)) => return gave_up(&reason),
            };
            images.clear();
            self.withdraw_requests().await;
            self.reply.end_message();
        }
    }

    fn images_of(&mut self, message: &str) -> Vec<Image> {
        if !self.agent.connection.takes_images {
            return Vec::new();
        }
        let Setup { provider, spec, .. } = &self.agent.setup;
        let (images, warnings) =
            images::attached_to(message, &provider.home.attachments(spec.thread.as_str()));
        self.seen.warnings.extend(warnings);
        images
    }

    /// Why a turn in which the agent acted, and which it ended as usual, is still no answer.
    fn incomplete_answer(&self, has_replied: bool) -> Option<Failure> {
        if self.seen.has_lost_text {
            let how = "sent a reply of which a part was too long or not valid, and is lost";
            return Some(Failure::Protocol(how.to_owned()));
        }
        // Agents leave calls open in ordinary turns, such as one that starts a server.
        if has_replied {
            return None;
        }
        let unfinished = self.calls_in_progress();
        if !unfinished.is_empty() {
            if !self.agent.connection.is_open() {
                return Some(Failure::Exited);
            }
            let how = format!("ended its turn with {} unfinished", background::names(unfinished));
            return Some(Failure::Protocol(how));
        }
        if self.seen.has_written || self.seen.was_denied {
            return None;
        }
        let call = self.agent.connection.calls.all_failed()?;
        let title = quoted(&self.title_of(call));
        let mut how = format!("ended its turn without an answer after {title} failed");
        let cause = one_line(&call.descriptions.join(" "), MAX_NOTICE_LENGTH);
        if !cause.is_empty() {
            how = format!("{how}: {cause}");
        }
        // Not `Empty`, which would mistake a command's "401" for a lapsed login of the agent's.
        Some(Failure::Protocol(how))
    }

    /// The prompt, after what the agent must know first. `None` if the turn is stopped meanwhile.
    async fn first_prompt(&mut self, message: &str) -> Option<String> {
        let mut parts = Vec::new();
        if self.agent.conversation.is_new {
            self.control.emit(RunEvent::HistoryRequested).await;
            let history = |command| match command {
                RunCommand::History(history) => Some(history),
                _ => None,
            };
            let sandbox = self
                .agent
                .setup
                .spec
                .sandbox
                .as_ref()
                .filter(|_| !prompt_prefix::is_command(message));
            parts.extend(sandbox.map(sandbox::briefing));
            parts.push(self.control.receive(history).await?);
            self.control.emit(RunEvent::Conversation(self.agent.conversation.id.clone())).await;
            self.agent.conversation.is_new = false;
        }
        parts.extend(
            prompt_prefix::for_message(self.agent.setup.driver, self.control.modes(), message)
                .map(str::to_owned),
        );
        parts.push(message.to_owned());
        parts.retain(|part| !part.is_empty());
        Some(parts.join("\n\n"))
    }

    async fn log_in_after(&mut self, failure: &Failure) -> bool {
        let logged_in = self.agent.connection.log_in_after(failure);
        self.control.stop.run_until_cancelled(logged_in).await == Some(true)
    }

    /// Sends one prompt and follows it until the agent has stopped, unless the turn ends first.
    async fn run_prompt(&mut self, prompt: &str, images: &[Image]) -> Result<StopReason, TurnEnd> {
        let mut modes = self.control.modes.clone();
        let (driver, launch_mode) = (self.agent.setup.driver, self.agent.setup.launch_mode);
        let narrowed = async {
            if modes.wait_for(|modes| driver.launch_mode(*modes) < launch_mode).await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        tokio::pin!(narrowed);
        let answer = |command| match command {
            RunCommand::Answer { id, answer } => Some((id, answer)),
            _ => None,
        };
        let mut unsent = Some(prompt);
        let mut checks = tokio::time::interval(CHECK_EVERY);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                () = self.control.stop.cancelled() => return Err(TurnEnd::Stopped),
                () = &mut narrowed => return Err(TurnEnd::Narrowed),
                Some(prompt) = async { unsent.take() } => {
                    self.agent.connection.prompt(&self.agent.conversation.id, prompt, images);
                }
                Some((id, answer)) = self.control.receive(answer) => self.on_answer(id, answer),
                Some(steer) = self.control.next_steer(), if self.takes_steer() => self.steer(steer),
                () = self.reply.due() => self.reply.flush(self.control).await,
                message = self.agent.connection.next() => {
                    self.on_message(message).await.map_err(TurnEnd::Failed)?;
                    // An agent that is never silent must not put the check off.
                    if matches!(self.state.progress(Instant::now()), Progress::Overrun) {
                        self.check().await.map_err(TurnEnd::Failed)?;
                    }
                }
                _ = checks.tick() => {
                    if let Some(stop) = self.check().await.map_err(TurnEnd::Failed)? {
                        return Ok(stop);
                    }
                }
            }
        }
    }

    fn takes_steer(&self) -> bool {
        let connection = &self.agent.connection;
        connection.steers && connection.is_prompting() && self.seen.steer.is_none()
    }

    fn steer(&mut self, Steer { message, text }: Steer) {
        let prefix =
            prompt_prefix::for_message(self.agent.setup.driver, self.control.modes(), &text);
        let images = self.images_of(&text);
        self.agent.connection.steer(
            &Vec::from_iter(prefix.into_iter().chain([text.as_str()])).join("\n\n"),
            &images,
        );
        self.seen.steer = Some(message);
    }

    async fn on_steered(&mut self, has_taken: bool) {
        if let Some(message) = self.seen.steer.take().filter(|_| has_taken) {
            self.reply.end_message();
            self.emit(RunEvent::Steered(message)).await;
        }
    }

    /// Returns how the prompt ended, if the agent has stopped.
    async fn check(&mut self) -> Result<Option<StopReason>, Failure> {
        let protocol_error = |how: &str| Err(Failure::Protocol(how.to_owned()));
        if self.agent.connection.is_prompting() && self.agent.worker_has_died() {
            return protocol_error("died before it had finished");
        }
        self.close_withdrawn_questions().await;
        Ok(match self.state.progress(Instant::now()) {
            _ if !self.approvals.is_empty() || !self.questions.is_empty() => None,
            Progress::Active => None,
            Progress::Silent(_) if self.seen.steer.is_some() => None,
            Progress::Silent(stop) => {
                self.still_running().await.is_none_or(|running| running.is_empty()).then_some(stop)
            }
            Progress::Over(stop) => Some(stop),
            Progress::Overrun => {
                return protocol_error("kept working after it had ended its turn");
            }
        })
    }

    /// The agent's tool calls in progress, or else the processes that it left. `None` if it has no
    /// such call, and this system cannot list processes.
    async fn still_running(&mut self) -> Option<Vec<String>> {
        let driver = self.agent.setup.driver;
        let calls = self.calls_in_progress();
        if !calls.is_empty() {
            return Some(calls);
        }
        // The known agents give a command no pipe to read from.
        self.processes_before.started_since(driver.is_known() || !self.seen.has_used_tools).await
    }

    fn calls_in_progress(&self) -> Vec<String> {
        self.agent.connection.calls.in_progress().map(|call| self.title_of(call)).collect()
    }

    fn title_of(&self, call: &Action) -> String {
        (self.agent.setup.driver.normalize)(call.clone()).summary()
    }

    /// A failure that the agent's successful response hides.
    fn hidden_failure(&mut self) -> Option<Failure> {
        let last_text @ [last_line, _] = self.reply.last_text();
        // A known agent signals its failures, so its model is free to quote any error.
        let quoted_error = last_text.into_iter().find_map(Failure::in_last_text);
        self.state
            .failure(last_line)
            .or(quoted_error.filter(|_| !self.agent.setup.driver.is_known()))
    }

    async fn cancel(&mut self) {
        self.agent.connection.cancel(&self.agent.conversation.id);
        self.withdraw_requests().await;
        let finished = async {
            while self.agent.connection.is_prompting() || self.seen.steer.is_some() {
                if let Message::Steered(has_taken) = self.agent.connection.next().await {
                    self.on_steered(has_taken).await;
                }
            }
        };
        // Its process is ended next, whether it has finished or not.
        let _ = tokio::time::timeout(CANCEL_TIMEOUT, finished).await;
    }

    /// Emits an event, after the text that came before it.
    async fn emit(&mut self, event: RunEvent) {
        self.reply.flush(self.control).await;
        self.control.emit(event).await;
    }
}

fn gave_up(reason: &str) -> TurnEnd {
    TurnEnd::Failed(Failure::Protocol(format!("stopped before it had finished: {reason}")))
}
