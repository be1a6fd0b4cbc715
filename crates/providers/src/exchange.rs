//! One turn with an agent: the prompt, the reply, and every request for permission between them.

use std::collections::BTreeMap;
use std::time::Duration;

use envlink_lifecycle::{Answer, EventId, RunCommand, RunEvent};
use envlink_policy::limits;
use envlink_policy::text::{one_line, quoted};
use serde_json::Value;
use tokio::time::{Instant, MissedTickBehavior};

use crate::acp::{Message, Permission, Stop, error_of};
use crate::action::Action;
use crate::agent::Agent;
use crate::driver::{Aside, Posture};
use crate::failure::Failure;
use crate::folder::Folder;
use crate::judge::{Verdict, judge};
use crate::leftovers::{self, Baseline};
use crate::reply::Reply;
use crate::round::{Progress, Rejection, Round};
use crate::{RunControl, prompt};

/// How long an agent gets to wind up a cancelled prompt and save its conversation.
const TO_CANCEL: Duration = Duration::from_secs(2);
/// Nobody reads more than this before answering.
const MOST_OPEN_APPROVALS: usize = 64;
/// How often an agent that stops at a rejection is prompted again with no person involved.
const MOST_NUDGES: usize = 8;
const LONGEST_TITLE: usize = 200;
const LONGEST_NOTICE: usize = 1_000;
/// How many of an agent's notices a turn keeps.
const MOST_NOTICES: usize = 50;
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

pub(crate) struct Report {
    pub(crate) end: TurnEnd,
    /// What the task's caller should know, however the turn ended.
    pub(crate) warnings: Vec<String>,
    /// Something may still be running, which only the end of the agent's process is sure to end.
    pub(crate) is_busy: bool,
}

pub(crate) struct Exchange<'a> {
    agent: &'a mut Agent,
    control: &'a RunControl,
    folder: Folder,
    reply: Reply,
    approvals: BTreeMap<EventId, OpenApproval>,
    round: Round,
    baseline: Baseline,
    has_used_tools: bool,
    has_written: bool,
    has_lost_text: bool,
    /// A person or the mode has denied it something.
    was_denied: bool,
    notices: usize,
}

struct OpenApproval {
    title: String,
    permission: Permission,
}

impl<'a> Exchange<'a> {
    pub(crate) async fn new(agent: &'a mut Agent, control: &'a RunControl) -> Self {
        let folder = Folder::of_thread(&agent.setup.spec, &agent.setup.provider.home);
        let baseline = Baseline::take(agent.supervisor()).await;
        let (reply, approvals, round, has_used_tools, has_lost_text, notices) = Default::default();
        Self {
            agent,
            control,
            folder,
            reply,
            approvals,
            round,
            baseline,
            has_used_tools,
            has_written: false,
            has_lost_text,
            was_denied: false,
            notices,
        }
    }

    pub(crate) async fn run(mut self, prompt: &str) -> Report {
        let end = self.converse(prompt).await;
        let (mut warnings, mut is_busy) = (self.agent.warnings.clone(), true);
        if matches!(end, TurnEnd::Stopped | TurnEnd::Narrowed) {
            self.cancel().await;
        } else if let Some(running) = self.still_running().await {
            is_busy = !running.is_empty();
            let has_exited = !self.agent.connection.is_open();
            warnings.extend(is_busy.then(|| leftovers::warning(running, has_exited)));
        } else {
            is_busy = self.has_used_tools;
        }
        if self.has_lost_text {
            warnings.push(
                "a part of the agent's reply was too long or not valid, and is left out".to_owned(),
            );
        }
        self.reply.flush(self.control).await;
        self.withdraw_approvals().await;
        Report { end, warnings, is_busy }
    }

