//! What has happened since the latest prompt, and whether that amounts to an answer.

use std::time::Duration;

use tokio::time::Instant;

use crate::acp::StopReason;
use crate::driver::{AgentStatus, Retry};
use crate::failure::Failure;

/// An agent's last updates can follow its response. A prompt is over when it has been silent for this long,
const QUIET: Duration = Duration::from_millis(250);
/// or for this long if it has not replied, or has already gone on after its response.
const LONG_QUIET: Duration = Duration::from_millis(1_500);
/// How long a silent agent's tool calls and processes get to end by themselves.
const FINISH_TIMEOUT: Duration = Duration::from_secs(3);
/// How long an agent may go on after its response.
const MAX_OVERRUN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct PromptState {
    /// What people said as they denied things. ACP can carry that only in another prompt.
    pub(crate) reasons: Vec<String>,
    pub(crate) rejection: Option<Rejection>,
    /// The agent has said something since that rejection.
    pub(crate) continued: bool,
    /// It has written text or used a tool.
    pub(crate) has_acted: bool,
    /// Its latest act was to write text.
    pub(crate) has_replied: bool,
    /// The agent has signalled a failure, perhaps with its reason.
    failing: Option<Option<String>>,
    /// Why it tried its model again, if nothing has come of that.
    retrying: Option<Retry>,
    /// Its latest warning or error, which explains a prompt after which nothing happened.
    pub(crate) last_warning: Option<String>,
    response: Option<Response>,
}

pub(crate) struct Rejection {
    pub(crate) title: String,
    /// The node's reason, if no person was asked.
    pub(crate) rule: Option<&'static str>,
}

struct Response {
    stop: StopReason,
    at: Instant,
    /// When the agent was last heard after it.
    last_activity: Option<Instant>,
}

/// How far an agent is from having stopped, once it has answered the prompt.
pub(crate) enum Progress {
    Active,
    /// It is silent. What it still has running may yet end.
    Silent(StopReason),
    Over(StopReason),
    Overrun,
}

impl PromptState {
    pub(crate) fn on_text(&mut self, text: &str, now: Instant) {
        if !text.trim().is_empty() {
            (self.continued, self.has_acted, self.has_replied) = (true, true, true);
            self.retrying.take_if(|retry| !retry.needs_tool_call);
        }
        self.on_activity(now);
    }

    pub(crate) fn on_tool_call(&mut self, now: Instant) {
        (self.has_acted, self.has_replied, self.retrying) = (true, false, None);
        self.on_activity(now);
    }

    pub(crate) fn on_activity(&mut self, now: Instant) {
        if let Some(response) = &mut self.response {
            response.last_activity = Some(now);
        }
    }

    pub(crate) fn on_status(&mut self, status: AgentStatus) {
        match status {
            AgentStatus::Failing(reason) => self.failing = Some(reason),
            AgentStatus::Recovered => self.failing = None,
            AgentStatus::Retrying(retry) => self.retrying = Some(retry),
            AgentStatus::Noise | AgentStatus::Notice(_) | AgentStatus::Process(_) => {}
        }
    }

    pub(crate) fn on_response(&mut self, stop: StopReason, now: Instant) {
        self.response = Some(Response { stop, at: now, last_activity: None });
    }

    /// A person's time to answer does not count against the agent.
    pub(crate) fn on_answer(&mut self, now: Instant) {
        if let Some(response) = &mut self.response {
            (response.at, response.last_activity) = (now, Some(now));
        }
    }

    pub(crate) fn progress(&self, now: Instant) -> Progress {
        let Some(Response { stop, at, last_activity }) = &self.response else {
            return Progress::Active;
        };
        let owes_reply =
            *stop == StopReason::Finished && !self.has_replied && self.rejection.is_none();
        let quiet = if owes_reply || last_activity.is_some() { LONG_QUIET } else { QUIET };
        match now - last_activity.unwrap_or(*at) {
            silence if silence >= FINISH_TIMEOUT => Progress::Over(stop.clone()),
            silence if silence >= quiet => Progress::Silent(stop.clone()),
            _ if now - *at >= MAX_OVERRUN => Progress::Overrun,
            _ => Progress::Active,
        }
    }

    /// The failure that the agent signalled, whatever its response said.
    pub(crate) fn failure(&mut self, last_line: &str) -> Option<Failure> {
        let signalled =
            self.failing.take().map(|reason| reason.unwrap_or_else(|| last_line.to_owned()));
        let gave_up = self
            .retrying
            .take()
            .map(|retry| format!("its model gave no usable answer: {}", retry.cause));
        signalled.or(gave_up).map(Failure::Reported)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_that_never_stops_after_its_response_overruns() {
        let (mut state, start) = (PromptState::default(), Instant::now());
        state.on_response(StopReason::Finished, start);
        for second in 0..MAX_OVERRUN.as_secs() {
            let now = start + Duration::from_secs(second);
            assert!(matches!(state.progress(now), Progress::Active));
            state.on_text("more", now);
        }
        assert!(matches!(state.progress(start + MAX_OVERRUN), Progress::Overrun));
    }
}
