//! What an agent says in a turn, as the events of its run.

use std::time::Duration;

use envlink_lifecycle::{RunEvent, Usage};
use envlink_policy::text::one_line;
use serde_json::Value;
use tokio::time::Instant;

use super::{AgentTurn, MAX_NOTICE_LENGTH, MAX_TITLE_LENGTH};
use crate::acp::{CallProgress, Message, error_of};
use crate::call_record::Ending;
use crate::driver::{AgentStatus, LaunchMode};
use crate::failure::Failure;

const MAX_COMMAND_LENGTH: usize = 4_000;
/// Beyond these, the oldest gets no result.
const MAX_OPEN_CALLS: usize = 256;
const ACTIVITY_EVERY: Duration = Duration::from_secs(5);
/// How many of an agent's notices a turn keeps.
const MAX_NOTICES: usize = 50;

impl AgentTurn<'_> {
    pub(super) async fn on_message(&mut self, message: Message) -> Result<(), Failure> {
        let now = Instant::now();
        if self.seen.active_at.is_none_or(|at| now - at >= ACTIVITY_EVERY) {
            self.seen.active_at = Some(now);
            self.control.emit(RunEvent::Activity).await;
        }
        match message {
            Message::Text { text, id, meta } => self.on_text(&text, id, &meta).await,
            Message::LostText => self.seen.has_lost_text = true,
            Message::Thought(text) => {
                self.state.on_activity(now);
                match (self.agent.setup.driver.status_in_thought)(&text) {
                    Some(status) => self.on_status(status).await,
                    None => self.reply.push_thought(&text, self.control).await,
                }
            }
            Message::Metadata(meta) => self.on_text("", None, &meta).await,
            Message::Notice(text) => self.on_status(AgentStatus::Notice(text)).await,
            Message::Tool(progress) => self.on_tool(*progress, now).await,
            Message::Steered(has_taken) => self.on_steered(has_taken).await,
            Message::Plan(steps) => self.emit(RunEvent::Plan(steps)).await,
            Message::QuotaResets(time) => self.seen.quota_resets_at = Some(time),
            Message::Cost(total) => {
                let spent = self.agent.cost.replace(total).map(|before| total - before);
                let cost_micros = spent.map(|dollars| (dollars * 1e6).round() as u64);
                if cost_micros.is_some() {
                    self.control
                        .emit(RunEvent::Usage(Usage { cost_micros, ..Usage::default() }))
                        .await;
                }
            }
            Message::Permission(action, permission) => {
                self.seen.has_used_tools = true;
                self.state.on_tool_call(now);
                self.reply.end_unnamed_message();
                self.on_permission_request(
                    (self.agent.setup.driver.normalize)(*action),
                    permission,
                )
                .await;
            }
            Message::Question(question) => self.on_question(*question, now).await,
            Message::Mode(mode) => {
                let kept =
                    self.agent.mode.filter(|_| self.agent.setup.launch_mode == LaunchMode::Ask);
                if let Some(kept) = kept.filter(|kept| *kept != mode) {
                    let how =
                        format!("left its mode {kept} for {}", one_line(&mode, MAX_TITLE_LENGTH));
                    return Err(Failure::Protocol(how));
                }
            }
            Message::Ended(ended, usage) => {
                if let Some(usage) = usage {
                    self.control.emit(RunEvent::Usage(usage)).await;
                }
                // Its open requests ended with the prompt.
                self.withdraw_requests().await;
                self.state.on_response(ended?, now);
            }
        }
        Ok(())
    }

    async fn on_tool(
        &mut self,
        CallProgress { id: own_id, begun, ended }: CallProgress,
        now: Instant,
    ) {
        let normalize = self.agent.setup.driver.normalize;
        if let Some(action) = begun {
            self.seen.has_used_tools = true;
            self.state.on_tool_call(now);
            self.reply.interrupt();
            let (id, title) = (
                self.control.next_id(),
                one_line(
                    &normalize(action).relative_to(&self.folder).summary(),
                    MAX_COMMAND_LENGTH,
                ),
            );
            self.seen.calls.push_front((own_id.clone(), id));
            self.seen.calls.truncate(MAX_OPEN_CALLS);
            self.emit(RunEvent::ToolCall { id, title }).await;
        }
        let Some(ending) = ended else { return };
        self.state.on_activity(now);
        let known = self.seen.calls.iter().position(|(own, _)| *own == own_id);
        let Some((_, id)) = known.and_then(|at| self.seen.calls.remove(at)) else { return };
        let ending = Ending { action: normalize(ending.action), ..ending };
        for event in ending.into_events(id, &self.folder, self.agent.setup.driver.hides_exit_status)
        {
            self.emit(event).await;
        }
    }

    async fn on_text(&mut self, text: &str, id: Option<String>, meta: &Value) {
        let driver = self.agent.setup.driver;
        self.state.last_warning = error_of(meta).or(self.state.last_warning.take());
        match (driver.status_in_update)(text, meta) {
            Some(status) => self.on_status(status).await,
            None if text.is_empty() || self.agent.is_greeting(text) => {}
            None => {
                self.seen.has_written |= !text.trim().is_empty();
                self.state.on_text(text, Instant::now());
                self.reply.push(text, id, self.control).await;
            }
        }
    }

    async fn on_status(&mut self, status: AgentStatus) {
        match &status {
            AgentStatus::Notice(text) => {
                self.state.last_warning = Some(one_line(text, MAX_NOTICE_LENGTH));
                self.note(text).await;
            }
            AgentStatus::Retrying(retry) => {
                self.note(&format!("trying the model again: {}", retry.cause)).await
            }
            AgentStatus::Process(pid) => {
                self.agent.worker = self.processes_before.find(*pid);
            }
            AgentStatus::Noise | AgentStatus::Failing(_) | AgentStatus::Recovered => {}
        }
        self.state.on_status(status);
    }

    /// Records something that the agent says, and its model does not.
    async fn note(&mut self, text: &str) {
        self.reply.end_unnamed_message();
        self.seen.notices += 1;
        if self.seen.notices <= MAX_NOTICES {
            let text =
                format!("{}: {}", self.agent.setup.provider.id, one_line(text, MAX_NOTICE_LENGTH));
            self.emit(RunEvent::Note(text)).await;
        }
    }
}