    async fn converse(&mut self, message: &str) -> TurnEnd {
        let Some(mut prompt) = self.first_prompt(message).await else { return TurnEnd::Stopped };
        let mut nudges = 0;
        loop {
            let stop = match self.follow(&prompt).await {
                Ok(stop) => stop,
                Err(TurnEnd::Failed(failure))
                    if !self.round.has_acted && self.log_in_after(&failure).await =>
                {
                    continue;
                }
                Err(end) => return end,
            };
            if let Some(failure) = self.hidden_failure() {
                return TurnEnd::Failed(failure);
            }
            let Round { reasons, rejection, went_on, has_acted, has_replied, remark, .. } =
                std::mem::take(&mut self.round);
            // One of the agent's own commands may have only a notice to give.
            let has_answered = has_acted || prompt.starts_with('/') && self.notices > 0;
            let halted =
                stop == Stop::Cancelled || self.agent.setup.driver.halts_on_rejection && !went_on;
            prompt = match (rejection.filter(|_| halted), stop) {
                _ if !reasons.is_empty() => reasons.join("\n\n"),
                (Some(Rejection { title, rule: Some(rule) }), _) if nudges < MOST_NUDGES => {
                    nudges += 1;
                    format!("Your request ({title}) was rejected: {rule}. Carry on without it.")
                }
                (Some(Rejection { title, .. }), _) => return TurnEnd::Denied(title),
                (None, Stop::Finished) if has_answered || self.has_lost_text => {
                    return self.shortfall(has_replied).map_or(TurnEnd::Completed, TurnEnd::Failed);
                }
                (None, Stop::Finished) => return TurnEnd::Failed(Failure::Empty(remark)),
                (None, Stop::Cancelled) => return gave_up("it cancelled its own turn"),
                (None, Stop::Short(reason)) => return gave_up(&reason),
            };
            self.withdraw_approvals().await;
            self.reply.end_message();
        }
    }

