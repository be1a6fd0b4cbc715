//! What has happened since the latest prompt, and whether that amounts to an answer.

use std::time::Duration;

use tokio::time::Instant;

use crate::acp::Stop;
use crate::driver::{Aside, Retry};
use crate::failure::Failure;

/// An agent's last updates can follow its response. A round ends when it has been silent for this long,
const QUIET: Duration = Duration::from_millis(250);
/// or for this long if it has not replied, or has already gone on after its response.
const LONG_QUIET: Duration = Duration::from_millis(1_500);
/// How long a silent agent's tool calls and processes get to end by themselves.
const TO_FINISH: Duration = Duration::from_secs(3);
/// How long an agent may go on after its response.
const LONGEST_OVERRUN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Round {
    /// What people said as they denied things. ACP can carry that only in another prompt.
    pub(crate) reasons: Vec<String>,
    pub(crate) rejection: Option<Rejection>,
    /// The agent has said something since that rejection.
    pub(crate) went_on: bool,
    /// It has written text or used a tool.
    pub(crate) has_acted: bool,
    /// Its latest act was to write text.
    pub(crate) has_replied: bool,
    /// The agent has signalled a failure, perhaps with its reason.
    failing: Option<Option<String>>,
    /// Why it tried its model again, if nothing has come of that.
    retrying: Option<Retry>,
    /// Its latest warning or error, which explains a round in which nothing happened.
    pub(crate) remark: Option<String>,
    response: Option<Response>,
}

pub(crate) struct Rejection {
    pub(crate) title: String,
    /// The node's reason, if no person was asked.
    pub(crate) rule: Option<&'static str>,
}

struct Response {
    stop: Stop,
    at: Instant,
    /// When the agent was last heard after it.
    heard: Option<Instant>,
}

/// How far an agent is from having stopped, once it has answered the prompt.
pub(crate) enum Progress {
    Active,
    /// It is silent. What it still has running may yet end.
    Silent(Stop),
    Over(Stop),
    Overrun,
}

impl Round {
    pub(crate) fn hear_text(&mut self, text: &str, now: Instant) {
        if !text.trim().is_empty() {
            (self.went_on, self.has_acted, self.has_replied) = (true, true, true);
            self.retrying.take_if(|retry| !retry.needs_tool_call);
        }
        self.hear_activity(now);
    }

    pub(crate) fn hear_tool(&mut self, now: Instant) {
        (self.has_acted, self.has_replied, self.retrying) = (true, false, None);
        self.hear_activity(now);
    }

    pub(crate) fn hear_activity(&mut self, now: Instant) {
        if let Some(response) = &mut self.response {
            response.heard = Some(now);
        }
    }

    pub(crate) fn hear_aside(&mut self, aside: Aside) {
        match aside {
            Aside::Failing(reason) => self.failing = Some(reason),
            Aside::Recovered => self.failing = None,
            Aside::Retrying(retry) => self.retrying = Some(retry),
            Aside::Noise | Aside::Notice(_) | Aside::Process(_) => {}
        }
    }

    pub(crate) fn hear_response(&mut self, stop: Stop, now: Instant) {
        self.response = Some(Response { stop, at: now, heard: None });
    }

    /// A person's time to answer does not count against the agent.
    pub(crate) fn hear_answer(&mut self, now: Instant) {
        if let Some(response) = &mut self.response {
            (response.at, response.heard) = (now, Some(now));
        }
    }

    pub(crate) fn progress(&self, now: Instant) -> Progress {
        let Some(Response { stop, at, heard }) = &self.response else { return Progress::Active };
        let owes_reply = *stop == Stop::Finished && !self.has_replied && self.rejection.is_none();
        let quiet = if owes_reply || heard.is_some() { LONG_QUIET } else { QUIET };
        match now - heard.unwrap_or(*at) {
            silence if silence >= TO_FINISH => Progress::Over(stop.clone()),
            silence if silence >= quiet => Progress::Silent(stop.clone()),
            _ if now - *at >= LONGEST_OVERRUN => Progress::Overrun,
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
        let (mut round, start) = (Round::default(), Instant::now());
        round.hear_response(Stop::Finished, start);
        for second in 0..LONGEST_OVERRUN.as_secs() {
            let now = start + Duration::from_secs(second);
            assert!(matches!(round.progress(now), Progress::Active));
            round.hear_text("more", now);
        }
        assert!(matches!(round.progress(start + LONGEST_OVERRUN), Progress::Overrun));
    }
}