    /// Why a turn in which the agent acted, and which it ended as usual, is still no answer.
    fn shortfall(&self, has_replied: bool) -> Option<Failure> {
        if self.has_lost_text {
            let how = "sent a reply of which a part was too long or not valid, and is lost";
            return Some(Failure::Misbehaved(how.to_owned()));
        }
        // Agents leave calls open in ordinary turns, such as one that starts a server.
        if has_replied {
            return None;
        }
        let unfinished = self.calls_in_progress();
        if !unfinished.is_empty() {
            if !self.agent.connection.is_open() {
                return Some(Failure::Gone);
            }
            let how = format!("ended its turn with {} unfinished", leftovers::names(unfinished));
            return Some(Failure::Misbehaved(how));
        }
        if self.has_written || self.was_denied {
            return None;
        }
        let call = self.agent.connection.all_calls_failed()?;
        let title = quoted(&self.title_of(call));
        let mut how = format!("ended its turn without an answer after {title} failed");
        let cause = one_line(&call.remarks.join(" "), LONGEST_NOTICE);
        if !cause.is_empty() {
            how = format!("{how}: {cause}");
        }
        // Not `Empty`, which would take a command's "401" for a lapsed login of the agent's.
        Some(Failure::Misbehaved(how))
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
            parts.push(self.control.receive(history).await?);
            self.control.emit(RunEvent::Conversation(self.agent.conversation.id.clone())).await;
            self.agent.conversation.is_new = false;
        }
        parts.extend(
            prompt::lead_in(self.agent.setup.driver, self.control.modes(), message)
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
    async fn follow(&mut self, prompt: &str) -> Result<Stop, TurnEnd> {
        let mut modes = self.control.modes.clone();
        let (driver, posture) = (self.agent.setup.driver, self.agent.setup.posture);
        let narrowed = async {
            if modes.wait_for(|modes| driver.posture(*modes) < posture).await.is_err() {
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
                    self.agent.connection.prompt(&self.agent.conversation.id, prompt);
                }
                Some((id, answer)) = self.control.receive(answer) => self.pass_on(id, answer),
                () = self.reply.due() => self.reply.flush(self.control).await,
                message = self.agent.connection.next() => {
                    self.hear(message).await.map_err(TurnEnd::Failed)?;
                    // An agent that is never silent must not put the check off.
                    if matches!(self.round.progress(Instant::now()), Progress::Overrun) {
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

    /// Returns how the prompt ended, if the agent has stopped.
    async fn check(&mut self) -> Result<Option<Stop>, Failure> {
        let misbehaved = |how: &str| Err(Failure::Misbehaved(how.to_owned()));
        if self.agent.connection.is_prompting() && self.agent.has_lost_its_worker() {
            return misbehaved("died before it had finished");
        }
        Ok(match self.round.progress(Instant::now()) {
            _ if !self.approvals.is_empty() => None,
            Progress::Active => None,
            Progress::Silent(stop) => {
                self.still_running().await.is_none_or(|running| running.is_empty()).then_some(stop)
            }
            Progress::Over(stop) => Some(stop),
            Progress::Overrun => return misbehaved("went on working after it had ended its turn"),
        })
    }

    /// The agent's tool calls in progress, or else the processes that it left. `None` if it has no
    /// such call, and this system cannot tell of the processes.
    async fn still_running(&mut self) -> Option<Vec<String>> {
        let driver = self.agent.setup.driver;
        let calls = self.calls_in_progress();
        if !calls.is_empty() {
            return Some(calls);
        }
        // The known agents give a command no pipe to read from.
        self.baseline.leftovers(driver.is_known() || !self.has_used_tools).await
    }

    fn calls_in_progress(&self) -> Vec<String> {
        self.agent.connection.calls_in_progress().map(|call| self.title_of(call)).collect()
    }

    fn title_of(&self, call: &Action) -> String {
        (self.agent.setup.driver.clarify)(call.clone()).headline()
    }

    async fn hear(&mut self, message: Message) -> Result<(), Failure> {
        let now = Instant::now();
        match message {
            Message::Text { text, id, meta } => self.hear_text(&text, id, &meta).await,
            Message::LostText => self.has_lost_text = true,
            Message::Thought(text) => {
                self.round.hear_activity(now);
                if let Some(aside) = (self.agent.setup.driver.thought)(&text) {
                    self.hear_aside(aside).await;
                }
            }
            Message::Aside(meta) => self.hear_text("", None, &meta).await,
            Message::Notice(text) => self.hear_aside(Aside::Notice(text)).await,
            Message::ToolEnded => self.round.hear_activity(now),
            Message::Tool(action) => {
                let title = (self.agent.setup.driver.clarify)(*action).headline();
                self.has_used_tools = true;
                self.round.hear_tool(now);
                self.reply.interrupt();
                let (id, title) = (self.control.next_id(), one_line(&title, LONGEST_TITLE));
                self.tell(RunEvent::ToolCall { id, title }).await;
            }
            Message::Permission(action, permission) => {
                self.has_used_tools = true;
                self.round.hear_tool(now);
                self.reply.end_unnamed_message();
                self.consider((self.agent.setup.driver.clarify)(*action), permission).await;
            }
            Message::Mode(mode) => {
                let kept = self.agent.mode.filter(|_| self.agent.setup.posture == Posture::Asking);
                if let Some(kept) = kept.filter(|kept| *kept != mode) {
                    let how =
                        format!("left its mode {kept} for {}", one_line(&mode, LONGEST_TITLE));
                    return Err(Failure::Misbehaved(how));
                }
            }
            Message::Ended(ended) => {
                // It has given up on what it asked.
                self.withdraw_approvals().await;
                self.round.hear_response(ended?, now);
            }
        }
        Ok(())
    }

    async fn hear_text(&mut self, text: &str, id: Option<String>, meta: &Value) {
        let driver = self.agent.setup.driver;
        self.round.remark = error_of(meta).or(self.round.remark.take());
        match (driver.aside)(text, meta) {
            Some(aside) => self.hear_aside(aside).await,
            None if text.is_empty() || self.agent.is_greeting(text) => {}
            None => {
                self.has_written |= !text.trim().is_empty();
                self.round.hear_text(text, Instant::now());
                self.reply.push(text, id, self.control).await;
            }
        }
    }

    async fn hear_aside(&mut self, aside: Aside) {
        match &aside {
            Aside::Notice(text) => {
                self.round.remark = Some(one_line(text, LONGEST_NOTICE));
                self.note(text).await;
            }
            Aside::Retrying(retry) => {
                self.note(&format!("trying the model again: {}", retry.cause)).await
            }
            Aside::Process(pid) => {
                self.agent.worker = Some(*pid).filter(|pid| self.baseline.may_include(*pid));
            }
            Aside::Noise | Aside::Failing(_) | Aside::Recovered => {}
        }
        self.round.hear_aside(aside);
    }

    /// Records something that the agent says, and its model does not.
    async fn note(&mut self, text: &str) {
        self.reply.end_unnamed_message();
        self.notices += 1;
        if self.notices <= MOST_NOTICES {
            let text =
                format!("{}: {}", self.agent.setup.provider.id, one_line(text, LONGEST_NOTICE));
            self.tell(RunEvent::Note(text)).await;
        }
    }

    async fn consider(&mut self, mut action: Action, permission: Permission) {
        let title = one_line(&action.headline(), LONGEST_TITLE);
        let rule = match judge(
            &action,
            self.control.modes(),
            &self.folder,
            &self.agent.setup.tools.name,
        ) {
            Verdict::Reject(rule) => rule,
            _ if !permission.can_allow() => "it could only be allowed for good, and not just once",
            Verdict::Allow => return permission.allow(),
            Verdict::Ask if self.approvals.len() >= MOST_OPEN_APPROVALS => {
                "too many requests are waiting for an answer"
            }
            Verdict::Ask => {
                if self.agent.setup.spec.for_guest {
                    action.conceal_outside(&self.folder);
                }
                let request = action.approval_request(self.control.next_id(), &self.folder);
                // A person is never shown only a part of a request.
                if request.detail.len() <= limits::APPROVAL_BYTES {
                    self.approvals.insert(request.id, OpenApproval { title, permission });
                    return self.tell(RunEvent::ApprovalRequested(request)).await;
                }
                "it is too long to show to a person"
            }
        };
        self.tell(RunEvent::Note(format!("rejected {title}: {rule}"))).await;
        self.reject(permission, Rejection { title, rule: Some(rule) });
    }

    fn pass_on(&mut self, id: EventId, answer: Answer) {
        let Some(OpenApproval { title, permission }) = self.approvals.remove(&id) else { return };
        self.round.hear_answer(Instant::now());
        match answer {
            Answer::Allow => return permission.allow(),
            Answer::Deny { message: Some(reason) } => self.round.reasons.push(format!(
                "The user denied your request ({title}) and said: {reason}\nCarry on accordingly."
            )),
            Answer::Deny { message: None } => {}
        }
        self.reject(permission, Rejection { title, rule: None });
    }

    async fn withdraw_approvals(&mut self) {
        for id in std::mem::take(&mut self.approvals).into_keys() {
            self.control.emit(RunEvent::ApprovalWithdrawn { id }).await;
        }
    }

    fn reject(&mut self, permission: Permission, rejection: Rejection) {
        permission.reject();
        self.was_denied = true;
        self.round.rejection = Some(rejection);
        self.round.went_on = false;
    }

    /// The failure behind a prompt that was said to have ended well.
    fn hidden_failure(&mut self) -> Option<Failure> {
        let last_words @ [last_line, _] = self.reply.last_words();
        // A known agent signals its failures, so its model is free to quote any error.
        let complaint = last_words.into_iter().find_map(Failure::in_last_words);
        self.round.failure(last_line).or(complaint.filter(|_| !self.agent.setup.driver.is_known()))
    }

    async fn cancel(&mut self) {
        self.agent.connection.cancel(&self.agent.conversation.id);
        self.withdraw_approvals().await;
        let connection = &mut self.agent.connection;
        let wound_up = async {
            while connection.is_prompting() {
                connection.next().await;
            }
        };
        // Its process is ended next, whether it has finished or not.
        let _ = tokio::time::timeout(TO_CANCEL, wound_up).await;
    }

    /// Tells the node of something, after the text that came before it.
    async fn tell(&mut self, event: RunEvent) {
        self.reply.flush(self.control).await;
        self.control.emit(event).await;
    }
}

fn gave_up(reason: &str) -> TurnEnd {
    TurnEnd::Failed(Failure::Misbehaved(format!("stopped before it had finished: {reason}")))
}
